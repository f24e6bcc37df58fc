//! The `freed` ops of one buffer. Each waits for just one of the claims in its way, and looks for another when that ends.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::{ClaimId, Claims, Footprint};
use crate::id::OpId;

#[derive(Debug)]
struct Watcher {
    footprint: Footprint,
    /// For [`Claims::find`].
    cursor: usize,
    blocker: ClaimId,
}

#[derive(Debug, Default)]
pub(crate) struct Watchers {
    watchers: BTreeMap<OpId, Watcher>,
    by_blocker: BTreeSet<(ClaimId, OpId)>,
}

impl Watchers {
    /// Returns false, and keeps nothing, if no claim is in the way.
    pub fn add(&mut self, op: OpId, footprint: Footprint, claims: &Claims) -> bool {
        self.watch(op, footprint, 0, claims)
    }

    fn watch(&mut self, op: OpId, footprint: Footprint, mut cursor: usize, claims: &Claims) -> bool {
        let Some(blocker) = claims.find(&footprint, &mut cursor) else { return false };
        self.by_blocker.insert((blocker, op));
        self.watchers.insert(op, Watcher { footprint, cursor, blocker });
        true
    }

    pub fn remove(&mut self, op: OpId) {
        if let Some(watcher) = self.watchers.remove(&op) {
            self.by_blocker.remove(&(watcher.blocker, op));
        }
    }

    /// Takes out, oldest first, those whose bytes are free now that `removed` has left the claims.
    pub fn take_freed(&mut self, removed: ClaimId, claims: &Claims) -> Vec<OpId> {
        let blocked = self.by_blocker.extract_if((removed, OpId(0))..=(removed, OpId(u64::MAX)), |_| true);
        let mut ops = Vec::from_iter(blocked.map(|(_, op)| op));
        ops.retain(|&op| {
            let Watcher { footprint, cursor, .. } = self.watchers.remove(&op).expect("both tables have the same ops");
            !self.watch(op, footprint, cursor, claims)
        });
        ops
    }
}
