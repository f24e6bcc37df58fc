//! The exact bytes that a view covers, and whether they meet those of others.
//!
//! Exact, because an actor must be able to write one block of a cache, or one column of a matrix, while the
//! next is part of an object. Strided views are never expanded into their runs, which can number billions.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::layout::Dim;
use super::{Layout, Walk};

/// An index-listed block with up to this many runs is tracked run by run. The blocks of a cache that is laid out
/// layer by layer interleave, and as wholes each would have to be tested against all the others.
const FEW_RUNS: u64 = 256;
/// Unless that makes more than this many, as an index list that repeats itself can of a small tensor.
const MOST_STARTS: u64 = 1 << 24;
/// So many footprints of several pieces are kept whole, and each query reads them all. Filing thousands of pieces
/// one by one, and taking them out again, costs a good part of what copying them does.
const MOST_WHOLE: usize = 4;

/// Runs of `run` bytes, stepped by `dims` (in bytes, widest first) from a start.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Grid {
    run: u64,
    dims: SmallVec<[Dim; 1]>,
}

/// A grid at a place.
#[derive(Clone, Copy)]
struct Piece<'a> {
    start: u64,
    run: u64,
    dims: &'a [Dim],
}

impl Grid {
    fn at(&self, start: u64) -> Piece<'_> {
        Piece { start, run: self.run, dims: &self.dims }
    }
}

impl Piece<'_> {
    fn span(self) -> u64 {
        self.run + self.dims.iter().map(|dim| (dim.len - 1) * dim.stride).sum::<u64>()
    }

    fn end(self) -> u64 {
        self.start + self.span()
    }

    fn meets(self, other: Self) -> bool {
        if self.end() <= other.start || other.end() <= self.start {
            return false;
        }
        let width = |piece: Self| piece.dims.first().map_or(0, |dim| dim.stride);
        let (wide, narrow) = if width(self) >= width(other) { (self, other) } else { (other, self) };
        let Some((outer, dims)) = wide.dims.split_first() else { return true };
        let (mut start, mut len, mut narrow) = (wide.start, outer.len, narrow);
        // With equal strides only the difference of two positions matters, so one row stands for all.
        if let Some((first, rest)) = narrow.dims.split_first().filter(|(first, _)| first.stride == outer.stride) {
            narrow = Piece { start: narrow.start + (first.len - 1) * outer.stride, dims: rest, ..narrow };
            len += first.len - 1;
        }
        let row = Piece { start, run: wide.run, dims };
        let skipped = (narrow.start + 1).saturating_sub(row.end()).div_ceil(outer.stride);
        start += skipped * outer.stride;
        (skipped..len)
            .zip((start..narrow.end()).step_by(outer.stride as usize))
            .any(|(_, start)| Piece { start, ..row }.meets(narrow))
    }
}

