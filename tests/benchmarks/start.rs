//! Start to exit of a one-round `ping-pong` whose compile is cached, against 5 times `--version` plus 50 ms.

use std::process::Command;
use std::time::Instant;

use crate::binary::{Document, command};
use crate::row::{Row, Sample, Target, median, repeat};
use crate::{Result, Settings};

pub const PING_PONG: &str = "run ping-pong --json -- --rounds 1";
const RUNS: u32 = 11;

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    // This fills the cache.
    Document::of(&mut command(PING_PONG))?;
    let samples = repeat(settings.repeats, || {
        let baseline = 5.0 * milliseconds(&mut command("--version"))? + 50.0;
        Ok(Sample { measured: milliseconds(&mut command(PING_PONG))?, baseline })
    })?;
    Ok(vec![Row::judged("start to exit, against 5 x --version + 50 ms", Target::AtMost(1.0), "ms", samples)])
}

/// The median time from start to exit.
pub fn milliseconds(command: &mut Command) -> Result<f64> {
    let time = || {
        let start = Instant::now();
        let status = command.output()?.status;
        if !status.success() {
            return Err(format!("{command:?} ended with {status}").into());
        }
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    repeat(RUNS, time).map(median)
}
