//! Azure's traces: CSV with `TIMESTAMP` and `ContextTokens`. They do not say what requests share, so no block is reused.

use csv::{ReaderBuilder, StringRecord, Trim};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::{Line, Row, find, require_length, shortened};

const BLOCK_TOKENS: u64 = 512;

pub fn lines(text: &str, paced: bool) -> Box<dyn Iterator<Item = Line> + '_> {
    let delimiter = text.trim_start().bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let records = reader.from_reader(text.as_bytes()).into_records();
    let mut records = records
        .map(|record| record.expect("a flexible reader takes any text"))
        .filter(|record| record.iter().any(|field| !field.is_empty()))
        .map(|record| (line_of(text, &record), record));
    let Some((at, header)) = records.next() else { return Box::new(std::iter::empty()) };
    match Columns::of(&header, paced) {
        Ok(mut columns) => Box::new(records.map(move |(at, record)| (at, columns.row(&record)))),
        Err(cause) => Box::new(std::iter::once((at, Err(format!("as the header of a CSV trace: {cause}"))))),
    }
}

/// The reader places a record at the end of the one before, ahead of any blank lines between them.
fn line_of(text: &str, record: &StringRecord) -> u64 {
    let position = record.position().expect("the record was read");
    let skipped = text.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
    position.line() + skipped.count() as u64
}

struct Columns {
    count: usize,
    time: usize,
    paced: bool,
    tokens: usize,
    next_block: u64,
}

impl Columns {
    fn of(header: &StringRecord, paced: bool) -> Result<Self, String> {
        let column = |name| find(header.iter().zip(0..), name);
        let (tokens, time) = (column("ContextTokens")?, column("TIMESTAMP")?);
        Ok(Self { count: header.len(), time, paced, tokens, next_block: 0 })
    }

    fn row(&mut self, record: &StringRecord) -> Result<Row, String> {
        if record.iter().any(|field| field.contains('\n')) {
            return Err("a quote opens here and does not close on this line".into());
        }
        // A short row may be cut off inside a number, and a long one may have a separator inside one.
        if record.len() < self.count || record.iter().skip(self.count).any(|field| !field.is_empty()) {
            return Err(format!("the header has {} columns, and this row has {}", self.count, record.len()));
        }
        let text = &record[self.tokens];
        // pandas writes a column's integers as 12.0 once it has had a gap.
        let tokens = text.strip_suffix(".0").unwrap_or(text).parse::<u64>();
        let tokens =
            tokens.map_err(|_| format!("ContextTokens has {:?}, which is not a whole number", shortened(text)))?;
        let (first, count) = (self.next_block, tokens.div_ceil(BLOCK_TOKENS));
        require_length(count)?;
        self.next_block += count;
        let time = &record[self.time];
        let no_time = || format!("TIMESTAMP has {:?}, not a time like 2024-05-10 18:15:46.68", shortened(time));
        // Unpaced, any spelling will do, but a row of totals is no request.
        if !time.contains(|character: char| character.is_ascii_digit()) {
            return Err(no_time());
        }
        let seconds = self.paced.then(|| seconds(time).ok_or_else(no_time));
        Ok(Row { seconds: seconds.transpose()?, blocks: (first..self.next_block).collect() })
    }
}

/// A time without a zone is in UTC.
fn seconds(text: &str) -> Option<f64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    Some(offset.to_timestamp(pieces.date().to_datetime(pieces.time()?)).ok()?.as_duration().as_secs_f64())
}
