//! The exact bytes that a view covers.
//!
//! Exact, because an actor must be able to write one block of a cache, or one column of a matrix, while the
//! next is part of an object. Strided views are never expanded into their runs, which can number billions.

use alloc::vec::Vec;
use core::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::layout::Dim;
use super::overlap::{Piece, count_step, gcd};
use super::{CopyPlan, Layout};

/// The bytes of one view: pieces of one shape, one for each entry of its index list.
#[derive(Clone, Debug)]
pub struct Footprint {
    run: u64,
    /// In bytes, widest first.
    dims: SmallVec<[Dim; 1]>,
    /// In order, and all different.
    starts: SmallVec<[u64; 1]>,
    /// The starts differ by multiples of this.
    pitch: u64,
}

impl Footprint {
    pub fn of(layout: &Layout) -> Self {
        if layout.bytes() == 0 {
            return Self::new(0, 0, Vec::new(), None);
        }
        let (run, dims) = layout.runs();
        let dims = dims.iter().map(|dim| Dim { len: dim.len, stride: dim.stride / 8 }).collect();
        Self::new(layout.offset / 8, run / 8, dims, layout.index.as_deref())
    }

    pub fn of_range(range: Range<u64>) -> Self {
        Self::new(range.start, range.end - range.start, Vec::new(), None)
    }

    /// The bytes that a copy plan reads.
    pub fn of_source(copy_plan: &CopyPlan) -> Self {
        let dims = copy_plan.axes.iter().map(|axis| Dim { len: axis.len, stride: axis.from });
        let listed = copy_plan.from.index.is_some();
        let dims = dims.enumerate().filter(|(at, dim)| dim.len > 1 || listed && *at == 0).map(|(_, dim)| dim);
        Self::new(copy_plan.from.offset, copy_plan.run, dims.collect(), copy_plan.from.index.as_deref())
    }

    fn new(offset: u64, mut run: u64, mut dims: Vec<Dim>, index: Option<&[u64]>) -> Self {
        if run == 0 {
            return Self { run, dims: SmallVec::new(), starts: SmallVec::new(), pitch: 1 };
        }
        let mut starts = smallvec![offset];
        let mut pitch = 1;
        if let Some(index) = index {
            pitch = dims.remove(0).stride;
            starts = SmallVec::<[u64; 1]>::from_iter(index.iter().map(|position| offset + position * pitch));
            starts.sort_unstable();
            starts.dedup();
            pitch = starts.iter().map(|start| start - starts[0]).fold(0, gcd).max(pitch);
        }
        dims.sort_unstable_by_key(|dim| core::cmp::Reverse(dim.stride));
        while let Some(dim) = dims.pop_if(|dim| dim.stride == run) {
            run *= dim.len;
        }
        Self { run, dims: dims.into(), starts, pitch }
    }

    /// An upper bound on the length of [`Self::runs`].
    pub fn run_count(&self) -> u64 {
        self.dims.iter().map(|dim| dim.len).fold(self.starts.len() as u64, u64::saturating_mul)
    }

    /// Its bytes as ranges that neither overlap nor touch, in order.
    pub fn runs(&self) -> SmallVec<[Range<u64>; 1]> {
        let mut starts = self.starts.clone();
        for dim in &self.dims {
            starts = starts.iter().flat_map(|start| (0..dim.len).map(move |at| start + at * dim.stride)).collect();
        }
        starts.sort_unstable();
        let mut runs = SmallVec::<[Range<u64>; 1]>::new();
        for start in starts {
            match runs.last_mut() {
                Some(last) if last.end >= start => last.end = start + self.run,
                _ => runs.push(start..start + self.run),
            }
        }
        runs
    }

    pub(super) fn starts(&self) -> &[u64] {
        &self.starts
    }

    pub(super) fn piece_at(&self, start: u64) -> Piece<'_> {
        Piece { start, run: self.run, dims: &self.dims }
    }

    /// Whether its pieces reach into each other, as listed columns do. Their order then says little about their bytes.
    pub(super) fn is_interleaved(&self) -> bool {
        self.starts.len() > 1 && self.piece_at(0).span() > self.pitch
    }

    /// Whether it shares a byte with the piece. It looks at each of its own pieces that lies within the other's span.
    pub(super) fn meets(&self, piece: Piece<'_>) -> bool {
        count_step();
        let span = self.piece_at(0).span();
        let near = &self.starts[self.starts.partition_point(|start| start + span <= piece.start)..];
        let near = &near[..near.partition_point(|&start| start < piece.end())];
        // If the piece misses every row from the first to the last, it misses the listed ones.
        if let [first, .., last] = *near {
            let mut dims = SmallVec::<[Dim; 4]>::from(&self.dims[..]);
            dims.push(Dim { len: (last - first) / self.pitch + 1, stride: self.pitch });
            if !piece.meets(Piece { start: first, run: self.run, dims: &dims }) {
                return false;
            }
        }
        near.iter().any(|&start| self.piece_at(start).meets(piece))
    }
}
