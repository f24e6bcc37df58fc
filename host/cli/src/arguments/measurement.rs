//! A link from a file of times: what `bench --json` or one of nccl-tests printed.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::Path;

use rdt_core::error::Size;
use rdt_core::plan::CollectiveKind;
use rdt_core::transports::NCCL;
use rdt_guest::storage::Input;
use rdt_sim::{Link, Measured, Timing, Transport};
use serde::Deserialize;

/// With `NCCL_DEBUG=INFO`, a thousand ranks print tens of megabytes.
const LARGEST: u64 = 256 << 20;
/// Far more than any job has.
const MOST_RANKS: usize = 1 << 20;
/// The tests whose bytes go round rings.
const RING_TESTS: [&str; 5] = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"];

type Measurement = (Measured, Vec<Timing>);

pub fn fit(path: &Path) -> Result<Link, String> {
    let bytes = read(path).map_err(|error| error.message().to_owned())?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let (measured, mut timings) = if text.starts_with('{') { of_bench(text)? } else { of_nccl_tests(text)? };
    if !timings.iter().all(|timing| timing.nanoseconds > 0.0 && timing.nanoseconds.is_finite()) {
        return Err("it has a time that is not above zero".into());
    }
    let link = measured.fit(&mut timings)?;
    if link.is_within_bounds() { Ok(link) } else { Err("its times are not those of any link".into()) }
}

fn read(path: &Path) -> rdt_core::Result<Vec<u8>> {
    let file = Input::open(path)?;
    match file.file_size()? {
        size @ ..=LARGEST => file.read(0, size),
        size => rdt_core::refuse!(BadInput, "a measurement of {} is past the limit of {}", Size(size), Size(LARGEST)),
    }
}

#[derive(Deserialize)]
struct Bench {
    status: String,
    pattern: String,
    /// `None` for a collective.
    operation: Option<String>,
    depth: u32,
    iters: NonZeroU32,
    cast: Option<String>,
    transport: Option<String>,
    /// 0.1.0 did not say.
    two_sided: Option<bool>,
    workers: usize,
    nodes: Option<usize>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    bytes: u64,
    p50_us: f64,
    time_us: f64,
}

fn of_bench(text: &str) -> Result<Measurement, String> {
    let bench: Bench =
        serde_json::from_str(text).map_err(|error| format!("it is not the output of one `bench --json`: {error}"))?;
    let smallest = bench.rows.iter().min_by_key(|row| row.bytes);
    let Some(smallest) = smallest.filter(|_| bench.status == "passed") else {
        return Err("that `bench` did not pass".into());
    };
    if bench.cast.is_some() {
        return Err("its sizes are not those on the link; measure without --cast".into());
    }
    let transport = bench.transport.as_deref().and_then(Transport::named);
    let name = bench.pattern.replace('-', "_");
    let measured = if name == "one_to_one" {
        let operation = bench.operation.as_deref().unwrap_or("fetch");
        let is_two_sided = bench.two_sided.unwrap_or(transport.is_some_and(|transport| transport.two_sided));
        Measured::Transfers {
            count: if bench.depth == 1 { 1 } else { bench.iters.get() },
            are_in_turn: is_two_sided || operation == "fetch",
            alone_ns: smallest.p50_us * 1e3,
            messages: messages_of(operation, is_two_sided),
        }
    } else if RING_TESTS.contains(&name.as_str()) && transport.is_some_and(|transport| transport.name == NCCL.name) {
        // A job may have nodes that got no worker.
        let nodes = bench.nodes.unwrap_or(1).min(bench.workers);
        collective(name.parse().expect("it is a collective's name"), nodes, bench.workers)?
    } else {
        return Err("its times are not those of one link; measure with --pattern one-to-one".into());
    };
    let timings = bench.rows.iter().map(|row| Timing { bytes: row.bytes as f64, nanoseconds: row.time_us * 1e3 });
    Ok((measured, timings.collect()))
}

