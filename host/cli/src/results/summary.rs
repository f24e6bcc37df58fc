//! A run in a few lines, for people.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use rdt_core::coordinator::Metric;
use rdt_core::error::Size;
use serde_json::Value;

use crate::machine::paths;
use crate::results::document::{self, Verdict};
use crate::results::run_result::Record;
use crate::terminal::console::{clipped, harmless};

/// The rest are in `--json`.
const MOST_ROWS: usize = 20;
const WIDEST_VALUE: usize = 100;

/// Plain columns. Those from `numeric` on are aligned to the right.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>, numeric: usize) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| harmless(cell)).collect::<Vec<_>>()));
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if position >= numeric {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn count(number: impl TryInto<u64>, thing: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub fn summary(record: &Record) -> String {
    let Record { workload, elapsed, ending, tally, fabric, venue, virtual_time, paths, .. } = record;
    // As after `-- --help` or a refused argument, when all has been said.
    if tally.workers == 0 && tally.results.is_empty() && tally.metrics.is_empty() {
        return String::new();
    }
    let row = |name: &str, text: String| vec![cell(name), text];
    let mut rows = Vec::from_iter(
        virtual_time.map(|time| row("simulated", format!("{}; every time below is virtual", span(time)))),
    );
    for (name, traffic) in document::traffic(tally, &fabric.transports) {
        let way = if name == document::LOCAL { "within a worker".into() } else { format!("over {name}") };
        rows.push(row("moved", format!("{} in {} {way}", Size(traffic.bytes), count(traffic.completed, "transfer"))));
    }
    rows.extend(paths::rows(paths).into_iter().map(|text| row("path", text)));
    rows.push(row(
        "memory",
        format!("{} at the peak, {} leaked", Size(document::peak_bytes(tally)), Size(tally.leaked_bytes)),
    ));
    rows.extend(tally.metrics.iter().take(MOST_ROWS).map(|(name, metric)| row(name, distribution(metric))));
    let results = document::results(tally);
    rows.extend(results.iter().take(MOST_ROWS).map(|(key, value)| row(key, shortened(value))));
    let hidden = tally.metrics.len().saturating_sub(MOST_ROWS) + results.len().saturating_sub(MOST_ROWS);
    rows.extend((hidden > 0).then(|| row("...", format!("{hidden} more; see --json"))));
    rows.extend((!results.is_empty()).then(|| row("digest", document::digest(&results))));

    let (status, workers) = (Verdict::of(ending).status, count(tally.workers, "worker"));
    format!("{workload}: {status} in {elapsed:.2?}, {workers} on {venue}\n{}", table(rows, 2))
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        ..100 => format!("{time:.1?}"),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn amount(amount: f64, unit: &str) -> String {
    match Duration::try_from_secs_f64(amount) {
        Ok(time) if unit == "s" => span(time),
        _ => format!("{} {}", amount as f32, cell(unit)),
    }
}

fn distribution(metric: &Metric) -> String {
    let [min, p50, p99, max] = [0.0, 0.5, 0.99, 1.0].map(|share| amount(metric.quantile(share), &metric.unit));
    format!("median {p50}, min {min}, p99 {p99}, max {max}, of {}", metric.count())
}

fn shortened(value: &Value) -> String {
    value.as_str().map_or_else(|| cell(&value.to_string()), cell)
}

/// A guest's text as one short line, since a table pads each line of a cell to its column's width.
pub fn cell(text: &str) -> String {
    clipped(text, WIDEST_VALUE).replace('\n', "\\n")
}
