//! The callee's side of calls: their order, the fetching of their arguments, and their one end (rule 8).
//!
//! A call waits behind its caller's earlier calls until the objects that it needs exist. Only then does it take
//! its place in the actor's line, so it never holds up the call of another caller that would make them.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::deaths::Known;
use super::fetching::{Fetch, Goal};
use super::handles::{Handle, Item, Value};
use super::ops::About;
use super::refs::Waiter;
use super::{Action, Worker};
use crate::id::{ActorId, ObjectId, OpId};
use crate::limits::Limit;
use crate::message::{Arguments, Call, CallKind, Inline, Object, PutOptions, RefStatus, ToCoordinator, run_over};
use crate::order::Clock;
use crate::trace::Note;
use crate::{Error, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId(u64);

impl CallId {
    /// The call that makes this object.
    pub fn of(object: ObjectId) -> Self {
        Self(object.0)
    }
}

#[derive(Debug)]
enum Stage {
    /// The call has pinned these objects.
    Pinned(BTreeSet<ObjectId>),
    Fetching(BTreeMap<ObjectId, OpId>),
}

/// A call that has not started. It owns a mention of each ref that it passes on.
#[derive(Debug)]
pub(super) struct Incoming {
    pub call: Call,
    stage: Stage,
    /// Outcomes, and later fetches, that it waits for.
    missing: usize,
    error: Option<Error>,
    deaths: Known,
}

impl Incoming {
    pub fn fetches(&self) -> impl Iterator<Item = OpId> {
        let ops = if let Stage::Fetching(ops) = &self.stage { Some(ops) } else { None };
        ops.into_iter().flat_map(|ops| ops.values().copied())
    }
}

#[derive(Debug)]
pub(super) struct Running {
    pub call: Call,
    pub cancelled: Option<Error>,
}

/// A call as its guest sees it. It owns the counts of its values.
#[derive(Debug)]
pub struct RunningCall {
    pub kind: CallKind,
    pub name: String,
    pub result: Option<ObjectId>,
    pub returns: PutOptions,
    pub arguments: Arc<Value>,
    pub fetched: Vec<Arc<Value>>,
}

impl RunningCall {
    pub(super) fn held(&self) -> impl Iterator<Item = &Arc<Value>> {
        core::iter::once(&self.arguments).chain(&self.fetched)
    }
}

/// A cancelled call keeps its place in these queues, and is skipped when it is reached.
#[derive(Debug, Default)]
pub(super) struct Mailbox {
    by_caller: BTreeMap<ActorId, VecDeque<CallId>>,
    line: VecDeque<CallId>,
    pub running: Option<Running>,
    /// What the guest knew to have ended when its constructor returned.
    constructed: Option<Clock>,
}

impl Worker {
    pub(super) fn receive_call(&mut self, call: Call, statuses: Vec<RefStatus>) {
        let (needs, mut error) = (call.needs().count(), None);
        let mut pins = BTreeSet::new();
        for (position, (object, status)) in call.needs().chain(call.passes().iter().copied()).zip(statuses).enumerate()
        {
            // The coordinator's order decides: a call that it saw before a free still gets its bytes.
            let freed = if let RefStatus::Freed(cause) = &status { Some(cause.clone()) } else { None };
            self.receive_grant(object, status);
            if position < needs {
                if freed.is_some() {
                    error = freed;
                } else if pins.insert(object) {
                    self.pin(object);
                }
                self.release_ref(object);
            }
        }
        let (actor, caller, kind) = (call.target.id, call.caller, call.kind);
        let id = call.result.map_or(CallId(actor.0), CallId::of);
        if kind == CallKind::Construct {
            let room = self.config.limits.check(Limit::Actors, "actors on one worker", self.actors.len() + 1);
            match room.and(if self.stopping { Err(run_over()) } else { Ok(()) }) {
                Ok(()) => self.add_actor(call.target.clone(), call.slots),
                Err(error) => {
                    self.bury(actor, error.clone(), Vec::new());
                    self.close_channels(actor, &error);
                    self.send(ToCoordinator::Drained(actor));
                }
            }
        }
        let (stage, deaths) = (Stage::Pinned(pins.clone()), Known::Announced(call.deaths));
        self.calls.insert(id, Incoming { call, stage, missing: pins.len() + 1, error, deaths });

        let Some(mailbox) = self.actors.get_mut(&actor).map(|actor| &mut actor.mailbox) else {
            let cause = self.dead[&actor].clone();
            let call = self.withdraw(id);
            return self.answer_error(&call, cause);
        };
        match kind {
            CallKind::Main | CallKind::Construct => mailbox.line.push_back(id),
            CallKind::Ready if mailbox.constructed.is_some() => return self.answer_ready(id),
            CallKind::Ready => mailbox.line.insert(usize::from(mailbox.running.is_none()), id),
            CallKind::Method => mailbox.by_caller.entry(caller).or_default().push_back(id),
        }
        pins.into_iter().for_each(|object| self.await_outcome(object, Waiter::Call(id)));
        self.argument_known(id);
    }

    /// One more of the objects that a call needs exists, unless the call was failed while it waited.
    pub(super) fn argument_known(&mut self, id: CallId) {
        let Some(incoming) = self.calls.get_mut(&id) else { return };
        incoming.missing -= 1;
        let (actor, caller) = (incoming.call.target.id, incoming.call.caller);
        self.admit_calls(actor, caller);
    }

    /// Moves a caller's calls to the actor's line, as far as their objects exist.
    pub(super) fn admit_calls(&mut self, actor: ActorId, caller: ActorId) {
        let mailbox = &mut self.actors.get_mut(&actor).expect("a dead actor has no calls").mailbox;
        if let Some(queue) = mailbox.by_caller.get_mut(&caller) {
            while let Some(next) = queue.pop_front_if(|next| self.calls.get(next).is_none_or(|it| it.missing == 0)) {
                mailbox.line.push_back(next);
            }
            if queue.is_empty() {
                mailbox.by_caller.remove(&caller);
            }
        }
        self.dirty.push(actor);
    }

    pub(super) fn argument_fetched(&mut self, id: CallId, error: Option<Error>) {
        let incoming = self.calls.get_mut(&id).expect("a call owns the ops of its arguments");
        incoming.missing -= 1;
        incoming.error = incoming.error.take().or(error);
        self.dirty.push(incoming.call.target.id);
    }

    /// Fetches arguments for the head of the line, and starts its first call if it can.
    pub(super) fn advance_mailbox(&mut self, actor: ActorId) {
        let Some(mailbox) = self.actors.get_mut(&actor).filter(|it| it.seated).map(|it| &mut it.mailbox) else {
            return;
        };
        while mailbox.line.pop_front_if(|id| !self.calls.contains_key(id)).is_some() {}
        let (idle, first) = (mailbox.running.is_none(), mailbox.line.front().copied());
        for position in 0..mailbox.line.len().min(self.config.queues.fetch_ahead) {
            if !self.fetch_arguments(self.actor(actor).mailbox.line[position], idle && position == 0) {
                break;
            }
        }
        let startable = |incoming: &Incoming| matches!(incoming.stage, Stage::Fetching(_)) && incoming.missing == 0;
        if let Some(id) = first.filter(|id| idle && startable(&self.calls[id])) {
            self.actor_mut(actor).mailbox.line.pop_front();
            self.start_call(id);
            self.dirty.push(actor);
        }
    }

    /// Returns whether the call's fetches have begun. Unless it is `due`, they begin only with memory to spare.
    fn fetch_arguments(&mut self, id: CallId, due: bool) -> bool {
        let Some(incoming @ Incoming { stage: Stage::Pinned(pins), .. }) = self.calls.get(&id) else { return true };
        let outcomes = pins.iter().filter_map(|object| self.refs[object].outcome.as_ref());
        let tensors = outcomes.clone().flatten().flat_map(|object| &object.tensors);
        // A maker gets its own tensors and no copy, so only the call's pin keeps its running call from changing them.
        let own = |object: &Arc<Object>| object.maker.id == incoming.call.target.id && !object.tensors.is_empty();
        if incoming.missing > 0 || !due && (outcomes.clone().flatten().any(own) || !self.has_room_to_spare(tensors)) {
            return false;
        }
        // No byte moves for a call that is certain to fail.
        let error = incoming.error.clone().or_else(|| outcomes.clone().find_map(|outcome| outcome.clone().err()));
        let (actor, pins, deaths) = (incoming.call.target.id, pins.clone(), incoming.deaths);
        let wanted = pins.iter().filter(|_| error.is_none());
        let ops: BTreeMap<_, _> = wanted.map(|&object| (object, self.new_op(actor, About::Fetch))).collect();
        self.calls.entry(id).and_modify(|incoming| {
            (incoming.missing, incoming.error, incoming.stage) = (ops.len(), error, Stage::Fetching(ops.clone()));
        });
        for (object, op) in ops {
            self.ops.entry(op).and_modify(|op| op.call = Some(id));
            self.begin_fetch(op, Fetch::new(actor, object, Goal::Bytes { part: None, in_place: false }, deaths));
        }
        pins.into_iter().for_each(|object| self.unpin(object));
        true
    }

    fn start_call(&mut self, id: CallId) {
        let Incoming { call, stage, error, .. } = &self.calls[&id];
        let actor = call.target.id;
        if let Some(error) = error.clone() {
            let call = self.withdraw(id);
            return self.call_failed(&call, error);
        }
        if call.kind == CallKind::Ready {
            return self.answer_ready(id);
        }
        let Stage::Fetching(ops) = stage else { unreachable!("a call starts after its fetches") };
        let fetched = |object| self.op_value(ops[object]).expect("every fetch succeeded");
        let arguments = match &call.arguments {
            Arguments::Stored(object) => fetched(object),
            Arguments::Inline(Inline { payload, refs, actors }) => Arc::new(Value {
                payload: payload.clone(),
                tensors: Vec::new(),
                refs: refs.clone(),
                actors: actors.clone(),
            }),
        };
        let running = RunningCall {
            kind: call.kind,
            name: call.name.clone(),
            result: call.result,
            returns: call.returns,
            arguments,
            fetched: call.fetch.iter().map(fetched).collect(),
        };
        let mut clock = call.clock.clone();
        ops.values().for_each(|op| clock.join(&self.ops[op].clock));
        self.actor_mut(actor).manual.clock.join(&clock);
        running.held().for_each(|value| self.retain_value(value));
        self.actor_mut(actor).mailbox.running = Some(Running { call: self.withdraw(id), cancelled: None });
        let handle = self.hand_over(actor, Item::Call(Box::new(running)));
        self.actions.push_back(Action::Enter(actor, handle));
    }

    /// Takes a call out of the table, and gives up all that it held there.
    pub(super) fn withdraw(&mut self, id: CallId) -> Call {
        let Incoming { call, stage, .. } = self.calls.remove(&id).expect("a call is withdrawn once");
        match stage {
            Stage::Pinned(pins) => pins.into_iter().for_each(|object| self.unpin(object)),
            Stage::Fetching(ops) => ops.into_values().for_each(|op| {
                self.forget_op(op);
                if self.fetches.contains_key(&op) {
                    self.abandon_fetch(op, &Kind::Cancelled.error("the call that needed it has ended"));
                }
            }),
        }
        call.passes().iter().for_each(|&object| self.release_ref(object));
        call
    }

    /// The guest has returned a value, which is consumed, or an error.
    pub fn finish_call(&mut self, actor: ActorId, returned: Result<Handle>) {
        let call = self.actor_mut(actor).mailbox.running.take().expect("the guest was in a call").call;
        self.note(|_| Note::Returned { actor });
        self.dirty.push(actor);
        self.send_usage();
        let ended = returned.and_then(|handle| {
            let value = self.value(actor, handle).clone();
            let made = call.result.map_or(Ok(()), |result| {
                self.check_sharable(&value, call.returns.transport)?;
                self.make(actor, result, &value, call.returns.transport);
                Ok(())
            });
            self.drop_handle(actor, handle);
            made
        });
        match (ended, call.kind) {
            (Err(error), _) => self.call_failed(&call, error.after(&self.actor(actor).manual.clock)),
            (Ok(()), CallKind::Main) => self.send(ToCoordinator::Finished(Ok(()))),
            (Ok(()), CallKind::Construct) => {
                self.actor_mut(actor).mailbox.constructed = Some(self.actor(actor).manual.clock.clone())
            }
            (Ok(()), _) => {}
        }
    }

    /// The guest has trapped, and cannot be entered again.
    pub fn handle_trap(&mut self, actor: ActorId, error: Error) {
        let call = self.actor_mut(actor).mailbox.running.take().expect("the guest was in a call").call;
        self.die_in(&call, error);
    }

    fn call_failed(&mut self, call: &Call, error: Error) {
        match call.kind {
            CallKind::Main | CallKind::Construct => self.die_in(call, error),
            CallKind::Method | CallKind::Ready => self.answer_error(call, error),
        }
    }

    fn die_in(&mut self, call: &Call, error: Error) {
        let error = error.from_call(&call.target.name, call.label());
        if call.kind == CallKind::Main {
            self.send(ToCoordinator::Finished(Err(error.clone())));
        }
        self.end_actor(call.target.id, error.clone());
        self.answer_error(call, error);
    }

    fn answer_ready(&mut self, id: CallId) {
        let call = self.withdraw(id);
        let clock = self.actor(call.target.id).mailbox.constructed.clone().expect("the constructor has returned");
        let object = self.describe(call.target.id, &Value::default(), None, clock);
        call.result.into_iter().for_each(|result| self.send(ToCoordinator::Made(result, Ok(object.clone()))));
    }

    pub(super) fn answer_error(&mut self, call: &Call, error: Error) {
        if let Some(result) = call.result {
            self.send(ToCoordinator::Made(result, Err(error.from_call(&call.target.name, call.label()))));
        }
    }

    /// Ends every call of an actor that is dying.
    pub(super) fn fail_calls(&mut self, actor: ActorId, cause: &Error) {
        let Mailbox { by_caller, line, running, .. } = core::mem::take(&mut self.actor_mut(actor).mailbox);
        running.iter().for_each(|running| self.answer_error(&running.call, cause.clone()));
        for id in line.into_iter().chain(by_caller.into_values().flatten()) {
            if self.calls.contains_key(&id) {
                let call = self.withdraw(id);
                self.answer_error(&call, cause.clone());
            }
        }
    }
}
