//! A plan of as many pieces as a large model has tensors, against one device copy of all their bytes.

use crate::binary::{Document, command, has};
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings};

const PIECES: u64 = 37_000;
/// The least multiple of 128 bytes with which the pieces make 4 GiB.
const PIECE_BYTES: u64 = 116_096;
const WHAT: &str = "a plan of 37,000 pieces on cuda, 4 GiB in all, against one copy";

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    if !has("devices", "cuda")? {
        return Ok(vec![Row::unmeasured(WHAT, "no cuda")]);
    }
    let bench = |bytes: u64, flags: &str| {
        let words = format!("bench --json --device cuda --transport cuda-ipc --depth 1 -n 10 -b {bytes} -e {bytes}");
        Document::of(command(&words).args(flags.split_whitespace()))
    };
    let mut shared = "";
    let samples = repeat(settings.repeats, || {
        // Each piece is a step of its own, and is scattered at both ends so that no two merge.
        let planned = bench(PIECE_BYTES, &format!("--planned --segment {PIECE_BYTES} -m {PIECES}"))?;
        let whole = bench(PIECES * PIECE_BYTES, "")?;
        shared = planned.sharing();
        Ok(Sample {
            measured: planned.number("/rows/0/gb_per_s")?,
            baseline: whole.number("/rows/0/baseline_gb_per_s")?,
        })
    })?;
    Ok(vec![Row::judged(&format!("{WHAT}{shared}"), Target::AtLeast(0.9), "GB/s", samples)])
}
