//! Memory beyond the tensors, while a model loads and moves. The trainer and each rollout hold the model once.

use crate::footprint::watch;
use crate::model::{Model, ROLLOUTS};
use crate::row::{Row, Sample, Target};
use crate::{Result, Settings};

const MB: f64 = 1e6;
const ALLOWANCE_MB: f64 = 40.0;

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let model = Model::chosen(settings);
    let (mut worker, mut all, mut bytes) = (Vec::new(), Vec::new(), 0);
    for _ in 0..settings.repeats {
        let (run, footprint) = watch(&mut model.sync("cpu", "none", None))?;
        bytes = run.number("/results/bytes_per_round")? as u64 / ROLLOUTS;
        let beyond: Option<Vec<_>> = footprint.workers.iter().map(|peak| peak.checked_sub(bytes)).collect();
        let beyond = beyond.ok_or("a worker was seen with less than the model, so the samples miss some memory")?;
        let (most, sum) = (beyond.iter().max().unwrap_or(&0), beyond.iter().sum::<u64>() + footprint.coordinator);
        worker.push(Sample { measured: *most as f64 / MB, baseline: ALLOWANCE_MB });
        all.push(Sample { measured: sum as f64 / MB, baseline: bytes as f64 / MB });
    }
    // A peak has no noise to see through, so the worst run is the one that counts.
    let worst =
        |samples: Vec<Sample>| Vec::from_iter(samples.into_iter().max_by(|a, b| a.measured.total_cmp(&b.measured)));
    let label = model.label(bytes);
    Ok(vec![
        Row::judged("memory beyond tensors, largest worker", Target::AtMost(1.0), "MB", worst(worker)),
        Row::judged(&format!("the same, all processes, against {label}"), Target::Below(1.0), "MB", worst(all)),
    ])
}
