//! What any run costs: the time from start to exit, and the memory of its processes.

use std::path::Path;

use super::{Comparison, compile_weight_sync};
use crate::binary::{Document, command_of};
use crate::footprint::watch;
use crate::model::{Model, ROLLOUTS};
use crate::row::{Row, Target};
use crate::start::{PING_PONG, milliseconds};
use crate::{Result, Settings};

const NO_WORSE: Target = Target::AtMost(1.0);

fn compile_ping_pong(binary: &Path) -> Result<()> {
    Document::of(&mut command_of(binary, PING_PONG)).map(drop)
}

pub fn measure_time(settings: &Settings) -> Result<Vec<Row>> {
    Comparison { goals: [("start to exit", NO_WORSE, "ms")], repeats: settings.repeats }.run(
        settings,
        compile_ping_pong,
        |binary| Ok([milliseconds(&mut command_of(binary, PING_PONG))?]),
    )
}

pub fn measure_memory(settings: &Settings) -> Result<Vec<Row>> {
    let model = Model::chosen(settings);
    let compile = |binary: &Path| compile_ping_pong(binary).and_then(|()| compile_weight_sync(binary));
    let megabytes = |binary: &Path| -> Result<[f64; 2]> {
        let (_, ping_pong) = watch(&mut command_of(binary, "run ping-pong --json --device cpu -- --rounds 2000"))?;
        let (run, sync) = watch(&mut model.sync_by(binary, "cpu", "none", None))?;
        // The trainer and each rollout hold the model once.
        let tensors = run.number("/results/bytes_per_round")? / ROLLOUTS as f64 * (ROLLOUTS + 1) as f64;
        Ok([ping_pong.megabytes(), sync.megabytes() - tensors / 1e6])
    };
    let goals = ["memory of ping-pong", "memory of weight-sync beyond its tensors"].map(|what| (what, NO_WORSE, "MB"));
    // A peak has no noise to see through.
    Comparison { goals, repeats: 1 }.run(settings, compile, megabytes)
}
