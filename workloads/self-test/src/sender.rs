//! The actor on the other worker, which makes what the checks fetch.

use std::time::Duration;

use rdt::{Dtype, Result, Tensor};

use crate::view::{View, square};

/// A tensor of bytes, filled with the pattern.
pub fn filled(bytes: u64, seed: u64) -> Result<Tensor> {
    let tensor = Tensor::zeros(Dtype::U8, &[bytes])?;
    tensor.fill(seed, 0)?;
    Ok(tensor)
}

#[derive(Default)]
pub struct Sender;

#[rdt::actor]
impl Sender {
    pub fn bytes(&self, bytes: u64, seed: u64) -> Result<Tensor> {
        filled(bytes, seed)
    }

    /// Returns while the fill still waits on the stream.
    pub fn late_bytes(&self, bytes: u64, seed: u64, delay: Duration) -> Result<Tensor> {
        let tensor = Tensor::zeros(Dtype::U8, &[bytes])?;
        rdt::compute(delay)?;
        tensor.fill(seed, 0)?;
        Ok(tensor)
    }

    pub fn host_bytes(&self, bytes: u64, seed: u64) -> Result<Tensor> {
        let tensor = Tensor::zeros_in(Dtype::U8, &[bytes], "host")?;
        tensor.fill(seed, 0)?;
        Ok(tensor)
    }

    /// Each tensor's seed is its position.
    pub fn batch(&self, sizes: Vec<u64>) -> Result<Vec<Tensor>> {
        sizes.into_iter().zip(0..).map(|(bytes, seed)| filled(bytes, seed)).collect()
    }

    pub fn view(&self, view: View, dtype: Dtype, seed: u64) -> Result<Tensor> {
        view.of(&square(dtype, seed)?)
    }

    pub fn memory_used(&self) -> u64 {
        rdt::memory_used()
    }
}
