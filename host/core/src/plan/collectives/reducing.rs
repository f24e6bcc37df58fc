//! Reductions in the order of the ranks.
//!
//! A ring would begin each part at a different rank. Here one member instead takes all the operands of a part, which
//! moves as few bytes. With several *stages*, one member of each does that for its stage, and passes the sum on.

use alloc::vec::Vec;
use core::ops::Range;

use super::builder::{Builder, Span, share};
use super::gathering::{self, deliver};
use crate::numeric::Reduction;
use crate::plan::graph::ALIGNMENT;
use crate::plan::pipeline::MOST_BLOCKS;
use crate::tensor::Dtype;

/// If all the operands together are within this fraction of a large transfer, 32 KiB, latency is all that counts, and a
/// tensor is not cut into parts.
const SMALL_IN_LARGE: u64 = 256;
/// Up to this many members then each reduce the whole.
const MOST_IN_ONE_HOP: u32 = 8;
/// Operands that cannot be borrowed come in waves, so that they need little scratch and their sums overlap the link.
/// A wave is at least this fraction of a large transfer: 4 MiB.
const WAVES_IN_LARGE: u64 = 2;
const MOST_WAVES: u64 = 16;
/// Fewer waves are taken if they would make more transfers than this.
const MOST_TRANSFERS: u64 = 1 << 17;
/// The waves whose scratch is in use together.
const WAVES_IN_FLIGHT: u64 = 2;

/// Some bytes of the inputs, and where their reduction goes.
#[derive(Clone)]
struct Part {
    /// The place in each stage of the member that reduces it.
    lane: usize,
    range: Range<u64>,
    target: Span,
}

struct Reducer<'a> {
    reduction: Reduction,
    inputs: &'a [Span],
    is_small: bool,
    stages: Vec<Vec<u32>>,
}

pub fn all_reduce(builder: &mut Builder<'_, '_>, reduction: Reduction, inputs: &[Span]) {
    let reducer = Reducer::new(builder, reduction, inputs);
    if reducer.is_small && builder.size() <= MOST_IN_ONE_HOP {
        return reducer.reduce_everywhere(builder);
    }
    let last = reducer.stages.last().expect("a group has a member");
    let owners = if reducer.is_small { &last[..1] } else { last };
    let parts = reducer.even_parts(owners.len(), |lane| owners[lane]);
    let waves = reducer.waves(builder);
    for wave in 0..waves {
        let reduced = reducer.reduce_wave(builder, &parts, wave, waves);
        deliver(builder, &reduced, inputs, MOST_BLOCKS / MOST_WAVES);
    }
}

pub fn reduce(builder: &mut Builder<'_, '_>, reduction: Reduction, inputs: &[Span], root: u32) {
    let reducer = Reducer::new(builder, reduction, inputs);
    let last = reducer.stages.last().expect("a group has a member");
    let mut parts = reducer.even_parts(if reducer.is_small || inputs.len() == 2 { 1 } else { last.len() }, |_| root);
    if let [only] = &mut parts[..] {
        only.lane = last.iter().position(|&rank| rank == root).unwrap_or(0);
    }
    reducer.reduce_all(builder, &parts);
}

pub fn reduce_scatter(builder: &mut Builder<'_, '_>, reduction: Reduction, inputs: &[Span], outputs: &[Span]) {
    let mut parts = Vec::new();
    let mut at = 0;
    for (lane, &target) in outputs.iter().enumerate() {
        parts.push(Part { lane, range: at..at + target.len, target });
        at += target.len;
    }
    Reducer::new(builder, reduction, inputs).reduce_all(builder, &parts);
}

impl<'a> Reducer<'a> {
    fn new(builder: &Builder<'_, '_>, reduction: Reduction, inputs: &'a [Span]) -> Self {
        let is_small = inputs[0].len.saturating_mul(inputs.len() as u64) <= builder.graph.large_bytes / SMALL_IN_LARGE;
        let stages = if is_small {
            Vec::from([(0..builder.size()).collect()])
        } else {
            builder.stages(reduction.is_exact(builder.dtype))
        };
        Self { reduction, inputs, is_small, stages }
    }

    fn bytes(&self) -> u64 {
        self.inputs[0].len
    }

    fn divisor(&self) -> u32 {
        if self.reduction == Reduction::Avg { self.inputs.len() as u32 } else { 1 }
    }

