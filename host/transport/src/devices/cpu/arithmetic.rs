//! Casts, reductions and block scaling on host memory, with the widest vector instructions that the processor has.
//!
//! The `unsafe` blocks rest on what those of `stream.rs` do.

use std::ops::Range;
use std::slice;

use rdt_core::Result;
use rdt_core::numeric::{Accumulator, BLOCK, Formula, Formulas, Operand, Reduction, Scaling, TILE, Tile, convert};
use rdt_core::tensor::{CopyPlan, Dtype};
use smallvec::SmallVec;

use super::copy::{Stores, copy};
use super::cores;
use super::stream::{Extent, within};

/// The elements that a thread takes at a time.
const CHUNK: u64 = 32 * BLOCK as u64;

/// Calls a closure that must be `#[inline(always)]`, compiled for this processor.
#[inline(always)]
pub(crate) fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }

        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }

        if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl") {
            // SAFETY: the processor has these instructions.
            return unsafe { with_avx512(work) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: as above.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// A view whose bytes have been found to lie in their mapping.
#[derive(Clone, Copy)]
struct Checked<'a> {
    extent: Extent<'a>,
    view: &'a Operand,
}

impl<'a> Checked<'a> {
    fn new(extent: Extent<'a>, view: &'a Operand) -> Result<Self> {
        within(view.gather.reach().0, extent.1).map(|()| Self { extent, view })
    }

    #[inline(always)]
    fn bytes_of(&self, elements: &Range<u64>) -> Range<u64> {
        let size = self.view.dtype.size() as u64;
        assert!(elements.end * size <= self.view.gather.bytes(), "all of a formula's views have as many elements");
        elements.start * size..elements.end * size
    }

    /// Where some logical bytes lie, if they are in one run.
    #[inline(always)]
    fn run(&self, bytes: &Range<u64>) -> Option<*mut u8> {
        let gather = &self.view.gather;
        let mut start = gather.from.offset + bytes.start;
        if !gather.axes.is_empty() {
            if bytes.start / gather.run != (bytes.end - 1) / gather.run {
                return None;
            }
            gather.for_each(bytes.clone(), |from, _, _| start = from);
        }
        Some(self.extent.0.start().wrapping_add(start as usize))
    }

    /// Nothing may write the elements while the caller has them.
    #[inline(always)]
    fn read<'b>(&'b self, elements: &Range<u64>, spare: &'b mut Vec<u8>) -> &'b [u8] {
        let bytes = self.bytes_of(elements);
        let len = (bytes.end - bytes.start) as usize;
        if let Some(run) = self.run(&bytes) {
            // SAFETY: these bytes are part of the view.
            return unsafe { slice::from_raw_parts(run, len) };
        }
        spare.resize(len, 0);
        let packed = spare.as_mut_ptr().wrapping_sub(bytes.start as usize);
        // SAFETY: the first of the bytes goes to the start of `spare`, which is as long as they are.
        unsafe { copy(&self.view.gather, bytes, self.extent.0.start(), packed, Stores::Cached) };
        spare
    }

    /// Gives the room for some elements, which [`Self::flush`] must follow. No other thread may have been given them.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "the view is in a mapping, which it does not own")]
    fn room<'b>(&'b self, elements: &Range<u64>, spare: &'b mut Vec<u8>) -> &'b mut [u8] {
        let bytes = self.bytes_of(elements);
        let len = (bytes.end - bytes.start) as usize;
        if let Some(run) = self.run(&bytes) {
            spare.clear();
            // SAFETY: these bytes are part of the view.
            return unsafe { slice::from_raw_parts_mut(run, len) };
        }
        spare.resize(len, 0);
        spare
    }

    #[inline(always)]
    fn flush(&self, elements: &Range<u64>, spare: &[u8]) {
        if !spare.is_empty() {
            let bytes = self.bytes_of(elements);
            let packed = spare.as_ptr().wrapping_sub(bytes.start as usize);
            // SAFETY: the first of the bytes comes from the start of `spare`, which is as long as they are.
            unsafe {
                copy(&CopyPlan::reversed(&self.view.gather), bytes, packed, self.extent.0.start(), Stores::Cached)
            };
        }
    }
}

fn blocks_of(elements: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    elements.clone().step_by(BLOCK).map(move |first| first..elements.end.min(first + BLOCK as u64))
}

/// `lenders` are where the borrowed operands lie.
pub(super) fn evaluate(formulas: &Formulas, own: Extent<'_>, lenders: &[Extent<'_>]) -> Result<()> {
    let (formulas, most_threads) = (&formulas.list, cores::most_threads(formulas.busy_workers));
    let extent = |operand: &Operand| operand.lender.map_or(own, |lender| lenders[lender as usize]);
    let mut bounds = SmallVec::<[u64; 4]>::with_capacity(formulas.len() + 1);
    let mut total = 0;
    let mut bytes = 0;
    for formula in formulas {
        for view in formula.operands.iter().chain([&formula.target]) {
            Checked::new(extent(view), view)?;
            bytes += view.gather.bytes();
        }
        bounds.push(total);
        total += formula.target.elements();
    }
    bounds.push(total);
    // A copy touches each of its bytes twice.
    cores::share_among(most_threads.min(bytes / cores::LEAST_SHARED / 2), total.div_ceil(CHUNK), |chunk| {
        for (number, elements) in cores::parts_in(&bounds, chunk * CHUNK..total.min((chunk + 1) * CHUNK)) {
            vectorized(
                #[inline(always)]
                || run(&formulas[number], elements, |view| Checked { extent: extent(view), view }),
            );
        }
    });
    Ok(())
}

