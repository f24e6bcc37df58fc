//! Fetches that their guest has stopped waiting for. Its next fetch of the same bytes takes one over, so a loop that
//! polls with a timeout makes one copy.
//!
//! A finished copy is a cache. It keeps no object alive, and goes when its object ends or the pool needs the room.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Bound;

use super::Worker;
use super::fetching::{Fetch, Goal};
use super::handles::{Source, Tensor, Value};
use super::ops::{About, Op};
use crate::id::{ActorId, BufferId, ObjectId, OpId};
use crate::message::ToCoordinator;
use crate::tensor::{ClaimId, Claims, Footprint, Layout};
use crate::work::Memory;
use crate::{Error, Kind, Result};

/// What makes two fetches the same.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    object: ObjectId,
    actor: ActorId,
    part: Option<Vec<(Memory, Layout)>>,
    targets: Option<Vec<(Source, Layout)>>,
}

impl Key {
    fn new<'a>(
        object: ObjectId,
        actor: ActorId,
        part: Option<&Arc<Value>>,
        targets: Option<impl Iterator<Item = &'a Tensor>>,
    ) -> Self {
        let part = part.map(|part| part.tensors.iter().map(|view| (view.memory, view.layout.clone())).collect());
        let targets = targets.map(|targets| targets.map(|view| (view.source, view.layout.clone())).collect());
        Self { object, actor, part, targets }
    }

    fn of(fetch: &Fetch) -> Self {
        let Goal::Bytes { part, in_place } = &fetch.goal else { unreachable!("only a fetch of bytes is parked") };
        let targets = in_place.then(|| fetch.targets.iter().map(|claim| &claim.tensor));
        Self::new(fetch.id, fetch.actor, part.as_ref(), targets)
    }
}

#[derive(Debug)]
enum State {
    /// The fetch goes on. If its op was only dropped, nobody is expected back, and its end is not kept.
    Running { keep: bool },
    /// New tensors that no guest has seen. It owns a use of each.
    Copied(Vec<Tensor>),
    /// The guest's own targets hold the bytes, and nothing has written them since.
    Landed,
    /// The guest has yet to be told. For want of memory, it is tried again instead if fewer bytes than this are in use.
    Failed { cause: Error, retry_below: u64 },
}

#[derive(Debug)]
struct Parked {
    key: Arc<Key>,
    state: State,
    /// Of the targets of a fetch in place.
    claims: Vec<(BufferId, ClaimId)>,
    /// The guest last wanted it after the fetches before this one began.
    wanted: OpId,
}

/// The targets of parked fetches in one buffer.
#[derive(Debug, Default)]
struct Targets {
    claims: Claims,
    fetches: BTreeMap<ClaimId, OpId>,
}

#[derive(Debug, Default)]
pub(super) struct Parking {
    fetches: BTreeMap<OpId, Parked>,
    by_key: BTreeSet<(Arc<Key>, OpId)>,
    targets: BTreeMap<BufferId, Targets>,
}

/// What a parked fetch gives the one that takes it over.
pub(super) enum Resumed {
    Running(OpId),
    /// The caller owns a use of each tensor.
    Copied(Vec<Tensor>),
    Landed,
    Failed(Error),
}

impl Parking {
    pub fn has_targets_in(&self, buffer: BufferId) -> bool {
        self.targets.contains_key(&buffer)
    }

    pub fn len(&self) -> usize {
        self.fetches.len()
    }

    fn add(&mut self, op: OpId, key: Key, state: State, wanted: OpId) {
        let mut claims = Vec::new();
        for (source, layout) in key.targets.iter().flatten() {
            let Source::Buffer(buffer) = *source else { unreachable!("targets are managed tensors") };
            let targets = self.targets.entry(buffer).or_default();
            let claim = targets.claims.add(Footprint::of(layout));
            targets.fetches.insert(claim, op);
            claims.push((buffer, claim));
        }
        let key = Arc::new(key);
        self.by_key.insert((key.clone(), op));
        self.fetches.insert(op, Parked { key, state, claims, wanted });
    }

    fn remove(&mut self, op: OpId) -> Option<State> {
        let Parked { key, state, claims, .. } = self.fetches.remove(&op)?;
        self.by_key.remove(&(key, op));
        for (buffer, claim) in claims {
            let targets = self.targets.get_mut(&buffer).expect("a parked fetch's targets are filed");
            targets.claims.remove(claim);
            targets.fetches.remove(&claim);
            if targets.fetches.is_empty() {
                self.targets.remove(&buffer);
            }
        }
        Some(state)
    }

