//! For each byte of an allocation, its last write and the reads since.
//!
//! Earlier uses need not be kept, because each was checked to be ordered before one that is. So the cost of a check
//! depends on how finely the bytes are divided, and not on the length of the run.
//!
//! Speculative reads are kept apart, since a write may race with them. Each stays until a write takes its place, its
//! reader has discarded the bytes, or a later one of its stream has been used too.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Clock, Defect, Flaw, Operation, StepId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
}

#[derive(Clone, Debug)]
struct Cell {
    end: u64,
    write: Operation,
    /// None of them is ordered before another.
    reads: Vec<Operation>,
    speculative: Vec<SpeculativeRead>,
}

#[derive(Clone, Debug)]
pub(crate) struct SpeculativeRead {
    pub read: Operation,
    /// The first use of what it took from these bytes.
    pub used_by: Option<Operation>,
}

/// Ranges count from the allocation's start. Bytes that no cell covers have never been written.
#[derive(Debug, Default)]
pub(crate) struct Shadow(BTreeMap<u64, Cell>);

impl Shadow {
    /// Each cell that shares bytes with the range, and those bytes.
    fn over(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Cell)> {
        let first = self.0.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        let cells = self.0.range(first..range.end).filter(move |(_, cell)| cell.end > range.start);
        cells.map(move |(&start, cell)| (start.max(range.start)..cell.end.min(range.end), cell))
    }

    /// The first bytes of the range that have a use which conflicts, and which the clock does not cover.
    pub fn unordered(&self, range: Range<u64>, mode: Mode, clock: &Clock) -> Option<(Range<u64>, &Operation)> {
        let mut conflicts = self.over(range).filter_map(|(bytes, cell)| {
            let reads = cell.reads.iter().filter(|_| mode == Mode::Write);
            Some((bytes, reads.chain([&cell.write]).find(|earlier| !clock.covers(earlier))?))
        });
        let (mut bytes, earlier) = conflicts.next()?;
        for (more, other) in conflicts {
            if more.start != bytes.end || (other.stream, other.step) != (earlier.stream, earlier.step) {
                break;
            }
            bytes.end = more.end;
        }
        Some((bytes, earlier))
    }

    /// `clock` has passed `operation` itself.
    pub fn check(
        &self,
        range: Range<u64>,
        mode: Mode,
        operation: &Operation,
        clock: &Clock,
    ) -> Result<(), Box<Defect>> {
        if let Some((bytes, earlier)) = self.unordered(range.clone(), mode, clock) {
            return Err(Defect::Race(earlier.clone(), operation.clone(), bytes).into());
        }
        if mode == Mode::Read {
            let mut written = range.start;
            let mut last = None;
            let starts = self.over(range.clone()).map(|(bytes, cell)| (bytes, Some(&cell.write)));
            for (bytes, write) in starts.chain([(range.end..range.end, None)]) {
                if bytes.start > written {
                    return Err(
                        Defect::Unwritten(last.or(write).cloned(), operation.clone(), written..bytes.start).into()
                    );
                }
                (written, last) = (bytes.end, write);
            }
        }
        Ok(())
    }

    /// Enters a use that has passed [`Self::check`].
    pub fn record(&mut self, range: Range<u64>, mode: Mode, operation: &Operation, clock: &Clock) {
        if self.0.get(&range.start).is_none_or(|cell| cell.end != range.end) {
            self.split(range.start);
            self.split(range.end);
            if mode == Mode::Write {
                self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
                let cell =
                    Cell { end: range.end, write: operation.clone(), reads: Vec::new(), speculative: Vec::new() };
                self.0.insert(range.start, cell);
                return;
            }
        }
        for (_, cell) in self.0.range_mut(range) {
            cell.reads.retain(|earlier| !clock.covers(earlier));
            match mode {
                Mode::Read => cell.reads.push(operation.clone()),
                Mode::Write => {
                    cell.write = operation.clone();
                    cell.speculative.clear();
                }
            }
        }
    }

    /// Enters a speculative read, and gives the bytes that are flawed already.
    pub fn speculate(&mut self, range: Range<u64>, read: &Operation, clock: &Clock) -> Vec<(Range<u64>, Flaw)> {
        self.split(range.start);
        self.split(range.end);
        let mut flaws = Vec::new();
        let mut written = range.start;
        for (&start, cell) in self.0.range_mut(range.clone()) {
            if start > written {
                flaws.push((written..start, Flaw::Unwritten));
            }
            written = cell.end;
            if clock.covers(&cell.write) {
                cell.speculative.push(SpeculativeRead { read: read.clone(), used_by: None });
            } else {
                flaws.push((start..cell.end, Flaw::Raced(cell.write.clone())));
            }
        }
        if written < range.end {
            flaws.push((written..range.end, Flaw::Unwritten));
        }
        flaws
    }

    /// The speculative reads with which a write of the range would race, each with the bytes that they share.
    pub fn raced(&self, range: Range<u64>, clock: &Clock) -> Vec<(Range<u64>, SpeculativeRead)> {
        let mut raced = Vec::new();
        for (bytes, cell) in self.over(range) {
            let unordered = cell.speculative.iter().filter(|it| !clock.covers_speculative(&it.read));
            raced.extend(unordered.map(|it| (bytes.clone(), it.clone())));
        }
        raced
    }

    /// What a speculative read took from the range has been used, so later writes must be ordered after that read.
    pub fn mark_used(&mut self, range: Range<u64>, read: StepId, used_by: &Operation) {
        self.split(range.start);
        self.split(range.end);
        let is_used_of_stream = |it: &SpeculativeRead| it.read.stream == read.0 && it.used_by.is_some();
        for (_, cell) in self.0.range_mut(range) {
            let Some(entry) = cell.speculative.iter_mut().find(|it| it.read.id() == read) else { continue };
            entry.used_by = Some(used_by.clone());
            // A write that is ordered after the last of them is ordered after all.
            let last = cell.speculative.iter().filter(|it| is_used_of_stream(it)).map(|it| it.read.step).max();
            cell.speculative.retain(|it| !is_used_of_stream(it) || Some(it.read.step) == last);
        }
    }

    /// Takes a speculative read out of those bytes of its range that were never used.
    pub fn forget_unused(&mut self, range: Range<u64>, read: StepId) {
        for (_, cell) in self.0.range_mut(range) {
            cell.speculative.retain(|it| it.read.id() != read || it.used_by.is_some());
        }
    }

    fn split(&mut self, at: u64) {
        if let Some((_, cell)) = self.0.range_mut(..at).next_back().filter(|(_, cell)| cell.end > at) {
            let rest = cell.clone();
            cell.end = at;
            self.0.insert(at, rest);
        }
    }
}
