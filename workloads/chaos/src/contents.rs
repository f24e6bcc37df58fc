//! What a tensor holds, and how it lies in memory.

use rdt::{Dtype, Result, Tensor};
use serde::{Deserialize, Serialize};

/// Every tensor is this many rows of bytes, so that any view of it is a few long runs.
pub const ROWS: u64 = 4;
/// The seed of bytes that nobody should receive.
pub const JUNK: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub seed: u64,
    /// The bytes in one row.
    pub width: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Layout {
    Plain,
    /// Every other row of a taller tensor.
    Strided,
    /// The middle columns of a wider tensor.
    Inset,
    /// Rows that an index list shuffles.
    Listed,
}

impl Layout {
    pub fn allocate(self, width: u64) -> Result<Tensor> {
        let zeros = |rows, columns| Tensor::zeros(Dtype::U8, &[rows, columns]);
        match self {
            Self::Plain => zeros(ROWS, width),
            Self::Strided => zeros(2 * ROWS, width)?.slice_step(0, 0..2 * ROWS, 2),
            Self::Inset => zeros(ROWS, width + 5)?.slice(1, 3..width + 3),
            Self::Listed => zeros(ROWS, width)?.take(&[2, 0, 3, 1]),
        }
    }
}

impl Contents {
    pub fn check(self, tensor: &Tensor) -> Result<()> {
        let Self { seed, width } = self;
        assert!(tensor.matches(seed, 0)?, "{tensor:?} does not hold the {} bytes of pattern {seed}", ROWS * width);
        Ok(())
    }
}

/// Reads only the end of each row, because the simulator pays for every byte that is read.
pub fn row_ends(tensor: &Tensor, width: u64) -> Result<Vec<u8>> {
    tensor.slice(1, width.saturating_sub(8)..width)?.read_bytes()
}

pub fn check_zeros(tensor: &Tensor, width: u64) -> Result<()> {
    let ends = row_ends(tensor, width)?;
    assert!(ends.iter().all(|&byte| byte == 0), "a fresh {tensor:?} holds something other than zeros");
    Ok(())
}
