//! The requests to replay: from a file, or made up.

mod azure;
mod mooncake;

use std::time::Duration;

use rdt::{Error, Input, Result};

pub const MOST_REQUESTS: usize = 1 << 20;
const MOST_BLOCKS: usize = 1 << 24;
/// 33 million tokens.
const LONGEST_REQUEST: u64 = 1 << 16;
const MOST_BYTES: u64 = 256 << 20;
const FIRST_READ: u64 = 64 << 10;
const LONGEST_SPAN_S: f64 = 366.0 * 86_400.0;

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
}

/// A request as a file has it. Its time is in seconds, from any origin.
struct Row {
    seconds: Option<f64>,
    blocks: Vec<u64>,
}

/// The number of a line, and its row or what is wrong with it.
type Line = (u64, Result<Row, String>);

pub fn read(file: &Input, selection: Selection) -> Result<Vec<Request>> {
    let refuse = |cause: &str| Error::bad_input(format!("{}: {cause}", file.path()));
    if file.is_folder() {
        return Err(refuse("this is a folder; name the trace's file"));
    }
    // For the first requests, ever longer starts of the file are tried, so that the rest of it costs nothing.
    let mut length = if selection.requests.is_some() { FIRST_READ } else { file.size() };
    while length <= MOST_BYTES {
        let whole = length >= file.size();
        let requests = parse(&file.read(0, length)?, whole, selection).map_err(|cause| refuse(&cause))?;
        if whole && requests.is_empty() {
            return Err(refuse("the trace has no requests"));
        }
        if whole || Some(requests.len()) == selection.requests {
            return Ok(requests);
        }
        length *= 4;
    }
    Err(refuse("only the first 256 MiB of a trace are read; give --requests that lie within them"))
}

/// Unless the bytes are the whole file, their last line may be cut off, and is left out.
fn parse(bytes: &[u8], whole: bool, selection: Selection) -> Result<Vec<Request>, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let ended = if whole { &text } else { &text[..text.rfind('\n').unwrap_or(0)] };
    let lines: Box<dyn Iterator<Item = Line>> = match text.trim_start() {
        start if start.starts_with("version https://git-lfs") => {
            return Err("this is a Git LFS pointer, not the trace; `git lfs pull` fetches it".into());
        }
        start if start.starts_with('{') => Box::new(mooncake::lines(ended, selection.paced)),
        start if start.starts_with('[') => return Err("this is a JSON list; `jq -c '.[]'` makes lines of it".into()),
        start if start.chars().take(1024).any(|character| character == '\0') => {
            return Err("this is not text; unpack the trace, or save it as CSV".into());
        }
        _ => azure::lines(ended, selection.paced),
    };
    let mut trace = Trace::default();
    for (number, row) in lines.take(selection.requests.unwrap_or(usize::MAX)) {
        row.and_then(|row| trace.push(row)).map_err(|cause| format!("line {number}: {cause}"))?;
    }
    Ok(trace.requests)
}

#[derive(Default)]
struct Trace {
    requests: Vec<Request>,
    blocks: usize,
    origin: Option<f64>,
}

impl Trace {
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

/// The one column or key that has this name, whatever its case, spaces and underscores.
fn find<'a, T>(fields: impl Iterator<Item = (&'a str, T)>, wanted: &str) -> Result<T, String> {
    let letters = |name: &str| name.replace([' ', '_'], "").to_lowercase();
    let (found, others): (Vec<_>, Vec<_>) = fields.partition(|(name, _)| letters(name) == letters(wanted));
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
pub fn made_up(selection: Selection) -> Vec<Request> {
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
    (0..selection.requests.unwrap_or(100)).map(request).collect()
}
