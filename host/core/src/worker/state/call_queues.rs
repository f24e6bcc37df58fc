//! The calls that have come for this worker's actors, and their order.
//!
//! A call waits behind its caller's earlier calls until the objects that it needs exist. Only then does it join the
//! actor's queue, so it never holds up the call of another caller that would make them.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use super::deaths::Known;
use crate::Error;
use crate::id::{ActorId, CallId, ObjectId, OpId};
use crate::id_map::IdMap;
use crate::message::{Call, CallKind};
use crate::order::Clock;

/// What a call holds of the objects that it needs.
#[derive(Debug)]
pub enum Inputs {
    Pinned(BTreeSet<ObjectId>),
    Fetching(BTreeMap<ObjectId, OpId>),
}

/// A call that has not started. It owns a mention of each ref that it passes on.
#[derive(Debug)]
pub struct QueuedCall {
    pub call: Box<Call>,
    pub inputs: Inputs,
    /// Outcomes, and later fetches, that it waits for.
    pub missing: usize,
    /// It will fail with this when its turn comes.
    pub error: Option<Error>,
    pub deaths: Known,
}

impl QueuedCall {
    pub fn fetches(&self) -> Vec<OpId> {
        match &self.inputs {
            Inputs::Pinned(_) => Vec::new(),
            Inputs::Fetching(ops) => ops.values().copied().collect(),
        }
    }
}

#[derive(Debug)]
pub struct Running {
    pub call: Box<Call>,
    pub cancelled: Option<Error>,
}

/// A cancelled call keeps its place in these queues, and is skipped when it is reached.
#[derive(Debug, Default)]
struct Mailbox {
    /// By their [lines](Call::line).
    by_caller: BTreeMap<ActorId, VecDeque<CallId>>,
    queue: VecDeque<CallId>,
    /// The lines that have been [held back](Calls::hold_back), each with the one call that it may have in the queue.
    /// Their later calls have probably lost their arguments too, and moving them all out each time would be quadratic.
    one_at_a_time: BTreeMap<ActorId, Option<CallId>>,
    /// After a defer, it is a stand-in that makes nothing.
    running: Option<Running>,
    /// Those that the guest has deferred or accepted, and has not answered.
    open: BTreeMap<ObjectId, Box<Call>>,
    /// Those of them whose cancels the guest has yet to hear of.
    cancelled: BTreeSet<ObjectId>,
    /// The op that ends when there is a call for the guest to accept, or such a cancel.
    event: Option<OpId>,
    max_concurrency: u32,
    is_runner: bool,
    /// What the guest knew to have ended when its constructor returned.
    constructed: Option<Clock>,
}

impl Mailbox {
    fn has_room(&self) -> bool {
        self.open.len() < self.max_concurrency as usize
    }
}

#[derive(Debug, Default)]
pub struct Calls {
    queued: IdMap<CallId, QueuedCall>,
    /// Of the living actors.
    mailboxes: BTreeMap<ActorId, Mailbox>,
    /// Actors whose mailboxes may be able to move on.
    dirty: Vec<ActorId>,
}

impl Calls {
    fn mailbox(&mut self, actor: ActorId) -> &mut Mailbox {
        self.mailboxes.get_mut(&actor).expect("a dead actor has no calls")
    }

    pub fn open_mailbox(&mut self, first: &Call) {
        let is_runner = first.kind == CallKind::Task;
        let mailbox = Mailbox { max_concurrency: first.spec.max_concurrency, is_runner, ..Mailbox::default() };
        self.mailboxes.insert(first.target.id, mailbox);
    }

    /// Gives the calls that have begun, and those that the caller must [remove](Self::remove).
    pub fn close_mailbox(&mut self, actor: ActorId) -> (Vec<Call>, Vec<CallId>) {
        let Mailbox { by_caller, queue, running, open, .. } =
            self.mailboxes.remove(&actor).expect("an actor ends once");
        let ids = queue.into_iter().chain(by_caller.into_values().flatten());
        let begun = running.map(|running| running.call).into_iter().chain(open.into_values());
        (begun.map(|call| *call).collect(), ids.filter(|id| self.queued.contains_key(id)).collect())
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }

