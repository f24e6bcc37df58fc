//! Bytes that must not be written, by what holds them.

use std::collections::BTreeMap;

use rdt_core::id::WorkerId;
use rdt_core::tensor::{ClaimId, Claims, CopyPlan, Footprint};
use rdt_core::work::Memory;

#[derive(Debug)]
pub(super) struct Holds<K> {
    claims: BTreeMap<(WorkerId, Memory), Claims>,
    holders: BTreeMap<K, Vec<(Memory, ClaimId)>>,
}

impl<K> Default for Holds<K> {
    fn default() -> Self {
        Self { claims: BTreeMap::new(), holders: BTreeMap::new() }
    }
}

impl<K: Ord> Holds<K> {
    pub fn add(&mut self, at: WorkerId, holder: K, footprints: impl Iterator<Item = (Memory, Footprint)>) {
        let claim = |(memory, footprint)| (memory, self.claims.entry((at, memory)).or_default().add(footprint));
        let claims = Vec::from_iter(footprints.map(claim));
        if !claims.is_empty() {
            self.holders.insert(holder, claims);
        }
    }

    pub fn remove(&mut self, at: WorkerId, holder: K) {
        for (memory, claim) in self.holders.remove(&holder).unwrap_or_default() {
            self.claims.entry((at, memory)).or_default().remove(claim);
        }
    }

    pub fn meet(&self, at: WorkerId, memory: Memory, copy_plan: &CopyPlan) -> bool {
        self.claims
            .get(&(at, memory))
            .is_some_and(|claims| !claims.is_empty() && claims.meets(&Footprint::of_source(copy_plan)))
    }
}
