//! The calls that have come for this worker's actors, and their order.
//!
//! A call waits behind its caller's earlier calls until the objects that it needs exist. Only then does it join the
//! actor's queue, so it never holds up the call of another caller that would make them.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::deaths::Known;
use crate::Error;
use crate::id::{ActorId, CallId, ObjectId, OpId};
use crate::id_map::IdMap;
use crate::message::{Call, CallKind};
use crate::order::Clock;

/// What a call holds of the objects that it needs.
#[derive(Debug)]
pub enum Needs {
    Pinned(BTreeSet<ObjectId>),
    Fetching(BTreeMap<ObjectId, OpId>),
}

/// A call that has not started. It owns a mention of each ref that it passes on.
#[derive(Debug)]
pub struct QueuedCall {
    pub call: Box<Call>,
    pub needs: Needs,
    /// Outcomes, and later fetches, that it waits for.
    pub missing: usize,
    /// It will fail with this when its turn comes.
    pub error: Option<Error>,
    pub deaths: Known,
}

impl QueuedCall {
    pub fn fetches(&self) -> Vec<OpId> {
        match &self.needs {
            Needs::Pinned(_) => Vec::new(),
            Needs::Fetching(ops) => ops.values().copied().collect(),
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
    by_caller: BTreeMap<ActorId, VecDeque<CallId>>,
    queue: VecDeque<CallId>,
    running: Option<Running>,
    /// What the guest knew to have ended when its constructor returned.
    constructed: Option<Clock>,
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

    pub fn open_mailbox(&mut self, actor: ActorId) {
        self.mailboxes.insert(actor, Mailbox::default());
    }

    /// Gives the running call, and those that the caller must [remove](Self::remove).
    pub fn close_mailbox(&mut self, actor: ActorId) -> (Option<Box<Call>>, Vec<CallId>) {
        let Mailbox { by_caller, queue, running, .. } = self.mailboxes.remove(&actor).expect("an actor ends once");
        let ids = queue.into_iter().chain(by_caller.into_values().flatten());
        (running.map(|running| running.call), ids.filter(|id| self.queued.contains_key(id)).collect())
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

    /// Takes in a call that has pinned these objects. It misses one outcome more than that, so that it goes nowhere
    /// before it has been [put in order](Self::enqueue).
    pub fn add(&mut self, call: Box<Call>, pins: BTreeSet<ObjectId>, error: Option<Error>) -> CallId {
        let id = call.result.map_or(CallId::First(call.target.id), CallId::Making);
        let deaths = Known::Announced(call.deaths);
        self.queued.insert(id, QueuedCall { call, missing: pins.len() + 1, needs: Needs::Pinned(pins), error, deaths });
        id
    }

    pub fn enqueue(&mut self, id: CallId) {
        let Call { caller, kind, ref target, .. } = *self.queued[&id].call;
        let mailbox = self.mailbox(target.id);
        match kind {
            CallKind::Main | CallKind::Construct => mailbox.queue.push_back(id),
            // Right behind the constructor, which is running or else is the first.
            CallKind::Ready => mailbox.queue.insert(usize::from(mailbox.running.is_none()), id),
            CallKind::Method => mailbox.by_caller.entry(caller).or_default().push_back(id),
        }
    }

    pub fn remove(&mut self, id: CallId) -> QueuedCall {
        self.queued.remove(&id).expect("a call is removed once")
    }

    /// One more of the objects that a call needs exists, unless the call has ended while it waited.
    pub fn argument_known(&mut self, id: CallId) {
        let Some(queued) = self.queued.get_mut(&id) else { return };
        queued.missing -= 1;
        let Call { caller, ref target, .. } = *queued.call;
        let actor = target.id;
        self.admit(actor, caller);
    }

    /// Moves a caller's calls to the actor's queue, as far as their objects exist.
    pub fn admit(&mut self, actor: ActorId, caller: ActorId) {
        let mailbox = self.mailboxes.get_mut(&actor).expect("a dead actor has no calls");
        if let Some(waiting) = mailbox.by_caller.get_mut(&caller) {
            while let Some(id) = waiting.pop_front_if(|id| self.queued.get(id).is_none_or(|it| it.missing == 0)) {
                mailbox.queue.push_back(id);
            }
            if waiting.is_empty() {
                mailbox.by_caller.remove(&caller);
            }
        }
        self.mark_dirty(actor);
    }

    /// The caller takes the call's pins over.
    pub fn begin_fetching(&mut self, id: CallId, ops: BTreeMap<ObjectId, OpId>, error: Option<Error>) {
        let queued = self.queued.get_mut(&id).expect("the call is queued");
        queued.missing = ops.len();
        queued.error = error;
        queued.needs = Needs::Fetching(ops);
    }

    pub fn argument_fetched(&mut self, id: CallId, error: Option<Error>) {
        let queued = self.queued.get_mut(&id).expect("a call owns the ops of its arguments");
        queued.missing -= 1;
        queued.error = queued.error.take().or(error);
        self.dirty.push(queued.call.target.id);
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
        firsts.filter_map(|id| self.queued.get(id)).map(|queued| &*queued.call)
    }

    pub fn in_queue(&self, actor: ActorId, position: usize) -> Option<CallId> {
        self.mailboxes[&actor].queue.get(position).copied()
    }

    /// Takes the first call out of the actor's queue, if the actor is free and the call has all its arguments.
    pub fn next_to_start(&mut self, actor: ActorId) -> Option<CallId> {
        let mailbox = self.mailboxes.get_mut(&actor).filter(|mailbox| mailbox.running.is_none())?;
        let is_ready = |queued: &QueuedCall| matches!(queued.needs, Needs::Fetching(_)) && queued.missing == 0;
        mailbox.queue.pop_front_if(|id| is_ready(&self.queued[id]))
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
        self.mailbox(actor).running.take().expect("the guest was in a call").call
    }

    /// The guest's clock as its constructor returned, once it has.
    pub fn constructed(&self, actor: ActorId) -> Option<&Clock> {
        self.mailboxes[&actor].constructed.as_ref()
    }

    pub fn set_constructed(&mut self, actor: ActorId, clock: Clock) {
        self.mailbox(actor).constructed = Some(clock);
    }
}
