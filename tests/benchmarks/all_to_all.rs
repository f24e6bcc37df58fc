//! Launch to exit of a run in which each of 64 workers fetches 16 KiB from every other, against the same over `shm`.

use std::time::Instant;

use crate::artifacts::GUEST;
use crate::binary::{Document, command, has};
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings};

const WORKERS: u32 = 64;

fn seconds(transport: &str) -> Result<f64> {
    let (mut run, start) = (command(&format!("run --json --device cpu --transport {transport}")), Instant::now());
    let document = Document::of(run.arg(&*GUEST).args(["--", "all-to-all", &WORKERS.to_string()]))?;
    if document.0["transfers"]["by_transport"][transport]["completed"] != WORKERS * (WORKERS - 1) {
        return Err(format!("not every pair's transfer went over {transport}").into());
    }
    Ok(start.elapsed().as_secs_f64())
}

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    // This fills the cache.
    seconds("shm")?;
    let row = |transport| {
        let what = format!("an all-to-all among {WORKERS} workers over {transport}, against shm");
        if !has("transports", transport)? {
            return Ok(Row::unmeasured(&what, &format!("no {transport}")));
        }
        let samples =
            repeat(settings.repeats, || Ok(Sample { baseline: seconds("shm")?, measured: seconds(transport)? }))?;
        Ok(Row::judged(&what, Target::AtMost(5.0), "s", samples))
    };
    ["tcp", "host", "nixl"].into_iter().map(row).collect()
}