    /// A fetch was given up. Its guest need not wait for its transfers to be quiet to hear why.
    pub fn fail(&mut self, op: OpId, cause: &Error) {
        match self.fetches.get_mut(&op).map(|parked| &mut parked.state) {
            Some(state @ State::Running { keep: true }) => {
                *state = State::Failed { cause: cause.clone(), retry_below: 0 }
            }
            _ => drop(self.remove(op)),
        }
    }

    fn of_object(&self, object: ObjectId) -> impl Iterator<Item = OpId> {
        let least = Key { object, actor: ActorId(0), part: None, targets: None };
        let later = self.by_key.range((Bound::Included((Arc::new(least), OpId(0))), Bound::Unbounded));
        later.take_while(move |(key, _)| key.object == object).map(|(_, op)| *op)
    }
}

impl Worker {
    /// Asks that a fetch be kept for the actor's next one, once its op is dropped. One in place that still waits for
    /// its object has nothing to lose, and is aborted, so that its targets can be used at once.
    pub fn park(&mut self, op: OpId) {
        match self.fetches.get_mut(&op) {
            Some(Fetch { goal: Goal::Bytes { in_place: true, .. }, object: None, .. }) => return self.abort(op),
            Some(fetch) => fetch.polled = true,
            None => {}
        }
        self.ops.entry(op).and_modify(|op| op.parked = true);
    }

    /// Nothing holds the op of a guest's fetch any more.
    pub(super) fn drop_fetch(&mut self, id: OpId, op: &Op) {
        let Some(fetch) = self.fetches.get(&id) else {
            if let Some((object, part)) = op.unread_copy.as_ref().filter(|_| op.parked)
                && let Some(value) = op.value()
            {
                let key = Key::new(*object, op.actor, part.as_ref(), None::<core::iter::Empty<_>>);
                let (tensors, wanted) = (value.tensors.clone(), OpId(self.mint.next()));
                self.keep_copy(id, key, tensors, wanted);
            }
            return;
        };
        match fetch.goal {
            // One is kept for each constructor, so that a poll queues one call.
            Goal::Readiness(target)
                if let Some(actor) = self.actors.get_mut(&op.actor)
                    && let Entry::Vacant(entry) = actor.dropped_readiness.entry(target) =>
            {
                _ = entry.insert(id)
            }
            Goal::Existence | Goal::Readiness(_) | Goal::Description => {
                self.end_fetch(id, Err(Kind::Aborted.error("the op was dropped")));
            }
            Goal::Bytes { in_place, .. } if fetch.abandoned || in_place && !op.parked => {}
            Goal::Bytes { .. } => {
                let wanted = if op.parked { OpId(self.mint.next()) } else { id };
                self.parking.add(id, Key::of(fetch), State::Running { keep: op.parked }, wanted);
            }
        }
    }

    /// A fetch ends, with its targets or an error.
    pub(super) fn end_parked(&mut self, op: OpId, fetch: &Fetch, result: &Result<Vec<Tensor>>) {
        let Some(&Parked { wanted, .. }) = self.parking.fetches.get(&op) else { return };
        let key = Key::of(fetch);
        let state = match (self.parking.remove(op), result) {
            (Some(failed @ State::Failed { .. }), _) => failed,
            (Some(State::Running { keep: true }), Err(cause)) => {
                let ((used, limit), needed) =
                    (self.memory_use(), fetch.sources().into_iter().map(|it| it.layout.bytes()));
                let fits_below = limit.saturating_sub(needed.fold(0, u64::saturating_add)).saturating_add(1);
                let retry_below = if cause.is(Kind::OutOfMemory) { used.min(fits_below) } else { 0 };
                State::Failed { cause: cause.clone(), retry_below }
            }
            (Some(State::Running { keep: true }), Ok(tensors)) if fetch.has_bytes => match key.targets {
                Some(_) => State::Landed,
                None => return self.keep_copy(op, key, tensors.clone(), wanted),
            },
            _ => return,
        };
        self.send(ToCoordinator::Cached(key.object));
        self.parking.add(op, key, state, wanted);
    }

    fn keep_copy(&mut self, op: OpId, key: Key, tensors: Vec<Tensor>, wanted: OpId) {
        tensors.iter().for_each(|tensor| self.retain_tensor(tensor));
        self.send(ToCoordinator::Cached(key.object));
        self.parking.add(op, key, State::Copied(tensors), wanted);
        // An allocation that waits can have this room.
        self.allocator.note_free();
    }

