//! Fetches that their guest has stopped waiting for. Its next fetch of the same bytes takes one over, so a loop that
//! polls with a timeout makes one copy.
//!
//! A finished copy is a cache. It keeps no object alive, and goes when its object ends or the pool needs the room.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::fetches::{Fetch, Goal};
use crate::Error;
use crate::id::{ActorId, BufferId, ObjectId, OpId};
use crate::tensor::{ClaimId, Claims, Footprint, Layout};
use crate::work::Memory;
use crate::worker::value::{Storage, Tensor};

/// What makes two fetches the same.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub object: ObjectId,
    actor: ActorId,
    part: Option<Vec<(Memory, Layout)>>,
    /// Where its guest wants new tensors.
    memory: Option<Memory>,
    /// With whether it may cast into them.
    targets: Option<(Vec<(Storage, Layout)>, bool)>,
}

impl Key {
    /// Of a fetch into new tensors.
    pub fn new(object: ObjectId, actor: ActorId, part: Option<&[Tensor]>, memory: Option<Memory>) -> Self {
        let part = part.map(|part| part.iter().map(|view| (view.memory, view.layout.clone())).collect());
        Self { object, actor, part, memory, targets: None }
    }

    pub fn in_place<'a>(self, targets: impl Iterator<Item = &'a Tensor>, casts: bool) -> Self {
        Self { targets: Some((targets.map(|view| (view.storage, view.layout.clone())).collect(), casts)), ..self }
    }

    pub fn of(fetch: &Fetch) -> Self {
        let key = Self::new(fetch.id, fetch.actor, fetch.part(), fetch.memory);
        match fetch.goal {
            Goal::Bytes { in_place: true, .. } => key.in_place(fetch.target_tensors(), fetch.casts),
            _ => key,
        }
    }

    pub fn is_in_place(&self) -> bool {
        self.targets.is_some()
    }
}

#[derive(Debug)]
pub enum State {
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
    /// An id from the time when the guest last wanted it, to compare with other fetches' ops.
    wanted: OpId,
}

/// The targets of parked fetches in one buffer.
#[derive(Debug, Default)]
struct Targets {
    claims: Claims,
    fetches: BTreeMap<ClaimId, OpId>,
}

#[derive(Debug, Default)]
pub struct Parking {
    /// How often a guest has asked to write a tensor, or has let go of a buffer. While this stays the same, no target
    /// can have changed.
    pub target_changes: u64,
    fetches: BTreeMap<OpId, Parked>,
    by_key: BTreeSet<(Arc<Key>, OpId)>,
    targets: BTreeMap<BufferId, Targets>,
}

impl Parking {
    pub fn len(&self) -> usize {
        self.fetches.len()
    }

    /// `wanted` is an id from the time when the guest last wanted it.
    pub fn add(&mut self, op: OpId, key: Key, state: State, wanted: OpId) {
        let mut claims = Vec::new();
        for (storage, layout) in key.targets.iter().flat_map(|(targets, _)| targets) {
            let Storage::Buffer(buffer) = *storage else { unreachable!("targets are managed tensors") };
            let targets = self.targets.entry(buffer).or_default();
            let claim = targets.claims.add(Footprint::of(layout));
            targets.fetches.insert(claim, op);
            claims.push((buffer, claim));
        }
        let key = Arc::new(key);
        self.by_key.insert((key.clone(), op));
        self.fetches.insert(op, Parked { key, state, claims, wanted });
    }

    /// Gives its state, and when it was last wanted.
    pub fn remove(&mut self, op: OpId) -> Option<(State, OpId)> {
        let Parked { key, state, claims, wanted } = self.fetches.remove(&op)?;
        self.by_key.remove(&(key, op));
        for (buffer, claim) in claims {
            let targets = self.targets.get_mut(&buffer).expect("a parked fetch's targets are listed");
            targets.claims.remove(claim);
            targets.fetches.remove(&claim);
            if targets.fetches.is_empty() {
                self.targets.remove(&buffer);
            }
        }
        Some((state, wanted))
    }

    /// A fetch was given up. Its guest need not wait for its transfers to be quiet to hear why.
    pub fn fail(&mut self, op: OpId, cause: &Error) {
        match self.fetches.get_mut(&op) {
            Some(Parked { state: state @ State::Running { keep: true }, .. }) => {
                *state = State::Failed { cause: cause.clone(), retry_below: 0 };
            }
            _ => drop(self.remove(op)),
        }
    }

    /// A parked fetch that is the same as a new one of this object. `key` is made only if there may be one.
    pub fn find(&self, object: ObjectId, key: impl FnOnce() -> Key) -> Option<OpId> {
        if self.fetches.is_empty() {
            return None;
        }
        self.of_object(object).next()?;
        let key = Arc::new(key());
        self.by_key.range((key.clone(), OpId(0))..=(key, OpId(u64::MAX))).next().map(|&(_, op)| op)
    }

    pub fn of_object(&self, object: ObjectId) -> impl Iterator<Item = OpId> {
        let later = self.by_key.range((Arc::new(Key::new(object, ActorId(0), None, None)), OpId(0))..);
        later.take_while(move |(key, _)| key.object == object).map(|&(_, op)| op)
    }

    pub fn of_actor(&self, actor: ActorId) -> Vec<OpId> {
        self.fetches.iter().filter(|(_, parked)| parked.key.actor == actor).map(|(&op, _)| op).collect()
    }

    /// The finished copies, apart from any that were wanted after `spared_after`.
    pub fn copies(&self, spared_after: Option<OpId>) -> Vec<OpId> {
        let is_spare = |parked: &Parked| {
            matches!(parked.state, State::Copied(_)) && spared_after.is_none_or(|op| parked.wanted <= op)
        };
        self.fetches.iter().filter(|(_, parked)| is_spare(parked)).map(|(&op, _)| op).collect()
    }

    pub fn has_targets_in(&self, buffer: BufferId) -> bool {
        self.targets.contains_key(&buffer)
    }

    /// Takes out one fetch that has a target in this buffer.
    pub fn remove_one_in(&mut self, buffer: BufferId) -> Option<OpId> {
        let op = *self.targets.get(&buffer)?.fetches.values().next()?;
        self.remove(op);
        Some(op)
    }

    /// Takes out one fetch whose target shares a byte with this view. `cursor` starts at 0, and carries the search on.
    pub fn remove_one_over(&mut self, buffer: BufferId, view: &Footprint, cursor: &mut usize) -> Option<OpId> {
        let targets = self.targets.get(&buffer)?;
        let op = targets.fetches[&targets.claims.find(view, cursor)?];
        self.remove(op);
        Some(op)
    }
}
