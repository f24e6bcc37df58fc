//! Mooncake's traces: a JSON object on each line, with `timestamp` in milliseconds and `hash_ids`.

use serde_json::error::Category;
use serde_json::{Map, Value};

use super::{Line, Row, find, shortened};

pub fn lines(text: &str, paced: bool) -> impl Iterator<Item = Line> {
    // Files that were joined keep their byte-order marks.
    (1..)
        .zip(text.lines().map(|line| line.trim_start_matches('\u{feff}')))
        .filter(|(_, line)| !line.trim().is_empty())
        .map(move |(at, line)| (at, row(line, paced)))
}

fn row(line: &str, paced: bool) -> Result<Row, String> {
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|error| match error.classify() {
        Category::Eof => "the line ends inside its JSON; the file is cut off, or a request spans lines".into(),
        _ => format!("this is not one JSON object, from column {} on", error.column().max(1)),
    })?;
    let field = |name| find(object.iter().map(|(key, value)| (key.as_str(), value)), name);
    let wrong = |name: &str, value: &Value, wanted: &str| {
        format!("{name} has {}, which is not {wanted}", shortened(&value.to_string()))
    };
    let seconds = paced.then(|| {
        let time = field("timestamp")?;
        time.as_f64().map(|ms| ms / 1e3).ok_or_else(|| wrong("timestamp", time, "a number of milliseconds"))
    });
    let ids = field("hash_ids")?;
    let ids = ids.as_array().ok_or_else(|| wrong("hash_ids", ids, "a list"))?.iter().map(|id| {
        // Hashes are often signed.
        id.as_u64().or(id.as_i64().map(i64::cast_unsigned)).ok_or_else(|| wrong("hash_ids", id, "a 64-bit integer"))
    });
    Ok(Row { seconds: seconds.transpose()?, blocks: ids.collect::<Result<_, _>>()? })
}
