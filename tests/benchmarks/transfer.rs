//! `rdt-host bench` at 64 MiB and up, against the baseline that it times itself.

use crate::binary::{Document, command, has};
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings};

const MEBIBYTES: [u64; 3] = [64, 256, 1024];

pub fn measure_shm(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cpu", "shm"), Target::AtLeast(0.85), 8)
}

pub fn measure_tcp(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cpu", "tcp"), Target::AtLeast(0.9), 8)
}

pub fn measure_nixl(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cpu", "nixl"), Target::AtLeast(0.95), 8)
}

pub fn measure_cuda_ipc(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cuda", "cuda-ipc"), Target::AtLeast(0.95), 20)
}

pub fn measure_pinned(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cuda", "host"), Target::AtLeast(0.8), 8)
}

pub fn measure_nccl(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cuda", "nccl"), Target::AtLeast(0.95), 8)
}

pub fn measure_gpu_nixl(settings: &Settings) -> Result<Vec<Row>> {
    measure(settings, ("cuda", "nixl"), Target::AtLeast(0.95), 8)
}

/// Each size has a command of its own, so that its baseline follows it at once.
fn measure(settings: &Settings, (device, transport): (&str, &str), target: Target, transfers: u32) -> Result<Vec<Row>> {
    let what = format!("bench on {device} over {transport}");
    for (list, name) in [("devices", device), ("transports", transport)] {
        if !has(list, name)? {
            return Ok(vec![Row::unmeasured(&what, &format!("no {name}"))]);
        }
    }
    let row = |size| {
        let words =
            format!("bench --json --device {device} --transport {transport} -b {size}M -e {size}M -n {transfers}");
        let mut shared = "";
        let samples = repeat(settings.repeats, || {
            let run = Document::of(&mut command(&words))?;
            shared = run.sharing();
            Ok(Sample { measured: run.number("/rows/0/gb_per_s")?, baseline: run.number("/rows/0/baseline_gb_per_s")? })
        })?;
        Ok(Row::judged(&format!("{what}, {size} MiB{shared}"), target, "GB/s", samples))
    };
    MEBIBYTES.into_iter().map(row).collect()
}
