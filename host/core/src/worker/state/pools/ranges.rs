//! The address ranges of one pool: best fit, with neighbours joined when they are freed.
//!
//! It is exact and logarithmic, with 64-bit sizes. Allocators that round to size classes could not give one
//! tensor the whole pool.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use crate::id::WorkId;
use crate::work::SLAB_GRAIN;

/// What CUDA's own allocator gives, and enough for any vector store.
const ALIGNMENT: u64 = 256;
/// The most that is backed ahead of need, to save small allocations a slab each.
const MOST_AHEAD: u64 = 8 << 20;

#[derive(Debug)]
pub(super) struct Ranges {
    pub limit: u64,
    pub used: u64,
    /// The length of each hole, by its start.
    holes: BTreeMap<u64, u64>,
    /// Each hole as its length and start.
    by_length: BTreeSet<(u64, u64)>,
    /// Nothing from here on has been handed out, so it still holds the zeros that it was backed with.
    pub untouched: u64,
    pub backed: u64,
    /// The last growth that is under way, and how far it goes.
    pub growth: Option<(WorkId, u64)>,
}

impl Ranges {
    pub fn new(limit: u64) -> Self {
        let mut ranges = Self {
            limit,
            used: 0,
            holes: BTreeMap::new(),
            by_length: BTreeSet::new(),
            untouched: 0,
            backed: 0,
            growth: None,
        };
        ranges.add_hole(0, limit / ALIGNMENT * ALIGNMENT);
        ranges
    }

    /// The room that a tensor of this size takes.
    pub fn room(bytes: u64) -> u64 {
        bytes.next_multiple_of(ALIGNMENT)
    }

    pub fn largest_hole(&self) -> u64 {
        self.by_length.last().map_or(0, |hole| hole.0)
    }

    /// A range that reaches no further than `end`.
    pub fn take(&mut self, bytes: u64, end: u64) -> Option<Range<u64>> {
        let room = Self::room(bytes);
        if room == 0 {
            return Some(0..0);
        }
        let &(len, start) = self.by_length.range((room, 0)..).find(|(_, start)| start + room <= end)?;
        self.remove_hole(start, len);
        self.add_hole(start + room, len - room);
        self.used += room;
        Some(start..start + room)
    }

    /// This very range, if it is free.
    pub fn take_at(&mut self, start: u64, bytes: u64) -> Option<Range<u64>> {
        let end = start + Self::room(bytes);
        let (&hole, &len) = self.holes.range(..=start).next_back().filter(|&(hole, len)| hole + len >= end)?;
        self.remove_hole(hole, len);
        self.add_hole(hole, start - hole);
        self.add_hole(end, hole + len - end);
        self.used += end - start;
        Some(start..end)
    }

    pub fn give_back(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.used -= range.end - range.start;
        let Range { mut start, mut end } = range;
        if let Some((&before, &len)) = self.holes.range(..start).next_back()
            && before + len == start
        {
            self.remove_hole(before, len);
            start = before;
        }
        if let Some(&len) = self.holes.get(&end) {
            self.remove_hole(end, len);
            end += len;
        }
        self.add_hole(start, end - start);
    }

    /// How far to grow so that `end` is backed, unless that is already under way.
    pub fn growth_for(&self, end: u64) -> Option<u64> {
        let planned = self.growth.map_or(self.backed, |growth| growth.1);
        (end > planned).then(|| end.max(planned + planned.min(MOST_AHEAD)).min(self.limit).next_multiple_of(SLAB_GRAIN))
    }

    fn add_hole(&mut self, start: u64, len: u64) {
        if len > 0 {
            self.holes.insert(start, len);
            self.by_length.insert((len, start));
        }
    }

    fn remove_hole(&mut self, start: u64, len: u64) {
        self.holes.remove(&start);
        self.by_length.remove(&(len, start));
    }
}
