//! The actor that holds some rows of every weight.

use rdt::{Error, Group, Plan, Result};

use crate::made_up;
use crate::model::Source;
use crate::sharding::Sharding;
use crate::shards::{BATCH, Shards};

pub struct Trainer {
    sharding: Sharding,
    rank: u32,
    shards: Shards,
    plan: Option<Plan>,
}

#[rdt::actor]
impl Trainer {
    pub fn new(sharding: Sharding, rank: u32, size: u64) -> Result<Self> {
        let Source { weights, file } = Source::open(size)?;
        let shards = Shards::new(sharding, weights, |weight| sharding.held(weight, rank))?;
        let first_row = |weight| sharding.held(weight, rank).first_row();
        if let Some((_, model)) = file {
            for (weights, tensors) in shards.weights.chunks(BATCH).zip(shards.tensors.chunks(BATCH)) {
                let loads = weights.iter().zip(tensors);
                model.load_each(loads.map(|(it, tensor)| (&it.name, first_row(it) * it.row_bits() / 8, tensor)))?;
            }
        } else {
            for (index, (weight, tensor)) in shards.weights.iter().zip(&shards.tensors).enumerate() {
                made_up::fill(sharding, index, weight, first_row(weight), tensor)?;
            }
        }
        // Otherwise the first round would be charged for the queued fills.
        rdt::synchronize()?;
        Ok(Self { sharding, rank, shards, plan: None })
    }

    /// Plans a send of each piece. The group has the trainers, and then the rollouts.
    pub fn connect(&mut self, group: Group) -> Result<()> {
        let plan = self.plan.insert(group.plan()?);
        for rollout in 0..self.sharding.rollouts {
            let to = self.sharding.trainers + rollout;
            self.shards.visit_pieces((self.rank, rollout), |it| &it.source, |_, views| plan.send_each(views, to))?;
        }
        plan.commit()
    }

    pub fn sync(&self) -> Result<()> {
        self.plan.as_ref().ok_or_else(|| Error::failed("the trainer is not connected"))?.run()
    }

    /// The checksum of each piece that a rollout takes from here.
    pub fn checksums(&self, rollout: u32) -> Result<Vec<u64>> {
        let mut checksums = Vec::new();
        self.shards.visit_pieces(
            (self.rank, rollout),
            |piece| &piece.source,
            |_, views| {
                checksums.extend(rdt::checksum_each(views)?.into_iter().map(|checksum| checksum.0));
                Ok(())
            },
        )?;
        Ok(checksums)
    }
}
