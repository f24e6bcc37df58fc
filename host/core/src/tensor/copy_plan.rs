//! A copy between two views, reduced to the fewest and longest contiguous runs.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{CopyPlans, Layout};

/// One side of a copy plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub offset: u64,
    /// If present, position `i` of the first axis lies `index[i]` strides from the offset.
    pub index: Option<Arc<[u64]>>,
}

/// An axis with its stride, in bytes, on each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    pub len: u64,
    pub from: u64,
    pub to: u64,
}

/// Runs of `run` bytes, one for each position of `axes`, outermost first. They come in logical order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyPlan {
    pub run: u64,
    pub axes: SmallVec<[Axis; 1]>,
    pub from: End,
    pub to: End,
}

impl CopyPlan {
    /// One run.
    pub fn contiguous(from: u64, to: u64, run: u64) -> Self {
        Self {
            run,
            axes: SmallVec::new(),
            from: End { offset: from, index: None },
            to: End { offset: to, index: None },
        }
    }

    /// The copy between two layouts that fit each other.
    pub fn between(from: &Layout, to: &Layout) -> Self {
        assert!(from.fits(to), "{from} does not fit {to}");
        if from.bytes() == 0 {
            return Self::contiguous(0, 0, 0);
        }
        let listed = from.index.is_some() || to.index.is_some();
        let mut run = from.dtype().bits();
        let mut axes = SmallVec::<[Axis; 1]>::new();
        for (position, (source, target)) in from.dims.iter().zip(&to.dims).enumerate().rev() {
            let axis = Axis { len: source.len, from: source.stride, to: target.stride };
            match axes.last_mut() {
                _ if listed && position == 0 => axes.push(axis),
                _ if axis.len == 1 => {}
                None if (axis.from, axis.to) == (run, run) => run *= axis.len,
                Some(inner) if (axis.from, axis.to) == (inner.from * inner.len, inner.to * inner.len) => {
                    inner.len *= axis.len;
                }
                _ => axes.push(axis),
            }
        }
        let end = |layout: &Layout| End { offset: layout.start(), index: layout.index.clone() };
        Self {
            run: run / 8,
            axes: axes.iter().rev().map(|axis| Axis { len: axis.len, from: axis.from / 8, to: axis.to / 8 }).collect(),
            from: end(from),
            to: end(to),
        }
    }

    /// As few as lead from each source to its target.
    pub(crate) fn fewest<'a>(pairs: impl Iterator<Item = (&'a Layout, &'a Layout)>) -> CopyPlans {
        Self::merged(pairs.map(|(source, target)| Self::between(source, target)))
    }

    /// Leaves out the empty ones, and joins neighbours that make one run.
    pub(crate) fn merged(copy_plans: impl Iterator<Item = Self>) -> CopyPlans {
        let mut merged = Vec::<Self>::with_capacity(copy_plans.size_hint().0);
        for next in copy_plans {
            let is_covered = next.run == 0 || merged.last_mut().is_some_and(|last| last.absorb(&next));
            if !is_covered {
                merged.push(next);
            }
        }
        merged.shrink_to_fit();
        merged.into()
    }

    /// The copy from a layout to its logical bytes, packed from 0.
    pub fn gather(from: &Layout) -> Self {
        Self::between(from, &from.packed())
    }

    /// The same runs, from the target to the source.
    pub fn reversed(&self) -> Self {
        let axes = self.axes.iter().map(|axis| Axis { len: axis.len, from: axis.to, to: axis.from }).collect();
        Self { run: self.run, axes, from: self.to.clone(), to: self.from.clone() }
    }

    /// The copy plan from the same source to its logical bytes, which lie one after another from `place` on.
    pub fn packed_at(mut self, place: u64) -> Self {
        let mut stride = self.run;
        for axis in self.axes.iter_mut().rev() {
            axis.to = stride;
            stride *= axis.len;
        }
        Self { to: End { offset: place, index: None }, ..self }
    }

    /// The source alone, packed from 0, with longer runs wherever only the target cut them short.
    pub fn source(mut self) -> Self {
        let listed = usize::from(self.from.index.is_some());
        while let Some(inner) = self.axes[listed..].last().filter(|inner| inner.from == self.run || inner.len == 1) {
            self.run *= inner.len;
            self.axes.pop();
        }
        self.packed_at(0)
    }

    /// The number of bytes that it moves.
    pub fn bytes(&self) -> u64 {
        self.run * self.axes.iter().map(|axis| axis.len).product::<u64>()
    }

    pub fn runs(&self) -> u64 {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The offsets just past the last byte that it reads, and the last that it writes.
    pub fn reach(&self) -> (u64, u64) {
        let reach = |end: &End, stride: fn(&Axis) -> u64| {
            let steps = self.axes.iter().enumerate().map(|(position, axis)| match &end.index {
                Some(index) if position == 0 => index.iter().max().map_or(0, |last| last * stride(axis)),
                _ => (axis.len - 1) * stride(axis),
            });
            end.offset + steps.sum::<u64>() + self.run
        };
        (reach(&self.from, |axis| axis.from), reach(&self.to, |axis| axis.to))
    }

    /// Takes in `next` if both are single runs and it goes on where this one ends.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let adjacent = self.axes.is_empty()
            && next.axes.is_empty()
            && (self.from.offset + self.run, self.to.offset + self.run) == (next.from.offset, next.to.offset);
        if adjacent {
            self.run += next.run;
        }
        adjacent
    }

    /// Calls `visit(from, to, len)` for each run, or part of one, that holds the logical bytes in `range`.
    #[inline]
    pub fn for_each(&self, range: Range<u64>, mut visit: impl FnMut(u64, u64, u64)) {
        let mut at = range.start;
        while at < range.end {
            let number = at / self.run;
            let skip = at % self.run;
            let (from, to) = self.locate(number);
            let whole = (range.end - at) / self.run;
            match self.axes.last() {
                Some(inner) if skip == 0 && whole > 0 => {
                    let first = number % inner.len;
                    let count = whole.min(inner.len - first);
                    if self.axes.len() == 1 && (self.from.index.is_some() || self.to.index.is_some()) {
                        for position in first..first + count {
                            visit(self.from.at(position, inner.from), self.to.at(position, inner.to), self.run);
                        }
                    } else {
                        for step in 0..count {
                            visit(from + step * inner.from, to + step * inner.to, self.run);
                        }
                    }
                    at += count * self.run;
                }
                _ => {
                    let len = (self.run - skip).min(range.end - at);
                    visit(from + skip, to + skip, len);
                    at += len;
                }
            }
        }
    }

    /// Where run `number` starts on each side.
    fn locate(&self, mut number: u64) -> (u64, u64) {
        let Some((first, inner)) = self.axes.split_first() else {
            return (self.from.offset, self.to.offset);
        };
        let (mut from, mut to) = (0, 0);
        for axis in inner.iter().rev() {
            from += number % axis.len * axis.from;
            to += number % axis.len * axis.to;
            number /= axis.len;
        }
        (from + self.from.at(number, first.from), to + self.to.at(number, first.to))
    }
}

impl End {
    #[inline]
    fn at(&self, position: u64, stride: u64) -> u64 {
        self.offset + stride * self.index.as_ref().map_or(position, |index| index[position as usize])
    }
}
