//! A fetch whose wait has timed out is parked, and the actor's next one takes it over. `state/parking` keeps them.

use alloc::vec::Vec;

use crate::id::{ActorId, BufferId, ObjectId, OpId};
use crate::message::ToCoordinator;
use crate::tensor::Footprint;
use crate::worker::Worker;
use crate::worker::state::fetches::{Fetch, Goal};
use crate::worker::state::ops::Op;
use crate::worker::state::parking::{Key, State};
use crate::worker::value::{Storage, Tensor};
use crate::{Error, Kind, Result};

/// What a parked fetch gives the one that takes it over.
pub(super) enum Resumed {
    Running(OpId),
    /// The caller owns a use of each tensor.
    Copied(Vec<Tensor>),
    Landed,
    Failed(Error),
}

impl Worker {
    /// Asks that a fetch be kept for the actor's next one, once its op is dropped. One in place that still waits for
    /// its object has nothing to lose, and is aborted, so that its targets can be used at once.
    pub fn park(&mut self, op: OpId) {
        match self.fetches.get(op) {
            Some(Fetch { goal: Goal::Bytes { in_place: true, .. }, object: None, .. }) => return self.abort(op),
            Some(_) => self.fetches.mark_polled(op),
            None => {}
        }
        self.ops.park(op);
    }

    /// Nothing holds the op of a guest's fetch any more.
    pub(super) fn drop_fetch(&mut self, id: OpId, op: &Op) {
        let Some(fetch) = self.fetches.get(id) else { return self.keep_unread_copy(id, op) };
        match fetch.goal {
            Goal::Bytes { in_place, .. } => {
                if !fetch.abandoned && (op.parked || !in_place) {
                    let wanted = if op.parked { OpId(self.cx.new_id()) } else { id };
                    self.parking.add(id, Key::of(fetch), State::Running { keep: op.parked }, wanted);
                } else if let Some(cause) = op.error().filter(|cause| op.parked && !cause.is(Kind::Aborted)) {
                    // It failed between the timeout of its wait and the drop of its op, and is not yet quiet.
                    let state = State::Failed { cause: cause.clone(), retry_below: 0 };
                    self.parking.add(id, Key::of(fetch), state, OpId(self.cx.new_id()));
                }
                return;
            }
            Goal::Readiness(target) => {
                let is_kept = self.actors.is_alive(op.actor) && self.fetches.keep_readiness(op.actor, target, id);
                if is_kept {
                    return;
                }
            }
            Goal::Existence | Goal::Description => {}
        }
        self.end_fetch(id, Err(Kind::Aborted.error("the op was dropped")));
    }

    /// The fetch ended between the timeout of its wait and the drop of its op.
    fn keep_unread_copy(&mut self, id: OpId, op: &Op) {
        if op.parked
            && let (Some(copy), Some(value)) = (&op.unread_copy, op.value())
        {
            let key = Key::new(copy.object, op.actor, copy.part.as_ref().map(|part| &part.tensors[..]), copy.memory);
            let wanted = OpId(self.cx.new_id());
            if copy.landed_at.is_none() {
                self.keep_copy(id, key, &value.tensors, wanted);
            } else if copy.landed_at == Some(self.parking.target_changes) {
                self.cx.send(ToCoordinator::Cached(key.object));
                self.parking.add(id, key.in_place(value.tensors.iter(), copy.casts), State::Landed, wanted);
            }
        }
    }

    /// A fetch ends, with its targets or an error.
    pub(super) fn end_parked(&mut self, op: OpId, fetch: &Fetch, result: &Result<Vec<Tensor>>) {
        let Some((state, wanted)) = self.parking.remove(op) else { return };
        let key = Key::of(fetch);
        let state = match (state, result) {
            (failed @ State::Failed { .. }, _) => failed,
            (State::Running { keep: true }, Err(cause)) => {
                State::Failed { cause: cause.clone(), retry_below: self.retry_below(fetch, cause) }
            }
            (State::Running { keep: true }, Ok(_)) if fetch.has_bytes && key.is_in_place() => State::Landed,
            (State::Running { keep: true }, Ok(tensors)) if fetch.has_bytes => {
                return self.keep_copy(op, key, tensors, wanted);
            }
            _ => return,
        };
        self.cx.send(ToCoordinator::Cached(key.object));
        self.parking.add(op, key, state, wanted);
    }

