//! A simulated pool: a map of extents, each of which says where its bytes came from.
//!
//! Every copy plan here is taken by its `from` end, which lies in the pool.

mod computed;
mod content;
mod strip;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

pub use content::{Content, Piece, Source};
use rdt_core::Result;
use rdt_core::limits::check_fixed;
use rdt_core::tensor::{Axis, CopyPlan};

/// With this many runs, a view is worth keeping whole, or making real.
const MANY_RUNS: u64 = 64;
/// An extent takes about this much memory, so shorter runs are cheaper as real bytes.
const SHORT_RUN: u64 = 64;
const LONGEST_DENSE: u64 = 256 << 20;
/// They take gigabytes.
const MOST_RUNS: u64 = 1 << 25;

/// The rows of a matrix, some of whose columns were written as blocks. A block of a billion rows is one entry,
/// for as long as it is only read and written whole.
#[derive(Debug)]
struct Band {
    stride: u64,
    rows: u64,
    /// The width and logical bytes of each block, by its start. They lie over the extents.
    blocks: BTreeMap<u64, (u64, Content)>,
}

#[derive(Debug, Default)]
pub struct Pool {
    /// By their starts. What none covers is zeros.
    extents: BTreeMap<u64, Piece>,
    bands: BTreeMap<u64, Band>,
}

fn span(copy_plan: &CopyPlan) -> Range<u64> {
    copy_plan.from.offset..copy_plan.reach().0
}

/// The stride and the number of rows, if the view is a block of columns.
fn as_block(copy_plan: &CopyPlan) -> Option<(u64, u64)> {
    match copy_plan.axes[..] {
        [Axis { len, from, .. }] if len >= MANY_RUNS && from > copy_plan.run && copy_plan.from.index.is_none() => {
            Some((from, len))
        }
        _ => None,
    }
}

/// Its `from` end is one run if only the other end made it a strided copy plan.
fn is_one_run(copy_plan: &CopyPlan) -> bool {
    let step = |run: u64, axis: &Axis| (axis.from == run).then_some(run * axis.len);
    copy_plan.from.index.is_none() && copy_plan.axes.iter().rev().try_fold(copy_plan.run, step).is_some()
}

fn is_dense(copy_plan: &CopyPlan) -> bool {
    let span = span(copy_plan);
    let runs = copy_plan.bytes() / copy_plan.run;
    let len = span.end - span.start;
    let is_small = copy_plan.bytes() <= LONGEST_DENSE && len <= LONGEST_DENSE.min(runs.saturating_mul(16 * SHORT_RUN));
    copy_plan.run < SHORT_RUN && runs >= MANY_RUNS && is_small
}

/// Refuses a view that would become too many extents.
fn check_runs(copy_plan: &CopyPlan) -> Result<()> {
    let runs = if is_one_run(copy_plan) || is_dense(copy_plan) { 1 } else { copy_plan.bytes() / copy_plan.run };
    check_fixed("separate runs of bytes in one simulated view", runs, MOST_RUNS)
}

/// One block of a band.
fn block(start: u64, width: u64, &Band { stride, rows, .. }: &Band) -> CopyPlan {
    let mut copy_plan = CopyPlan::contiguous(start, 0, width);
    copy_plan.axes.push(Axis { len: rows, from: stride, to: width });
    copy_plan
}

/// Calls `visit` with the start of each run.
fn each_run(copy_plan: &CopyPlan, mut visit: impl FnMut(u64)) {
    copy_plan.for_each(0..copy_plan.bytes(), |from, _, _| visit(from));
}

impl Pool {
    pub fn read(&mut self, copy_plan: &CopyPlan) -> Result<Content> {
        let mut content = Content::default();
        if copy_plan.bytes() == 0 {
            return Ok(content);
        }
        let block = self.band_of(copy_plan).and_then(|band| band.blocks.get(&copy_plan.from.offset));
        if let Some((_, content)) = block.filter(|block| block.0 == copy_plan.run) {
            return Ok(content.clone());
        }
        let span = span(copy_plan);
        check_runs(copy_plan).and_then(|()| self.dissolve(&span))?;
        if is_one_run(copy_plan) {
            self.gather(span, &mut content);
        } else if is_dense(copy_plan) {
            let all = self.real(span.clone())?;
            let mut bytes = Vec::with_capacity(copy_plan.bytes() as usize);
            each_run(copy_plan, |from| {
                bytes.extend_from_slice(&all[(from - span.start) as usize..][..copy_plan.run as usize])
            });
            content = Content::bytes(bytes);
        } else {
            each_run(copy_plan, |from| self.gather(from..from + copy_plan.run, &mut content));
        }
        Ok(content)
    }

