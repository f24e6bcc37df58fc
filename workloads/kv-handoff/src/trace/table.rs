//! Azure's and BurstGPT's traces: CSV with a time and a number of tokens. They do not say what requests share, so no
//! block is reused.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::dates::Dates;
use super::{
    Fault, MOONCAKE_TOKENS, Row, Rows, Selection, TimeUnit, find, is_named, numbers, require_length, shortened,
};

const TIME: &str = "TIMESTAMP";
const AZURE: &str = "ContextTokens";
const BURSTGPT: &str = "Request tokens";
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is among this many lines that are not blank.
const MOST_TITLES: usize = 32;

pub struct Header {
    /// How many lines and bytes come before it.
    line: u64,
    start: usize,
    delimiter: u8,
    names: StringRecord,
}

impl Header {
    /// The first line that names a column of tokens. Titles and Excel's `sep=` may stand above it.
    pub fn find(text: &str) -> Option<Self> {
        Self::candidates(text).find(|header| header.has(AZURE) || header.has(BURSTGPT))
    }

    /// For a text without a header, the line that was most likely meant as one.
    pub fn likeliest(text: &str) -> Option<Self> {
        let mut candidates = Vec::from_iter(Self::candidates(text));
        candidates.sort_by_key(|header| (!header.has(TIME), std::cmp::Reverse(header.names.len())));
        candidates.into_iter().next()
    }

    fn candidates(text: &str) -> impl Iterator<Item = Self> {
        let stated = match text.trim_start().trim_start_matches('"').as_bytes() {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..] => Some(*delimiter).filter(u8::is_ascii),
            _ => None,
        };
        let lines = text.split_inclusive('\n').zip(0..).scan(0, |end, (text, line)| {
            *end += text.len();
            Some((line, *end - text.len(), text))
        });
        lines.filter(|(.., text)| !text.trim().is_empty()).take(MOST_TITLES).flat_map(move |(line, start, text)| {
            stated.into_iter().chain(DELIMITERS).filter_map(move |delimiter| {
                let (_, names) = records(text, delimiter).next()?;
                Some(Self { line, start, delimiter, names })
            })
        })
    }

    fn has(&self, column: &str) -> bool {
        self.names.iter().any(|name| is_named(name, column))
    }

    pub fn rows(self, text: &str, selection: Selection) -> Result<Rows<'_>, Fault> {
        let (above, table) = text.split_at(self.start);
        let body = move || records(table, self.delimiter).skip(1).map(move |(at, record)| (at + self.line, record));
        let mut columns = Columns::of(&self, selection)
            .map_err(|cause| Fault::from(format!("as the header of a CSV trace: {cause}")).on_line(self.line + 1))?;
        for (at, line) in (1..).zip(above.lines()) {
            if records(line, self.delimiter).any(|(_, record)| columns.tokens(&record).is_ok()) {
                return Err(Fault::from("this request stands above the header").on_line(at));
            }
        }
        if selection.paced {
            let time = columns.time;
            columns.dates = Some(Dates::of(body().filter_map(|(_, record)| record.get(time).map(String::from))));
        }
        let block_tokens = columns.block_tokens;
        // Files that were joined keep their headers.
        let is_header =
            move |record: &StringRecord| record.iter().map(|name| name.trim_start_matches('\u{feff}')).eq(&self.names);
        let requests = body().filter(move |(_, record)| !is_header(record));
        Ok(Rows { block_tokens, lines: Box::new(requests.map(move |(at, record)| (at, columns.row(&record)))) })
    }
}

/// Those that are not blank, each with the number of its line.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let records = reader.from_reader(text.as_bytes()).into_records();
    records
        .map(|record| record.expect("a flexible reader takes any text"))
        .filter(|record| record.iter().any(|field| !field.is_empty()))
        .map(|record| (line_of(text, &record), record))
}

/// The reader places a record at the end of the one before, ahead of any blank lines between them.
fn line_of(text: &str, record: &StringRecord) -> u64 {
    let position = record.position().expect("the record was read");
    let skipped = text.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
    position.line() + skipped.count() as u64
}

struct Columns {
    delimiter: u8,
    count: usize,
    time: usize,
    /// Of a time that is a number.
    unit: Option<TimeUnit>,
    /// Only a paced replay reads the times.
    dates: Option<Dates>,
    tokens: usize,
    tokens_name: &'static str,
    block_tokens: u64,
    next_block: u64,
}

impl Columns {
    fn of(header: &Header, selection: Selection) -> Result<Self, String> {
        let column = |name| find(header.names.iter().zip(0..), name);
        let (tokens_name, unit) = match (header.has(AZURE), header.has(BURSTGPT)) {
            (true, _) => (AZURE, None),
            (false, true) => (BURSTGPT, Some(TimeUnit::S)),
            (false, false) => {
                let names = Vec::from_iter(header.names.iter().take(8).map(shortened));
                return Err(format!("there is no {AZURE} or {BURSTGPT} among {names:?}"));
            }
        };
        Ok(Self {
            delimiter: header.delimiter,
            count: header.names.len(),
            tokens: column(tokens_name)?,
            tokens_name,
            time: column(TIME)?,
            unit: selection.time_unit.or(unit),
            dates: None,
            block_tokens: selection.block_tokens.unwrap_or(MOONCAKE_TOKENS),
            next_block: 0,
        })
    }

    fn row(&mut self, record: &StringRecord) -> Result<Row, Fault> {
        let (first, count) = (self.next_block, self.tokens(record)?.div_ceil(self.block_tokens));
        require_length(count)?;
        self.next_block += count;
        let time = &record[self.time];
        let about_time = |cause| format!("{TIME} has {:?}, {cause}", shortened(time));
        let seconds = self.seconds(time).map_err(|fault| fault.map(about_time))?;
        Ok(Row { seconds, blocks: (first..self.next_block).collect() })
    }

    fn tokens(&self, record: &StringRecord) -> Result<u64, String> {
        if record.iter().any(|field| field.contains('\n')) {
            return Err("a quote opens here and does not close on this line".into());
        }
        // A short row may be cut off inside a number, and a long one may have a separator inside one.
        if record.len() < self.count || record.iter().skip(self.count).any(|field| !field.is_empty()) {
            return Err(format!("the header has {} columns, and this row has {}", self.count, record.len()));
        }
        // Unpaced, any spelling of a time will do, but a row of totals is no request.
        let time = &record[self.time];
        if !time.contains(|character: char| character.is_ascii_digit()) {
            return Err(format!("{TIME} has {:?}, which is not a time", shortened(time)));
        }
        let text = &record[self.tokens];
        let tokens = numbers::parse(text, self.delimiter).and_then(|number| {
            numbers::whole(number).and_then(|number| number.try_into().ok()).ok_or("which is not a whole number")
        });
        tokens.map_err(|cause| format!("{} has {:?}, {cause}", self.tokens_name, shortened(text)))
    }

    fn seconds(&mut self, time: &str) -> Result<Option<f64>, Fault> {
        let Some(dates) = &mut self.dates else { return Ok(None) };
        match (numbers::parse(time, self.delimiter), self.unit) {
            (Ok(number), Some(unit)) => Ok(Some(unit.seconds(number))),
            (Ok(_), None) => Err("a number of no known unit; give --time-unit after the `--`, or write dates".into()),
            (Err(_), _) if time.contains(':') => dates.since_first(time).map(Some),
            (Err(cause), Some(_)) => Err(cause.into()),
            (Err(_), None) => Err("not a time like 2024-05-10 18:15:46.68".into()),
        }
    }
}
