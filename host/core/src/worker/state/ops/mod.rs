//! Things that end later. Each ends once (rule 8), and is *quiet* once nothing that it began can still move bytes.

mod polls;
mod waits;
mod watches;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use polls::Polls;
pub use waits::{Deadlines, OpList, Positions, WaitEnd};
use waits::{Timer, Wait};
use watches::Watched;

use crate::id::{ActorId, BufferId, CallId, LaunchId, ObjectId, OpId, PlanId, StreamKey};
use crate::id_map::IdMap;
use crate::order::Clock;
use crate::work::{Memory, Output};
use crate::worker::context::Context;
use crate::worker::value::Value;
use crate::{Error, Result, refuse};

#[derive(Debug)]
pub enum Product {
    Nothing,
    /// Owns its counts.
    Value(Arc<Value>),
    Output(Output),
}

/// What ends an op.
#[derive(Clone, Copy, Debug)]
pub enum About {
    Fetch,
    /// The fetch of an argument of this queued call.
    Argument(CallId),
    Memory,
    Stream,
    Freed(BufferId),
    Timer(u64),
    /// A step of this manual stream.
    Event(StreamKey),
    Commit(PlanId),
    Launch(LaunchId),
    Gate,
    Notification,
    /// A call to accept, or the cancel of an open one.
    NextCall,
    /// Its actor's signal reaching a value.
    Signal {
        key: u64,
        value: u64,
    },
    /// It holds the op that it watches, if that has yet to become quiet.
    Quiet(Option<OpId>),
}

#[derive(Debug)]
pub struct UnreadCopy {
    pub object: ObjectId,
    pub part: Option<Arc<Value>>,
    pub casts: bool,
    pub memory: Option<Memory>,
    /// If it is in the guest's own targets, the worker's count of target changes when it landed.
    pub landed_at: Option<u64>,
}

#[derive(Debug)]
pub struct Op {
    pub actor: ActorId,
    pub about: About,
    /// What is known to have ended once it has. An event has it as soon as its step is checked.
    pub clock: Clock,
    /// Its fetch or launch goes on, or its stream has not come to it. It is not quiet until then, even if it has ended.
    pub is_active: bool,
    /// Its guest wants its fetch kept for the next one.
    pub parked: bool,
    /// What its value is a copy of, until the guest is given that value.
    pub unread_copy: Option<UnreadCopy>,
    end: Option<Result<Product>>,
    /// It has ended before what it began, whose own end is then dropped.
    cut_short: bool,
    /// Its owner, and the `quiet` ops and manual steps that wait for it.
    holders: u64,
    /// How many times the actor's present wait lists it.
    listed: usize,
    /// It may be among its actor's watched ops.
    is_watched: bool,
    /// The manual streams that have a step waiting for it.
    streams: Vec<StreamKey>,
}

impl Op {
    pub fn value(&self) -> Option<&Arc<Value>> {
        match &self.end {
            Some(Ok(Product::Value(value))) => Some(value),
            _ => None,
        }
    }

    pub fn output(&self) -> Option<&Output> {
        if let Some(Ok(Product::Output(output))) = &self.end { Some(output) } else { None }
    }

    pub fn error(&self) -> Option<&Error> {
        self.end.as_ref()?.as_ref().err()
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn is_quiet(&self) -> bool {
        self.has_ended() && !self.is_active
    }

    /// What its guest learns by looking at it.
    pub fn observed_clock(&self) -> Option<&Clock> {
        (self.has_ended() && !self.cut_short && !self.clock.is_empty()).then_some(&self.clock)
    }
}

/// Where an op's end has gone.
#[must_use]
pub enum Delivery {
    Kept,
    /// Nobody wants this value any more, so the caller must release it.
    Unwanted(Arc<Value>),
    /// This call must be told.
    Argument(CallId, Option<Error>),
}

#[derive(Debug, Default)]
pub struct Ops {
    ops: IdMap<OpId, Op>,
    /// The `quiet` ops that wait for each op.
    quiets: BTreeMap<OpId, BTreeSet<OpId>>,
    waits: IdMap<ActorId, Wait>,
    /// How many waits there have been.
    wait_count: u64,
    watched: BTreeMap<ActorId, Watched>,
    /// Of the guests that a timer has woken in their present calls.
    polls: BTreeMap<ActorId, Polls>,
    /// When each guest's own sleep ends.
    alarms: BTreeMap<ActorId, u64>,
    timers: BTreeSet<(u64, Timer)>,
}

impl core::ops::Index<OpId> for Ops {
    type Output = Op;

