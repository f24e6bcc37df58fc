//! The actor that receives its part of the model in place.

use std::collections::BTreeMap;

use rdt::{Checksum, Error, Output, Ref, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::model::Source;
use crate::plan::{Piece, Plan};
use crate::{each, made_up};

/// No weight of the made-up model has this seed.
const JUNK_SEED: u64 = u64::MAX;

pub struct Rollout {
    plan: Plan,
    rank: u32,
    source: Source,
    /// One for each weight.
    buffers: Vec<Tensor>,
    /// One for each trainer that has something for this rollout.
    routes: BTreeMap<u32, Route>,
}

/// The pieces that come from one trainer, and the views of the buffers where they land.
struct Route {
    pieces: Vec<Piece>,
    targets: Vec<Tensor>,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub bytes: u64,
    pub checksum: Checksum,
}

#[rdt::actor]
impl Rollout {
    pub fn new(plan: Plan, rank: u32, size: u64) -> Result<Self> {
        let source = Source::open(size)?;
        let buffers = each(&source.weights, |weight| Tensor::zeros(weight.dtype, &plan.wanted(weight, rank).shape()))?;
        let routes = each(plan.routes(&source.weights, rank), |(trainer, pieces)| {
            let targets = each(&pieces, |piece| piece.target.view(&buffers[piece.weight]))?;
            Ok((trainer, Route { pieces, targets }))
        })?;
        Ok(Self { plan, rank, source, buffers, routes: routes.into_iter().collect() })
    }

    /// Takes this rollout's pieces from the objects of its `Plan::sources`, with one fetch for each.
    pub fn sync(&self, shards: Vec<Ref<Vec<Tensor>>>) -> Result<()> {
        let needed = shards.iter().zip(self.routes.values());
        let described = each(needed, |(shard, route)| Ok((shard, route, shard.meta()?)))?;
        let fetches = each(described, |(shard, route, meta)| {
            let shares = meta.get()?;
            let part = each(&route.pieces, |piece| piece.source.view(&shares[piece.weight]))?;
            shard.fetch_part_into(&part, &route.targets)
        })?;
        rdt::wait_all(&fetches)
    }

    /// Spoils every buffer, so that a round that moved too little cannot pass on the bytes of the one before.
    pub fn overwrite(&self) -> Result<()> {
        self.buffers.iter().try_for_each(|buffer| buffer.fill(JUNK_SEED, 0))?;
        rdt::synchronize()
    }

    /// The checksum of each piece that came from a trainer, by the name of its weight.
    pub fn checksums(&self, trainer: u32) -> Result<BTreeMap<String, Checksum>> {
        let Route { pieces, targets } = &self.routes[&trainer];
        let names = pieces.iter().map(|piece| self.source.weights[piece.weight].name.clone());
        names.zip(targets).map(|(name, target)| Ok((name, target.checksum()?))).collect()
    }

    /// Fails unless every buffer holds its part of the made-up model.
    pub fn check_patterns(&self) -> Result<()> {
        for (index, (weight, buffer)) in self.source.weights.iter().zip(&self.buffers).enumerate() {
            if !made_up::matches(self.plan, index, weight, self.rank, buffer)? {
                return Err(Error::failed(format!("tensor {} differs from what the trainers sent", weight.name)));
            }
        }
        Ok(())
    }

    /// Sums up buffers and not pieces, so that the outcome is the same for any number of trainers.
    pub fn summary(&self) -> Result<Summary> {
        let mut hash = 0u64;
        let mut add = |number| hash = hash.wrapping_mul(0x100_0000_01b3).wrapping_add(number);
        for (weight, buffer) in self.source.weights.iter().zip(&self.buffers) {
            if self.source.is_made_up() {
                add(buffer.byte_size());
                add(made_up::tail_checksum(weight, buffer)?.0);
            } else {
                add(buffer.checksum()?.0);
            }
        }
        Ok(Summary { bytes: self.buffers.iter().map(Tensor::byte_size).sum(), checksum: Checksum(hash) })
    }

    /// Writes the buffers to the `shards` output.
    pub fn save(&self) -> Result<()> {
        let Some(shards) = Output::open("shards")? else { return Ok(()) };
        let file = shards.create_child(&format!("{}.safetensors", rdt::actor_name()))?;
        let names = self.source.weights.iter().map(|weight| &weight.name);
        rdt::save_safetensors(file, names.zip(&self.buffers), &self.source.metadata())
    }
}
