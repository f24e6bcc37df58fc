//! The bound on all the Wasm memories and tables of one actor together.

use rdt_core::error::Size;
use rdt_core::limits::{Limit, Limits};
use wasmtime::{ResourceLimiter, Result};

/// A pointer.
const TABLE_ELEMENT: u64 = 8;

pub(crate) struct MemoryLimiter {
    limit: u64,
    used: u64,
    refused: bool,
}

impl MemoryLimiter {
    pub fn new(limits: &Limits) -> Self {
        Self { limit: limits[Limit::GuestMemoryBytes], used: 0, refused: false }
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
        self.grant(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grant(current, desired, maximum, TABLE_ELEMENT)
    }
}
