//! A run in a few lines, for people.

use rdt_core::coordinator::Metric;
use rdt_core::error::Size;
use rdt_core::report::ProcessGroups;
use rdt_sim::BusiestLink;
use serde_json::Value;

use crate::machine::paths;
use crate::results::run_result::RunResult;
use crate::results::tally;
use crate::results::verdict::Verdict;
use crate::terminal::text::{amount, cell, count, in_natural_order, listed, span, table};

/// The rest are in `--json`.
const MOST_ROWS: usize = 20;

pub fn summary(result: &RunResult) -> String {
    let RunResult { workload, elapsed, ending, tally, fabric, backend, virtual_time, paths, .. } = result;
    // As after `-- --help` or a refused argument, when all has been said.
    if tally.workers == 0 && tally.results.is_empty() && tally.metrics.is_empty() {
        return String::new();
    }
    let row = |name: &str, text: String| vec![cell(name), text];
    let mut rows = Vec::from_iter(
        virtual_time.map(|time| row("simulated", format!("{}; every time below is virtual", span(time)))),
    );
    rows.extend(tally.process_groups.iter().map(|groups| row("ranks", process_groups(groups))));
    for (name, traffic) in tally::traffic(tally, &fabric.transports) {
        let way = if name == tally::LOCAL { "within a worker".into() } else { format!("over {name}") };
        rows.push(row("moved", format!("{} in {} {way}", Size(traffic.bytes), count(traffic.completed, "transfer"))));
    }
    if let Some(BusiestLink { name, time }) = result.busiest_link {
        let text =
            format!("{name}, for {} summed over the whole run; no order of these transfers takes less", span(time));
        rows.push(row("busiest link", text));
    }
    rows.extend(paths::rows(paths).into_iter().map(|text| row("path", text)));
    rows.push(row("memory", memory(result)));
    for (name, metric) in in_natural_order(&tally.metrics).into_iter().take(MOST_ROWS) {
        rows.push(row(name, distribution(metric)));
    }
    let results = tally::results(tally);
    for (key, value) in in_natural_order(&results).into_iter().take(MOST_ROWS) {
        rows.push(row(key, shortened(value)));
    }
    let hidden = tally.metrics.len().saturating_sub(MOST_ROWS) + results.len().saturating_sub(MOST_ROWS);
    if hidden > 0 {
        rows.push(row("...", format!("{hidden} more; see --json")));
    }
    if !results.is_empty() {
        rows.push(row("digest", tally::digest(&results)));
    }

    let status = Verdict::of(ending).status;
    let workers = count(tally.workers, "worker");
    format!("{workload}: {status} in {elapsed:.2?}, {workers} on {backend}\n{}", table(rows, 2))
}

fn memory(RunResult { tally, has_unlimited_gpus, .. }: &RunResult) -> String {
    let total = Size(tally::peak_bytes(tally));
    let largest = Size(tally::worker_peak_bytes(tally));
    let mut text = format!("{total} at the peak, up to {largest} on one worker, {} leaked", Size(tally.leaked_bytes));
    if *has_unlimited_gpus {
        text += "\nadd --memory SIZE to check that this fits on your GPUs";
    }
    text
}

/// So that nobody takes a run with `--nproc` for a test of NCCL or gloo.
pub fn process_groups(ProcessGroups { ranks, backends, follows_nccl }: &ProcessGroups) -> String {
    let whose = if backends.iter().any(|name| name.contains("gloo")) { "the calls of all but gloo's" } else { "calls" };
    let backends = cell(&listed(&Vec::from_iter(backends.iter().map(String::as_str))));
    let mut text = format!("{} used the host's process groups", count(*ranks, "rank"));
    if !backends.is_empty() {
        text += &format!(" in place of {backends}");
    }
    if *follows_nccl {
        text += &format!(", and {whose} followed NCCL's rules of order");
    }
    text
}

fn distribution(metric: &Metric) -> String {
    let [min, p50, p99, max] = [0.0, 0.5, 0.99, 1.0].map(|share| amount(metric.quantile(share), &metric.unit));
    format!("median {p50}, min {min}, p99 {p99}, max {max}, of {}", metric.count())
}

fn shortened(value: &Value) -> String {
    value.as_str().map_or_else(|| cell(&value.to_string()), cell)
}
