//! Host copies against a copy of one byte at a time. Whole buffers are compared, so a stray write fails too.

use std::ops::Range;
use std::sync::Arc;

use proptest::prelude::*;
use rdt_core::pattern::Pattern;
use rdt_core::tensor::{Axis, CopyPlan, End};

use super::Cpu;
use super::copy::{Stores, copy};
use crate::devices::Device;

fn patterned(seed: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    Pattern::new(seed, 0).write(0, &mut bytes);
    bytes
}

/// It shares no code with [`CopyPlan::for_each`].
fn naive(copy_plan: &CopyPlan, range: Range<u64>, source: &[u8], target: &mut [u8]) {
    let place = |end: &End, stride: fn(&Axis) -> u64, at: u64| {
        let mut offset = end.offset + at % copy_plan.run;
        let mut rest = at / copy_plan.run;
        for (depth, axis) in copy_plan.axes.iter().enumerate().rev() {
            let position = rest % axis.len;
            let index = end.index.as_ref().filter(|_| depth == 0);
            offset += stride(axis) * index.map_or(position, |index| index[position as usize]);
            rest /= axis.len;
        }
        offset as usize
    };
    for at in range {
        target[place(&copy_plan.to, |axis| axis.to, at)] = source[place(&copy_plan.from, |axis| axis.from, at)];
    }
}

#[track_caller]
fn copies_as_the_naive_one(copy_plan: &CopyPlan, range: Range<u64>) {
    let (reads, writes) = copy_plan.reach();
    let source = patterned(1, reads);
    for stores in [Stores::Cached, Stores::Streaming] {
        let mut memory = patterned(2, writes + 256);
        // An offset in the copy plan is then its place in a cache line.
        let start = 64 + memory.as_ptr().align_offset(64);
        let mut expected = memory.clone();
        naive(copy_plan, range.clone(), &source, &mut expected[start..]);
        // SAFETY: two buffers that are each as long as the copy plan reaches.
        unsafe { copy(copy_plan, range.clone(), source.as_ptr(), memory.as_mut_ptr().add(start), stores) };
        assert!(memory == expected, "{stores:?} stores, bytes {range:?} of {copy_plan:?}");
    }
}

/// A thread's first long runs each take another order.
#[test]
fn a_long_run_is_copied_alike_in_every_order() {
    let copy_plan = CopyPlan::contiguous(5, 37, 300_001);
    for _ in 0..3 {
        copies_as_the_naive_one(&copy_plan, 3..300_000);
    }
}

/// Each axis, innermost first, is its length and the gap after each position in the source and in the target.
fn strided(from: u64, to: u64, run: u64, axes: &[(u64, u64, u64)]) -> CopyPlan {
    let mut copy_plan = CopyPlan::contiguous(from, to, run);
    let mut spans = (run, run);
    for &(len, source_gap, target_gap) in axes {
        let axis = Axis { len, from: spans.0 + source_gap, to: spans.1 + target_gap };
        spans = (len * axis.from, len * axis.to);
        copy_plan.axes.insert(0, axis);
    }
    copy_plan
}

fn copy_plans() -> impl Strategy<Value = CopyPlan> {
    let run = prop_oneof![prop::sample::select(vec![1, 2, 4, 8, 16, 256, 1024, 4096]), 1..600u64, 4000..9000u64];
    let axes = prop::collection::vec((1..6u64, 0..100u64, 0..100u64), 1..4);
    (0..64u64, 0..64u64, run, axes).prop_map(|(from, to, run, axes)| strided(from, to, run, &axes))
}

/// Sources may repeat a position, and targets may not.
fn listed_copy_plans() -> impl Strategy<Value = CopyPlan> {
    let sources = prop::option::of(prop::collection::vec(0..8u64, 8));
    let targets = prop::option::of(Just(Vec::from_iter(0..8u64)).prop_shuffle());
    (copy_plans(), sources, targets).prop_map(|(mut copy_plan, sources, targets)| {
        let len = copy_plan.axes[0].len as usize;
        [copy_plan.from.index, copy_plan.to.index] =
            [sources, targets].map(|list| list.map(|list| Arc::from(&list[..len])));
        copy_plan
    })
}

