//! The callee's side of a call: the fetching of its arguments, its start, its cancel, and its one end (rule 8).

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::id::{ActorId, CallId, ObjectId, OpId};
use crate::message::{Arguments, Call, CallKind, Inline, Object, RefStatus, ToCoordinator};
use crate::trace::{Note, Probe};
use crate::worker::state::call_queues::{Inputs, QueuedCall};
use crate::worker::state::fetches::{Fetch, Goal};
use crate::worker::state::ops::About;
use crate::worker::state::store::Waiter;
use crate::worker::value::{Handle, Item, RunningCall, Value};
use crate::worker::{Action, Worker};
use crate::{Error, Kind, Result, refuse};

impl Worker {
    pub(in crate::worker) fn receive_call(&mut self, call: Box<Call>, statuses: Vec<RefStatus>) {
        let (pins, error) = self.receive_grants(&call, statuses);
        let actor = call.target.id;
        let kind = call.kind;
        let is_new_runner =
            kind == CallKind::Task && !self.is_alive(actor) && self.actors.cause_of_death(actor).is_none();
        if kind == CallKind::Construct || is_new_runner {
            self.construct(&call);
        }
        let id = self.calls.add(call, pins.clone(), error);
        if let Some(cause) = self.actors.cause_of_death(actor).cloned() {
            let call = self.dequeue_call(id);
            return self.answer_error(&call, cause);
        }
        if kind == CallKind::Ready && self.calls.constructed(actor).is_some() {
            return self.answer_ready(id);
        }
        self.calls.enqueue(id);
        for object in pins {
            self.await_outcome(object, Waiter::Call(id));
        }
        self.calls.argument_known(id);
    }

    /// Pins the objects that a call needs. If one has been freed, this also gives the call's error.
    fn receive_grants(&mut self, call: &Call, statuses: Vec<RefStatus>) -> (BTreeSet<ObjectId>, Option<Error>) {
        let needed = call.needs().count();
        let mut pins = BTreeSet::new();
        let mut error = None;
        for (position, (object, status)) in call.named().zip(statuses).enumerate() {
            // The coordinator's order decides: a call that it saw before a free still gets its bytes.
            let freed = if let RefStatus::Freed(cause) = &status { Some(cause.clone()) } else { None };
            if let Some(outcome) = self.store.receive_grant(object, status) {
                self.receive_outcome(object, outcome, None);
            }
            if position < needed {
                if freed.is_some() {
                    error = freed;
                } else if pins.insert(object) {
                    self.store.pin(object);
                }
                self.store.release(object, &mut self.cx);
            }
        }
        (pins, error)
    }

    /// Fetches arguments for the head of the actor's queue, and starts its first call if it can.
    pub(in crate::worker) fn advance_mailbox(&mut self, actor: ActorId) {
        if !self.actors.has_slots(actor) {
            return;
        }
        self.calls.skip_cancelled(actor);
        let is_idle = self.calls.wants_call(actor);
        for position in 0..self.config.queues.fetch_ahead {
            let Some(id) = self.calls.in_queue(actor, position) else { break };
            let has_begun = self.fetch_arguments(id, is_idle && position == 0);
            if !has_begun {
                break;
            }
        }
        if !is_idle {
            return;
        }
        let Some(id) = self.calls.next_to_start(actor) else { return };
        let needs_guest = self.needs_guest(id);
        if needs_guest && self.calls.running(actor).is_some() {
            return self.announce_event(actor);
        }
        self.calls.pop_next(actor);
        self.calls.mark_dirty(actor);
        if needs_guest {
            let (call, handle) = self.begin_call(id);
            self.calls.start(call);
            self.cx.push(Action::Enter(actor, handle));
        } else if let Some(error) = self.calls.get(id).and_then(|queued| queued.error.clone()) {
            let call = self.dequeue_call(id);
            self.call_failed(&call, error);
        } else {
            self.answer_ready(id);
        }
    }

    /// Whether a call whose turn has come is not one that the worker answers by itself.
    pub(super) fn needs_guest(&self, id: CallId) -> bool {
        self.calls.get(id).is_some_and(|queued| queued.error.is_none() && queued.call.kind != CallKind::Ready)
    }

