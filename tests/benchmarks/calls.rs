//! How many calls a second pass through the coordinator when the driver keeps many in flight.

use crate::artifacts::GUEST;
use crate::binary::{Document, command};
use crate::row::{Row, median, repeat};
use crate::{Result, Settings};

const IN_FLIGHT: u32 = 128;

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let workers = std::thread::available_parallelism()?.get().min(8);
    let mut run = command(&format!("run --json --device cpu --workers {workers}"));
    run.arg(&*GUEST).args(["--", "calls-in-flight", &IN_FLIGHT.to_string(), "200"]);
    let rates = repeat(settings.repeats, || {
        Ok(f64::from(IN_FLIGHT + 1) / Document::of(&mut run)?.number("/metrics/round/p50")?)
    })?;
    Ok(vec![Row::figure(&format!("calls with a fetch, {IN_FLIGHT} in flight"), &format!("{:.0} /s", median(rates)))])
}
