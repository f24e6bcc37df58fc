//! The real time that the simulator takes for an all-to-all among 256 workers.

use std::path::Path;

use super::Comparison;
use crate::binary::{Document, command_of};
use crate::row::{Row, Target};
use crate::{Result, Settings};

/// Each has its words, its transport, and the guest's arguments.
const CASES: [(&str, &str, &str); 4] = [
    ("a simulated all-to-all among 256, 16 KiB over nixl", "nixl", "16384 0"),
    ("the same over nccl", "nccl", "16384 0"),
    ("the same, 4 MiB over nccl", "nccl", "4194304 0"),
    ("the same, 16 KiB to 4 MiB over tcp", "tcp", "16384 16384"),
];

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let goals = CASES.map(|(what, ..)| (what, Target::AtMost(2.0), "s"));
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("all-to-all.c");
    std::fs::write(&source, include_str!("all_to_all.c"))?;
    let seconds = |binary: &Path, transport: &str, arguments: &str| {
        let mut command = command_of(binary, &format!("run --sim --json --transport {transport}"));
        Document::of(command.arg(&source).arg("--").args(arguments.split(' ')))?.number("/elapsed_s")
    };
    let all = |binary: &Path| -> Result<[f64; CASES.len()]> {
        let mut figures = [0.0; CASES.len()];
        for (figure, (_, transport, arguments)) in figures.iter_mut().zip(CASES) {
            *figure = seconds(binary, transport, arguments)?;
        }
        Ok(figures)
    };
    let compile = |binary: &Path| seconds(binary, "shm", "1 0").map(drop);
    Comparison { goals, repeats: settings.repeats }.run(settings, compile, all)
}