    /// `content` has as many bytes as the copy plan.
    pub fn write(&mut self, copy_plan: &CopyPlan, content: Content) -> Result<()> {
        if copy_plan.bytes() == 0 {
            return Ok(());
        }
        let start = copy_plan.from.offset;
        let span = span(copy_plan);
        if let Some(band) = self.band_of(copy_plan) {
            let before = band.blocks.range(..start + copy_plan.run).next_back();
            if before.is_none_or(|(&at, (width, _))| at + width <= start || (at, *width) == (start, copy_plan.run)) {
                band.blocks.insert(start, (copy_plan.run, content));
                return Ok(());
            }
        }
        if let Some((stride, rows)) = as_block(copy_plan) {
            self.dissolve(&(start..start + stride * rows))?;
            self.bands
                .insert(start, Band { stride, rows, blocks: BTreeMap::from([(start, (copy_plan.run, content))]) });
            return Ok(());
        }
        check_runs(copy_plan)?;
        if is_one_run(copy_plan) {
            let covered = |at: &u64, band: &mut Band| at + band.stride * band.rows <= span.end;
            self.bands.extract_if(span.clone(), covered).for_each(drop);
        }
        self.dissolve(&span)?;
        self.write_extents(copy_plan, &content)
    }

    /// The band of which a view is some whole columns.
    fn band_of(&mut self, copy_plan: &CopyPlan) -> Option<&mut Band> {
        let (&start, band) = self.bands.range_mut(..=copy_plan.from.offset).next_back()?;
        let fits = as_block(copy_plan)? == (band.stride, band.rows)
            && copy_plan.from.offset + copy_plan.run <= start + band.stride;
        fits.then_some(band)
    }

    /// Turns the bands that reach into a range into extents.
    fn dissolve(&mut self, range: &Range<u64>) -> Result<()> {
        while let Some((&at, band)) = self.bands.range(..range.end).next_back()
            && at + band.stride * band.rows > range.start
        {
            band.blocks.iter().try_for_each(|(&start, (width, _))| check_runs(&block(start, *width, band)))?;
            let band = self.bands.remove(&at).expect("the band was just found");
            for (&start, (width, content)) in &band.blocks {
                self.write_extents(&block(start, *width, &band), content)?;
            }
        }
        Ok(())
    }

    fn write_extents(&mut self, copy_plan: &CopyPlan, content: &Content) -> Result<()> {
        let span = span(copy_plan);
        let mut cursor = content.cursor();
        if is_one_run(copy_plan) {
            self.replace(span, content.0.iter().cloned());
        } else if is_dense(copy_plan) {
            let mut all = self.real(span.clone())?;
            let bytes = content.to_vec()?;
            let mut runs = bytes.chunks(copy_plan.run as usize);
            each_run(copy_plan, |from| {
                let run = runs.next().expect("the content is as long as the copy plan");
                all[(from - span.start) as usize..][..run.len()].copy_from_slice(run);
            });
            self.replace(span, Content::bytes(all).0);
        } else {
            each_run(copy_plan, |from| self.replace(from..from + copy_plan.run, cursor.take(copy_plan.run)));
        }
        Ok(())
    }

    fn real(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut content = Content::default();
        self.gather(range, &mut content);
        content.to_vec()
    }

    fn gather(&self, Range { mut start, end }: Range<u64>, into: &mut Content) {
        let first = self.extents.range(..=start).next_back().map_or(start, |(&at, _)| at);
        for (&at, piece) in self.extents.range(first..end) {
            let from = at.max(start);
            let to = end.min(at + piece.len);
            if from < to {
                into.push(Piece::of(Source::Zeros, from - start));
                into.push(piece.cut(from - at, to - from));
                start = to;
            }
        }
        into.push(Piece::of(Source::Zeros, end - start));
    }

    fn replace(&mut self, range: Range<u64>, pieces: impl IntoIterator<Item = Piece>) {
        for edge in [range.start, range.end] {
            if let Some((&at, piece)) =
                self.extents.range_mut(..edge).next_back().filter(|(at, it)| *at + it.len > edge)
            {
                let rest = piece.cut(edge - at, at + piece.len - edge);
                piece.len = edge - at;
                self.extents.insert(edge, rest);
            }
        }
        self.extents.extract_if(range.clone(), |_, _| true).for_each(drop);
        let mut at = range.start;
        for piece in pieces {
            at += piece.len;
            self.extents.insert(at - piece.len, piece);
        }
    }
}