#[inline(always)]
fn run<'a>(formula: &'a Formula, mut elements: Range<u64>, checked: impl Fn(&'a Operand) -> Checked<'a>) {
    let (first, target) = (checked(&formula.operands[0]), checked(&formula.target));
    let (mut read, mut written) = (Vec::new(), Vec::new());
    let Some(reduction) = formula.reduction else {
        for block in blocks_of(elements) {
            convert(
                first.view.dtype,
                first.read(&block, &mut read),
                target.view.dtype,
                target.room(&block, &mut written),
            );
            target.flush(&block, &written);
        }
        return;
    };
    if matches!(reduction, Reduction::Sum | Reduction::Avg) {
        elements.start += sum_in_registers(formula, &elements, &checked);
    }
    if elements.is_empty() {
        return;
    }
    let mut sums = Accumulator::default();
    for block in blocks_of(elements) {
        sums.start(first.view.dtype, first.read(&block, &mut read));
        for operand in &formula.operands[1..] {
            sums.fold(reduction, operand.dtype, checked(operand).read(&block, &mut read));
        }
        // The target may be an operand, whose bytes have been read by now.
        sums.finish(formula.divisor, target.view.dtype, target.room(&block, &mut written));
        target.flush(&block, &written);
    }
}

/// The usual sums of floats, in one pass that reads all the operands side by side. It gives how many elements it did.
#[inline(always)]
fn sum_in_registers<'a>(
    formula: &'a Formula,
    elements: &Range<u64>,
    checked: &impl Fn(&'a Operand) -> Checked<'a>,
) -> u64 {
    /// # Safety
    /// Each run has `tiles` tiles of `dtype`, and the caller's thread alone has the target's.
    #[inline(always)]
    unsafe fn sum(dtype: Dtype, divisor: u32, operands: &[*mut u8], target: *mut u8, tiles: usize) {
        let len = TILE * dtype.size();
        for at in (0..tiles).map(|tile| tile * len) {
            // SAFETY: the caller's promise. The target may be an operand, so it is borrowed only after those.
            unsafe {
                let mut sums = Tile::of(dtype, slice::from_raw_parts(operands[0].add(at), len));
                for operand in &operands[1..] {
                    sums.add(dtype, slice::from_raw_parts(operand.add(at), len));
                }
                sums.finish(divisor, dtype, slice::from_raw_parts_mut(target.add(at), len));
            }
        }
    }

    let dtype = formula.target.dtype;
    let tiles = (elements.end - elements.start) as usize / TILE;
    if tiles == 0 || formula.operands.iter().any(|operand| operand.dtype != dtype) {
        return 0;
    }
    let run = |view| checked(view).run(&checked(view).bytes_of(elements));
    let operands = formula.operands.iter().map(run).collect::<Option<SmallVec<[_; 8]>>>();
    let (Some(operands), Some(target)) = (operands, run(&formula.target)) else { return 0 };
    // SAFETY: each run holds these elements of its view. A constant dtype gives each arm a loop of its own.
    unsafe {
        match dtype {
            Dtype::F32 => sum(Dtype::F32, formula.divisor, &operands, target, tiles),
            Dtype::BF16 => sum(Dtype::BF16, formula.divisor, &operands, target, tiles),
            _ => return 0,
        }
    }
    (tiles * TILE) as u64
}

pub(super) fn scale(scaling: &Scaling, pool: Extent<'_>) -> Result<()> {
    let Scaling { blocks, quantizes, .. } = *scaling;
    let source = Checked::new(pool, &scaling.source)?;
    let scales = Checked::new(pool, &scaling.scales)?;
    let target = Checked::new(pool, &scaling.target)?;
    let (from, to) = (source.view.dtype, target.view.dtype);
    cores::share_among(source.view.gather.bytes() / cores::LEAST_SHARED, blocks.bands(), |band| {
        vectorized(
            #[inline(always)]
            || {
                let (mut read, mut written, mut spare) = (Vec::new(), Vec::new(), Vec::new());
                let own = band * blocks.per_band()..(band + 1) * blocks.per_band();
                if quantizes {
                    let size = from.size() as u64;
                    let made = blocks.scales(band, from, |at, into| {
                        into.copy_from_slice(source.read(&(at / size..(at + into.len() as u64) / size), &mut read));
                        Ok(())
                    });
                    scales
                        .room(&own, &mut written)
                        .copy_from_slice(&made.expect("a read of checked bytes cannot fail"));
                    scales.flush(&own, &written);
                }
                let scales = scales.read(&own, &mut spare);
                for block in blocks_of(blocks.elements_of(band)) {
                    let ends = (source.read(&block, &mut read), target.room(&block, &mut written));
                    blocks.rescale(block.start, scales, (from, ends.0), (to, ends.1));
                    target.flush(&block, &written);
                }
            },
        );
    });
    Ok(())
}