    /// Returns whether the call's fetches have begun. Unless it is `due`, they begin only with memory to spare.
    fn fetch_arguments(&mut self, id: CallId, due: bool) -> bool {
        let Some(queued @ QueuedCall { inputs: Inputs::Pinned(pins), .. }) = self.calls.get(id) else { return true };
        let actor = queued.call.target.id;
        let outcomes = pins.iter().filter_map(|&object| self.store.outcome(object));
        if queued.missing > 0 || !due && !self.may_fetch_ahead(actor, outcomes.flatten()) {
            return false;
        }
        // No byte moves for a call that is certain to fail.
        let failure_of = |&object| self.store.outcome(object)?.clone().err().filter(|error| !error.is_loss_of(object));
        let error = queued.error.clone().or_else(|| pins.iter().find_map(failure_of));
        let deaths = queued.deaths;
        let pins = pins.clone();
        let mut ops = BTreeMap::new();
        if error.is_none() {
            for &object in &pins {
                ops.insert(object, self.new_op(actor, About::Argument(id)));
            }
        }
        self.calls.begin_fetching(id, ops.clone(), error);
        for (object, op) in ops {
            self.begin_fetch(op, Fetch::new(actor, object, Goal::Bytes { part: None, in_place: false }, deaths));
        }
        for object in pins {
            self.store.unpin(object, &mut self.cx);
        }
        true
    }

