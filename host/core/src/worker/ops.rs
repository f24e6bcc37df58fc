//! Things that end later, and the waits for them.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::handles::{Handle, Item, Value};
use super::lifecycle::Actor;
use super::mailbox::CallId;
use super::{Action, Worker};
use crate::id::{ActorId, BufferId, ObjectId, OpId, StreamKey};
use crate::order::Clock;
use crate::trace::Note;
use crate::work::Output;
use crate::{Error, Kind, Result, refuse};

#[derive(Debug)]
pub(super) enum Product {
    Nothing,
    /// Owns its counts.
    Value(Arc<Value>),
    Output(Output),
}

/// What ends an op.
#[derive(Clone, Copy, Debug)]
pub(super) enum About {
    Fetch,
    Memory,
    Stream,
    Freed(BufferId),
    Timer(u64),
    /// A step of this manual stream.
    Event(StreamKey),
    Gate,
    Notification,
    /// It holds the op that it watches, if that has yet to become quiet.
    Quiet(Option<OpId>),
}

#[derive(Debug)]
pub(super) struct Op {
    pub actor: ActorId,
    pub about: About,
    /// Its owner, and the `quiet` ops that watch it.
    pub holders: u64,
    end: Option<Result<Product>>,
    /// It has ended before what it began, whose own end is then dropped.
    cut_short: bool,
    /// How many times the actor's present wait lists it.
    pub listed: usize,
    /// The queued call that it fetches an argument for.
    pub call: Option<CallId>,
    /// What is known to have ended once it has. An event has it as soon as its step is checked.
    pub clock: Clock,
    /// It is an event that its stream has not come to.
    pub lingers: bool,
    /// The manual streams that have a step waiting for it.
    pub streams: Vec<StreamKey>,
    /// Its guest wants its fetch kept for the next one.
    pub parked: bool,
    /// The object and the part that its value is a new copy of, until the guest is given that value.
    pub unread_copy: Option<(ObjectId, Option<Arc<Value>>)>,
}

impl Op {
    pub fn value(&self) -> Option<&Arc<Value>> {
        if let Some(Ok(Product::Value(value))) = &self.end { Some(value) } else { None }
    }
}

#[derive(Debug)]
pub(super) struct Wait {
    pub ops: Vec<OpId>,
    /// How many more must end.
    missing: usize,
    timeout: Option<(u64, Duration)>,
    expired: bool,
    cancellable: bool,
}

impl Actor {
    /// Whether its guest is in a wait that is not over.
    pub fn is_waiting(&self) -> bool {
        let cancelled = self.mailbox.running.as_ref().is_some_and(|running| running.cancelled.is_some());
        self.wait.as_ref().is_some_and(|wait| wait.missing > 0 && !wait.expired && !(cancelled && wait.cancellable))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Op(OpId),
    Wait(ActorId),
    Alarm(ActorId),
}

impl Worker {
    pub(super) fn new_op(&mut self, actor: ActorId, about: About) -> OpId {
        let id = OpId(self.mint.next());
        self.open_op(id, actor, about);
        id
    }

    pub(super) fn open_op(&mut self, id: OpId, actor: ActorId, about: About) {
        let op = Op {
            actor,
            about,
            holders: 1,
            end: None,
            cut_short: false,
            listed: 0,
            call: None,
            clock: Clock::default(),
            lingers: false,
            streams: Vec::new(),
            parked: false,
            unread_copy: None,
        };
        self.ops.insert(id, op);
    }

    /// Gives the actor a handle to the op that `begin` starts.
    pub fn hand_op(&mut self, actor: ActorId, begin: impl FnOnce(&mut Self) -> Result<OpId>) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let op = begin(self)?;
        Ok(self.hand_over(actor, Item::Op(op)))
    }

    /// Gives an op its one end (rule 8). If nobody wants it any more, its product is released.
    pub(super) fn finish_op(&mut self, id: OpId, end: Result<Product>) {
        self.end_op(id, end);
        // A guest can chain `quiet` ops to any length, so this loops rather than recurses.
        let mut quiets = self.quiets_of(id);
        while let Some(quiet) = quiets.pop() {
            self.end_op(quiet, Ok(Product::Nothing));
            quiets.extend(self.quiets_of(quiet));
        }
    }

    /// If an op that has ended is quiet, lets the streams that wait for it go on, and gives its `quiet` ops.
    fn quiets_of(&mut self, id: OpId) -> Vec<OpId> {
        let Some(op) = self.ops.get(&id).filter(|_| self.is_quiet(id)) else { return Vec::new() };
        self.manual.dirty.extend(&op.streams);
        let quiets = Vec::from_iter(self.quiets.remove(&id).unwrap_or_default());
        quiets.iter().for_each(|&quiet| self.pass_clock(id, quiet));
        quiets
    }

