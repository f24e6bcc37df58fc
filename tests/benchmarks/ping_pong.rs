//! The median round of `ping-pong`, against a futex round trip.

use std::path::Path;

use crate::binary::{Document, command_of, own};
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings, cores, futex};

const WHAT: &str = "ping-pong, 8 bytes, in futex round trips";

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let Some(cores) = cores::first_two()? else { return Ok(vec![Row::unmeasured(WHAT, "one core")]) };
    let samples = repeat(settings.repeats, || {
        Ok(Sample { measured: microseconds(own(), 20_000)?, baseline: futex::round_trip(cores)? * 1e6 })
    })?;
    Ok(vec![Row::judged(WHAT, Target::AtMost(4.0), "us", samples)])
}

/// Of the median round of 8 bytes.
pub fn microseconds(binary: &Path, rounds: u32) -> Result<f64> {
    let words = format!("run ping-pong --json --device cpu -- --bytes 8 --rounds {rounds}");
    Ok(Document::of(&mut command_of(binary, &words))?.number("/metrics/round/p50")? * 1e6)
}