    /// The use of the pool below which a failed fetch is worth another try.
    fn retry_below(&self, fetch: &Fetch, cause: &Error) -> u64 {
        if !cause.is(Kind::OutOfMemory) {
            return 0;
        }
        let (used, limit) = self.pools.used_and_limit();
        let needed = fetch.sources().iter().map(|source| source.layout.bytes()).fold(0, u64::saturating_add);
        used.min(limit.saturating_sub(needed).saturating_add(1))
    }

    fn keep_copy(&mut self, op: OpId, key: Key, tensors: &[Tensor], wanted: OpId) {
        for tensor in tensors {
            self.retain_tensor(tensor);
        }
        self.cx.send(ToCoordinator::Cached(key.object));
        self.parking.add(op, key, State::Copied(tensors.into()), wanted);
        // An allocation that waits can have this room.
        self.pools.retry_requests();
    }

    /// Takes out a parked fetch that is the same as this new one.
    pub(super) fn resume_parked(&mut self, new: &Fetch, targets: Option<&[Tensor]>) -> Option<Resumed> {
        let op = self.parking.find(new.id, || {
            let key = Key::new(new.id, new.actor, new.part(), new.memory);
            if let Some(targets) = targets { key.in_place(targets.iter(), new.casts) } else { key }
        })?;
        // Its targets may still be busy, and that is not what the guest needs to know.
        if let Some(cause) = self.why_gone(new.id).filter(|cause| !cause.is_loss_of(new.id)) {
            return Some(Resumed::Failed(cause));
        }
        match self.parking.remove(op)?.0 {
            State::Running { .. } => {
                self.ops.resume_fetch(op, new.actor);
                self.fetches.resume(op, new.deaths);
                Some(Resumed::Running(op))
            }
            State::Copied(tensors) => Some(Resumed::Copied(tensors)),
            State::Landed => Some(Resumed::Landed),
            State::Failed { retry_below, .. } if self.pools.used_and_limit().0 < retry_below => None,
            State::Failed { cause, .. } => Some(Resumed::Failed(cause)),
        }
    }

    /// The error of a fetch that began now, if it is known to come after the object's free or its maker's death.
    fn why_gone(&self, object: ObjectId) -> Option<Error> {
        if let Some(cause) = self.store.freed(object) {
            return Some(cause.clone());
        }
        self.deaths.of_maker(object, self.store.outcome(object)?.as_ref().ok()?, self.deaths.heard())
    }

    /// The guest wants to write these bytes, so it has given up the parked fetches into them.
    pub(super) fn unpark_targets(&mut self, tensor: &Tensor) {
        self.parking.target_changes += 1;
        let Storage::Buffer(buffer) = tensor.storage else { return };
        if !self.parking.has_targets_in(buffer) {
            return;
        }
        let view = Footprint::of(&tensor.layout);
        let mut cursor = 0;
        while let Some(op) = self.parking.remove_one_over(buffer, &view, &mut cursor) {
            self.abandon_fetch(op, &Kind::Aborted.error("its targets were wanted for other work"));
        }
    }

    /// Gives up the parked fetches into a buffer of which no guest has a view, since nobody can come back for them.
    pub(super) fn unpark_buffer(&mut self, buffer: BufferId) {
        self.parking.target_changes += 1;
        while let Some(op) = self.parking.remove_one_in(buffer) {
            self.abandon_fetch(op, &Kind::Aborted.error("its targets were dropped"));
        }
    }

    pub(in crate::worker) fn evict_object(&mut self, object: ObjectId) {
        self.evict(Vec::from_iter(self.parking.of_object(object)));
    }

    pub(super) fn evict_actor(&mut self, actor: ActorId) {
        self.evict(self.parking.of_actor(actor));
    }

    /// Gives the pool the memory of finished copies, for the request of this op. Returns whether there were any.
    ///
    /// A polled fetch spares those that are polled beside it. If they do not fit together, that is an error, and not a
    /// reason to copy them in turns for ever.
    pub(super) fn evict_copies(&mut self, op: OpId) -> bool {
        let is_polled = self.fetches.get(op).is_some_and(|fetch| fetch.polled);
        let copies = self.parking.copies(is_polled.then_some(op));
        let has_any = !copies.is_empty();
        self.evict(copies);
        has_any
    }

    fn evict(&mut self, parked: Vec<OpId>) {
        for op in parked {
            if let Some((State::Copied(tensors), _)) = self.parking.remove(op) {
                self.release_tensors(&tensors);
            }
        }
    }
}
