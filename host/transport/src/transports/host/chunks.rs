//! Cuts a transfer into chunks that fit the ring.
//!
//! A transfer is one string of bytes: the logical bytes of each copy plan in turn. Both ends cut it at the same places,
//! which depend only on its length and on the slot that it starts at, so no chunk needs a header.

use std::ops::Range;

use rdt_core::tensor::{Axis, CopyPlan, End};

use super::ring::SLOTS;
use crate::transports::Side;

/// Each copy plan starts on a multiple of this, so that the odd size of one does not narrow a kernel's accesses to the
/// next.
const ALIGNMENT: u64 = 16;
/// A quarter of the ring: each device copies one chunk and has another queued. At 50 GB/s, that of a large ring takes
/// 80 us, against a few for the calls that queue it.
const LONGEST: u64 = SLOTS / 4;
/// A shorter transfer is cut into this many, so that its two copies overlap too.
const PARTS: u64 = 8;

pub(super) struct Chunker {
    /// This end's views.
    views: std::vec::IntoIter<CopyPlan>,
    /// The view that the last chunk ended in, and how many of its bytes have been cut.
    begun: Option<(CopyPlan, u64)>,
    /// The slots that are still to be cut.
    slots: Range<u64>,
    slot_bytes: u64,
    longest: u64,
}

impl Chunker {
    pub fn new(side: Side, copy_plans: &[CopyPlan], first_slot: u64, slot_bytes: u64) -> Self {
        let view = |copy_plan: &CopyPlan| {
            if side == Side::Send { copy_plan.clone().source() } else { copy_plan.reversed().source() }
        };
        let views = Vec::from_iter(copy_plans.iter().filter(|copy_plan| copy_plan.bytes() > 0).map(view));
        let count =
            views.iter().map(|view| view.bytes().next_multiple_of(ALIGNMENT)).sum::<u64>().div_ceil(slot_bytes).max(1);
        let longest = (count / PARTS).clamp(1, LONGEST);
        Self { views: views.into_iter(), begun: None, slots: first_slot..first_slot + count, slot_bytes, longest }
    }

    pub fn is_done(&self) -> bool {
        self.slots.is_empty()
    }

    /// The slots of the next chunk, which stops at the ring's end.
    pub fn next_slots(&self) -> Range<u64> {
        let start = self.slots.start;
        start..self.slots.end.min(start + self.longest).min((start + 1).next_multiple_of(SLOTS))
    }

    /// The copy plans of the next chunk, from the pool to the ring.
    pub fn cut(&mut self) -> Vec<CopyPlan> {
        let slots = self.next_slots();
        self.slots.start = slots.end;
        let mut place = slots.start % SLOTS * self.slot_bytes;
        let end = place + (slots.end - slots.start) * self.slot_bytes;
        let mut copy_plans = Vec::new();
        while place < end
            && let Some((view, at)) = self.begun.take().or_else(|| Some((self.views.next()?, 0)))
        {
            let piece = block(&view, at, end - place).packed_at(place);
            let len = piece.bytes();
            copy_plans.push(piece);
            place += len;
            if at + len < view.bytes() {
                self.begun = Some((view, at + len));
            } else {
                place = place.next_multiple_of(ALIGNMENT);
            }
        }
        copy_plans
    }
}

/// The most logical bytes of the `from` side, from `at` on and up to `room`, that one copy plan can describe.
fn block(view: &CopyPlan, at: u64, room: u64) -> CopyPlan {
    let mut offset = view.from.offset;
    let mut row = view.bytes();
    for (depth, axis) in view.axes.iter().enumerate() {
        row /= axis.len;
        let position = at / row % axis.len;
        let index = view.from.index.as_ref().filter(|_| depth == 0);
        if at.is_multiple_of(row) && row <= room {
            let len = (axis.len - position).min(room / row);
            let axes = [Axis { len, ..*axis }].into_iter().chain(view.axes[depth + 1..].iter().copied()).collect();
            let from = match index {
                Some(index) => End { offset, index: Some(index[position as usize..][..len as usize].into()) },
                None => End { offset: offset + position * axis.from, index: None },
            };
            return CopyPlan { axes, from, ..CopyPlan::contiguous(0, 0, view.run) };
        }
        offset += index.map_or(position, |index| index[position as usize]) * axis.from;
    }
    CopyPlan::contiguous(offset + at % row, 0, room.min(row - at % row))
}
