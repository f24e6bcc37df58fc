//! The figures of `bench`, and their table.

use rdt_core::coordinator::Tally;
use rdt_core::error::Size;
use serde::Serialize;

use super::spec::Spec;
use crate::arguments::bench::{Level, Operation, Pattern, name};
use crate::terminal::text::{count, table};

#[derive(Debug, Serialize)]
pub struct Row {
    pub bytes: u64,
    count: u64,
    p50_us: f64,
    p99_us: f64,
    time_us: f64,
    algbw_gb_per_s: f64,
    busbw_gb_per_s: f64,
    transfers_per_s: f64,
    gb_per_s: f64,
    baseline_gb_per_s: f64,
    /// `None` if nothing was checked.
    pub wrong: Option<u64>,
}

impl Row {
    /// `baseline` is the seconds that a plain copy takes.
    pub fn of(spec: &Spec, tally: &Tally, bytes: u64, baseline: f64) -> Self {
        let [latency, pipelined] = ["latency", "pipelined"].map(|name| &tally.metrics[&format!("{name}/{bytes}")]);
        let each = pipelined.quantile(0.5);
        let links = f64::from(spec.links());
        let gb_per_s = |seconds: f64| bytes as f64 / seconds / 1e9;
        let wrong = tally.results.get(&format!("wrong/{bytes}"));
        let (bus, total) = factors(spec);
        let parts = if spec.pattern.has_parts() { spec.workers } else { 1 };
        Self {
            bytes,
            count: bytes * 8 / spec.dtype.bits() / u64::from(parts),
            p50_us: latency.quantile(0.5) * 1e6,
            p99_us: latency.quantile(0.99) * 1e6,
            time_us: each * links * 1e6,
            algbw_gb_per_s: gb_per_s(each * links),
            busbw_gb_per_s: gb_per_s(each * links) * bus,
            transfers_per_s: 1.0 / each,
            gb_per_s: gb_per_s(each * links) * total,
            baseline_gb_per_s: gb_per_s(baseline),
            wrong: wrong.map(|(json, _)| json.parse().expect("the workload counts wrong targets")),
        }
    }

    fn cells(&self, spec: &Spec) -> Vec<String> {
        let figure = |figure: f64| format!("{figure:.2}");
        vec![
            if self.bytes.is_power_of_two() { Size(self.bytes).to_string() } else { format!("{} B", self.bytes) },
            self.count.to_string(),
            spec.dtype.to_string(),
            figure(self.p50_us),
            figure(self.p99_us),
            figure(self.time_us),
            figure(self.algbw_gb_per_s),
            figure(self.busbw_gb_per_s),
            format!("{:.0}", self.transfers_per_s),
            figure(self.gb_per_s),
            figure(self.baseline_gb_per_s),
            figure(self.gb_per_s / self.baseline_gb_per_s),
            self.wrong.map_or("N/A".into(), |wrong| wrong.to_string()),
        ]
    }
}

/// For each byte of the size: the least that some worker's connection carries one way, and that all workers receive.
fn factors(spec: &Spec) -> (f64, f64) {
    let workers = f64::from(spec.workers);
    let others = workers - 1.0;
    match spec.pattern {
        Pattern::OneToOne | Pattern::BothWays => (1.0, spec.links().into()),
        // The receivers can pass it on.
        Pattern::OneToMany | Pattern::Broadcast => (1.0, others),
        Pattern::ManyToOne => (others, others),
        Pattern::AllReduce => (2.0 * others / workers, 2.0 * others),
        Pattern::AllGather | Pattern::ReduceScatter | Pattern::AllToAll => (others / workers, others),
    }
}

pub fn average_busbw(rows: &[Row]) -> f64 {
    rows.iter().map(|row| row.busbw_gb_per_s).sum::<f64>() / rows.len() as f64
}

/// `transports` and `backend` are where it ran, in words.
pub fn text(spec: &Spec, transports: &str, backend: &str, rows: &[Row]) -> String {
    const COLUMNS: [(&str, &str); 13] = [
        ("size", ""),
        ("count", ""),
        ("type", ""),
        ("p50", "(us)"),
        ("p99", "(us)"),
        ("time", "(us)"),
        ("algbw", "(GB/s)"),
        ("busbw", "(GB/s)"),
        ("transfers", "(1/s)"),
        ("total", "(GB/s)"),
        ("baseline", "(GB/s)"),
        ("ratio", ""),
        ("#wrong", ""),
    ];
    let flags = spec.flags;
    let what = match spec.operation {
        Operation::Fetch => "Fetches in place",
        Operation::Send if flags.planned && spec.level == Level::Manual => "Launches of a plan on streams",
        Operation::Send if flags.planned => "Launches of a plan",
        Operation::Send if spec.pattern.is_collective() => "Collectives",
        Operation::Send => "Sends and receives",
        Operation::Read => "One-sided reads",
        Operation::Write => "One-sided writes",
    };
    let mut how = vec![name(spec.pattern)];
    how.extend(spec.reduction.map(|reduction| reduction.to_string()));
    if !spec.pattern.is_collective() {
        how.push(count(spec.links(), "link"));
    }
    how.push(format!("depth {}", spec.depth));
    how.extend(flags.cast.map(|dtype| format!("cast to {dtype}")));
    how.extend(flags.segment.map(|bytes| format!("segments of {}", Size(bytes))));
    if flags.agg_iters > 1 {
        how.push(format!("{} transfers an iteration", flags.agg_iters));
    }
    let header = [COLUMNS.map(|column| column.0), COLUMNS.map(|column| column.1)];
    let header = header.into_iter().map(|line| line.map(String::from).to_vec());
    let label = if flags.sim { ", simulated; every time and rate above is virtual" } else { "" };
    format!(
        "{what} over {transports}, between {} workers on {backend}: {}\n{}\nAvg bus bandwidth: {:.2} GB/s{label}",
        spec.workers,
        how.join(", "),
        table(header.chain(rows.iter().map(|row| row.cells(spec))), 0),
        average_busbw(rows)
    )
}
