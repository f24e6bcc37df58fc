//! Ending ops, and a guest's waits for them.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::id::{ActorId, OpId};
use crate::limits::Limit;
use crate::narration::Detail;
use crate::trace::Note;
use crate::work::Output;
use crate::worker::state::ops::{About, Deadlines, Delivery, OpList, Positions, Product, WaitEnd};
use crate::worker::value::{Handle, Item, Value};
use crate::worker::{Change, Worker};
use crate::{Error, Kind, Result};

impl Worker {
    pub(in crate::worker) fn new_op(&mut self, actor: ActorId, about: About) -> OpId {
        self.ops.begin(actor, about, &mut self.cx)
    }

    /// Gives the actor a handle to the op that `begin` starts.
    pub fn hand_op(&mut self, actor: ActorId, begin: impl FnOnce(&mut Self) -> Result<OpId>) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let op = begin(self)?;
        Ok(self.actors.give(actor, Item::Op(op)))
    }

    /// Gives an op its one end (rule 8). If nobody wants it any more, its product is released.
    pub(in crate::worker) fn finish_op(&mut self, id: OpId, end: Result<Product>) {
        if self.pools.keeps_changes() && self.ops.is_wanted(id) {
            self.pools.note_change(self.ops[id].actor, || Change::OpEnded(id));
        }
        match self.ops.end(id, end, &mut self.cx) {
            Delivery::Kept => {}
            Delivery::Unwanted(value) => self.release_value(&value),
            Delivery::Argument(call, error) => self.calls.argument_fetched(call, error),
        }
        let streams = self.ops.pass_on_quiet(id, &mut self.cx);
        self.manual.mark_dirty(&streams);
    }

    /// Ends an op ahead of what it began, unless it has ended.
    pub(in crate::worker) fn cut_short(&mut self, id: OpId, cause: Error) {
        if self.ops.is_wanted(id) {
            self.finish_op(id, Err(cause));
            self.ops.mark_cut_short(id);
        }
    }

    /// Lets go of an op. Once nothing holds it, nobody will ask for its end. What it began goes on.
    pub(in crate::worker) fn release_op(&mut self, mut id: OpId) {
        // A guest can chain `quiet` ops to any length, so this loops rather than recurses.
        while let Some(op) = self.ops.release(id) {
            match op.about {
                About::Fetch => self.drop_fetch(id, &op),
                About::Notification => self.manual.stop_listening(op.actor, id),
                About::Signal { key, value } => self.manual.stop_waiting_for_signal(op.actor, key, value, id),
                About::Freed(buffer) => self.pools.stop_watching(buffer, id),
                _ => {}
            }
            if let Some(value) = op.value() {
                self.release_value(value);
            }
            let About::Quiet(Some(watched)) = op.about else { return };
            id = watched;
        }
    }

    /// The op's guest looks at it. If it has ended, all that came before is ordered before what the guest does next.
    pub fn observe_op(&mut self, id: OpId) -> OpId {
        self.narrate_look(id);
        let op = &self.ops[id];
        if let Some(clock) = op.observed_clock() {
            self.actors.join_clock(op.actor, clock);
        }
        if !op.has_ended() {
            self.note_look(op.actor, id);
        }
        id
    }

    #[inline]
    pub fn op_done(&self, op: OpId) -> bool {
        self.ops[op].has_ended()
    }

    pub fn op_status(&self, op: OpId) -> Result<()> {
        self.ops.status(op)
    }

    /// The op's value, which stays the op's.
    pub fn op_value(&self, op: OpId) -> Result<Arc<Value>> {
        self.ops.value(op)
    }

    /// Gives the actor a handle to the op's value.
    pub fn hand_op_value(&mut self, actor: ActorId, op: OpId) -> Result<Handle> {
        let value = self.ops.value(op)?;
        self.ops.set_unread_copy(op, None);
        self.hand_value(actor, value)
    }

    /// The same as its [contents](Self::hand_contents).
    pub fn hand_op_contents(&mut self, actor: ActorId, op: OpId) -> Result<(Vec<u8>, Option<Handle>)> {
        let value = self.ops.value(op)?;
        self.ops.set_unread_copy(op, None);
        self.hand_contents(actor, value)
    }

    /// Moves out what the device gave for an op that has ended.
    pub fn take_output(&mut self, op: OpId) -> Result<Output> {
        self.ops.take_output(op)
    }

    pub fn timer(&mut self, actor: ActorId, now: u64, nanoseconds: u64) -> OpId {
        self.new_op(actor, About::Timer(now.saturating_add(nanoseconds)))
    }

    /// Starts a wait for `count` of `ops`. The guest then asks [`Self::poll_wait`] each time that it runs.
    /// `timeout` has the time now, and its length.
    pub fn begin_wait(&mut self, actor: ActorId, ops: OpList, count: usize, timeout: Option<(u64, u64)>) -> Result<()> {
        self.narrate(|worker| Detail::Waits {
            actor,
            ops: ops.iter().map(|&op| (op, worker.kind_of(op))).collect(),
            count,
        });
        self.ops.begin_wait(actor, ops, count, timeout)
    }

    /// Lets the wait that has just begun outlast a cancel, where leaving it early would not be safe.
    pub fn shield_wait(&mut self, actor: ActorId) {
        self.ops.shield_wait(actor);
    }

    /// A dropped op's token is kept until the guest takes it, so the limit on handles does not bound them by itself.
    pub fn watch(&mut self, op: OpId, token: u64) -> Result<()> {
        let count = self.ops.watch(op, token);
        self.config.limits.check(Limit::Handles, "watched ops in one actor", count)
    }

    pub fn unwatch(&mut self, op: OpId) {
        self.ops.unwatch(op);
    }

    /// Like [`Self::begin_wait`], for any watched op. [`Self::take_ended_watches`] then says which have ended.
    pub fn begin_wait_for_watched(&mut self, actor: ActorId, blocks: bool, timeout: Option<(u64, u64)>) -> Result<()> {
        self.ops.begin_wait_for_watched(actor, blocks, timeout)?;
        self.narrate(|worker| Detail::Waits {
            actor,
            ops: worker.ops.awaited_by(actor).iter().map(|&op| (op, worker.kind_of(op))).collect(),
            count: usize::from(blocks),
        });
        Ok(())
    }

    /// Their tokens.
    pub fn take_ended_watches(&mut self, actor: ActorId) -> Vec<u64> {
        let ended = self.ops.take_ended_watches(actor);
        for &(_, op) in &ended {
            if self.ops.get(op).is_some_and(|op| op.has_ended()) {
                self.observe_op(op);
            }
        }
        ended.into_iter().map(|(token, _)| token).collect()
    }

    /// Whether the guest is in a wait that is not over.
    pub(super) fn is_waiting(&self, actor: ActorId) -> bool {
        self.ops.is_waiting(actor, self.calls.is_cancelled(actor))
    }

    /// If the wait is over: the positions of the ops that have ended, the cancel or the timeout.
    pub fn poll_wait(&mut self, actor: ActorId) -> Option<Result<Positions>> {
        if self.is_waiting(actor) {
            return None;
        }
        let wait = self.ops.end_wait(actor)?;
        if self.ops.polls(actor).is_some() {
            self.count_poll(actor, &wait);
        }
        let WaitEnd { ops, missing, timeout, .. } = wait;
        let ended =
            Positions::from_iter((0..ops.len() as u32).filter(|&position| self.op_done(ops[position as usize])));
        if missing == 0 {
            for &position in &ended {
                self.observe_op(ops[position as usize]);
            }
            return Some(Ok(ended));
        }
        if let Some(cause) = self.cancellation(actor) {
            return Some(Err(cause));
        }
        let (deadline, length) = timeout.expect("only a cancel or a timeout cuts a wait short");
        self.cx.has_polled = true;
        self.cx.note(|| Note::TimedOut { actor, deadline });
        let message = format!("the wait timed out after {length:?}, with {} of {} ops ended", ended.len(), ops.len());
        Some(Err(Kind::Timeout.error(message)))
    }

    /// Wakes a guest that sleeps by its own means at `deadline`, unless an earlier alarm will.
    pub fn wake_by(&mut self, actor: ActorId, deadline: u64) {
        if self.ops.alarm(actor).is_none_or(|alarm| deadline < alarm) {
            self.narrate(|_| Detail::Sleeps { actor, deadline });
            self.ops.set_alarm(actor, deadline);
        }
    }

    /// When [`Self::handle_time`] next has something to do, in nanoseconds.
    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        self.ops.next_deadline()
    }

    pub fn deadlines(&self) -> Deadlines {
        self.ops.deadlines()
    }

    pub fn deadlines_of_ranks(&self) -> Deadlines {
        self.ops.deadlines_of_ranks()
    }

    /// Whether a guest has looked for something that had not happened, since this was last asked.
    pub fn take_polled(&mut self) -> bool {
        core::mem::take(&mut self.cx.has_polled)
    }

    pub fn handle_time(&mut self, now: u64) {
        while let Some(op) = self.ops.next_due(now, &mut self.cx) {
            self.finish_op(op, Ok(Product::Nothing));
        }
    }
}