/// The bytes of one view.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Footprint {
    grid: Grid,
    starts: SmallVec<[u64; 1]>,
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

    /// The bytes that a walk reads.
    pub fn of_source(walk: &Walk) -> Self {
        let dims = walk.axes.iter().map(|axis| Dim { len: axis.len, stride: axis.from });
        let listed = walk.from.index.is_some();
        let dims = dims.enumerate().filter(|(at, dim)| dim.len > 1 || listed && *at == 0).map(|(_, dim)| dim);
        Self::new(walk.from.offset, walk.run, dims.collect(), walk.from.index.as_deref())
    }

    fn new(offset: u64, mut run: u64, mut dims: Vec<Dim>, index: Option<&[u64]>) -> Self {
        if run == 0 {
            return Self { grid: Grid { run, dims: SmallVec::new() }, starts: SmallVec::new() };
        }
        let mut starts: SmallVec<[u64; 1]> = match index {
            Some(index) => {
                let stride = dims.remove(0).stride;
                index.iter().map(|position| offset + position * stride).collect()
            }
            None => smallvec![offset],
        };
        dims.sort_unstable_by_key(|dim| core::cmp::Reverse(dim.stride));
        while let Some(dim) = dims.pop_if(|dim| dim.stride == run) {
            run *= dim.len;
        }
        let runs = dims.iter().map(|dim| dim.len).product::<u64>();
        if index.is_some() && runs <= FEW_RUNS && runs * starts.len() as u64 <= MOST_STARTS {
            for dim in dims.drain(..) {
                starts = starts.iter().flat_map(|start| (0..dim.len).map(move |at| start + at * dim.stride)).collect();
            }
        }
        starts.sort_unstable();
        Self { grid: Grid { run, dims: dims.into() }, starts }
    }

    /// An upper bound on the length of [`Self::runs`].
    pub fn run_count(&self) -> u64 {
        self.grid.dims.iter().map(|dim| dim.len).fold(self.starts.len() as u64, u64::saturating_mul)
    }

    /// Its bytes as ranges that neither overlap nor touch, in order.
    pub fn runs(&self) -> SmallVec<[Range<u64>; 1]> {
        let mut starts = self.starts.clone();
        for dim in &self.grid.dims {
            starts = starts.iter().flat_map(|start| (0..dim.len).map(move |at| start + at * dim.stride)).collect();
        }
        starts.sort_unstable();
        let mut runs = SmallVec::<[Range<u64>; 1]>::new();
        for start in starts {
            match runs.last_mut() {
                Some(last) if last.end >= start => last.end = start + self.grid.run,
                _ => runs.push(start..start + self.grid.run),
            }
        }
        runs
    }

    /// Whether the two share a byte.
    pub fn meets(&self, other: &Self) -> bool {
        let (few, many) = if self.starts.len() <= other.starts.len() { (self, other) } else { (other, self) };
        let (span, mut ahead) = (many.grid.at(0).span(), &many.starts[..]);
        few.starts.iter().map(|&start| few.grid.at(start)).any(|piece| {
            ahead = &ahead[ahead.partition_point(|start| start + span <= piece.start)..];
            ahead.iter().take_while(|&&start| start < piece.end()).any(|&start| many.grid.at(start).meets(piece))
        })
    }

    /// From its first byte to its last.
    pub fn span(&self) -> Range<u64> {
        self.starts.first().zip(self.starts.last()).map_or(0..0, |(&first, &last)| first..self.grid.at(last).end())
    }
}

/// Footprints that have a claim on a buffer, each as many times as it was added.
#[derive(Debug, Default)]
pub struct Claims {
    /// Keyed by the power of two that bounds a piece's span, then by its start. A piece can then meet a range
    /// only if it starts within that bound of it, so a query reads little more than its neighbours.
    pieces: BTreeMap<(u32, u64), Counted>,
    /// Those that are not in `pieces`.
    whole: Vec<Footprint>,
}

/// Grids, each with the number of claims on it.
type Counted = SmallVec<[(Grid, u64); 1]>;

impl Claims {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.whole.is_empty()
    }

    fn class(grid: &Grid) -> u32 {
        grid.at(0).span().next_power_of_two().ilog2()
    }

    pub fn add(&mut self, footprint: &Footprint) {
        if footprint.starts.len() > 1 && self.whole.len() < MOST_WHOLE {
            return self.whole.push(footprint.clone());
        }
        let class = Self::class(&footprint.grid);
        for &start in &footprint.starts {
            let grids = self.pieces.entry((class, start)).or_default();
            match grids.iter_mut().find(|(grid, _)| *grid == footprint.grid) {
                Some((_, count)) => *count += 1,
                None => grids.push((footprint.grid.clone(), 1)),
            }
        }
    }

    pub fn remove(&mut self, footprint: &Footprint) {
        if let Some(position) = self.whole.iter().position(|whole| whole == footprint) {
            self.whole.swap_remove(position);
            return;
        }
        let class = Self::class(&footprint.grid);
        for &start in &footprint.starts {
            let grids = self.pieces.get_mut(&(class, start)).expect("only added footprints are removed");
            grids.retain(|(grid, count)| {
                *count -= u64::from(*grid == footprint.grid);
                *count > 0
            });
            if grids.is_empty() {
                self.pieces.remove(&(class, start));
            }
        }
    }

    /// Whether any byte of `footprint` is claimed.
    pub fn meets(&self, footprint: &Footprint) -> bool {
        let mut next = 0;
        while let Some((&(class, _), _)) = self.pieces.range((next, 0)..).next() {
            let hit = footprint.starts.iter().map(|&start| footprint.grid.at(start)).any(|piece| {
                self.pieces
                    .range((class, piece.start.saturating_sub((1 << class) - 1))..(class, piece.end()))
                    .any(|(&(_, start), grids)| grids.iter().any(|(grid, _)| grid.at(start).meets(piece)))
            });
            if hit {
                return true;
            }
            next = class + 1;
        }
        self.whole.iter().any(|whole| whole.meets(footprint))
    }
}
