//! Mooncake's and Qwen-Bailian's traces: a JSON object on each line, with `timestamp`, `input_length` and `hash_ids`.
//! Mooncake has milliseconds and blocks of 512 tokens, and Qwen-Bailian has seconds and blocks of 16.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::error::Category;
use serde_json::{Number, Value};

use super::{Fault, MOONCAKE_TOKENS, Row, Rows, Selection, TimeUnit, find, is_named, numbers, shortened};

const BAILIAN_TOKENS: u64 = 16;
const LENGTH: &str = "input_length";
const ADVICE: &str = "give --block-tokens after the `--`";

pub fn rows(text: &str, selection: Selection) -> Result<Rows<'_>, Fault> {
    let block_tokens = match selection.block_tokens {
        Some(tokens) => tokens,
        None => block_tokens(text)?,
    };
    let unit = match selection.time_unit {
        _ if !selection.paced => None,
        Some(unit) => Some(unit),
        None => Some(time_unit(text, block_tokens)?),
    };
    let row = move |object: Object| {
        let blocks = object.blocks()?;
        if selection.block_tokens.is_none() {
            object.check_block_size(blocks.len(), block_tokens)?;
        }
        let seconds = unit.map(|unit| object.timestamp().map(|time| unit.seconds(time))).transpose()?;
        Ok(Row { seconds, blocks })
    };
    let lines = objects(text).map(move |(at, object)| (at, object.and_then(row).map_err(Fault::Wrong)));
    Ok(Rows { block_tokens, lines: Box::new(lines) })
}

fn objects(text: &str) -> impl Iterator<Item = (u64, Result<Object, String>)> {
    // Files that were joined keep their byte-order marks.
    (1..)
        .zip(text.lines().map(|line| line.trim_start_matches('\u{feff}')))
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(at, line)| (at, Object::parse(line)))
}

/// The first request that fits only one of the two sizes decides.
fn block_tokens(text: &str) -> Result<u64, Fault> {
    let mut has_chats = false;
    for (at, object) in objects(text) {
        let wrong = |cause| Fault::Wrong(cause).on_line(at);
        let object = object.map_err(wrong)?;
        let count = object.blocks().map_err(wrong)?.len();
        has_chats |= object.has("chat_id");
        let Some(length) = object.length().map_err(wrong)? else {
            return Ok(if has_chats { BAILIAN_TOKENS } else { MOONCAKE_TOKENS });
        };
        match [MOONCAKE_TOKENS, BAILIAN_TOKENS].map(|tokens| fits(length, count, tokens)) {
            [true, true] => {}
            [true, false] => return Ok(MOONCAKE_TOKENS),
            [false, true] => return Ok(BAILIAN_TOKENS),
            [false, false] => {
                return Err(wrong(format!(
                    "the block size cannot be told: {count} hash_ids for {length} tokens fit neither Mooncake's \
                     {MOONCAKE_TOKENS} tokens a block nor Qwen-Bailian's {BAILIAN_TOKENS}; {ADVICE}"
                )));
            }
        }
    }
    if has_chats {
        return Ok(BAILIAN_TOKENS);
    }
    Err(Fault::Undecided(format!("the block size cannot be told from requests as short as these; {ADVICE}")))
}

/// Some tools leave a last block out unless it is full.
fn fits(length: u64, count: usize, block_tokens: u64) -> bool {
    (length / block_tokens..=length.div_ceil(block_tokens)).contains(&(count as u64))
}

fn time_unit(text: &str, block_tokens: u64) -> Result<TimeUnit, Fault> {
    let mut objects = objects(text).map_while(|(_, object)| object.ok()).peekable();
    let has_chats = objects.peek().is_some_and(|object| object.has("chat_id"));
    if block_tokens == MOONCAKE_TOKENS && !has_chats {
        return Ok(TimeUnit::Ms);
    }
    if block_tokens == BAILIAN_TOKENS && (has_chats || objects.any(|object| object.has_fractional_time())) {
        return Ok(TimeUnit::S);
    }
    let cause = "the trace is neither Mooncake's nor Qwen-Bailian's, so the unit of its timestamps cannot be told";
    Err(Fault::Undecided(format!("{cause}; give --time-unit after the `--`")))
}

/// Unlike a map, it keeps both values of a key that is there twice.
struct Object(Vec<(String, Value)>);

impl Object {
    fn parse(line: &str) -> Result<Self, String> {
        serde_json::from_str(line).map_err(|error| match error.classify() {
            Category::Eof => "the line ends inside its JSON; the file is cut off, or a request spans lines".into(),
            _ => format!("this is not one JSON object, from column {} on", error.column().max(1)),
        })
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| is_named(key, name))
    }

    fn field(&self, name: &str) -> Result<&Value, String> {
        find(self.0.iter().map(|(key, value)| (key.as_str(), value)), name)
    }

    fn timestamp(&self) -> Result<f64, String> {
        let time = self.field("timestamp")?;
        number(time).and_then(|time| time.as_f64()).ok_or_else(|| wrong("timestamp", time, "a number"))
    }

    fn has_fractional_time(&self) -> bool {
        self.timestamp().is_ok_and(|time| time.fract() != 0.0)
    }

    fn length(&self) -> Result<Option<u64>, String> {
        if !self.has(LENGTH) {
            return Ok(None);
        }
        let length = self.field(LENGTH)?;
        let tokens = integer(length).and_then(|tokens| u64::try_from(tokens).ok());
        tokens.map(Some).ok_or_else(|| wrong(LENGTH, length, "a whole number"))
    }

    fn blocks(&self) -> Result<Vec<u64>, String> {
        let ids = self.field("hash_ids")?;
        let ids = ids.as_array().ok_or_else(|| wrong("hash_ids", ids, "a list"))?;
        // Hashes are often signed.
        let block = |id: &Value| integer(id).map(|id| id as u64);
        ids.iter().map(|id| block(id).ok_or_else(|| wrong("hash_ids", id, "a 64-bit integer"))).collect()
    }

    fn check_block_size(&self, count: usize, block_tokens: u64) -> Result<(), String> {
        match self.length()? {
            Some(length) if !fits(length, count, block_tokens) => Err(format!(
                "the block size cannot be told: {count} hash_ids for {length} tokens do not fit the {block_tokens} \
                 tokens a block of the lines above; {ADVICE}"
            )),
            None if block_tokens == MOONCAKE_TOKENS && self.has_fractional_time() => Err(format!(
                "the block size cannot be told: there is no {LENGTH}, and the timestamp is not in Mooncake's whole \
                 milliseconds; {ADVICE}"
            )),
            _ => Ok(()),
        }
    }
}

/// Tools that cannot hold 64 bits in a number write it in quotes.
fn number(value: &Value) -> Option<Number> {
    match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_number().cloned(),
    }
}

fn integer(value: &Value) -> Option<i128> {
    let number = number(value)?;
    number.as_i128().or_else(|| numbers::whole(number.as_f64()?).map(i128::from))
}

fn wrong(name: &str, value: &Value, wanted: &str) -> String {
    format!("{name} has {}, which is not {wanted}", shortened(&value.to_string()))
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
