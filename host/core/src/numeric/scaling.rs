//! Quantisation to `F8_E4M3` with an `F32` scale for each block of a matrix, and its reverse.
//!
//! A block's scale is its largest magnitude, or 1e-4 if that is less, over 448. Quantising multiplies by the scale's
//! reciprocal, as DeepGEMM's `per_block_cast_to_fp8` does, and dequantising multiplies by the scale.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Accumulator, BLOCK, Operand};
use crate::limits::check_fixed;
use crate::tensor::{Dtype, Layout};
use crate::work::Memory;
use crate::{Result, refuse};

const LARGEST_E4M3: f32 = 448.0;
const LEAST_MAGNITUDE: f32 = 1e-4;
const LONGEST_SIDE: u64 = 1 << 16;

/// How a stack of matrices is cut into blocks. A *band* is a row of blocks. Those at the edges may be short.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub matrices: u64,
    pub rows: u64,
    pub columns: u64,
    pub height: u64,
    pub width: u64,
}

/// Work on three views in one pool that share no byte.
#[derive(Clone, Debug)]
pub struct Scaling {
    pub memory: Memory,
    pub blocks: Blocks,
    /// It writes the scales, and otherwise reads them.
    pub quantizes: bool,
    pub source: Operand,
    pub scales: Operand,
    pub target: Operand,
}

impl Blocks {
    /// `block` has the rows and the columns of each.
    pub fn new(wide: &Layout, narrow: &Layout, scales: &Layout, (height, width): (u64, u64)) -> Result<Self> {
        if !wide.dtype().can_cast() || !(2..=4).contains(&wide.dtype().size()) {
            refuse!(Mismatch, "the unquantised tensor must be F32, BF16 or F16, and is a {wide}");
        }
        let mut shape = wide.shape();
        if narrow.dtype() != Dtype::F8_E4M3 || narrow.shape() != shape {
            refuse!(Mismatch, "a {wide} is quantised as a F8_E4M3{:?}, and not a {narrow}", &shape[..]);
        }
        let [stack @ .., rows, columns] = &mut shape[..] else {
            refuse!(Invalid, "blocks need a matrix or a stack of them, and this is a {wide}");
        };
        if height == 0 || width == 0 {
            refuse!(Invalid, "a block of {height} by {width} has no element");
        }
        check_fixed("elements along one side of a block", height.max(width), LONGEST_SIDE)?;
        let blocks = Self { matrices: stack.iter().product(), rows: *rows, columns: *columns, height, width };
        *rows = rows.div_ceil(height);
        *columns = columns.div_ceil(width);
        if scales.dtype() != Dtype::F32 || scales.shape() != shape {
            let shape = &shape[..];
            refuse!(
                Mismatch,
                "in blocks of {height} by {width}, a {wide} has scales of F32{shape:?}, and not {scales}"
            );
        }
        Ok(blocks)
    }

    pub fn bands(&self) -> u64 {
        self.matrices * self.rows.div_ceil(self.height)
    }

    pub fn per_band(&self) -> u64 {
        self.columns.div_ceil(self.width)
    }

    /// The positions of a band's elements.
    pub fn elements_of(&self, band: u64) -> Range<u64> {
        let per_matrix = self.rows.div_ceil(self.height);
        let top = band % per_matrix * self.height;
        let start = (band / per_matrix * self.rows + top) * self.columns;
        start..start + self.height.min(self.rows - top) * self.columns
    }

    pub fn band_of(&self, element: u64) -> u64 {
        let row = element / self.columns;
        row / self.rows * self.rows.div_ceil(self.height) + row % self.rows / self.height
    }

    /// Calls `visit` for each stretch of `count` elements from `first` on that lies in one block, with that block's
    /// place in its band.
    #[inline(always)]
    fn for_each_stretch(&self, first: u64, count: usize, mut visit: impl FnMut(usize, Range<usize>)) {
        let mut done = 0;
        while done < count {
            let column = (first + done as u64) % self.columns;
            let left = (self.width - column % self.width).min(self.columns - column);
            let end = count.min(done + left as usize);
            visit((column / self.width) as usize, done..end);
            done = end;
        }
    }

    /// The scales of one band, as the bytes of `F32`s. `read` gives the source's logical bytes from a position on.
    #[inline(always)]
    pub fn scales(
        &self,
        band: u64,
        dtype: Dtype,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let mut largest = vec![LEAST_MAGNITUDE.to_bits(); self.per_band() as usize];
        let mut values = Accumulator::default();
        let mut bytes = [0; 4 * BLOCK];
        let elements = self.elements_of(band);
        for first in elements.clone().step_by(BLOCK) {
            let count = (elements.end - first).min(BLOCK as u64) as usize;
            let bytes = &mut bytes[..count * dtype.size()];
            read(first * dtype.size() as u64, bytes)?;
            values.start(dtype, bytes);
            self.for_each_stretch(
                first,
                count,
                #[inline(always)]
                |block, range| {
                    largest[block] = largest[block].max(values.largest(range));
                },
            );
        }
        let scale = |largest: f32| if largest.is_nan() { 0x7fc0_0000 } else { (largest / LARGEST_E4M3).to_bits() };
        Ok(largest.into_iter().flat_map(|bits| scale(f32::from_bits(bits)).to_le_bytes()).collect())
    }

    /// Quantises, or else dequantises, the elements of one band from `first` on. `scales` are that band's.
    #[inline(always)]
    pub fn rescale(&self, first: u64, scales: &[u8], (from, source): (Dtype, &[u8]), (to, target): (Dtype, &mut [u8])) {
        let mut values = Accumulator::default();
        let pieces = source.chunks(BLOCK * from.size()).zip(target.chunks_mut(BLOCK * to.size()));
        for (first, (source, target)) in (first..).step_by(BLOCK).zip(pieces) {
            values.start(from, source);
            self.for_each_stretch(
                first,
                source.len() / from.size(),
                #[inline(always)]
                |block, range| {
                    let scale = f32::from_le_bytes(scales.as_chunks().0[block]);
                    values.multiply(range, if to == Dtype::F8_E4M3 { 1.0 / scale } else { scale });
                },
            );
            values.finish(1, to, target);
        }
    }
}
