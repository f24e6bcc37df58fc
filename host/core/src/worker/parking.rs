//! Fetches that their guest has stopped waiting for. Its next fetch of the same bytes takes one over, so a loop that
//! polls with a timeout makes one copy.
//!
//! A finished copy is a cache. It keeps no object alive, and goes when its object ends or the pool needs the room.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Bound;

use super::Worker;
use super::fetching::{Fetch, Goal};
use super::handles::{Source, Tensor, Value};
use super::ops::{About, Op};
use super::streams::Progress;
use crate::id::{ActorId, BufferId, ObjectId, OpId};
use crate::message::ToCoordinator;
use crate::tensor::{ClaimId, Claims, Footprint, Layout};
use crate::work::Memory;
use crate::{Error, Kind};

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
}

#[derive(Debug)]
struct Parked {
    key: Arc<Key>,
    state: State,
    /// Of the targets of a fetch in place.
    claims: Vec<(BufferId, ClaimId)>,
    /// Why it was given up, while it waits for its transfers to be quiet.
    failure: Option<Error>,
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
    pub fn len(&self) -> usize {
        self.fetches.len()
    }

    fn add(&mut self, op: OpId, key: Key, state: State) {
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
        self.fetches.insert(op, Parked { key, state, claims, failure: None });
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

    /// A fetch was given up. The next can only begin again, which one in place cannot do yet.
    pub fn fail(&mut self, op: OpId, cause: &Error) {
        match self.fetches.get_mut(&op) {
            Some(parked) if parked.key.targets.is_some() => parked.failure = Some(cause.clone()),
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
    /// Asks that a fetch be kept for the actor's next one, once its op is dropped. One in place whose bytes have not
    /// set out has nothing to lose, and is aborted, so that its targets can be used at once.
    pub fn park(&mut self, op: OpId) {
        if let Some(fetch @ Fetch { goal: Goal::Bytes { in_place: true, .. }, .. }) = self.fetches.get(&op)
            && fetch.transfers.iter().all(|transfer| matches!(self.works[transfer].progress, Progress::Held))
        {
            return self.abort(op);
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
                self.keep_copy(id, key, value.tensors.clone());
            }
            return;
        };
        match fetch.goal {
            Goal::Existence | Goal::Description => self.end_fetch(id, Err(Kind::Aborted.error("the op was dropped"))),
            Goal::Bytes { in_place, .. } if fetch.abandoned || in_place && !op.parked => {}
            Goal::Bytes { .. } => self.parking.add(id, Key::of(fetch), State::Running { keep: op.parked }),
        }
    }

    /// A fetch ends. `moved` has its targets if its transfers have filled them.
    pub(super) fn end_parked(&mut self, op: OpId, fetch: &Fetch, moved: Option<&[Tensor]>) {
        let (Some(State::Running { keep: true }), Some(tensors)) = (self.parking.remove(op), moved) else { return };
        let key = Key::of(fetch);
        if key.targets.is_none() {
            return self.keep_copy(op, key, tensors.to_vec());
        }
        self.send(ToCoordinator::Cached(key.object));
        self.parking.add(op, key, State::Landed);
    }

    fn keep_copy(&mut self, op: OpId, key: Key, tensors: Vec<Tensor>) {
        tensors.iter().for_each(|tensor| self.retain_tensor(tensor));
        self.send(ToCoordinator::Cached(key.object));
        self.parking.add(op, key, State::Copied(tensors));
        // An allocation that waits can have this room.
        self.allocator.note_free();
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
        if let Some(cause) = self.why_gone(object).or_else(|| self.parking.fetches[&op].failure.clone()) {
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
        })
    }

    /// The guest wants to write these bytes, so it has given up the parked fetches into them.
    pub(super) fn unpark_targets(&mut self, tensor: &Tensor) {
        let Source::Buffer(buffer) = tensor.source else { return };
        if !self.parking.targets.contains_key(&buffer) {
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

    /// No guest has a view of the buffer any more.
    pub(super) fn unpark_buffer(&mut self, buffer: BufferId) {
        while let Some(&op) = self.parking.targets.get(&buffer).and_then(|targets| targets.fetches.values().next()) {
            self.parking.remove(op);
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

    /// Gives the pool the memory of all finished copies. Returns whether there were any.
    pub(super) fn evict_copies(&mut self) -> bool {
        let copies = self.parking.fetches.iter().filter(|(_, parked)| matches!(parked.state, State::Copied(_)));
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
