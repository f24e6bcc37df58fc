//! The rate of large fetches.

use std::path::Path;

use super::{Comparison, nothing};
use crate::binary::{Document, command_of};
use crate::row::{Row, Target};
use crate::{Result, Settings};

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let goals = ["bench over shm, 64 MiB", "bench over shm, 256 MiB"].map(|what| (what, Target::AtLeast(1.0), "GB/s"));
    Comparison { goals, repeats: settings.repeats }.run(settings, nothing, rates)
}

/// Without the checks, which would take most of the time. The `shm` job has them.
fn rates(binary: &Path) -> Result<[f64; 2]> {
    let words = "bench --json --device cpu --transport shm -b 64M -e 256M -f 4 -n 4 -c 0 --depth 2";
    let run = Document::of(&mut command_of(binary, words))?;
    Ok([run.number("/rows/0/gb_per_s")?, run.number("/rows/1/gb_per_s")?])
}
