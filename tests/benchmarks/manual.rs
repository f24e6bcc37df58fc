//! The manual level, with its checks on: a long run against a short one.

use crate::artifacts::GUEST;
use crate::binary::{Document, command};
use crate::row::{Row, Sample, Target, median, repeat};
use crate::{Result, Settings};

/// The cases of the guest's program `checking`.
const CASES: [(&str, &str); 4] = [
    ("shared", "8 streams on one buffer"),
    ("brief", "a new stream for each"),
    ("crowds", "new streams, 32 at a time"),
    ("remote", "one-sided, from 2 actors"),
];
const SHORT_OPS: u32 = 2048;
const LONGER: u32 = 10;

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    CASES.into_iter().map(|(case, what)| growth(settings, case, what)).collect()
}

/// A short run is the more easily disturbed, so the baseline is the median of three.
fn growth(settings: &Settings, case: &str, what: &str) -> Result<Row> {
    let nanoseconds = |ops: u32| {
        let words = ["--", "checking", case, &ops.to_string()];
        Ok(Document::of(command("run --json --device cpu").arg(&*GUEST).args(words))?.number("/metrics/op/p50")? * 1e9)
    };
    let samples = repeat(settings.repeats, || {
        let baseline = median(repeat(3, || nanoseconds(SHORT_OPS))?);
        Ok(Sample { measured: nanoseconds(SHORT_OPS * LONGER)?, baseline })
    })?;
    Ok(Row::judged(&format!("an op in a run {LONGER} times as long: {what}"), Target::AtMost(1.2), "ns", samples))
}
