//! The actor that holds some rows of every weight.

use std::collections::BTreeMap;

use rdt::{Checksum, Result, Tensor};

use crate::model::Source;
use crate::plan::{Plan, Weight};

pub struct Trainer {
    plan: Plan,
    rank: u32,
    weights: Vec<Weight>,
    /// One for each weight.
    shares: Vec<Tensor>,
}

#[rdt::actor]
impl Trainer {
    pub fn new(plan: Plan, rank: u32, size: u64) -> Result<Self> {
        let source = Source::open(size)?;
        let mut shares = Vec::new();
        for (index, weight) in source.weights.iter().enumerate() {
            let region = plan.held(weight, rank);
            let share = Tensor::zeros(weight.dtype, &region.shape())?;
            source.load(plan, index, region.first_row(), &share)?;
            shares.push(share);
        }
        // Otherwise the first round would be charged for the queued fills.
        rdt::synchronize()?;
        Ok(Self { plan, rank, weights: source.weights, shares })
    }

    /// Makes an object of this trainer's shares. No bytes are copied.
    pub fn publish(&self) -> &[Tensor] {
        &self.shares
    }

    /// The checksum of each piece that a rollout takes from here, by the name of its weight.
    pub fn checksums(&self, rollout: u32) -> Result<BTreeMap<String, Checksum>> {
        let mut checksums = BTreeMap::new();
        for piece in self.plan.routes(&self.weights, rollout).remove(&self.rank).unwrap_or_default() {
            let view = piece.source.view(&self.shares[piece.weight])?;
            checksums.insert(self.weights[piece.weight].name.clone(), view.checksum()?);
        }
        Ok(checksums)
    }
}
