//! Registered memory, as both ends describe it.

use rdt_core::work::Memory;
use rdt_core::{Result, refuse};
use serde::{Deserialize, Serialize};

/// Bytes to move between an offset in a peer's memory and one in this worker's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Piece {
    pub remote: u64,
    pub local: u64,
    pub len: u64,
}

/// A range of addresses that is registered from its start, in stretches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub memory: Memory,
    pub address: u64,
    /// The GPU's ordinal, or 0.
    pub card: u64,
    /// The offset at which each stretch ends.
    pub ends: Vec<u64>,
}

impl Extent {
    pub fn len(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// How much of its stretch lies after `offset`.
    fn room(&self, offset: u64) -> Result<u64> {
        match self.ends.get(self.ends.partition_point(|&end| end <= offset)) {
            Some(end) => Ok(end - offset),
            None => refuse!(OutOfBounds, "a transfer reaches byte {offset} of a pool that has {}", self.len()),
        }
    }
}

impl Piece {
    /// Cuts it where a stretch ends on either side, since NIXL takes no descriptor that spans two.
    pub fn cut(mut self, local: &Extent, remote: &Extent, mut visit: impl FnMut(Self) -> Result<()>) -> Result<()> {
        while self.len > 0 {
            let len = self.len.min(local.room(self.local)?).min(remote.room(self.remote)?);
            visit(Self { len, ..self })?;
            self = Self { remote: self.remote + len, local: self.local + len, len: self.len - len };
        }
        Ok(())
    }
}
