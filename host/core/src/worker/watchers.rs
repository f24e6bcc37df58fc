//! The `freed` ops of one buffer, filed so that the end of a claim looks only at those near it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::id::OpId;
use crate::tensor::Footprint;

/// The power of two that bounds a footprint's span, and its start.
type Place = (u32, u64);

#[derive(Debug, Default)]
pub(super) struct Watchers {
    footprints: BTreeMap<OpId, Footprint>,
    places: BTreeSet<(Place, OpId)>,
}

fn place(footprint: &Footprint) -> Place {
    let span = footprint.span();
    ((span.end - span.start).next_power_of_two().ilog2(), span.start)
}

impl Watchers {
    pub fn add(&mut self, op: OpId, footprint: Footprint) {
        self.places.insert((place(&footprint), op));
        self.footprints.insert(op, footprint);
    }

    pub fn remove(&mut self, op: OpId) {
        self.footprints.remove(&op).map(|footprint| self.places.remove(&(place(&footprint), op)));
    }

    /// Takes out, oldest first, those near `released` whose bytes are now free.
    pub fn take_near(&mut self, released: &Footprint, is_free: impl Fn(&Footprint) -> bool) -> Vec<OpId> {
        let (mut ops, mut next) = (Vec::new(), 0);
        while let Some(&((class, _), _)) = self.places.range(((next, 0), OpId(0))..).next() {
            let span = released.span();
            let [first, end] = [span.start.saturating_sub((1 << class) - 1), span.end].map(|at| ((class, at), OpId(0)));
            ops.extend(self.places.range(first..end).map(|place| place.1).filter(|op| is_free(&self.footprints[op])));
            next = class + 1;
        }
        ops.sort_unstable();
        ops.iter().for_each(|&op| self.remove(op));
        ops
    }
}
