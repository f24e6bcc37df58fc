//! Casts, reductions and block scaling: what they are as plain data, and the bits that they must give.
//!
//! The loops here have no branches and are always inlined, so a caller that enables vector instructions gets them. The
//! `cpu` device and the simulator run them, and the GPU's kernels give the same bits.

mod float;
mod formula;
mod loops;
mod scaling;
#[cfg(test)]
mod tests;

pub use formula::{Formula, Formulas, Operand, Reduction, check_cast};
pub use loops::{Accumulator, BLOCK, TILE, Tile, convert};
pub use scaling::{Blocks, Scaling};