/// How many messages follow each other in the simulator, beside the bytes, in what `bench` times as one transfer.
fn messages_of(operation: &str, is_two_sided: bool) -> u32 {
    let to_agree = match operation {
        "send" => 1,
        "read" | "write" => 2,
        _ => 0,
    };
    // The coordinator orders the two halves.
    to_agree + if is_two_sided { 2 } else { 0 }
}

fn collective(kind: CollectiveKind, nodes: usize, members: usize) -> Result<Measured, String> {
    if members < 2 || nodes == 0 {
        return Err("it names fewer than two ranks, so it has measured no link".into());
    }
    if members > MOST_RANKS {
        return Err(format!("its {members} ranks are past the limit of {MOST_RANKS}"));
    }
    Ok(Measured::Collective { kind, nodes, members })
}

/// A row of the table, with the out-of-place figures.
struct LogRow {
    timing: Timing,
    /// The bus bandwidth over the algorithm's.
    load: f64,
}

/// Releases differ in the columns before the time, and a launcher may put the rank before each line.
fn log_row(words: &[&str]) -> Option<LogRow> {
    let is_count = |word: &str| word.parse::<u64>().is_ok();
    let size = words.windows(3).position(|it| is_count(it[0]) && is_count(it[1]) && !is_count(it[2]))?;
    let is_rate = |word: &str| word.contains('.') && word.parse::<f64>().is_ok();
    let figures = words[size + 3..].windows(4).find(|it| is_rate(it[1]) && is_rate(it[2]) && !is_rate(it[3]))?;
    let number = |word: &str| word.parse::<f64>().ok();
    let timing = Timing { bytes: number(words[size])?, nanoseconds: number(figures[0])? * 1e3 };
    Some(LogRow { timing, load: number(figures[2])? / number(figures[1])? })
}

/// Older releases do not name their test, so their kind of collective follows from its bus bandwidth.
fn of_nccl_tests(text: &str) -> Result<Measurement, String> {
    let mut hosts = BTreeMap::new();
    let mut rows = Vec::new();
    let mut tables = 0;
    let mut named = None;
    for line in text.lines().filter(|line| !line.contains(" NCCL ")) {
        let words = Vec::from_iter(line.split_whitespace());
        let after = |name: &str| words.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
        if let (Some(rank), Some(host)) = (after("Rank"), after("on")) {
            hosts.insert(rank, host);
        } else if let Some(test) = after("starting:").and_then(|name| name.strip_suffix("_perf")) {
            if !RING_TESTS.contains(&test) {
                return Err(format!("its test is not one of {}", RING_TESTS.join(", ")));
            }
            named = test.parse().ok();
        } else if after("algbw").is_some() {
            tables += 1;
        } else {
            rows.extend(log_row(&words).filter(|row| row.timing.bytes > 0.0));
        }
    }
    if tables > 1 {
        return Err(format!("it holds the tables of {tables} tests; keep one"));
    }
    let Some(largest) = rows.iter().max_by_key(|row| row.timing.bytes as u64).filter(|_| tables == 1) else {
        return Err("it is neither the output of `bench --json`, nor one of nccl-tests with its heading".into());
    };
    let others = 1.0 - 1.0 / hosts.len() as f64;
    let kinds = [
        (CollectiveKind::AllReduce, 2.0 * others),
        (CollectiveKind::AllGather, others),
        (CollectiveKind::Broadcast, 1.0),
    ];
    let distance = |load: f64| (load - largest.load).abs();
    let (kind, _) =
        kinds.into_iter().min_by(|one, other| distance(one.1).total_cmp(&distance(other.1))).expect("three");
    let measured = collective(named.unwrap_or(kind), BTreeSet::from_iter(hosts.values()).len(), hosts.len())?;
    Ok((measured, rows.into_iter().map(|row| row.timing).collect()))
}