    pub(super) fn is_quiet(&self, id: OpId) -> bool {
        let op = &self.ops[&id];
        op.end.is_some() && !op.lingers && !self.fetches.contains_key(&id)
    }

    pub(super) fn pass_clock(&mut self, from: OpId, to: OpId) {
        let clock = self.ops[&from].clock.clone();
        self.ops.entry(to).and_modify(|op| op.clock.join(&clock));
    }

    /// The op's guest looks at it. If it has ended, all that came before is ordered before what the guest does next.
    pub fn observe_op(&mut self, id: OpId) -> OpId {
        let op = &self.ops[&id];
        if op.end.is_some() && !op.cut_short && !op.clock.is_empty() {
            self.actors.get_mut(&op.actor).into_iter().for_each(|actor| actor.manual.clock.join(&op.clock));
        }
        id
    }

    /// Ends an op ahead of what it began, unless it has ended.
    pub(super) fn cut_short(&mut self, id: OpId, cause: Error) {
        let Some(&Op { about, end: None, .. }) = self.ops.get(&id) else { return };
        if let About::Timer(deadline) = about {
            self.timers.remove(&(deadline, Timer::Op(id)));
        }
        self.finish_op(id, Err(cause));
        self.ops.entry(id).and_modify(|op| op.cut_short = true);
    }

    /// Whether anybody still wants the op's end.
    pub(super) fn is_wanted(&self, id: OpId) -> bool {
        self.ops.get(&id).is_some_and(|op| op.end.is_none())
    }

    fn end_op(&mut self, id: OpId, end: Result<Product>) {
        let Some(op) = self.ops.get_mut(&id).filter(|op| !op.cut_short) else { return self.release_product(end) };
        let error = end.as_ref().err().cloned();
        error.iter().for_each(|error| op.clock.join(error.clock()));
        assert!(op.end.replace(end).is_none(), "an op ends once");
        let (actor, listed) = (op.actor, op.listed);
        if let Some(call) = op.call {
            self.argument_fetched(call, error);
        } else if listed > 0 {
            let wait = self.actor_mut(actor).wait.as_mut().expect("only a wait lists ops");
            wait.missing = wait.missing.saturating_sub(listed);
            if wait.missing == 0 {
                self.actions.push_back(Action::Wake(actor));
            }
        }
    }

    /// Lets go of an op. Once nothing holds it, nobody will ask for its end. What it began goes on.
    pub(super) fn forget_op(&mut self, id: OpId) {
        let mut next = Some(id);
        while let Some(id) = next.take() {
            let op = self.ops.get_mut(&id).expect("an op is forgotten once");
            op.holders -= 1;
            if op.holders > 0 {
                return;
            }
            let op = self.ops.remove(&id).expect("the op was just seen");
            self.quiets.remove(&id);
            match op.about {
                About::Fetch if op.call.is_none() => self.drop_fetch(id, &op),
                About::Notification if let Some(actor) = self.actors.get_mut(&op.actor) => {
                    actor.manual.listeners.remove(&id);
                }
                About::Timer(deadline) => drop(self.timers.remove(&(deadline, Timer::Op(id)))),
                About::Freed(buffer) => self.buffers.get_mut(&buffer).into_iter().for_each(|it| it.watchers.remove(id)),
                About::Quiet(Some(watched)) => {
                    if self.quiets.get_mut(&watched).is_some_and(|quiets| quiets.remove(&id) && quiets.is_empty()) {
                        self.quiets.remove(&watched);
                    }
                    next = Some(watched);
                }
                _ => {}
            }
            op.end.into_iter().for_each(|end| self.release_product(end));
        }
    }

    fn release_product(&mut self, end: Result<Product>) {
        if let Ok(Product::Value(value)) = end {
            self.release_value(&value);
        }
    }

    pub fn op_done(&self, op: OpId) -> bool {
        self.ops[&op].end.is_some()
    }

