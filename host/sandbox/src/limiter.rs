//! The bound on all the Wasm memories and tables of one actor together.

use rdt_core::error::Size;
use rdt_core::limits::{Limit, Limits};
use wasmtime::{ResourceLimiter, Result};

/// A pointer.
pub(crate) const TABLE_ELEMENT: u64 = 8;

/// How many memories and tables an instance has, at most.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub memories: u32,
    pub tables: u32,
}

pub(crate) struct MemoryLimiter {
    limit: u64,
    used: u64,
    refused: bool,
    /// Each begins by growing from nothing.
    pub shape: Shape,
}

impl MemoryLimiter {
    pub fn new(limits: &Limits) -> Self {
        Self { limit: limits[Limit::GuestMemoryBytes], used: 0, refused: false, shape: Shape::default() }
    }

    /// A line for the trap of a guest that was refused memory, since its own words seldom say so.
    pub fn refusal(&self) -> Option<String> {
        let limit = Size(self.limit);
        let name = Limit::GuestMemoryBytes.name();
        self.refused.then(|| format!("the guest had asked for more memory than {limit} (--limit {name})"))
    }

    fn grant(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: u64) -> Result<bool> {
        let used = self.used.saturating_add(((desired - current) as u64).saturating_mul(unit));
        self.refused |= used > self.limit;
        let granted = used <= self.limit && maximum.is_none_or(|maximum| desired <= maximum);
        if granted {
            self.used = used;
        }
        Ok(granted)
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.shape.memories = self.shape.memories.saturating_add(u32::from(current == 0));
        self.grant(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.shape.tables = self.shape.tables.saturating_add(u32::from(current == 0));
        self.grant(current, desired, maximum, TABLE_ELEMENT)
    }
}
