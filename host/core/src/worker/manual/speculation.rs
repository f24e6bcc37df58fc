//! The owner's side of a speculative read: which of its bytes are flawed, and whether any of those is used.
//!
//! A racing write and the [news of a use](super::marks) can come here in either order. The later is the finding.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use super::allocations::Access;
use crate::id::{BufferId, WorkerId};
use crate::message::peer::{SpeculationNews, ToPeer};
use crate::order::{Clock, Defect, Flaw, Operation, StepId};
use crate::worker::Worker;

/// A speculative read whose reader may yet use some of its bytes. It outlives the allocation, and does not hold it.
#[derive(Debug)]
pub(super) struct Speculation {
    read: Operation,
    reader: WorkerId,
    buffer: BufferId,
    /// From the allocation's start.
    bytes: Range<u64>,
    /// By their first bytes, with their ends. No byte has two.
    flaws: BTreeMap<u64, (u64, Flaw)>,
}

impl Speculation {
    fn add_flaw(&mut self, bytes: Range<u64>, flaw: Flaw) {
        self.flaws.insert(bytes.start, (bytes.end, flaw));
    }

    fn first_flaw_in(&self, range: &Range<u64>) -> Option<(Range<u64>, &Flaw)> {
        let first = self.flaws.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        let (&start, (end, flaw)) = self.flaws.range(first..range.end).find(|(_, (end, _))| *end > range.start)?;
        Some((start.max(range.start)..range.end.min(*end), flaw))
    }
}

impl Worker {
    /// Takes the place of the check of a speculative read, which nothing refuses.
    pub(super) fn begin_speculation(&mut self, reader: WorkerId, source: &Access, read: &Operation, clock: &Clock) {
        let (buffer, bytes) = (source.buffer, source.span());
        if bytes.is_empty() {
            return;
        }
        let allocation = self.allocation(buffer);
        allocation.is_speculated = true;
        allocation.stopped.join_stops(clock);
        let flaws = allocation.shadow.speculate(bytes.clone(), read, clock);
        let mut speculation = Speculation { read: read.clone(), reader, buffer, bytes, flaws: BTreeMap::new() };
        for (bytes, flaw) in flaws {
            speculation.add_flaw(bytes, flaw);
        }
        self.manual.speculations.insert(read.id(), speculation);
    }

    /// The defect of a write or a free that races with a speculative read whose bytes have been used.
    pub(super) fn race_with_used(
        &self,
        buffer: BufferId,
        run: Range<u64>,
        write: &Operation,
        clock: &Clock,
    ) -> Option<Defect> {
        for (bytes, raced) in self.manual.allocations[&buffer].shadow.raced(run, clock) {
            if let Some(used_by) = raced.used_by {
                return Some(Defect::FlawUsed(Flaw::Raced(write.clone()), raced.read, used_by, bytes));
            }
        }
        None
    }

    /// Remembers which speculative reads a write or a free races with, in case their bytes are used later.
    pub(super) fn note_races_with_unused(
        &mut self,
        buffer: BufferId,
        run: Range<u64>,
        write: &Operation,
        clock: &Clock,
    ) {
        for (bytes, raced) in self.manual.allocations[&buffer].shadow.raced(run, clock) {
            let speculation = self.manual.speculations.get_mut(&raced.read.id());
            speculation
                .expect("an unused read is in a shadow until it is over")
                .add_flaw(bytes, Flaw::Raced(write.clone()));
        }
    }

    pub(in crate::worker) fn judge_speculation(&mut self, reader: WorkerId, news: SpeculationNews) {
        if let Some((used_by, offsets)) = news.used {
            self.judge_use(news.read, used_by, offsets);
        }
        if news.is_last {
            self.end_speculation(news.read);
        }
        self.send_to_peer(reader, ToPeer::SpeculationJudged);
    }

    fn judge_use(&mut self, id: StepId, used_by: Operation, mut used: Vec<Range<u64>>) {
        let speculation = &self.manual.speculations[&id];
        for run in &mut used {
            *run = speculation.bytes.start + run.start..speculation.bytes.start + run.end;
        }
        if let Some((bytes, flaw)) = used.iter().find_map(|run| speculation.first_flaw_in(run)) {
            self.report_defect(Defect::FlawUsed(flaw.clone(), speculation.read.clone(), used_by, bytes));
        } else if let Some(allocation) = self.manual.allocations.get_mut(&speculation.buffer) {
            for run in used {
                allocation.shadow.mark_used(run, id, &used_by);
            }
        }
    }

    fn end_speculation(&mut self, id: StepId) {
        let speculation = self.manual.speculations.remove(&id).expect("a speculative read is over once");
        if let Some(allocation) = self.manual.allocations.get_mut(&speculation.buffer) {
            allocation.shadow.forget_unused(speculation.bytes, id);
        }
    }

    pub(super) fn lose_speculations(&mut self, reader: WorkerId) {
        let lost = self.manual.speculations.iter().filter(|(_, speculation)| speculation.reader == reader);
        for id in Vec::from_iter(lost.map(|(&id, _)| id)) {
            self.end_speculation(id);
        }
    }
}