    /// Takes over a dropped wait for the target's constructor.
    pub(super) fn resume_readiness(&mut self, actor: ActorId, target: ActorId) -> Option<OpId> {
        let op = self.actor_mut(actor).dropped_readiness.remove(&target).filter(|op| self.fetches.contains_key(op))?;
        self.open_op(op, actor, About::Fetch);
        Some(op)
    }

    /// Takes out a parked fetch that is the same as this one.
    pub(super) fn resume(
        &mut self,
        actor: ActorId,
        object: ObjectId,
        part: Option<&Arc<Value>>,
        targets: Option<&Arc<Value>>,
    ) -> Option<Resumed> {
        if self.parking.fetches.is_empty() {
            return None;
        }
        self.parking.of_object(object).next()?;
        let key = Arc::new(Key::new(object, actor, part, targets.map(|targets| targets.tensors.iter())));
        let &(_, op) = self.parking.by_key.range((key.clone(), OpId(0))..=(key, OpId(u64::MAX))).next()?;
        // Its targets may still be busy, and that is not what the guest needs to know.
        if let Some(cause) = self.why_gone(object) {
            return Some(Resumed::Failed(cause));
        }
        Some(match self.parking.remove(op)? {
            State::Running { .. } => {
                self.open_op(op, actor, About::Fetch);
                let known = self.deaths.heard();
                self.fetches.entry(op).and_modify(|fetch| fetch.deaths = known);
                Resumed::Running(op)
            }
            State::Copied(tensors) => Resumed::Copied(tensors),
            State::Landed => Resumed::Landed,
            State::Failed { retry_below, .. } if self.memory_use().0 < retry_below => return None,
            State::Failed { cause, .. } => Resumed::Failed(cause),
        })
    }

    /// The guest wants to write these bytes, so it has given up the parked fetches into them.
    pub(super) fn unpark_targets(&mut self, tensor: &Tensor) {
        let Source::Buffer(buffer) = tensor.source else { return };
        if !self.parking.has_targets_in(buffer) {
            return;
        }
        let (footprint, mut cursor) = (Footprint::of(&tensor.layout), 0);
        while let Some(targets) = self.parking.targets.get(&buffer)
            && let Some(claim) = targets.claims.find(&footprint, &mut cursor)
        {
            let op = targets.fetches[&claim];
            self.parking.remove(op);
            self.abandon_fetch(op, &Kind::Aborted.error("its targets were wanted for other work"));
        }
    }

    /// Gives up the parked fetches into a buffer of which no guest has a view, since nobody can come back for them.
    pub(super) fn unpark_buffer(&mut self, buffer: BufferId) {
        while let Some(&op) = self.parking.targets.get(&buffer).and_then(|targets| targets.fetches.values().next()) {
            self.parking.remove(op);
            self.abandon_fetch(op, &Kind::Aborted.error("its targets were dropped"));
        }
    }

    pub(super) fn evict_object(&mut self, object: ObjectId) {
        for op in Vec::from_iter(self.parking.of_object(object)) {
            self.evict(op);
        }
    }

    pub(super) fn evict_actor(&mut self, actor: ActorId) {
        let own = self.parking.fetches.iter().filter(|(_, parked)| parked.key.actor == actor);
        for op in Vec::from_iter(own.map(|(&op, _)| op)) {
            self.evict(op);
        }
    }

    /// Gives the pool the memory of finished copies, for the request of this op. Returns whether there were any.
    ///
    /// A polled fetch spares those that are polled beside it. If they do not fit together, that is an error, and not a
    /// reason to copy them in turns for ever.
    pub(super) fn evict_copies(&mut self, op: OpId) -> bool {
        let is_polled = self.fetches.get(&op).is_some_and(|fetch| fetch.polled);
        let is_spare = |parked: &Parked| matches!(parked.state, State::Copied(_)) && !(is_polled && parked.wanted > op);
        let copies = self.parking.fetches.iter().filter(|(_, parked)| is_spare(parked));
        let copies = Vec::from_iter(copies.map(|(&op, _)| op));
        copies.iter().for_each(|&op| self.evict(op));
        !copies.is_empty()
    }

    fn evict(&mut self, op: OpId) {
        if let Some(State::Copied(tensors)) = self.parking.remove(op) {
            tensors.iter().for_each(|tensor| self.release_tensor(tensor));
        }
    }
}
