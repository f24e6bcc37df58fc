use rdt_core::coordinator::Ending;
use rdt_core::error::Size;
use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use rdt_core::{Kind, Result, refuse};
use rdt_transport::baseline::Trial;
use serde::Serialize;
use serde_json::json;

use crate::arguments::bench::{Bench, Level};
use crate::console::Console;
use crate::document::{self, Document};
use crate::helper;
use crate::launch::{Request, launch};
use crate::machine::Machine;
use crate::record::Record;
use crate::summary::table;
use crate::workloads::{BENCH, Source};

/// The receiver's targets, and so the transfers in flight. It keeps a GPU's queue from running dry.
const DEPTH: u64 = 4;
/// As many as the workload has.
const REPEATS: usize = 5;

#[derive(Debug, Serialize)]
struct Row {
    bytes: u64,
    p50_us: f64,
    p99_us: f64,
    gb_per_s: f64,
    baseline_gb_per_s: f64,
    wrong: u64,
}

pub fn bench(bench: &Bench, json: bool) -> Result<Document> {
    let sizes = std::iter::successors(Some(bench.minbytes), |size| size.checked_mul(bench.stepfactor));
    let sizes: Vec<u64> = sizes.take_while(|&size| size <= bench.maxbytes).collect();
    if sizes.is_empty() {
        refuse!(
            Usage,
            "the first size (-b {}) is above the largest (-e {})",
            Size(bench.minbytes),
            Size(bench.maxbytes)
        );
    }
    let list: Vec<_> = sizes.iter().map(u64::to_string).collect();
    let (level, what) = match bench.level {
        Level::Managed => ("managed", "Fetches in place"),
        Level::Manual => ("manual", "Sends and receives"),
    };
    let arguments = vec![
        format!("--level={level}"),
        format!("--bytes={}", list.join(",")),
        format!("--iterations={}", bench.iters),
        format!("--warmup={}", bench.warmup_iters),
        format!("--depth={DEPTH}"),
    ];
    let machine = Machine::choose(&bench.hardware, None)?;
    let mut record = launch(&Source::Bundled(&BENCH), &machine, Request { arguments, ..Request::default() }, json)?;
    if !matches!(record.ending, Ending::Passed) {
        return Ok(Document::of_run(&record, String::new()).with(json!({"rows": []})));
    }

    let rows = rows(&record, &machine, &sizes, bench.iters, json)?;
    if let Some(row) = rows.iter().find(|row| row.wrong > 0) {
        record.ending =
            Ending::Failed(Kind::Mismatch.error(format!("transfers of {} gave wrong bytes", Size(row.bytes))));
    }
    let transport = transport_of(&record);
    Ok(Document::of_run(&record, text(what, &record, &rows))
        .with(json!({"level": level, "transport": transport, "rows": rows})))
}

/// The one between the first two workers.
fn transport_of(Record { fabric, .. }: &Record) -> &str {
    let [from, to] = [0, 1].map(WorkerId::new).map(|worker| (worker, fabric.device(worker)));
    &fabric.transport(fabric.best(from, to)).name
}

/// Times each baseline, from the largest down, so that those are nearest in time to their transfers.
fn rows(record: &Record, machine: &Machine, sizes: &[u64], copies: u32, json: bool) -> Result<Vec<Row>> {
    let (console, results) = (Console::new("bench", json), document::results(&record.tally));
    console.stage("timing the baselines");
    let mut rows = Vec::new();
    let memory = if machine.devices.contains(&Memory::Cuda) { Memory::Cuda } else { Memory::Host };
    for &bytes in sizes.iter().rev() {
        console.progress(rows.len() as u64, sizes.len() as u64);
        let trial = Trial { memory, bytes, targets: DEPTH, copies: copies.into(), repeats: REPEATS };
        let [latency, pipelined] =
            ["latency", "pipelined"].map(|name| &record.tally.metrics[&format!("{name}/{bytes}")]);
        rows.push(Row {
            bytes,
            p50_us: latency.quantile(0.5) * 1e6,
            p99_us: latency.quantile(0.99) * 1e6,
            gb_per_s: bytes as f64 / pipelined.quantile(0.5) / 1e9,
            baseline_gb_per_s: bytes as f64 / helper::baseline(transport_of(record), &trial)? / 1e9,
            wrong: results[&format!("wrong/{bytes}")].as_u64().expect("the workload counts wrong targets"),
        });
    }
    rows.reverse();
    Ok(rows)
}

fn text(what: &str, record: &Record, rows: &[Row]) -> String {
    let header = ["size", "p50 us", "p99 us", "GB/s", "baseline", "ratio", "wrong"].map(String::from).to_vec();
    let lines = rows.iter().map(|row| {
        let figures =
            [row.p50_us, row.p99_us, row.gb_per_s, row.baseline_gb_per_s, row.gb_per_s / row.baseline_gb_per_s];
        let figures = figures.map(|figure| format!("{figure:.2}")).to_vec();
        [vec![Size(row.bytes).to_string()], figures, vec![row.wrong.to_string()]].concat()
    });
    let (transport, device) = (transport_of(record), &record.venue);
    format!(
        "{what} over {transport}, between 2 workers on {device}\n{}",
        table(std::iter::once(header).chain(lines), 0)
    )
}