    /// The op's value, which stays the op's.
    pub fn op_value(&self, op: OpId) -> Result<Arc<Value>> {
        match &self.ops[&op].end {
            None => refuse!(Pending, "the op has not ended; wait for it first"),
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(Product::Value(value))) => Ok(value.clone()),
            Some(Ok(_)) => Ok(Arc::default()),
        }
    }

    /// Gives the actor a handle to the op's value.
    pub fn hand_op_value(&mut self, actor: ActorId, op: OpId) -> Result<Handle> {
        let value = self.op_value(op)?;
        self.ops.entry(op).and_modify(|op| op.unread_copy = None);
        self.hand_value(actor, value)
    }

    /// Moves out what the device gave for an op that has ended.
    pub fn take_output(&mut self, op: OpId) -> Result<Output> {
        match self.ops.get_mut(&op).and_then(|op| op.end.as_mut()) {
            Some(Ok(Product::Output(output))) => Ok(core::mem::replace(output, Output::Nothing)),
            _ => self.op_value(op).map(|_| Output::Nothing),
        }
    }

    pub fn timer(&mut self, actor: ActorId, now: u64, nanoseconds: u64) -> OpId {
        let deadline = now.saturating_add(nanoseconds);
        let op = self.new_op(actor, About::Timer(deadline));
        self.timers.insert((deadline, Timer::Op(op)));
        op
    }

    /// Starts a wait for `count` of `ops`. The guest then asks [`Self::poll_wait`] each time that it runs.
    pub fn begin_wait(
        &mut self,
        actor: ActorId,
        ops: Vec<OpId>,
        count: usize,
        timeout: Option<(u64, u64)>,
    ) -> Result<()> {
        if count > ops.len() {
            refuse!(Invalid, "a wait for {count} of {} ops could never end", ops.len());
        }
        let mut missing = count;
        for op in &ops {
            let op = self.ops.get_mut(op).expect("the guest holds the ops that it waits for");
            op.listed += 1;
            missing = missing.saturating_sub(usize::from(op.end.is_some()));
        }
        let timeout = timeout.map(|(now, length)| (now.saturating_add(length), Duration::from_nanos(length)));
        timeout.map(|(deadline, _)| self.timers.insert((deadline, Timer::Wait(actor))));
        self.actor_mut(actor).wait = Some(Wait { ops, missing, timeout, expired: false, cancellable: true });
        Ok(())
    }

    /// Lets the wait that has just begun outlast a cancel, where leaving it early would not be safe.
    pub fn shield_wait(&mut self, actor: ActorId) {
        self.actor_mut(actor).wait.iter_mut().for_each(|wait| wait.cancellable = false);
    }

    /// If the wait is over: the positions of the ops that have ended, the cancel or the timeout.
    pub fn poll_wait(&mut self, actor: ActorId) -> Option<Result<Vec<u32>>> {
        if self.actor(actor).is_waiting() {
            return None;
        }
        let wait = self.end_wait(actor)?;
        let ended: Vec<u32> = (0..).zip(&wait.ops).filter(|(_, op)| self.op_done(**op)).map(|(at, _)| at).collect();
        if wait.missing == 0 {
            ended.iter().for_each(|&at| _ = self.observe_op(wait.ops[at as usize]));
            return Some(Ok(ended));
        }
        Some(Err(self.cancellation(actor).unwrap_or_else(|| {
            let (deadline, length) = wait.timeout.expect("only a cancel or a timeout cuts a wait short");
            self.note(|_| Note::TimedOut { actor, deadline });
            let (ended, all) = (ended.len(), wait.ops.len());
            Kind::Timeout.error(alloc::format!("the wait timed out after {length:?}, with {ended} of {all} ops ended"))
        })))
    }

    pub(super) fn end_wait(&mut self, actor: ActorId) -> Option<Wait> {
        let wait = self.actor_mut(actor).wait.take()?;
        for &op in &wait.ops {
            self.ops.entry(op).and_modify(|op| op.listed = 0);
        }
        wait.timeout.map(|(deadline, _)| self.timers.remove(&(deadline, Timer::Wait(actor))));
        Some(wait)
    }

    /// Wakes a guest that sleeps by its own means at `deadline`, unless an earlier alarm will.
    pub fn wake_by(&mut self, actor: ActorId, deadline: u64) {
        if self.actor(actor).alarm.is_none_or(|alarm| deadline < alarm) {
            self.set_alarm(actor, Some(deadline));
        }
    }

    pub(super) fn set_alarm(&mut self, actor: ActorId, deadline: Option<u64>) {
        let old = core::mem::replace(&mut self.actor_mut(actor).alarm, deadline);
        old.map(|old| self.timers.remove(&(old, Timer::Alarm(actor))));
        self.timers.extend(deadline.map(|deadline| (deadline, Timer::Alarm(actor))));
    }

    /// When [`Self::handle_time`] next has something to do, in nanoseconds.
    pub fn next_deadline(&self) -> Option<u64> {
        self.timers.first().map(|timer| timer.0)
    }

    pub fn handle_time(&mut self, now: u64) {
        while let Some(&(deadline, timer)) = self.timers.first().filter(|timer| timer.0 <= now) {
            self.timers.remove(&(deadline, timer));
            match timer {
                Timer::Op(op) => self.finish_op(op, Ok(Product::Nothing)),
                Timer::Wait(actor) => {
                    self.actor_mut(actor).wait.iter_mut().for_each(|wait| wait.expired = true);
                    self.actions.push_back(Action::Wake(actor));
                }
                Timer::Alarm(actor) => {
                    self.actor_mut(actor).alarm = None;
                    self.actions.push_back(Action::Wake(actor));
                }
            }
        }
    }
}