    /// Each goes back to where it was in its owner's input.
    fn even_parts(&self, count: usize, owner: impl Fn(usize) -> u32) -> Vec<Part> {
        let part = |lane: usize| {
            let range = share(0..self.bytes(), lane as u64, count as u64);
            Part { lane, target: self.inputs[owner(lane) as usize].cut(range.clone()), range }
        };
        (0..count).map(part).collect()
    }

    fn waves(&self, builder: &Builder<'_, '_>) -> u64 {
        let size = builder.size();
        if self.stages.len() == 1 && (0..size).all(|rank| builder.can_borrow(rank, 0)) {
            return 1;
        }
        let transfers = u64::from(size) * self.stages[0].len() as u64;
        (self.bytes() / (builder.graph.large_bytes / WAVES_IN_LARGE).max(ALIGNMENT))
            .min(MOST_TRANSFERS / transfers)
            .clamp(1, MOST_WAVES)
    }

    /// Every member takes a copy of every other's input, so that it can overwrite its own at once.
    fn reduce_everywhere(&self, builder: &mut Builder<'_, '_>) {
        if self.bytes() == 0 {
            return;
        }
        let mut all = Vec::new();
        for own in self.inputs {
            let mut operands = Vec::new();
            for &input in self.inputs {
                let copy = if input == *own { input } else { builder.slot(own.rank, [0, 0, input.rank], input.len) };
                builder.copy(input, copy);
                operands.push((copy, builder.dtype));
            }
            all.push(operands);
        }
        for (&own, operands) in self.inputs.iter().zip(all) {
            builder.reduce(self.reduction, self.divisor(), &operands, (own, builder.dtype));
        }
    }

    fn reduce_all(&self, builder: &mut Builder<'_, '_>, parts: &[Part]) {
        let waves = self.waves(builder);
        for wave in 0..waves {
            self.reduce_wave(builder, parts, wave, waves);
        }
    }

    /// Reduces one share of each part, and gives where those are.
    fn reduce_wave(
        &self,
        builder: &mut Builder<'_, '_>,
        parts: &[Part],
        wave: u64,
        waves: u64,
    ) -> Vec<gathering::Part> {
        builder.graph.wave += u32::from(waves > 1);
        let mut reduced = Vec::new();
        for (number, part) in (0..).zip(parts) {
            let range = share(part.range.clone(), wave, waves);
            let target = part.target.cut(range.start - part.range.start..range.end - part.range.start);
            if !range.is_empty() {
                let slot = [(wave % WAVES_IN_FLIGHT) as u32, number];
                self.reduce_part(builder, &Part { lane: part.lane, range: range.clone(), target }, slot);
            }
            reduced.push(gathering::Part { source: target, offset: range.start });
        }
        reduced
    }

    fn reduce_part(&self, builder: &mut Builder<'_, '_>, part: &Part, [turn, number]: [u32; 2]) {
        let dtype = builder.dtype;
        let elements = part.target.len / dtype.size() as u64;
        let mut sum = None::<(Span, Dtype)>;
        for (position, stage) in self.stages.iter().enumerate() {
            let rank = stage[part.lane % stage.len()];
            let inputs = stage.iter().map(|&member| (self.inputs[member as usize].cut(part.range.clone()), dtype));
            let mut operands = Vec::from_iter(sum.into_iter().chain(inputs));
            // Each member begins with a different one, so that no link is wanted by all at once.
            for step in 0..operands.len() {
                let index = (step + part.lane) % operands.len();
                let span = &mut operands[index].0;
                if !builder.can_borrow(span.rank, rank) {
                    let copy = builder.slot(rank, [turn, number, index as u32 + 1], span.len);
                    builder.copy(*span, copy);
                    *span = copy;
                }
            }
            let is_last = position + 1 == self.stages.len();
            let (divisor, dtype) = if is_last { (self.divisor(), dtype) } else { (1, dtype.accumulator()) };
            let target = if is_last && rank == part.target.rank {
                part.target
            } else {
                builder.slot(rank, [turn, number, 0], elements * dtype.size() as u64)
            };
            builder.reduce(self.reduction, divisor, &operands, (target, dtype));
            sum = Some((target, dtype));
        }
        builder.copy(sum.expect("a group has a member").0, part.target);
    }
}
