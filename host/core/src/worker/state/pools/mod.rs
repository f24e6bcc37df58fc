//! The worker's memory: a pool of each kind, the buffers in them, and the requests that wait for room.

mod buffers;
mod changes;
mod launched;
mod ranges;
mod requests;
mod temporaries;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

pub use buffers::{Claim, Reason};
pub use changes::{Change, ClaimKey};
use launched::Launched;
use ranges::Ranges;
pub use requests::{NoRoom, Placed, Request, RequestKind};

use crate::id::{ActorId, BufferId, WorkerId};
use crate::id_map::IdMap;
use crate::work::Memory;
use crate::{Result, refuse};

#[derive(Debug)]
pub struct Pools {
    worker: WorkerId,
    /// The first is the device's own.
    kinds: Vec<Memory>,
    ranges: BTreeMap<Memory, Ranges>,
    buffers: IdMap<BufferId, buffers::Buffer>,
    temporaries: BTreeSet<temporaries::Temporary>,
    requests: requests::Requests,
    /// Of the buffers that have no uses, and can never return to their pools.
    stranded_bytes: u64,
    /// How many claims the buffers have.
    claim_count: usize,
    pub launched: Launched,
    /// Of the actors whose guests have asked for them.
    changes: BTreeMap<ActorId, Vec<Change>>,
}

impl Pools {
    /// With each pool's kind and ceiling.
    pub fn new(worker: WorkerId, pools: &[(Memory, u64)]) -> Self {
        Self {
            worker,
            kinds: pools.iter().map(|pool| pool.0).collect(),
            ranges: pools.iter().map(|&(memory, limit)| (memory, Ranges::new(limit))).collect(),
            buffers: IdMap::default(),
            temporaries: BTreeSet::new(),
            requests: requests::Requests::default(),
            stranded_bytes: 0,
            claim_count: 0,
            launched: Launched::default(),
            changes: BTreeMap::new(),
        }
    }

    fn ranges_mut(&mut self, memory: Memory) -> &mut Ranges {
        self.ranges.get_mut(&memory).expect("requests are checked against the worker's pools")
    }

    fn give_back(&mut self, memory: Memory, range: Range<u64>) {
        self.ranges_mut(memory).give_back(range);
        self.retry_requests();
    }

    /// The kind of memory that `name` asks for, or the device's own.
    pub fn memory_named(&self, name: Option<&str>) -> Result<Memory> {
        let Some(name) = name else { return Ok(self.kinds[0]) };
        let Some(&memory) = self.kinds.iter().find(|memory| memory.name() == name) else {
            let known = Vec::from_iter(self.kinds.iter().map(|memory| memory.name())).join(" and ");
            refuse!(Invalid, "{} has no {name:?} memory; it has {known}", self.worker);
        };
        Ok(memory)
    }

    /// Refuses the driver.
    pub fn require_device(&self) -> Result<()> {
        if self.worker == WorkerId::DRIVER {
            refuse!(NoDevice, "the driver has no device, and so no stream, gate or manual memory; use an actor");
        }
        Ok(())
    }

    /// The bytes in use in the device's own pool, and its ceiling. The worker of a replay has no pool.
    pub fn used_and_limit(&self) -> (u64, u64) {
        self.kinds.first().map_or((0, 0), |own| (self.ranges[own].used, self.ranges[own].limit))
    }

    /// The bytes in use in all of them.
    pub fn held_bytes(&self) -> u64 {
        self.ranges.values().map(|ranges| ranges.used).sum::<u64>() - self.stranded_bytes
    }

    pub fn buffer_count(&self) -> usize {
        self.buffers.len()
    }
}
