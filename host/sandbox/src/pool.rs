//! Memories, tables and stacks that pass from one simulated run's actors to the next run's.
//!
//! A new instance of an interpreter spends most of its start in page faults, as it copies the pages that it writes. A
//! slot of the pool keeps those pages, and Wasmtime writes their first contents back as an instance ends. A guest
//! cannot tell where it lives, so an actor for which no slot is free gets new mappings, as in a live run.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rdt_core::limits::{Limit, Limits};
use rustix::process::{Resource, getrlimit};
use wasmtime::{Enabled, PoolingAllocationConfig};

use crate::bindings::WorkloadPre;
use crate::limiter::{Shape, TABLE_ELEMENT};
use crate::state::State;

/// A search has a run on each core.
const SLOTS_PER_CORE: usize = 32;
const MOST_SLOTS: usize = 512;
/// Each memory and each table of a slot reserves this much of the address space.
const RESERVED_BYTES: u64 = 4 << 30;
const MOST_MEMORIES_AND_TABLES: u32 = 4;
/// What an unused memory or table may keep of the pages that were written.
const RESIDENT_BYTES: usize = 4 << 20;

pub(crate) struct Pool {
    /// On an engine of its own, which allocates from the pool.
    pub linked: WorkloadPre<State>,
    free: AtomicU32,
}

/// The right to one instance. It must outlive that instance's store.
pub(crate) struct Slot(pub Arc<Pool>);

impl Pool {
    /// `link` makes an engine with this allocator, and links the workload on it.
    pub fn new(
        shape: Shape,
        limits: &Limits,
        link: impl FnOnce(PoolingAllocationConfig) -> rdt_core::Result<WorkloadPre<State>>,
    ) -> Option<Arc<Self>> {
        let most_bytes = limits[Limit::GuestMemoryBytes];
        // A slot must never refuse what the guest's limit allows.
        if most_bytes > RESERVED_BYTES || shape.memories.saturating_add(shape.tables) > MOST_MEMORIES_AND_TABLES {
            return None;
        }
        // Unused slots would take the room of actors that fit without them.
        if [Resource::As, Resource::Data].into_iter().any(|resource| getrlimit(resource).current.is_some()) {
            return None;
        }
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let slots = (cores * SLOTS_PER_CORE).min(MOST_SLOTS) as u32;
        let (memories, tables) = (shape.memories.max(1), shape.tables.max(1));
        // Wasmtime searches its shards one by one, so it could miss the last free place while others change hands.
        let places = 2 * slots;
        let mut config = PoolingAllocationConfig::new();
        config.total_component_instances(places).total_stacks(places).max_unused_warm_slots(0);
        config.total_memories(places * memories).max_memories_per_module(memories);
        config.max_memory_size(RESERVED_BYTES as usize);
        config.total_tables(places * tables).max_tables_per_module(tables);
        config.table_elements((most_bytes / TABLE_ELEMENT) as usize);
        // These are only counted, and reserve nothing.
        config.total_core_instances(u32::MAX).max_core_instance_size(1 << 30).max_component_instance_size(1 << 30);
        // Before Linux 6.7 the written pages cannot be listed, and restoring all would cost more than their faults.
        if PoolingAllocationConfig::is_pagemap_scan_available() {
            config.pagemap_scan(Enabled::Yes);
            config.linear_memory_keep_resident(RESIDENT_BYTES).table_keep_resident(RESIDENT_BYTES);
        }
        let linked =
            link(config).inspect_err(|error| tracing::info!("starting actors without a pool: {error}")).ok()?;
        tracing::info!(slots, "starting actors from a pool");
        Some(Arc::new(Self { linked, free: AtomicU32::new(slots) }))
    }

    pub fn take_slot(self: &Arc<Self>) -> Option<Slot> {
        self.free.fetch_update(Ordering::Acquire, Ordering::Relaxed, |free| free.checked_sub(1)).ok()?;
        Some(Slot(self.clone()))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.free.fetch_add(1, Ordering::Release);
    }
}
