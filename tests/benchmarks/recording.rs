//! What `--record` costs in time, disk and memory, against the same run without it or a smaller one.

use std::path::Path;
use std::process::Command;

use crate::binary::{Document, command};
use crate::footprint::{peak, watch};
use crate::model::Model;
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings};

const ROUNDS: u64 = 20_000;
/// How much ten times the work may add to a figure that is to stay flat.
const FLAT: Target = Target::AtMost(1.1);

fn run(workload: &str, file: Option<&Path>, arguments: &str) -> Command {
    let mut command = command(&format!("run {workload} --json --device cpu"));
    command.args(file.iter().flat_map(|file| ["--record".as_ref(), *file])).arg("--").args(arguments.split(' '));
    command
}

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let (folder, model) = (tempfile::tempdir()?, Model::chosen(settings));
    let file = &*folder.path().join("run.rdt");
    let ping_pong = |file, rounds| run("ping-pong", file, &format!("--bytes 8 --rounds {rounds}"));

    let sync =
        |file| Document::of(&mut model.sync("cpu", "none", file))?.number("/metrics/sync/p50").map(|it| it * 1e3);
    let syncs = repeat(settings.repeats, || Ok(Sample { measured: sync(Some(file))?, baseline: sync(None)? }))?;
    let round = |file| Document::of(&mut ping_pong(file, ROUNDS))?.number("/metrics/round/p50").map(|time| time * 1e6);
    let rounds = repeat(settings.repeats, || Ok(Sample { measured: round(Some(file))?, baseline: round(None)? }))?;

    let kilobytes = |bytes| -> Result<f64> {
        Document::of(&mut run("ping-pong", Some(file), &format!("--bytes {bytes} --rounds 100")))?;
        Ok(file.metadata()?.len() as f64 / 1e3)
    };
    let size = Sample { measured: kilobytes("256M")?, baseline: kilobytes("8")? };

    let megabytes = |rounds| -> Result<[f64; 2]> {
        let recording = watch(&mut ping_pong(Some(file), rounds))?.1;
        let replaying = peak(command("replay --json").arg(file))?;
        Ok([recording.coordinator + recording.workers.iter().sum::<u64>(), replaying].map(|bytes| bytes as f64 / 1e6))
    };
    let (few, many) = (megabytes(ROUNDS)?, megabytes(10 * ROUNDS)?);
    let memory = |at: usize| vec![Sample { measured: many[at], baseline: few[at] }];
    Ok(vec![
        Row::judged("a round of weight-sync, recorded", Target::AtMost(1.03), "ms", syncs),
        Row::judged("a round of ping-pong, recorded", Target::AtMost(1.25), "us", rounds),
        Row::judged("a recording of 256 MiB tensors, against 8 bytes", FLAT, "kB", vec![size]),
        Row::judged("memory while recording ten times the calls", FLAT, "MB", memory(0)),
        Row::judged("memory while replaying ten times the calls", FLAT, "MB", memory(1)),
    ])
}
