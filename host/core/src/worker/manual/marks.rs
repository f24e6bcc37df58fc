//! The reader's side of a speculative read: which of its bytes hold what was read, until each is used or discarded.
//!
//! Marks follow the steps as they run, so a step that never runs uses nothing. The owner's worker is told of each first
//! use, and [judges it](super::speculation).

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use super::allocations::Access;
use super::streams::{Command, Head};
use crate::Result;
use crate::id::{BufferId, LaunchId, StreamKey, WorkerId};
use crate::limits::Limit;
use crate::message::peer::{SpeculationNews, ToPeer};
use crate::order::{Mode, Operation, StepId};
use crate::tensor::{CopyPlan, Footprint, Layout};
use crate::worker::Worker;

/// One run of bytes that a speculative read has brought.
#[derive(Clone, Copy, Debug)]
struct Mark {
    end: u64,
    read: StepId,
    /// Of its first byte, from the start of the read.
    offset: u64,
}

/// A speculative read that has marks left.
#[derive(Debug)]
struct MarkedRead {
    owner: WorkerId,
    marked_bytes: u64,
}

#[derive(Debug, Default)]
pub(super) struct Marks {
    /// By allocation, and by first byte from its start.
    marks: BTreeMap<(BufferId, u64), Mark>,
    reads: BTreeMap<StepId, MarkedRead>,
    /// How many messages each owner's worker has yet to answer. A run may not end before a use has been judged.
    unanswered: BTreeMap<WorkerId, u64>,
}

/// For each read, some of its bytes, counted from its start.
type Taken = BTreeMap<StepId, Vec<Range<u64>>>;

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn awaits_answers(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn len(&self) -> usize {
        self.marks.len() + self.reads.len() + self.unanswered.len()
    }

    /// Nobody is left to judge what was read from a lost worker.
    pub fn lose(&mut self, owner: WorkerId) {
        self.unanswered.remove(&owner);
        self.reads.retain(|_, read| read.owner != owner);
        self.marks.retain(|_, mark| self.reads.contains_key(&mark.read));
    }

    fn split(&mut self, buffer: BufferId, at: u64) {
        let Some((&(_, start), mark)) = self.marks.range_mut((buffer, 0)..(buffer, at)).next_back() else { return };
        if mark.end > at {
            let rest = Mark { offset: mark.offset + (at - start), ..*mark };
            mark.end = at;
            self.marks.insert((buffer, at), rest);
        }
    }

    fn take(&mut self, buffer: BufferId, run: Range<u64>, taken: &mut Taken) {
        self.split(buffer, run.start);
        self.split(buffer, run.end);
        for ((_, start), mark) in self.marks.extract_if((buffer, run.start)..(buffer, run.end), |_, _| true) {
            taken.entry(mark.read).or_default().push(mark.offset..mark.offset + (mark.end - start));
        }
    }
}

impl Worker {
    pub(super) fn room_for_marks(&self, view: &Layout) -> Result<()> {
        let limits = &self.config.limits;
        limits.check(Limit::Runs, "separate runs in one speculative read", CopyPlan::gather(view).runs())?;
        limits.check(Limit::PendingOps, "unused speculative reads on one worker", self.manual.marks.reads.len() + 1)
    }

    /// Marks the target of the speculative read at the head of a stream, which the owner's worker has accepted.
    pub(super) fn mark_head(&mut self, key: StreamKey, owner: WorkerId) {
        let step = &self.manual.streams[&key].steps[0];
        let (read, target) = (step.operation.id(), &step.accesses[0]);
        let marked_bytes = target.layout.bytes();
        if marked_bytes == 0 {
            return;
        }
        let start = self.manual.allocations[&target.buffer].start;
        let Marks { marks, reads, .. } = &mut self.manual.marks;
        reads.insert(read, MarkedRead { owner, marked_bytes });
        CopyPlan::gather(&target.layout).for_each(0..marked_bytes, |place, offset, length| {
            marks.insert((target.buffer, place - start), Mark { end: place - start + length, read, offset });
        });
    }

    /// Ends the marks that a stream's first step reads or overwrites, if that step is about to run.
    pub(super) fn unmark_for_head(&mut self, key: StreamKey) {
        let Some(stream) = self.manual.streams.get(&key).filter(|it| it.checked > 0 && it.head == Head::Nothing) else {
            return;
        };
        if !stream.may_run_head() {
            return;
        }
        let step = &stream.steps[0];
        let operation = step.operation.clone();
        if let Command::Launch(launch) = step.command {
            return self.unmark_for_launch(launch, &operation);
        }
        for access in step.accesses.clone() {
            self.unmark_for_access(&access, &operation);
        }
    }

    pub(super) fn unmark_for_access(&mut self, access: &Access, operation: &Operation) {
        let used_by = (access.mode == Mode::Read).then_some(operation);
        self.unmark(access.buffer, access.runs.iter().cloned(), used_by);
    }

    /// A launch's merged accesses would not do: they hide that a collective in place reads what it writes.
    fn unmark_for_launch(&mut self, launch: LaunchId, operation: &Operation) {
        let plan = &self.plans[self.launches[launch].plan];
        let mut views =
            Vec::from_iter(plan.views().map(|(buffer, view)| (view.step, view.role, buffer, view.layout.clone())));
        views.sort_by_key(|&(step, role, ..)| (step, !role.reads()));
        for (_, role, buffer, layout) in views {
            let start = self.manual.allocations[&buffer].start;
            let runs = Footprint::of(&layout).runs().into_iter().map(|run| run.start - start..run.end - start);
            self.unmark(buffer, runs, role.reads().then_some(operation));
        }
    }

    /// For an allocation that is given back.
    pub(super) fn unmark_all(&mut self, buffer: BufferId) {
        if !self.manual.marks.is_empty() {
            self.unmark(buffer, core::iter::once(0..u64::MAX), None);
        }
    }

    fn unmark(&mut self, buffer: BufferId, runs: impl Iterator<Item = Range<u64>>, used_by: Option<&Operation>) {
        let mut taken = Taken::new();
        for run in runs {
            self.manual.marks.take(buffer, run, &mut taken);
        }
        for (read, bytes) in taken {
            let Marks { reads, unanswered, .. } = &mut self.manual.marks;
            let marked = reads.get_mut(&read).expect("a read is kept while it has marks");
            marked.marked_bytes -= bytes.iter().map(|run| run.end - run.start).sum::<u64>();
            let (owner, is_last) = (marked.owner, marked.marked_bytes == 0);
            if is_last {
                reads.remove(&read);
            }
            if is_last || used_by.is_some() {
                *unanswered.entry(owner).or_default() += 1;
                let used = used_by.map(|operation| (operation.clone(), bytes));
                self.send_to_peer(owner, ToPeer::Speculation(Box::new(SpeculationNews { read, used, is_last })));
            }
        }
    }

    pub(in crate::worker) fn receive_judgement(&mut self, owner: WorkerId) {
        let unanswered = &mut self.manual.marks.unanswered;
        let count = unanswered.get_mut(&owner).expect("each message is answered once");
        *count -= 1;
        if *count == 0 {
            unanswered.remove(&owner);
            self.pass_barriers();
        }
    }
}