    pub fn get(&self, id: CallId) -> Option<&QueuedCall> {
        self.queued.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueuedCall> {
        self.queued.values()
    }

    /// Takes in a call that has pinned these objects. It counts one more as missing, so that it cannot start until
    /// the caller has [queued](Self::enqueue) it and called [`Self::argument_known`].
    pub fn add(&mut self, call: Box<Call>, pins: BTreeSet<ObjectId>, error: Option<Error>) -> CallId {
        let actor = call.target.id;
        let id = call.result.map_or(CallId::First(actor), |object| CallId::Making(actor, object));
        let deaths = Known::Announced(call.deaths);
        self.queued
            .insert(id, QueuedCall { call, missing: pins.len() + 1, inputs: Inputs::Pinned(pins), error, deaths });
        id
    }

    pub fn enqueue(&mut self, id: CallId) {
        let call = &self.queued[&id].call;
        let (line, kind) = (call.line(), call.kind);
        let mailbox = self.mailbox(call.target.id);
        match kind {
            CallKind::Main | CallKind::Construct => mailbox.queue.push_back(id),
            // Right behind the constructor, which is running or else is the first.
            CallKind::Ready => mailbox.queue.insert(usize::from(mailbox.running.is_none()), id),
            CallKind::Method | CallKind::Task => mailbox.by_caller.entry(line).or_default().push_back(id),
        }
    }

    pub fn remove(&mut self, id: CallId) -> QueuedCall {
        let queued = self.queued.remove(&id).expect("a call is removed once");
        let (actor, line) = (queued.call.target.id, queued.call.line());
        if let Some(admitted) = self.mailboxes.get_mut(&actor).and_then(|mailbox| mailbox.one_at_a_time.get_mut(&line))
            && *admitted == Some(id)
        {
            *admitted = None;
            self.admit(actor, line);
        }
        queued
    }

    /// One more of the objects that a call needs exists, unless the call has ended while it waited.
    pub fn argument_known(&mut self, id: CallId) {
        let Some(queued) = self.queued.get_mut(&id) else { return };
        queued.missing -= 1;
        let (actor, line) = (queued.call.target.id, queued.call.line());
        self.admit(actor, line);
    }

    /// Moves a caller's calls to the actor's queue, as far as their objects exist.
    pub fn admit(&mut self, actor: ActorId, caller: ActorId) {
        let mailbox = self.mailboxes.get_mut(&actor).expect("a dead actor has no calls");
        if let Some(waiting) = mailbox.by_caller.get_mut(&caller) {
            while !matches!(mailbox.one_at_a_time.get(&caller), Some(Some(_)))
                && let Some(id) = waiting.pop_front_if(|id| self.queued.get(id).is_none_or(|it| it.missing == 0))
            {
                mailbox.queue.push_back(id);
                if let Some(admitted) = mailbox.one_at_a_time.get_mut(&caller) {
                    *admitted = self.queued.contains_key(&id).then_some(id);
                }
            }
            if waiting.is_empty() {
                mailbox.by_caller.remove(&caller);
                mailbox.one_at_a_time.remove(&caller);
            }
        }
        self.mark_dirty(actor);
    }

    /// The caller takes the call's pins over.
    pub fn begin_fetching(&mut self, id: CallId, ops: BTreeMap<ObjectId, OpId>, error: Option<Error>) {
        let queued = self.queued.get_mut(&id).expect("the call is queued");
        queued.missing = ops.len();
        queued.error = error;
        queued.inputs = Inputs::Fetching(ops);
    }

    pub fn argument_fetched(&mut self, id: CallId, error: Option<Error>) {
        let queued = self.queued.get_mut(&id).expect("a call owns the ops of its arguments");
        queued.missing -= 1;
        queued.error = queued.error.take().or(error);
        let (actor, line) = (queued.call.target.id, queued.call.line());
        // The other fetches of a dead actor's calls can end while it is being removed.
        if self.mailboxes.contains_key(&actor) {
            self.admit(actor, line);
        }
    }

    /// An argument of this call must be made again. Until it has come, the call and its caller's later ones wait
    /// outside the actor's queue, since the making may need the actor.
    pub fn hold_back(&mut self, id: CallId) {
        let call = &self.queued[&id].call;
        let (actor, line) = (call.target.id, call.line());
        if call.kind == CallKind::Construct {
            return;
        }
        let Some(mailbox) = self.mailboxes.get_mut(&actor) else { return };
        let Some(place) = mailbox.queue.iter().position(|&other| other == id) else { return };
        let is_in_line = |id: &CallId| self.queued.get(id).is_some_and(|queued| queued.call.line() == line);
        let (held, others): (Vec<_>, Vec<_>) = mailbox.queue.drain(place..).partition(is_in_line);
        mailbox.queue.extend(others);
        let waiting = mailbox.by_caller.entry(line).or_default();
        for id in held.into_iter().rev() {
            waiting.push_front(id);
        }
        mailbox.one_at_a_time.insert(line, None);
        self.mark_dirty(actor);
    }

    pub fn mark_dirty(&mut self, actor: ActorId) {
        self.dirty.push(actor);
    }

    pub fn next_dirty(&mut self) -> Option<ActorId> {
        self.dirty.pop()
    }

    /// Drops the cancelled calls from the head of the actor's queue.
    pub fn skip_cancelled(&mut self, actor: ActorId) {
        let mailbox = self.mailboxes.get_mut(&actor).expect("a dead actor has no calls");
        while mailbox.queue.pop_front_if(|id| !self.queued.contains_key(id)).is_some() {}
    }

    /// The first call of each caller whose calls wait for objects.
    pub fn first_held(&self, actor: ActorId) -> impl Iterator<Item = &Call> {
        let firsts = self.mailboxes[&actor].by_caller.values().filter_map(VecDeque::front);
        firsts.filter_map(|id| self.queued.get(id)).filter(|queued| queued.missing > 0).map(|queued| &*queued.call)
    }

    pub fn in_queue(&self, actor: ActorId, position: usize) -> Option<CallId> {
        self.mailboxes[&actor].queue.get(position).copied()
    }

    /// Whether the guest has room for a call, and is in none or waits for the next.
    pub fn wants_call(&self, actor: ActorId) -> bool {
        let mailbox = &self.mailboxes[&actor];
        (mailbox.running.is_none() || mailbox.event.is_some()) && mailbox.has_room()
    }

    /// The first call of the actor's queue, if it has all its arguments and the actor has room.
    pub fn next_to_start(&self, actor: ActorId) -> Option<CallId> {
        let mailbox = self.mailboxes.get(&actor)?;
        let id = *mailbox.queue.front()?;
        let queued = self.queued.get(&id)?;
        let has_arguments = matches!(queued.inputs, Inputs::Fetching(_)) && queued.missing == 0;
        (has_arguments && mailbox.has_room()).then_some(id)
    }

    pub fn pop_next(&mut self, actor: ActorId) {
        self.mailbox(actor).queue.pop_front();
    }

    pub fn start(&mut self, call: Box<Call>) {
        let actor = call.target.id;
        self.mailbox(actor).running = Some(Running { call, cancelled: None });
    }

    pub fn running(&self, actor: ActorId) -> Option<&Running> {
        self.mailboxes.get(&actor)?.running.as_ref()
    }

    pub fn is_cancelled(&self, actor: ActorId) -> bool {
        self.running(actor).is_some_and(|running| running.cancelled.is_some())
    }

    pub fn cancel_running(&mut self, actor: ActorId, cause: Error) {
        self.mailbox(actor).running.as_mut().expect("the guest is in a call").cancelled.get_or_insert(cause);
    }

    pub fn finish(&mut self, actor: ActorId) -> Box<Call> {
        let mailbox = self.mailbox(actor);
        mailbox.event = None;
        mailbox.running.take().expect("the guest was in a call").call
    }

    /// The running call, unless it was deferred, and the open ones.
    pub fn begun(&self, actor: ActorId) -> impl Iterator<Item = &Call> {
        let mailbox = &self.mailboxes[&actor];
        let running = mailbox.running.as_ref().filter(|_| !self.has_deferred(actor));
        running.map(|running| &*running.call).into_iter().chain(mailbox.open.values().map(|call| &**call))
    }

    /// What the guest is in, for messages. That may be any of its open calls.
    pub fn label(&self, actor: ActorId) -> Option<String> {
        let running = self.running(actor)?;
        let names = Vec::from_iter(BTreeSet::from_iter(self.begun(actor).map(Call::label)));
        Some(if names.is_empty() { running.call.label().into() } else { names.join("|") })
    }

    pub fn defer(&mut self, actor: ActorId, object: ObjectId) {
        let mailbox = self.mailbox(actor);
        let Running { call, cancelled } = mailbox.running.take().expect("the guest is in a call");
        let stand_in = Call::new(actor, call.target.clone(), CallKind::Method, call.name.clone());
        mailbox.running = Some(Running { call: stand_in.into(), cancelled: None });
        mailbox.open.insert(object, call);
        if cancelled.is_some() {
            mailbox.cancelled.insert(object);
        }
    }

    /// The driver has no call to defer. From now on it takes others' calls from within its `main`.
    pub fn open_driver(&mut self) {
        self.mailbox(ActorId::DRIVER).max_concurrency = u32::MAX;
    }

    pub fn takes_open_calls(&self, actor: ActorId) -> bool {
        self.has_deferred(actor) || (actor == ActorId::DRIVER && self.max_concurrency(actor) > 1)
    }

    pub fn has_deferred(&self, actor: ActorId) -> bool {
        self.running(actor).is_some_and(|it| it.call.kind == CallKind::Method && it.call.result.is_none())
    }

    pub fn open(&mut self, object: ObjectId, call: Box<Call>) {
        self.mailbox(call.target.id).open.insert(object, call);
    }

    pub fn open_call(&self, actor: ActorId, object: ObjectId) -> Option<&Call> {
        self.mailboxes[&actor].open.get(&object).map(|call| &**call)
    }

    pub fn close(&mut self, actor: ActorId, object: ObjectId) -> Box<Call> {
        let mailbox = self.mailbox(actor);
        mailbox.cancelled.remove(&object);
        mailbox.open.remove(&object).expect("the call is open")
    }

    pub fn cancel_open(&mut self, actor: ActorId, object: ObjectId) {
        self.mailbox(actor).cancelled.insert(object);
    }

    pub fn has_cancelled(&self, actor: ActorId) -> bool {
        !self.mailboxes[&actor].cancelled.is_empty()
    }

    pub fn take_cancelled(&mut self, actor: ActorId) -> Vec<ObjectId> {
        Vec::from_iter(core::mem::take(&mut self.mailbox(actor).cancelled))
    }

    pub fn event(&self, actor: ActorId) -> Option<OpId> {
        self.mailboxes[&actor].event
    }

    pub fn set_event(&mut self, actor: ActorId, op: OpId) {
        self.mailbox(actor).event = Some(op);
    }

    pub fn take_event(&mut self, actor: ActorId) -> Option<OpId> {
        self.mailbox(actor).event.take()
    }

    pub fn max_concurrency(&self, actor: ActorId) -> u32 {
        self.mailboxes[&actor].max_concurrency
    }

    pub fn is_runner(&self, actor: ActorId) -> bool {
        self.mailboxes.get(&actor).is_some_and(|mailbox| mailbox.is_runner)
    }

    /// The guest's clock as its constructor returned, once it has.
    pub fn constructed(&self, actor: ActorId) -> Option<&Clock> {
        self.mailboxes[&actor].constructed.as_ref()
    }

    pub fn set_constructed(&mut self, actor: ActorId, clock: Clock) {
        self.mailbox(actor).constructed = Some(clock);
    }
}
