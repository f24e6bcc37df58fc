//! What one actor holds of the model: a view for each weight, all in one allocation.

use rdt::{Dtype, Result, Tensor};

use crate::sharding::{Cut, Piece, Region, Sharding, Weight, views};

/// A view of this size or more starts at a multiple of it, as an allocation of its own would.
const ALIGNMENT: u64 = 256;
/// So many weights are handled in one call to the host. More would only take memory.
pub const BATCH: usize = 1024;

pub struct Shards {
    sharding: Sharding,
    pub weights: Vec<Weight>,
    pub flat: Tensor,
    /// One for each weight.
    pub tensors: Vec<Tensor>,
    /// Of them all, without the gaps between them.
    pub bytes: u64,
}

impl Shards {
    pub fn new(sharding: Sharding, weights: Vec<Weight>, region: impl Fn(&Weight) -> Region) -> Result<Self> {
        let mut offsets = Vec::with_capacity(weights.len());
        let mut end = 0u64;
        let mut total = 0;
        for weight in &weights {
            let bytes = (region(weight).elements() * weight.dtype.bits()).div_ceil(8);
            let offset = end.next_multiple_of(bytes.next_power_of_two().min(ALIGNMENT));
            offsets.push(offset);
            end = offset + bytes;
            total += bytes;
        }
        let flat = Tensor::zeros(Dtype::U8, &[end])?;
        let mut tensors = Vec::with_capacity(weights.len());
        for (weights, offsets) in weights.chunks(BATCH).zip(offsets.chunks(BATCH)) {
            let parts = weights.iter().zip(offsets).map(|(weight, &at)| (weight.dtype, region(weight).shape(), at));
            tensors.extend(flat.unflatten(parts)?);
        }
        Ok(Self { sharding, weights, flat, tensors, bytes: total })
    }

    /// Shows `visit` the pieces that go from a trainer to a rollout, some at a time, with their views at this `end`.
    pub fn visit_pieces(
        &self,
        (trainer, rollout): (u32, u32),
        end: fn(&Piece) -> &Cut,
        mut visit: impl FnMut(&[Piece], &[Tensor]) -> Result<()>,
    ) -> Result<()> {
        for (number, weights) in self.weights.chunks(BATCH).enumerate() {
            let pieces = self.sharding.pieces(weights, number * BATCH, trainer, rollout);
            if !pieces.is_empty() {
                visit(&pieces, &views(pieces.iter().map(|piece| (&self.tensors[piece.weight], end(piece))))?)?;
            }
        }
        Ok(())
    }
}
