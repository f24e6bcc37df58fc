//! Cuts a transfer into the batches that a plugin knows as its transfers. Equal copy plans give equal batches, so the
//! two ends of a two-sided transfer agree.

use rdt_core::tensor::CopyPlans;

use super::api::{MAX_BYTES, MAX_SEGMENTS, Segment};

pub(super) struct Batches {
    copy_plans: CopyPlans,
    /// The copy plan that comes next, and how many of its bytes have been given.
    position: usize,
    given: u64,
    bytes_left: u64,
}

impl Batches {
    pub fn of(copy_plans: CopyPlans) -> Self {
        Self { bytes_left: copy_plans.bytes(), copy_plans, position: 0, given: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes_left == 0
    }

    /// There must be one left.
    pub fn take(&mut self) -> Vec<Segment> {
        let mut segments = Vec::new();
        let mut room = MAX_BYTES;
        while let Some(copy_plan) = self.copy_plans.get(self.position)
            && room > 0
            && (segments.len() as u64) < MAX_SEGMENTS
        {
            let last_run = self.given / copy_plan.run.max(1) + MAX_SEGMENTS - segments.len() as u64;
            let end = copy_plan.bytes().min(self.given + room).min(last_run.saturating_mul(copy_plan.run));
            copy_plan.for_each(self.given..end, |source_offset, target_offset, size| {
                segments.push(Segment { source_offset, target_offset, size });
            });
            room -= end - self.given;
            self.given = end;
            if end == copy_plan.bytes() {
                self.position += 1;
                self.given = 0;
            }
        }
        self.bytes_left -= MAX_BYTES - room;
        segments
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use rdt_core::tensor::{Axis, CopyPlan};

    use super::*;

    /// Joins each segment to the one before, if it goes on from there.
    fn joined(segments: impl IntoIterator<Item = Segment>) -> Vec<Segment> {
        let mut joined = Vec::<Segment>::new();
        for segment in segments {
            match joined.last_mut() {
                Some(last)
                    if (last.source_offset + last.size, last.target_offset + last.size)
                        == (segment.source_offset, segment.target_offset) =>
                {
                    last.size += segment.size;
                }
                _ => joined.push(segment),
            }
        }
        joined
    }

    proptest! {
        #[test]
        fn batches_keep_to_the_limits_and_hold_every_run_in_order(
            shapes in vec(prop_oneof![(1..40_000u64, 1..3000u64), (1..3 * MAX_BYTES, 1..4u64)], 1..6),
        ) {
            let mut copy_plans = Vec::new();
            let mut expected = Vec::new();
            for (place, (run, len)) in (0..).zip(shapes) {
                let mut copy_plan = CopyPlan::contiguous(place << 40, place << 41, run);
                copy_plan.axes.push(Axis { len, from: run + 3, to: 2 * run });
                copy_plans.extend([copy_plan, CopyPlan::contiguous(0, 0, 0)]);
                let nth = |n| Segment {
                    source_offset: (place << 40) + n * (run + 3),
                    target_offset: (place << 41) + n * 2 * run,
                    size: run,
                };
                expected.extend((0..len).map(nth));
            }
            let mut batches = Batches::of(copy_plans.into());
            let mut given = Vec::new();
            while !batches.is_empty() {
                let batch = batches.take();
                let bytes = batch.iter().map(|segment| segment.size).sum::<u64>();
                prop_assert!(batch.len() as u64 <= MAX_SEGMENTS && bytes <= MAX_BYTES);
                prop_assert!(batch.iter().all(|segment| segment.size > 0));
                prop_assert!(batches.is_empty() || batch.len() as u64 == MAX_SEGMENTS || bytes == MAX_BYTES);
                given.extend(batch);
            }
            prop_assert!(joined(given) == expected);
        }
    }
}