    fn index(&self, id: OpId) -> &Op {
        &self.ops[&id]
    }
}

impl Ops {
    pub fn len(&self) -> usize {
        self.ops.len() + self.quiets.len()
    }

    /// `None` once nothing holds it.
    pub fn get(&self, id: OpId) -> Option<&Op> {
        self.ops.get(&id)
    }

    /// Whether anybody still waits for the op's end.
    pub fn is_wanted(&self, id: OpId) -> bool {
        self.get(id).is_some_and(|op| !op.has_ended())
    }

    /// The caller holds the new op.
    pub fn begin(&mut self, actor: ActorId, about: About, cx: &mut Context) -> OpId {
        let id = OpId(cx.new_id());
        self.insert(id, actor, about, matches!(about, About::Event(_) | About::Launch(_)));
        if let About::Timer(deadline) = about {
            self.timers.insert((deadline, Timer::Op(id)));
        }
        id
    }

    /// Gives a fetch whose op was dropped a new one, with the same id.
    pub fn resume_fetch(&mut self, id: OpId, actor: ActorId) {
        self.insert(id, actor, About::Fetch, true);
    }

    fn insert(&mut self, id: OpId, actor: ActorId, about: About, is_active: bool) {
        let op = Op {
            actor,
            about,
            clock: Clock::default(),
            is_active,
            parked: false,
            unread_copy: None,
            end: None,
            cut_short: false,
            holders: 1,
            listed: 0,
            is_watched: false,
            streams: Vec::new(),
        };
        self.ops.insert(id, op);
    }

    /// An op that ends when `watched` is quiet. If it is so already, the caller must end the new op.
    pub fn begin_quiet(&mut self, actor: ActorId, watched: OpId, cx: &mut Context) -> OpId {
        if self[watched].is_quiet() {
            let quiet = self.begin(actor, About::Quiet(None), cx);
            self.join_clock(quiet, &self[watched].clock.clone());
            return quiet;
        }
        let quiet = self.begin(actor, About::Quiet(Some(watched)), cx);
        self.change(watched, |op| op.holders += 1);
        self.quiets.entry(watched).or_default().insert(quiet);
        quiet
    }

    /// Does nothing to an op that nothing holds any more.
    fn change(&mut self, id: OpId, change: impl FnOnce(&mut Op)) {
        if let Some(op) = self.ops.get_mut(&id) {
            change(op);
        }
    }

    pub fn set_active(&mut self, id: OpId, is_active: bool) {
        self.change(id, |op| op.is_active = is_active);
    }

    pub fn park(&mut self, id: OpId) {
        self.change(id, |op| op.parked = true);
    }

    pub fn set_unread_copy(&mut self, id: OpId, copy: Option<UnreadCopy>) {
        self.change(id, |op| op.unread_copy = copy);
    }

    pub fn join_clock(&mut self, id: OpId, clock: &Clock) {
        self.change(id, |op| op.clock.join(clock));
    }

    /// A step of a manual stream waits for the op, and holds it.
    pub fn add_waiting_stream(&mut self, id: OpId, stream: StreamKey) {
        let op = self.ops.get_mut(&id).expect("the guest holds the op");
        op.holders += 1;
        op.streams.push(stream);
    }

    /// The caller takes that step's hold over.
    pub fn remove_waiting_stream(&mut self, id: OpId, stream: StreamKey) {
        let streams = &mut self.ops.get_mut(&id).expect("the step holds the op").streams;
        if let Some(place) = streams.iter().position(|&waiter| waiter == stream) {
            streams.swap_remove(place);
        }
    }

    pub fn waiting_streams(&self, id: OpId) -> &[StreamKey] {
        self.get(id).map_or(&[], |op| &op.streams)
    }

