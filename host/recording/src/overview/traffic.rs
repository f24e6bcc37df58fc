//! What each worker got from each other, by groups of neighbours once there are too many.

use std::collections::BTreeMap;
use std::ops::Range;

/// The most groups.
const SIDE: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    pub transfers: u64,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub struct Traffic {
    /// A group has 2 to this power workers.
    shift: u32,
    cells: BTreeMap<(u32, u32), Moved>,
}

impl Traffic {
    /// By the sender's group and the receiver's.
    pub fn cells(&self) -> &BTreeMap<(u32, u32), Moved> {
        &self.cells
    }

    /// The last group may reach past the last worker.
    pub fn workers_of(&self, group: u32) -> Range<u32> {
        group << self.shift..(group + 1) << self.shift
    }

    pub(super) fn add(&mut self, from: u32, to: u32, moved: Moved) {
        while from.max(to) >> self.shift >= SIDE {
            self.shift += 1;
            for ((from, to), moved) in std::mem::take(&mut self.cells) {
                self.add_to_cell((from / 2, to / 2), moved);
            }
        }
        self.add_to_cell((from >> self.shift, to >> self.shift), moved);
    }

    fn add_to_cell(&mut self, groups: (u32, u32), Moved { transfers, bytes }: Moved) {
        let cell = self.cells.entry(groups).or_default();
        *cell = Moved { transfers: cell.transfers + transfers, bytes: cell.bytes.saturating_add(bytes) };
    }
}
