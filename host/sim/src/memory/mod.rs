//! A simulated pool: a map of extents, each of which says where its bytes came from.
//!
//! Every copy plan here is taken by its `from` end, which lies in the pool.

mod computed;
mod content;
mod mirror;
mod rows;
mod strided;
mod strip;
#[cfg(test)]
mod tests;
mod zip;

use std::collections::BTreeMap;
use std::ops::Range;

pub use content::{Content, Piece, Source};
pub use mirror::Pools;
use rdt_core::Result;
use rdt_core::limits::check_fixed;
use rdt_core::tensor::{Axis, CopyPlan};

use self::strided::Strided;
use self::zip::{Rule, Zip};

/// With this many runs, a view is worth making real.
const MANY_RUNS: u64 = 64;
/// An extent takes about this much memory, so shorter runs are cheaper as real bytes.
const SHORT_RUN: u64 = 64;
const LONGEST_DENSE: u64 = 256 << 20;
/// They take gigabytes.
const MOST_RUNS: u64 = 1 << 25;
/// Where real bytes would do instead, a strided view is worth no more work than this.
const MOST_DENSE_RUNS: u64 = 1 << 12;

#[derive(Debug, Default)]
pub struct Pool {
    /// By their starts. What none covers is zeros.
    extents: BTreeMap<u64, Piece>,
    mirror: Option<mirror::Mirror>,
}

fn span(copy_plan: &CopyPlan) -> Range<u64> {
    copy_plan.from.offset..copy_plan.reach().0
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

/// Does something with a view as a whole, if it is a strided one. `None` says to go run by run.
fn as_strided<T>(copy_plan: &CopyPlan, action: impl FnOnce(&Strided, &mut Zip) -> Result<T>) -> Option<Result<T>> {
    let view = Strided::of(copy_plan)?;
    if is_dense(copy_plan) {
        return action(&view, &mut Zip::within(MOST_DENSE_RUNS)).ok().map(Ok);
    }
    Some(action(&view, &mut Zip::within(MOST_RUNS)))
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
        if self.mirror.is_some() {
            self.load_mirror(span(copy_plan))?;
        }
        if let Some(read) = as_strided(copy_plan, |view, zip| self.read_strided(view, copy_plan.bytes(), zip)) {
            return read;
        }
        let span = span(copy_plan);
        check_runs(copy_plan)?;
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
        if self.mirror.is_none() {
            return self.write_extents(copy_plan, content);
        }
        if !is_one_run(copy_plan) {
            self.load_mirror(span(copy_plan))?;
        }
        self.write_extents(copy_plan, content)?;
        self.store_mirror(span(copy_plan))
    }

    fn write_extents(&mut self, copy_plan: &CopyPlan, content: Content) -> Result<()> {
        if let Some(written) = as_strided(copy_plan, |view, zip| self.write_strided(view, content.clone(), zip)) {
            return written;
        }
        check_runs(copy_plan)?;
        let span = span(copy_plan);
        if is_one_run(copy_plan) {
            self.replace(span, content.0);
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
            let mut cursor = content.cursor();
            each_run(copy_plan, |from| self.replace(from..from + copy_plan.run, cursor.take(copy_plan.run)));
        }
        Ok(())
    }

    fn read_strided(&self, view: &Strided, bytes: u64, zip: &mut Zip) -> Result<Content> {
        let mask = view.spread(Content::of(Source::Zeros, bytes), zip)?;
        let mut mask = mask.cursor();
        let mut content = Content::default();
        let mut at = 0;
        while let Some(range) = self.next_extent(view, at) {
            mask.take(range.start - at).for_each(drop);
            at = range.end;
            let wanted = mask.take(range.end - range.start).collect();
            content.append(zip.contents(Rule::Select, &self.content(range), &wanted)?);
        }
        Ok(content)
    }

    fn write_strided(&mut self, view: &Strided, content: Content, zip: &mut Zip) -> Result<()> {
        let spread = view.spread(content, zip)?;
        let mut spread = spread.cursor();
        let mut at = 0;
        while let Some(range) = self.next_extent(view, at) {
            spread.take(range.start - at).for_each(drop);
            at = range.end;
            let new = spread.take(range.end - range.start).collect();
            let old = self.extents.get_mut(&range.start);
            if !old.map_or(Ok(false), |old| zip.overlay_in_place(old, &new))? {
                let overlaid = zip.contents(Rule::Overlay, &self.content(range.clone()), &new)?;
                self.replace(range.clone(), overlaid.0);
            }
            self.join_at(range.end);
            self.join_at(range.start);
        }
        Ok(())
    }

    /// Makes one of the two extents that meet here, if the second goes on where the first ends. A buffer that is filled
    /// by columns again and again would otherwise end up in crumbs.
    fn join_at(&mut self, edge: u64) {
        let mut extents = self.extents.range_mut(..=edge).rev();
        if let (Some((&start, second)), Some((&before, first))) = (extents.next(), extents.next())
            && (start, before + first.len) == (edge, edge)
            && !matches!(second.source, Source::Rows(_))
            && first.goes_on_as(first.len, second)
        {
            first.len += second.len;
            self.extents.remove(&edge);
        }
    }

    /// The range of the next extent, or of the zeros between two, in which a view has bytes from `at` on. It is cut
    /// down to the view unless it has rows.
    fn next_extent(&self, view: &Strided, at: u64) -> Option<Range<u64>> {
        let next = view.next_byte(at)?;
        let end = match self.extents.range(..=next).next_back().filter(|(start, piece)| *start + piece.len > next) {
            Some((&start, Piece { source: Source::Rows(_), len, .. })) => return Some(start..start + len),
            Some((start, piece)) => start + piece.len,
            None => self.extents.range(next..).next().map_or(view.end, |(&start, _)| start),
        };
        Some(next..end.min(view.end))
    }

    fn content(&self, range: Range<u64>) -> Content {
        let mut content = Content::default();
        self.gather(range, &mut content);
        content
    }

    fn real(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.content(range).to_vec()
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
