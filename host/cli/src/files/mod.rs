//! Writing files without losing one that was there before.

pub mod outputs;
pub mod overlap;
pub mod pending;
pub mod target;
