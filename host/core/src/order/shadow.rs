//! For each byte of an allocation, its last write and the reads since.
//!
//! Earlier uses need not be kept, because each was checked to be ordered before one that is. So the cost of a check
//! depends on how finely the bytes are divided, and not on the length of the run.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Clock, Defect, Operation};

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
                self.0.insert(range.start, Cell { end: range.end, write: operation.clone(), reads: Vec::new() });
                return;
            }
        }
        for (_, cell) in self.0.range_mut(range) {
            cell.reads.retain(|earlier| !clock.covers(earlier));
            match mode {
                Mode::Read => cell.reads.push(operation.clone()),
                Mode::Write => cell.write = operation.clone(),
            }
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
