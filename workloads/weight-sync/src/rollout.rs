//! The actor that receives its part of the model in place.

use std::collections::BTreeMap;

use rdt::{Checksum, Error, Group, Output, Plan, Result};
use serde::{Deserialize, Serialize};

use crate::made_up;
use crate::model::Source;
use crate::sharding::Sharding;
use crate::shards::Shards;

/// No weight of the made-up model has this seed.
const JUNK_SEED: u64 = u64::MAX;

pub struct Rollout {
    sharding: Sharding,
    rank: u32,
    is_made_up: bool,
    metadata: BTreeMap<String, String>,
    shards: Shards,
    plan: Option<Plan>,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    pub checksum: Checksum,
}

#[rdt::actor]
impl Rollout {
    pub fn new(sharding: Sharding, rank: u32, size: u64) -> Result<Self> {
        let Source { weights, file } = Source::open(size)?;
        let is_made_up = file.is_none();
        let metadata = file.map(|(_, model)| model.metadata()).unwrap_or_default();
        let shards = Shards::new(sharding, weights, |weight| sharding.wanted(weight, rank))?;
        Ok(Self { sharding, rank, is_made_up, metadata, shards, plan: None })
    }

    /// Plans a receive of each piece. The group has the trainers first.
    pub fn connect(&mut self, group: Group) -> Result<()> {
        let plan = self.plan.insert(group.plan()?);
        for from in self.sharding.sources(&self.shards.weights, self.rank) {
            self.shards.visit_pieces((from, self.rank), |it| &it.target, |_, views| plan.recv_each(views, from))?;
        }
        plan.commit()
    }

    pub fn sync(&self) -> Result<()> {
        self.plan.as_ref().ok_or_else(|| Error::failed("the rollout is not connected"))?.run()
    }

    /// Spoils every byte, so that a round that moved too little cannot pass on the bytes of the one before.
    pub fn overwrite(&self) -> Result<()> {
        self.shards.flat.fill(JUNK_SEED, 0)?;
        rdt::synchronize()
    }

    /// Fails unless the pieces that came from a trainer have these checksums.
    pub fn compare(&self, trainer: u32, sent: Vec<u64>) -> Result<()> {
        let mut sent = sent.into_iter();
        self.shards.visit_pieces(
            (trainer, self.rank),
            |piece| &piece.target,
            |pieces, views| {
                for (piece, received) in pieces.iter().zip(rdt::checksum_each(views)?) {
                    if sent.next() != Some(received.0) {
                        let name = &self.shards.weights[piece.weight].name;
                        return Err(Error::failed(format!("tensor {name} differs from what trainer-{trainer} sent")));
                    }
                }
                Ok(())
            },
        )
    }

    /// Fails unless every tensor holds its part of the made-up model.
    pub fn check_patterns(&self) -> Result<()> {
        for (index, (weight, tensor)) in self.shards.weights.iter().zip(&self.shards.tensors).enumerate() {
            if !made_up::matches(self.sharding, index, weight, self.rank, tensor)? {
                return Err(Error::failed(format!("tensor {} differs from what the trainers sent", weight.name)));
            }
        }
        Ok(())
    }

    /// Sums up tensors and not pieces, so that the outcome is the same for any number of trainers.
    pub fn summary(&self) -> Result<Summary> {
        let Shards { weights, tensors, .. } = &self.shards;
        let mut hash = 0u64;
        let mut add = |number| hash = hash.wrapping_mul(0x100_0000_01b3).wrapping_add(number);
        if self.is_made_up {
            for (weight, tensor) in weights.iter().zip(tensors) {
                add(tensor.byte_size());
                add(made_up::tail_checksum(weight, tensor)?.0);
            }
        } else {
            for checksum in rdt::checksum_each(tensors)? {
                add(checksum.0);
            }
        }
        Ok(Summary { bytes: self.shards.bytes, checksum: Checksum(hash) })
    }

    /// Writes the tensors to the `shards` output.
    pub fn save(&self) -> Result<()> {
        let Some(output) = Output::open("shards")? else { return Ok(()) };
        let file = output.create_child(&format!("{}.safetensors", rdt::actor_name()))?;
        let names = self.shards.weights.iter().map(|weight| &weight.name);
        rdt::save_safetensors(file, names.zip(&self.shards.tensors), &self.metadata)
    }
}