    fn may_fetch_ahead<'a>(&self, actor: ActorId, objects: impl Iterator<Item = &'a Arc<Object>> + Clone) -> bool {
        // A maker gets its own tensors and no copy, so only the call's pin keeps its running call from changing them.
        let takes_own =
            objects.clone().any(|object| self.gets_own_tensors(actor, object) && !object.tensors.is_empty());
        !takes_own && self.pools.has_room_to_spare(objects.flat_map(|object| &object.tensors))
    }

    /// Gives the call, which has left its queue, and the guest's handle to it.
    pub(super) fn begin_call(&mut self, id: CallId) -> (Box<Call>, Handle) {
        let QueuedCall { call, inputs, .. } = self.calls.get(id).expect("the call is queued");
        let actor = call.target.id;
        let Inputs::Fetching(ops) = inputs else { unreachable!("a call starts after its fetches") };
        self.actors.join_clock(actor, &call.clock);
        for &op in ops.values() {
            self.actors.join_clock(actor, &self.ops[op].clock);
        }
        let running = self.for_guest(call, ops);
        for value in running.held() {
            self.retain_value(value);
        }
        (self.dequeue_call(id), self.actors.give(actor, Item::Call(Box::new(running))))
    }

    fn for_guest(&self, call: &Call, fetches: &BTreeMap<ObjectId, OpId>) -> RunningCall {
        let fetched = |object| self.op_value(fetches[object]).expect("every fetch succeeded");
        let arguments = match &call.arguments {
            Arguments::Stored(object) => fetched(object),
            Arguments::Inline(Inline { payload, refs, actors }) => Arc::new(Value {
                payload: payload.clone(),
                refs: refs.clone(),
                actors: actors.clone(),
                ..Value::default()
            }),
        };
        RunningCall {
            kind: call.kind,
            name: call.name.clone(),
            result: call.result,
            returns: call.returns,
            arguments,
            fetched: call.fetch.iter().map(fetched).collect(),
        }
    }

    /// Takes a call out of its queue, and gives up all that it held there.
    pub(super) fn dequeue_call(&mut self, id: CallId) -> Box<Call> {
        let QueuedCall { call, inputs, .. } = self.calls.remove(id);
        match inputs {
            Inputs::Pinned(pins) => {
                for object in pins {
                    self.store.unpin(object, &mut self.cx);
                }
            }
            Inputs::Fetching(ops) => {
                for op in ops.into_values() {
                    self.release_op(op);
                    if self.fetches.get(op).is_some() {
                        self.abandon_fetch(op, &Kind::Cancelled.error("the call that needed it has ended"));
                    }
                }
            }
        }
        self.store.release_all(call.passes(), &mut self.cx);
        call
    }

    /// A cancel names its call by the object that it makes, so it can hit no other (rule 6).
    pub(in crate::worker) fn cancel_call(&mut self, actor: ActorId, object: ObjectId, force: bool, cause: Error) {
        if !self.actors.is_alive(actor) {
            return;
        }
        let running = self.calls.running(actor).map(|running| running.call.result);
        let is_running = running == Some(Some(object));
        let is_queued = self.calls.get(CallId::Making(actor, object)).is_some();
        let is_open = self.calls.open_call(actor, object).is_some();
        if (is_running || is_open) && force {
            self.cx.probe(Probe::CancelForced);
            self.end_actor(actor, cause);
        } else if is_running {
            self.calls.cancel_running(actor, cause);
            self.cx.probe(Probe::CancelRunning);
            self.cx.push(Action::Wake(actor));
        } else if is_open {
            self.cx.probe(Probe::CancelOpen);
            self.calls.cancel_open(actor, object);
            self.announce_event(actor);
        } else if is_queued {
            self.cx.probe(Probe::CancelQueued);
            let queued = self.dequeue_call(CallId::Making(actor, object));
            self.calls.admit(actor, queued.line());
            self.answer_error(&queued, cause);
        } else {
            self.cx.probe(if running.is_some() { Probe::CancelBeforeNextCall } else { Probe::CancelTooLate });
        }
    }

    /// Whether this is the ref of a call that the actor has begun and not ended.
    pub fn is_own_call(&self, actor: ActorId, handle: Handle) -> bool {
        let object = *self.ref_id(actor, handle);
        self.calls.begun(actor).any(|call| call.results().any(|result| result == object))
    }

    /// Why the actor's running call was cancelled, if it was.
    pub fn cancellation(&mut self, actor: ActorId) -> Option<Error> {
        let cause = self.calls.running(actor)?.cancelled.clone()?;
        self.cx.note(|| Note::Cancelled { actor });
        Some(cause)
    }

    /// The guest has returned a value, which is consumed, or an error.
    pub fn finish_call(&mut self, actor: ActorId, returned: Result<Handle>) {
        let call = self.calls.finish(actor);
        self.ops.forget_polls(actor);
        self.cx.note(|| Note::Returned { actor });
        self.end_call(&call, returned);
    }

    pub(super) fn end_call(&mut self, call: &Call, returned: Result<Handle>) {
        let actor = call.target.id;
        self.calls.mark_dirty(actor);
        self.cx.report_usage();
        if let Err(error) = returned.and_then(|value| self.take_returned(call, value)) {
            return self.call_failed(call, error.after(self.actors.clock(actor)));
        }
        match call.kind {
            CallKind::Main => self.cx.send(ToCoordinator::Finished(Ok(()))),
            CallKind::Construct => self.calls.set_constructed(actor, self.actors.clock(actor).clone()),
            CallKind::Method | CallKind::Task | CallKind::Ready => {}
        }
    }

    fn take_returned(&mut self, call: &Call, returned: Handle) -> Result<()> {
        let value = self.value(call.target.id, returned).clone();
        let made = self.make_results(call, &value);
        self.drop_handle(call.target.id, returned);
        made
    }

    fn make_results(&mut self, call: &Call, value: &Value) -> Result<()> {
        let Some(first) = call.result else { return Ok(()) };
        let (wanted, given) = (1 + call.more_results.len(), value.parts.len().max(1));
        if wanted != given {
            refuse!(
                Mismatch,
                "the call has num_returns {wanted}, and the number of values that it returned is {given}"
            );
        }
        self.check_sharable(value, call.returns.transport)?;
        if wanted == 1 {
            self.make_result(call, first, value);
        } else {
            for (result, part) in call.results().zip(value.unbundle()) {
                self.make_result(call, result, &part);
            }
        }
        Ok(())
    }

    fn make_result(&mut self, call: &Call, result: ObjectId, value: &Value) {
        let object = self.describe_object(call.target.id, value, call.returns.transport);
        self.make_object(result, value, Object { may_be_remade: call.retries > Some(0), ..object });
    }

    /// The guest has trapped, and cannot be entered again.
    pub fn handle_trap(&mut self, actor: ActorId, error: Error) {
        let label = self.calls.label(actor).expect("the guest was in a call");
        let call = self.calls.finish(actor);
        self.die_in(&call, error.from_call(&call.target.name, &label), Worker::crash_actor);
    }

    fn call_failed(&mut self, call: &Call, error: Error) {
        match call.kind {
            CallKind::Main | CallKind::Construct => self.die_in(call, error, Worker::end_actor),
            CallKind::Method | CallKind::Task | CallKind::Ready => self.answer_error(call, error),
        }
    }

    fn die_in(&mut self, call: &Call, error: Error, end: fn(&mut Self, ActorId, Error)) {
        let error = error.from_call(&call.target.name, call.label());
        if call.kind == CallKind::Main {
            self.cx.send(ToCoordinator::Finished(Err(error.clone())));
        }
        end(self, call.target.id, error.clone());
        self.answer_error(call, error);
    }

    fn answer_ready(&mut self, id: CallId) {
        let call = self.dequeue_call(id);
        let clock = self.calls.constructed(call.target.id).expect("the constructor has returned").clone();
        let object = Arc::new(Object { clock, ..self.describe_object(call.target.id, &Value::default(), None) });
        self.cx.send(ToCoordinator::Made(call.result.expect("somebody waits for readiness"), Ok(object)));
    }

    pub(super) fn answer_error(&mut self, call: &Call, error: Error) {
        let error = error.from_call(&call.target.name, call.label());
        for result in call.results() {
            self.cx.send(ToCoordinator::Made(result, Err(error.clone())));
        }
    }
}