    /// Gives an op its one end. [`Self::pass_on_quiet`] must follow.
    pub fn end(&mut self, id: OpId, end: Result<Product>, cx: &mut Context) -> Delivery {
        let Some(op) = self.ops.get_mut(&id).filter(|op| !op.cut_short) else {
            return if let Ok(Product::Value(value)) = end { Delivery::Unwanted(value) } else { Delivery::Kept };
        };
        let error = end.as_ref().err().cloned();
        if let Some(error) = &error {
            op.clock.join(error.clock());
        }
        assert!(op.end.replace(end).is_none(), "an op ends once");
        if let About::Argument(call) = op.about {
            return Delivery::Argument(call, error);
        }
        if op.listed > 0 {
            self.waits.get_mut(&op.actor).expect("only a wait lists ops").count_ended(op.actor, op.listed, cx);
        }
        if op.is_watched {
            self.end_watch(id, cx);
        }
        Delivery::Kept
    }

    /// If an op is quiet, ends the `quiet` ops that watch it. Returns the manual streams that waited for any of them.
    pub fn pass_on_quiet(&mut self, id: OpId, cx: &mut Context) -> Vec<StreamKey> {
        let mut streams = Vec::new();
        // A guest can chain `quiet` ops to any length, so this loops rather than recurses.
        let mut quiets = self.take_watchers(id, &mut streams);
        while let Some(quiet) = quiets.pop() {
            _ = self.end(quiet, Ok(Product::Nothing), cx);
            quiets.extend(self.take_watchers(quiet, &mut streams));
        }
        streams
    }

    fn take_watchers(&mut self, id: OpId, streams: &mut Vec<StreamKey>) -> Vec<OpId> {
        let Some(op) = self.ops.get(&id).filter(|op| op.is_quiet()) else { return Vec::new() };
        streams.extend(&op.streams);
        let Some(quiets) = self.quiets.remove(&id) else { return Vec::new() };
        let clock = op.clock.clone();
        for &quiet in &quiets {
            self.join_clock(quiet, &clock);
        }
        Vec::from_iter(quiets)
    }

    /// The op has been ended ahead of what it began, whose own end is to be dropped.
    pub fn mark_cut_short(&mut self, id: OpId) {
        self.change(id, |op| op.cut_short = true);
        if let Some(&Op { about: About::Timer(deadline), .. }) = self.get(id) {
            self.timers.remove(&(deadline, Timer::Op(id)));
        }
    }

    /// Lets go of an op. After its last holder it is returned, and the caller must release what it holds.
    pub fn release(&mut self, id: OpId) -> Option<Op> {
        let op = self.ops.get_mut(&id).expect("an op is released once by each holder");
        op.holders -= 1;
        if op.holders > 0 {
            return None;
        }
        let op = self.ops.remove(&id)?;
        self.quiets.remove(&id);
        if let About::Timer(deadline) = op.about {
            self.timers.remove(&(deadline, Timer::Op(id)));
        }
        if let About::Quiet(Some(watched)) = op.about
            && let Some(quiets) = self.quiets.get_mut(&watched)
        {
            quiets.remove(&id);
            if quiets.is_empty() {
                self.quiets.remove(&watched);
            }
        }
        Some(op)
    }

    pub fn status(&self, id: OpId) -> Result<()> {
        match &self[id].end {
            None => refuse!(Pending, "the op has not ended; wait for it first"),
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(_)) => Ok(()),
        }
    }

    /// The op's value, which stays the op's.
    pub fn value(&self, id: OpId) -> Result<Arc<Value>> {
        self.status(id)?;
        Ok(self[id].value().cloned().unwrap_or_default())
    }

    /// Moves out what the device gave for an op that has ended.
    pub fn take_output(&mut self, id: OpId) -> Result<Output> {
        match self.ops.get_mut(&id).and_then(|op| op.end.as_mut()) {
            Some(Ok(Product::Output(output))) => Ok(core::mem::replace(output, Output::Nothing)),
            _ => self.status(id).map(|()| Output::Nothing),
        }
    }
}
