//! The model that is used when there is no input.
//!
//! Each buffer of a rollout ends up as one stretch of a pattern. One `matches` then checks it whole, and the simulator
//! answers that without looking at a byte, so the model can be of any size.

use rdt::{Checksum, Dtype, Result, Tensor};

use crate::sharding::{Sharding, Split, Weight};

/// How many bytes at the end of a buffer enter the results.
const TAIL: u64 = 4096;

/// A model in the shape of GPT-2, of exactly `size` bytes and sorted by name, as a file's would be.
pub fn transformer(size: u64) -> Vec<Weight> {
    // A layer has about 24 * width² bytes, so twelve of them leave a quarter of the size to the embedding.
    let width = ((size / 384).isqrt() / 8).max(1) * 8;
    let layer = [
        ("attention.norm", vec![width]),
        ("attention.qkv.weight", vec![3 * width, width]),
        ("attention.qkv.bias", vec![3 * width]),
        ("attention.out.weight", vec![width, width]),
        ("attention.out.bias", vec![width]),
        ("mlp.norm", vec![width]),
        ("mlp.up.weight", vec![4 * width, width]),
        ("mlp.up.bias", vec![4 * width]),
        ("mlp.down.weight", vec![width, 4 * width]),
        ("mlp.down.bias", vec![width]),
    ];
    let layer_bytes: u64 = layer.iter().map(|(_, shape)| 2 * shape.iter().product::<u64>()).sum();
    let layers = (size / layer_bytes).min(12);
    let rest = size - layers * layer_bytes;

    let mut weights = Vec::new();
    let mut add = |name, dtype, shape| weights.push(Weight { name, dtype, shape });
    for number in 0..layers {
        for (name, shape) in &layer {
            add(format!("layers.{number}.{name}"), Dtype::BF16, shape.clone());
        }
    }
    add("embedding".into(), Dtype::BF16, vec![rest / (2 * width), width]);
    add("padding".into(), Dtype::U8, vec![rest % (2 * width)]);
    weights.sort_by(|a, b| a.name.cmp(&b.name));
    weights
}

/// Fills a trainer's share of a weight, which starts at `first_row`.
pub fn fill(sharding: Sharding, index: usize, weight: &Weight, first_row: u64, share: &Tensor) -> Result<()> {
    if !has_column_blocks(sharding, weight) {
        return share.fill(index as u64, first_row * weight.row_bits() / 8);
    }
    for rollout in 0..sharding.rollouts {
        let columns = sharding.wanted(weight, rollout).columns();
        let row_bytes = (columns.end - columns.start) * weight.dtype.bits() / 8;
        if row_bytes > 0 {
            share.slice(1, columns)?.fill(block_seed(index, rollout), first_row * row_bytes)?;
        }
    }
    Ok(())
}

/// Whether a rollout's buffer holds what the trainers filled in for it.
pub fn matches(sharding: Sharding, index: usize, weight: &Weight, rollout: u32, buffer: &Tensor) -> Result<bool> {
    if has_column_blocks(sharding, weight) {
        return buffer.matches(block_seed(index, rollout), 0);
    }
    buffer.matches(index as u64, sharding.wanted(weight, rollout).first_row() * weight.row_bits() / 8)
}

/// The checksum of the last bytes of a contiguous buffer.
pub fn tail_checksum(weight: &Weight, buffer: &Tensor) -> Result<Checksum> {
    let (bytes, width) = (buffer.byte_size(), weight.dtype.bits() / 8);
    if bytes <= TAIL {
        return buffer.checksum();
    }
    buffer.reshape(&[bytes / width])?.slice(0, (bytes - TAIL) / width..bytes / width)?.checksum()
}

/// Whether each rollout's columns are a pattern of their own. No made-up weight has more than two axes.
fn has_column_blocks(sharding: Sharding, weight: &Weight) -> bool {
    sharding.split == Split::Columns && weight.shape.len() == 2
}

fn block_seed(index: usize, rollout: u32) -> u64 {
    (u64::from(rollout) + 1) << 32 | index as u64
}
