//! The ways for a tensor to lie in memory that take different paths through casts and reductions.

use rdt::{Dtype, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Aligned,
    /// One element in, which is too little for a vector's load.
    Shifted,
    /// One byte in, so that not even an element is aligned.
    Odd,
    /// With a gap after each row.
    Inset,
    /// With its axes reversed, so that each element is a run.
    Transposed,
}

impl Placement {
    pub const ALL: [Self; 5] = [Self::Aligned, Self::Shifted, Self::Odd, Self::Inset, Self::Transposed];

    /// Takes them in turn.
    pub fn nth(number: usize) -> Self {
        Self::ALL[number % Self::ALL.len()]
    }

    pub fn zeros(self, dtype: Dtype, shape: &[u64], memory: &str) -> Result<Tensor> {
        let size = dtype.bits() / 8;
        let bytes = size * shape.iter().product::<u64>();
        let last = shape.len() - 1;
        match self {
            Self::Aligned => Tensor::zeros_in(dtype, shape, memory),
            Self::Shifted | Self::Odd => {
                let offset = if self == Self::Odd { 1 } else { size };
                let flat = Tensor::zeros_in(Dtype::U8, &[offset + bytes], memory)?;
                Ok(flat.unflatten([(dtype, shape.to_vec(), offset)])?.remove(0))
            }
            Self::Inset => {
                let mut wider = shape.to_vec();
                wider[last] += 3;
                Tensor::zeros_in(dtype, &wider, memory)?.slice(last as u32, 2..shape[last] + 2)
            }
            Self::Transposed => {
                let reversed = Vec::from_iter(shape.iter().rev().copied());
                Tensor::zeros_in(dtype, &reversed, memory)?.permute(&Vec::from_iter((0..=last as u32).rev()))
            }
        }
    }
}

/// The kind of this worker's device memory.
pub fn device_memory() -> &'static str {
    if rdt::device() == "cuda" { "cuda" } else { "host" }
}

/// Every kind of memory that this worker has.
pub fn memories() -> Vec<&'static str> {
    let mut memories = vec!["host", device_memory()];
    memories.dedup();
    memories
}
