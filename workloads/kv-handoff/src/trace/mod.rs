//! The requests to replay: from a file, or made up.

mod dates;
mod json_lines;
mod numbers;
mod table;

use std::time::Duration;

use clap::ValueEnum;
use rdt::{Error, Input, Result};

use self::table::Header;

pub const MOST_REQUESTS: usize = 1 << 20;
const MOST_BLOCKS: usize = 1 << 24;
/// A million tokens, in blocks of 16.
const LONGEST_REQUEST: u64 = 1 << 16;
const MOST_BYTES: u64 = 256 << 20;
const FIRST_READ: u64 = 64 << 10;
const LONGEST_SPAN_S: f64 = 366.0 * 86_400.0;

/// The tokens in a block of Mooncake's traces, and of those that have no blocks of their own.
pub const MOONCAKE_TOKENS: u64 = 512;

pub struct Trace {
    pub requests: Vec<Request>,
    pub block_tokens: u64,
}

pub struct Request {
    /// How long after the first it is due, if the replay is paced.
    pub time: Option<Duration>,
    /// Equal ids are one block.
    pub blocks: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Selection {
    pub requests: Option<usize>,
    /// Timestamps are read only then.
    pub paced: bool,
    /// Without these two, the trace must show them.
    pub block_tokens: Option<u64>,
    pub time_unit: Option<TimeUnit>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TimeUnit {
    S,
    Ms,
}

impl TimeUnit {
    fn seconds(self, time: f64) -> f64 {
        match self {
            Self::S => time,
            Self::Ms => time / 1e3,
        }
    }
}

/// A request as a file has it. Its time is in seconds, from any origin.
struct Row {
    seconds: Option<f64>,
    blocks: Vec<u64>,
}

struct Rows<'a> {
    block_tokens: u64,
    /// The number of each line, and its row or what is wrong with it.
    lines: Box<dyn Iterator<Item = (u64, Result<Row, Fault>)> + 'a>,
}

enum Fault {
    Wrong(String),
    /// The text can be read in several ways, and more of the file may show which is right.
    Undecided(String),
}

impl Fault {
    fn map(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Wrong(cause) => Self::Wrong(change(cause)),
            Self::Undecided(cause) => Self::Undecided(change(cause)),
        }
    }

    fn on_line(self, number: u64) -> Self {
        self.map(|cause| format!("line {number}: {cause}"))
    }
}

impl<T: Into<String>> From<T> for Fault {
    fn from(cause: T) -> Self {
        Self::Wrong(cause.into())
    }
}

pub fn read(file: &Input, selection: Selection) -> Result<Trace> {
    let refuse = |cause: &str| Error::bad_input(format!("{}: {cause}", file.path()));
    if file.is_folder() {
        return Err(refuse("this is a folder; name the trace's file"));
    }
    // For the first requests, ever longer starts of the file are tried, so that the rest of it costs nothing.
    let mut length = if selection.requests.is_some() { FIRST_READ } else { file.size() };
    while length <= MOST_BYTES {
        let whole = length >= file.size();
        match parse(&file.read(0, length)?, whole, selection) {
            Ok(trace) if whole && trace.requests.is_empty() => return Err(refuse("the trace has no requests")),
            Ok(trace) if whole || Some(trace.requests.len()) == selection.requests => return Ok(trace),
            Ok(_) => {}
            Err(Fault::Undecided(_)) if !whole && length < MOST_BYTES => {}
            Err(Fault::Wrong(cause) | Fault::Undecided(cause)) => return Err(refuse(&cause)),
        }
        length *= 4;
    }
    Err(refuse("only the first 256 MiB of a trace are read; give --requests that lie within them"))
}

/// Unless the bytes are the whole file, their last line may be cut off, and is left out.
fn parse(bytes: &[u8], whole: bool, selection: Selection) -> Result<Trace, Fault> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let start = text.trim_start();
    if start.starts_with("version https://git-lfs") {
        return Err("this is a Git LFS pointer, not the trace; `git lfs pull` fetches it".into());
    }
    if start.chars().take(1024).any(|character| character == '\0') {
        return Err("this is not text; unpack the trace, or save it as CSV".into());
    }
    if start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '[', ']'])) {
        return Err("this is a JSON list; `jq -c '.[]'` makes lines of it".into());
    }
    let ended = if whole { &text } else { &text[..text.rfind('\n').unwrap_or(0)] };
    let Rows { block_tokens, lines } = rows(ended, selection)?;
    let mut collected = Collected::default();
    for (number, row) in lines.take(selection.requests.unwrap_or(usize::MAX)) {
        row.and_then(|row| Ok(collected.push(row)?)).map_err(|fault| fault.on_line(number))?;
    }
    Ok(Trace { requests: collected.requests, block_tokens })
}