#[test]
fn one_run_arrives_at_every_alignment_of_its_target() {
    for len in [0, 1, 63, 255, 256, 257, 319, 320, 4095, 4096, 4160, 16_383, 16_384, 16_449, 32_768, 50_001] {
        for to in 0..64 {
            copies_as_the_naive_one(&CopyPlan::contiguous(to * 7 % 64, to, len), 0..len);
        }
    }
}

#[test]
fn a_range_may_be_empty_or_shorter_than_the_way_to_the_next_line() {
    for len in 0..130 {
        copies_as_the_naive_one(&strided(3, 5, 300, &[(3, 11, 7)]), 290..290 + len);
    }
}

proptest! {
    #[test]
    fn a_strided_or_listed_copy_plan_arrives_whole(copy_plan in prop_oneof![copy_plans(), listed_copy_plans()]) {
        copies_as_the_naive_one(&copy_plan, 0..copy_plan.bytes());
    }

    #[test]
    fn a_range_of_a_copy_plan_moves_only_its_own_bytes(copy_plan in prop_oneof![copy_plans(), listed_copy_plans()], cuts: [u64; 2]) {
        let [a, b] = cuts.map(|cut| cut % (copy_plan.bytes() + 1));
        copies_as_the_naive_one(&copy_plan, a.min(b)..a.max(b));
    }
}

#[test]
fn a_batch_from_a_peer_arrives_though_the_cores_cut_it_across_its_copy_plans() {
    const POOL: u64 = 8 << 20;
    let whole = CopyPlan::contiguous(0, 0, POOL);
    let [(peer, source), (own, before)] = [1, 2].map(|seed| {
        let device = Cpu::open(POOL).unwrap();
        let bytes = patterned(seed, POOL);
        device.grow(POOL).unwrap();
        device.stream().unwrap().write(&whole, 0, &bytes).unwrap();
        (device, bytes)
    });
    let window = own.window(POOL).unwrap();
    window.attach(peer.export(0).unwrap()).unwrap();

    // The first batch is small enough for cached stores, and the second streams.
    for long in [1_500_001, 4_500_001] {
        let copy_plans = [
            CopyPlan::contiguous(0, 0, 0),
            CopyPlan::contiguous(9, 1, 5),
            strided(17, 100, 1021, &[(1000, 2042, 3)]),
            CopyPlan::contiguous(0, 0, 0),
            strided(5, 1_100_000, 4, &[(10_000, 8, 0)]),
            CopyPlan::contiguous(3, 1_200_007, long),
        ];
        let mut stream = own.stream().unwrap();
        let mut expected = before.clone();
        let mut found = vec![0; POOL as usize];
        copy_plans.iter().for_each(|copy_plan| naive(copy_plan, 0..copy_plan.bytes(), &source, &mut expected));
        stream.write(&whole, 0, &before).unwrap();
        stream.copy(Some(&window), &copy_plans).unwrap();
        stream.read(&whole, 0, &mut found).unwrap();
        assert!(found == expected, "with a last run of {long} bytes");
    }
}

#[test]
fn a_batch_that_reaches_past_the_backed_pool_moves_nothing() {
    const BACKED: u64 = 2 << 20;
    let device = Cpu::open(2 * BACKED).unwrap();
    device.grow(BACKED).unwrap();
    let mut stream = device.stream().unwrap();
    let mut found = [1; 8];
    stream.write(&CopyPlan::contiguous(0, 0, 8), 0, &[7; 8]).unwrap();
    for beyond in [CopyPlan::contiguous(BACKED - 7, 128, 8), CopyPlan::contiguous(0, BACKED - 7, 8)] {
        assert!(stream.copy(None, &[CopyPlan::contiguous(0, 64, 8), beyond]).is_err());
    }
    stream.read(&CopyPlan::contiguous(64, 0, 8), 0, &mut found).unwrap();
    assert_eq!(found, [0; 8]);
}
