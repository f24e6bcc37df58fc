//! What each worker got from each other, by groups once there are too many.

use std::collections::{BTreeMap, BTreeSet};

/// The most groups that send, and the most that receive.
const SIDE: usize = 16;
/// With this shift, the workers of a node are one group.
const WHOLE_NODE: u32 = u16::BITS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    pub transfers: u64,
    pub bytes: u64,
}

/// Those workers of a node whose numbers are near each other, or all the workers of some nodes. They sort by node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    nodes: u32,
    workers: u32,
}

#[derive(Debug, Default)]
pub struct Traffic {
    /// How often the groups have doubled.
    shift: u32,
    cells: BTreeMap<(Group, Group), Moved>,
    senders: BTreeSet<Group>,
    receivers: BTreeSet<Group>,
}

impl Moved {
    pub(super) fn add(&mut self, other: Self) {
        self.transfers += other.transfers;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl Traffic {
    /// By the sender's group and the receiver's.
    pub fn cells(&self) -> &BTreeMap<(Group, Group), Moved> {
        &self.cells
    }

    pub fn senders(&self) -> &BTreeSet<Group> {
        &self.senders
    }

    pub fn receivers(&self) -> &BTreeSet<Group> {
        &self.receivers
    }

    pub fn group_of(&self, node: u32, worker: u32) -> Group {
        Group { nodes: node >> self.shift.saturating_sub(WHOLE_NODE), workers: worker >> self.shift.min(WHOLE_NODE) }
    }

    pub(super) fn add(&mut self, from: Group, to: Group, moved: Moved) {
        self.add_to_cell(from, to, moved);
        while self.senders.len().max(self.receivers.len()) > SIDE {
            let joins_nodes = self.shift >= WHOLE_NODE;
            let doubled =
                |Group { nodes, workers }| Group { nodes: nodes >> u32::from(joins_nodes), workers: workers / 2 };
            let old = std::mem::replace(self, Self { shift: self.shift + 1, ..Self::default() });
            for ((from, to), moved) in old.cells {
                self.add_to_cell(doubled(from), doubled(to), moved);
            }
        }
    }

    fn add_to_cell(&mut self, from: Group, to: Group, moved: Moved) {
        self.senders.insert(from);
        self.receivers.insert(to);
        self.cells.entry((from, to)).or_default().add(moved);
    }
}
