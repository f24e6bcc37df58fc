//! The runs a second of `explore chaos`. The workload has grown since the release, so both also run the release's.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use super::Comparison;
use crate::artifacts::ROOT;
use crate::binary::{Document, command_of};
use crate::row::{Row, Target};
use crate::{Result, Settings};

/// As git names it.
const RELEASED_CHAOS: &str = "60cc505:host/cli/bundled/chaos.wasm";
const RUNS: u32 = 50;

fn runs_a_second(binary: &Path, workload: &OsStr, runs: u32) -> Result<f64> {
    let start = Instant::now();
    Document::of(command_of(binary, &format!("explore --json --runs {runs}")).arg(workload))?;
    Ok(f64::from(runs) / start.elapsed().as_secs_f64())
}

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let names = ["explore of 0.1.0's chaos", "explore of each binary's own chaos"];
    let goals = names.map(|what| (what, Target::AtLeast(1.5), "runs/s"));
    let comparison = Comparison { goals, repeats: settings.repeats };
    let shown = Command::new("git").args(["show", RELEASED_CHAOS]).current_dir(&*ROOT).output();
    let Some(shown) = shown.ok().filter(|shown| shown.status.success()) else {
        return Ok(comparison.unmeasured(&format!("git cannot show {RELEASED_CHAOS}")));
    };
    let folder = tempfile::tempdir()?;
    let released = folder.path().join("chaos.wasm");
    std::fs::write(&released, shown.stdout)?;

    let rates = |binary: &Path, runs| -> Result<[f64; 2]> {
        Ok([runs_a_second(binary, released.as_os_str(), runs)?, runs_a_second(binary, "chaos".as_ref(), runs)?])
    };
    comparison.run(settings, |binary| rates(binary, 1).map(drop), |binary| rates(binary, RUNS))
}
