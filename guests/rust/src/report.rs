//! Results, metrics, progress, notes and rare cases. Any actor may report.

use serde::Serialize;

use crate::bindings::report;
use crate::{Error, Result, now};

/// Sets a result: something that must be equal on every run, and so enters the digest.
/// Integers must lie within ±2^53; wrap a wider one in a [`Checksum`](crate::Checksum).
pub fn result(key: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
    let json = serde_json::to_string(value)
        .map_err(|error| Error::new("invalid", format!("result {key:?} cannot be written as JSON: {error}")))?;
    Ok(report::set_result(key, &json)?)
}

/// Adds a finite measurement to a metric. A metric keeps one unit.
pub fn observe(metric: &str, unit: &str, amount: f64) -> Result<()> {
    Ok(report::observe(metric, unit, amount)?)
}

/// Runs `work` and, if it succeeds, adds the seconds that it took to a metric.
pub fn timed<T>(metric: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = now();
    let outcome = work()?;
    observe(metric, "s", (now() - start).as_secs_f64())?;
    Ok(outcome)
}

/// Says how far the run has come, for the progress bar. The latest report wins.
pub fn progress(done: u64, total: u64) {
    report::progress(done, total);
}

/// Adds a line to the story of a simulated run. A live run drops it.
pub fn note(text: impl AsRef<str>) -> Result<()> {
    Ok(report::note(text.as_ref())?)
}

/// Counts a rare case if `condition` holds. `explore` lists the names whose condition held in no run.
pub fn sometimes(name: &str, condition: bool) -> Result<()> {
    Ok(report::sometimes(name, condition)?)
}
