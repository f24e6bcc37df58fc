//! The ways for a round to go. Each gives every actor a program of plans and quantisations, which is made once.

mod buckets;
mod direct;
mod gather;

use rdt::{Dtype, Group, Op, Plan, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::arguments::Strategy;
use crate::layout::{self, Held};
use crate::model::{Model, Part};
use crate::shards::{Shard, Shards, bytes_for};

/// What the driver tells the members of a round.
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    /// The trainers, and then the rollouts that take part.
    pub all: Group,
    /// The first trainer, and then those rollouts.
    pub broadcast: Group,
    /// The weights that no trainer can quantise before it sends them.
    pub quantized_late: Vec<usize>,
}

enum Action {
    Run(Plan),
    Quantize { source: Tensor, target: Shard },
}

#[derive(Default)]
pub struct Program {
    actions: Vec<Action>,
    /// A launch that has failed, and may still hold its tensors.
    failed: Option<Op>,
}

/// The weights that some trainer has only a part of an FP8 block of. It refuses a `--bucket` that is too small.
pub fn prepare(model: &Model) -> Result<Vec<usize>> {
    if model.args.strategy == Strategy::Gather {
        return gather::buckets(model).map(|_| Vec::new());
    }
    let mut late = Vec::new();
    for rank in (0..model.args.trainers).filter(|_| model.args.quantizes()) {
        for Part { weight, region } in layout::of_trainer(model, rank)?.into_iter().flat_map(|held| held.parts) {
            if model.is_quantized(weight) && !region.has_whole_blocks(&model.weights[weight].shape) {
                late.push(weight);
            }
        }
    }
    late.sort_unstable();
    late.dedup();
    direct::buckets(model, &late)?;
    Ok(late)
}

/// One actor's shards, by weight.
struct ShardsByWeight<'a>(Vec<Vec<&'a Shard>>);

impl<'a> ShardsByWeight<'a> {
    fn new(model: &Model, shards: &'a Shards) -> Self {
        let mut own = vec![Vec::new(); model.weights.len()];
        for shard in &shards.shards {
            own[shard.part.weight].push(shard);
        }
        Self(own)
    }

    /// What they have of some parts.
    fn within<'b>(&self, parts: impl IntoIterator<Item = &'b Part>) -> Result<Vec<Shard>> {
        let mut found = Vec::new();
        for part in parts {
            for shard in &self.0[part.weight] {
                if let Some(region) = shard.part.region.overlap(&part.region) {
                    found.push(shard.within(region)?);
                }
            }
        }
        Ok(found)
    }
}

/// Lays each of several sets of tensors out in one buffer, which they take turns in.
fn staging(model: &Model, sets: &[Vec<Held>]) -> Result<Vec<Shards>> {
    let bytes = sets.iter().map(|set| bytes_for(model, set)).max().unwrap_or(0);
    let buffer = Tensor::zeros(Dtype::U8, &[bytes])?;
    sets.iter().map(|set| Shards::within(model, &buffer, set)).collect()
}

impl Program {
    pub fn connect_trainer(&mut self, model: &Model, shards: &Shards, membership: &Membership) -> Result<()> {
        self.clear()?;
        match model.args.strategy {
            Strategy::Direct => direct::trainer(self, model, shards, membership),
            Strategy::Gather => gather::trainer(self, model, shards, membership),
        }
    }

    pub fn connect_rollout(&mut self, model: &Model, shards: &Shards, membership: &Membership) -> Result<()> {
        self.clear()?;
        match model.args.strategy {
            Strategy::Direct => direct::rollout(self, model, shards, membership),
            Strategy::Gather => gather::rollout(self, model, shards, membership),
        }
    }

    fn clear(&mut self) -> Result<()> {
        if let Some(launch) = &self.failed {
            launch.quiet()?.wait()?;
        }
        *self = Self::default();
        Ok(())
    }

    /// Commits a plan with the steps that `write` adds.
    fn add_plan(&mut self, group: Group, write: impl FnOnce(&Plan) -> Result<()>) -> Result<()> {
        let plan = group.plan()?;
        write(&plan)?;
        plan.commit()?;
        self.actions.push(Action::Run(plan));
        Ok(())
    }

    /// The two lists have the same parts.
    fn add_quantizations(&mut self, sources: &[Shard], targets: Vec<Shard>) {
        let actions = sources
            .iter()
            .zip(targets)
            .map(|(source, target)| Action::Quantize { source: source.view.clone(), target });
        self.actions.extend(actions);
    }

    pub fn run(&mut self) -> Result<()> {
        for action in &self.actions {
            match action {
                Action::Quantize { source, target } => target.convert_from(source)?,
                Action::Run(plan) => {
                    let launch = plan.launch()?;
                    if let Err(error) = launch.wait() {
                        launch.abort();
                        self.failed = Some(launch);
                        return Err(error);
                    }
                }
            }
        }
        rdt::synchronize()
    }
}
