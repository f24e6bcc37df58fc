//! Who has last written, and since then read, each range of one member's bytes.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use crate::plan::graph::NodeId;

#[derive(Clone, Default)]
struct Uses {
    writer: Option<NodeId>,
    readers: Vec<NodeId>,
}

/// Each entry holds from its offset to the next one's.
#[derive(Clone, Default)]
pub struct Hazards(BTreeMap<u64, Uses>);

impl Hazards {
    fn cut_at(&mut self, offset: u64) {
        if !self.0.contains_key(&offset) {
            let uses = self.0.range(..offset).next_back().map(|(_, uses)| uses.clone());
            self.0.insert(offset, uses.unwrap_or_default());
        }
    }

    /// Records a use, and gives the other nodes that it must follow.
    pub fn add(&mut self, node: NodeId, range: Range<u64>, writes: bool) -> Vec<NodeId> {
        self.cut_at(range.start);
        self.cut_at(range.end);
        let mut earlier = Vec::new();
        for (_, uses) in self.0.range_mut(range) {
            earlier.extend(uses.writer);
            if writes {
                earlier.append(&mut uses.readers);
                uses.writer = Some(node);
            } else {
                uses.readers.push(node);
            }
        }
        earlier.retain(|&other| other != node);
        earlier.dedup();
        earlier
    }
}
