//! Checking a manual stream's steps against the order that the guest has established.
//!
//! A step is checked as soon as its clock is known. That is when it is queued, unless it comes after a send, a receive,
//! a launch, a change to a signal, or a wait for something whose own clock is not known yet. So checks come in an order
//! that agrees with the guest's.

use core::ops::Range;
use core::task::{Poll, ready};

use super::Manual;
use super::streams::{Command, Step};
use crate::Result;
use crate::id::{BufferId, OpId, StreamKey};
use crate::order::{Clock, Operation};
use crate::worker::Worker;
use crate::worker::state::ops::About;

impl Manual {
    /// A queued use of an allocation that its shadow does not have yet.
    pub(super) fn unchecked_use(&self, buffer: BufferId) -> Option<(Range<u64>, &Operation)> {
        let mut steps = self.streams.values().flat_map(|stream| stream.steps.range(stream.checked..));
        steps.find_map(|step| Some((step.accesses.iter().find(|it| it.buffer == buffer)?.span(), &step.operation)))
    }
}

impl Worker {
    /// Adds a step, unless it can be checked at once and is refused.
    pub(super) fn push_step(&mut self, mut step: Step) -> Result<()> {
        let key = step.operation.stream;
        let stream = &self.manual.streams[&key];
        // A receive takes its number whatever it meets, so its refusal is always its stream's.
        let is_due = stream.checked == stream.steps.len() && !matches!(step.command, Command::Recv(..));
        let is_checked = is_due && self.check_step(&mut step).is_ready();
        if !step.accesses.is_empty()
            && let Some(refusal) = step.refusal.take()
        {
            return Err(refusal);
        }
        for access in &step.accesses {
            self.hold_access(access);
            if !is_checked {
                self.allocation(access.buffer).unchecked += 1;
            }
        }
        let stream = self.manual.stream_mut(key);
        stream.numbered += 1;
        stream.backlog += step.command.weight();
        stream.steps.push_back(step.into());
        if is_checked {
            stream.note_checked();
        }
        // The step takes its place on the device now, since streams are not advanced in the order of their steps.
        if self.config.has_full_device {
            self.try_take_device(key);
        }
        if self.manual.dirty.last() != Some(&key) {
            self.manual.dirty.push(key);
        }
        Ok(())
    }

    /// Checks the first step that has not been. Returns whether it could.
    pub(super) fn check_next(&mut self, key: StreamKey) -> bool {
        let Some(stream) = self.manual.streams.get_mut(&key) else { return false };
        let Some(mut step) = stream.steps.remove(stream.checked) else { return false };
        let is_checked = self.check_step(&mut step).is_ready();
        if is_checked {
            for access in &step.accesses {
                self.allocation(access.buffer).unchecked -= 1;
            }
        }
        let stream = self.manual.stream_mut(key);
        stream.steps.insert(stream.checked, step);
        if is_checked {
            stream.note_checked();
        }
        is_checked
    }

    /// Gives a step its clock and, if it is unsound, its refusal. Pending means that its clock is not known yet.
    fn check_step(&mut self, step: &mut Step) -> Poll<()> {
        let stream = &self.manual.streams[&step.operation.stream];
        // A send ends after its receive, whose clock comes back with the loan. A launch hears its peers' clocks,
        // and a change to a signal hears of its polls.
        let earlier = stream.checked.checked_sub(1).map(|place| &stream.steps[place].command);
        if !stream.will_fail && matches!(earlier, Some(Command::Send(..) | Command::Launch(_) | Command::Signal { .. }))
        {
            return Poll::Pending;
        }
        step.clock.join(&stream.clock);
        step.clock.pass(&step.operation);
        if !stream.will_fail {
            match step.command {
                Command::Wait(op) => ready!(self.join_awaited(op, &mut step.clock)),
                Command::Recv(peer, number) => step.refusal = ready!(self.match_offer(step, peer, number)).err(),
                _ => {}
            }
            if step.accesses.iter().any(|access| self.must_wait(access, &step.clock)) {
                return Poll::Pending;
            }
            if step.refusal.is_none() {
                step.refusal = self.check_not_stranded(step).err();
            }
            if step.refusal.is_none() {
                step.refusal = self.check_and_record(&step.accesses, &step.operation, &step.clock).err();
            }
        }
        if let Some(op) = step.command.event() {
            self.ops.join_clock(op, &step.clock);
            self.manual.mark_dirty(self.ops.waiting_streams(op));
        }
        Poll::Ready(())
    }

    /// A node may have been lost since the step was queued.
    fn check_not_stranded(&self, step: &Step) -> Result<()> {
        for access in step.accesses.iter().filter(|access| self.pools.has_stranded_bytes(access.buffer)) {
            let Command::Launch(id) = step.command else {
                self.pools.check_not_stranded(access.buffer, &access.layout)?;
                continue;
            };
            // One that is being queued has just been checked.
            for (buffer, view) in self.launches.get(id).into_iter().flat_map(|launch| self.plans[launch.plan].views()) {
                self.pools.check_not_stranded(buffer, &view.layout)?;
            }
        }
        Ok(())
    }

    fn join_awaited(&self, id: OpId, clock: &mut Clock) -> Poll<()> {
        let op = &self.ops[id];
        let is_known = match op.about {
            About::Gate | About::Timer(_) => true,
            About::Event(_) => !op.clock.is_empty(),
            _ => op.is_quiet(),
        };
        if !is_known {
            return Poll::Pending;
        }
        clock.join(&op.clock);
        Poll::Ready(())
    }
}
