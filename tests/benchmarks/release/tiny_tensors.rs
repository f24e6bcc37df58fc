//! `weight-sync` of as many tensors as a large model has, with so few bytes that only the bookkeeping counts.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Map, json};
use tempfile::TempDir;

use super::{Comparison, compile_weight_sync};
use crate::binary::{Document, command_of};
use crate::footprint::watch;
use crate::row::{Row, Target};
use crate::{Result, Settings};

const TENSORS: usize = 37_000;
/// Of F32[2,2].
const TENSOR_BYTES: usize = 16;
const FILE: &str = "model.safetensors";

/// A folder that holds the model, in which no two elements are alike.
fn write_model() -> Result<TempDir> {
    let mut entries = Map::new();
    for number in 0..TENSORS {
        let offsets = [number * TENSOR_BYTES, (number + 1) * TENSOR_BYTES];
        entries.insert(
            format!("layers.{number}.weight"),
            json!({"dtype": "F32", "shape": [2, 2], "data_offsets": offsets}),
        );
    }
    let mut header = serde_json::to_vec(&entries)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut bytes = Vec::from((header.len() as u64).to_le_bytes());
    bytes.extend(header);
    bytes.extend((0..TENSORS * 4).flat_map(|element| (element as f32).to_le_bytes()));
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(FILE), bytes)?;
    Ok(folder)
}

fn sync(binary: &Path, folder: &TempDir) -> Command {
    let mut command = command_of(binary, "run weight-sync --json --device cpu");
    command.arg(OsString::from_iter(["--input=model=".as_ref(), folder.path().join(FILE).as_os_str()]));
    command.args("-- --trainers 2 --rollouts 2 --split columns --rounds 3".split(' '));
    command
}

pub fn measure_time(settings: &Settings) -> Result<Vec<Row>> {
    let folder = write_model()?;
    let goals = [
        ("weight-sync of 37,000 tiny tensors, a round", Target::AtMost(0.05), "ms"),
        ("weight-sync of 37,000 tiny tensors, the whole run", Target::AtMost(0.25), "ms"),
    ];
    Comparison { goals, repeats: settings.repeats }.run(settings, compile_weight_sync, |binary| {
        let start = Instant::now();
        let run = Document::of(&mut sync(binary, &folder))?;
        Ok([run.number("/metrics/sync/p50")? * 1e3, start.elapsed().as_secs_f64() * 1e3])
    })
}

/// A job of its own, because the sampling slows the run. A peak has no noise to see through, so once is enough.
pub fn measure_memory(settings: &Settings) -> Result<Vec<Row>> {
    let folder = write_model()?;
    let goals = [("weight-sync of 37,000 tiny tensors, memory", Target::AtMost(0.5), "MB")];
    Comparison { goals, repeats: 1 }
        .run(settings, compile_weight_sync, |binary| Ok([watch(&mut sync(binary, &folder))?.1.megabytes()]))
}
