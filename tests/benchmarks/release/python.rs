//! The runs a second of `explore` of ten Python actors. Each binary builds the source with its own SDK.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::Comparison;
use crate::artifacts::ROOT;
use crate::binary::{Document, command_of, own};
use crate::load::children_cpu_seconds;
use crate::row::{Row, Target};
use crate::{Result, Settings};

const SOURCE: &str = "tests/guests/ten-actors/python";
const RUNS: u32 = 500;

fn component(binary: &Path) -> PathBuf {
    ROOT.join("target/bench-guests").join(if binary == own() { "ten-actors.wasm" } else { "ten-actors-0.1.0.wasm" })
}

/// In a second of real time, and in one of CPU time.
fn rates(binary: &Path, runs: u32) -> Result<[f64; 2]> {
    let (start, cpu) = (Instant::now(), children_cpu_seconds()?);
    Document::of(command_of(binary, &format!("explore --json --runs {runs}")).arg(component(binary)))?;
    Ok([start.elapsed().as_secs_f64(), children_cpu_seconds()? - cpu].map(|seconds| f64::from(runs) / seconds))
}

fn prepare(binary: &Path) -> Result<()> {
    std::fs::create_dir_all(ROOT.join("target/bench-guests"))?;
    Document::of(command_of(binary, "build --json").arg(ROOT.join(SOURCE)).arg("-o").arg(component(binary)))?;
    rates(binary, 1).map(drop)
}

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let names = ["explore of 10 Python actors, real time", "explore of 10 Python actors, CPU time"];
    let goals = names.map(|what| (what, Target::AtLeast(3.0), "runs/s"));
    Comparison { goals, repeats: settings.repeats }.run(settings, prepare, |binary| rates(binary, RUNS))
}