fn rows(text: &str, selection: Selection) -> Result<Rows<'_>, Fault> {
    let is_json = |line: &str| line.trim_start().starts_with('{');
    if !is_json(text)
        && let Some(header) = Header::find(text)
    {
        return header.rows(text, selection);
    }
    // Whatever stands above the first object gets its own message.
    if text.trim_start().lines().take(8).any(is_json) {
        return json_lines::rows(text, selection);
    }
    match Header::likeliest(text) {
        Some(header) => header.rows(text, selection),
        None => Err(Fault::Undecided("the trace has no requests".into())),
    }
}

#[derive(Default)]
struct Collected {
    requests: Vec<Request>,
    blocks: usize,
    origin: Option<f64>,
}

impl Collected {
    fn push(&mut self, Row { seconds, blocks }: Row) -> Result<(), String> {
        require_length(blocks.len() as u64)?;
        self.blocks += blocks.len();
        if self.requests.len() == MOST_REQUESTS || self.blocks > MOST_BLOCKS {
            let count = self.requests.len();
            return Err(format!(
                "a run takes at most {MOST_REQUESTS} requests and {MOST_BLOCKS} blocks; give --requests {count}"
            ));
        }
        let time = seconds.map(|seconds| self.since_first(seconds)).transpose()?;
        self.requests.push(Request { time, blocks });
        Ok(())
    }

    fn since_first(&mut self, seconds: f64) -> Result<Duration, &'static str> {
        let since = seconds - *self.origin.get_or_insert(seconds);
        if since > LONGEST_SPAN_S {
            return Err("the timestamp is over a year after the first");
        }
        let time = Duration::try_from_secs_f64(since).ok();
        time.filter(|_| time >= self.requests.last().and_then(|request| request.time))
            .ok_or("the timestamp is earlier than the one before; --paced needs a trace that is sorted by time")
    }
}

fn require_length(blocks: u64) -> Result<(), String> {
    if blocks > LONGEST_REQUEST {
        return Err(format!("a request of {blocks} blocks is past the limit of {LONGEST_REQUEST}"));
    }
    Ok(())
}

/// Whatever its case, spaces and underscores.
fn is_named(name: &str, wanted: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&letter| !letter.is_whitespace() && letter != '_').map(|it| it.to_ascii_lowercase())
    }
    letters(name).eq(letters(wanted))
}

/// The one column or key that has this name.
fn find<'a, T>(fields: impl Iterator<Item = (&'a str, T)>, wanted: &str) -> Result<T, String> {
    let (found, others): (Vec<_>, Vec<_>) = fields.partition(|(name, _)| is_named(name, wanted));
    match <[_; 1]>::try_from(found) {
        Ok([(_, value)]) => Ok(value),
        Err(found) if found.is_empty() => {
            let names = Vec::from_iter(others.iter().take(8).map(|(name, _)| shortened(name)));
            Err(format!("there is no {wanted} among {names:?}"))
        }
        Err(_) => Err(format!("{wanted} is there twice")),
    }
}

/// A file's text in a message.
fn shortened(text: &str) -> String {
    text.chars().take(40).collect()
}

/// Eight users talk in turns, 10 ms apart. All share a first block, and each turn adds one to four to its conversation.
/// A conversation ends after five turns.
pub fn made_up(selection: Selection) -> Trace {
    let mut conversations = vec![vec![0]; 8];
    let mut fresh = 1..;
    let request = |position: usize| {
        let blocks = &mut conversations[position % 8];
        if (position / 8).is_multiple_of(5) {
            blocks.truncate(1);
        }
        blocks.extend(fresh.by_ref().take(1 + position % 7 % 4));
        Request { time: selection.paced.then(|| Duration::from_millis(10 * position as u64)), blocks: blocks.clone() }
    };
    let requests = (0..selection.requests.unwrap_or(100)).map(request).collect();
    Trace { requests, block_tokens: selection.block_tokens.unwrap_or(MOONCAKE_TOKENS) }
}
