//! What ten times the actors, tensors, refs, calls or freed views cost, in time and in the memory of all processes.

use std::time::Instant;

use crate::artifacts::GUEST;
use crate::binary::command;
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings, footprint};

const FEW: [(&str, u64); 8] = [
    ("actors", 800),
    ("tensors", 50_000),
    ("refs", 30_000),
    ("calls", 50_000),
    ("rows", 30_000),
    ("columns", 30_000),
    ("strides", 30_000),
    ("lists", 10_000),
];

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let cost = |thing: &str, count: u64| -> Result<[f64; 2]> {
        let (mut run, start) = (command("run --json --device cpu"), Instant::now());
        let (document, peaks) = footprint::watch(run.arg(&*GUEST).args(["--", "grow", thing, &count.to_string()]))?;
        if document.0["results"]["held"] != count {
            return Err(format!("the guest did not hold {count} {thing}").into());
        }
        Ok([start.elapsed().as_secs_f64(), peaks.megabytes()])
    };
    // This fills the cache.
    cost("calls", 1000)?;
    let mut rows = Vec::new();
    for (thing, few) in FEW {
        let pairs = repeat(settings.repeats, || Ok((cost(thing, few)?, cost(thing, 10 * few)?)))?;
        for (place, (what, unit)) in [("time", "s"), ("memory", "MB")].into_iter().enumerate() {
            let samples = pairs.iter().map(|(few, many)| Sample { measured: many[place], baseline: few[place] });
            let what = format!("{} {thing} against {few}: {what}", 10 * few);
            rows.push(Row::judged(&what, Target::AtMost(15.0), unit, samples.collect()));
        }
    }
    Ok(rows)
}
