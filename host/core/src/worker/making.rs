//! Turning values into objects, whose tensors stay here until the coordinator discards them.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Worker;
use super::allocation::Need;
use super::buffers::{Claim, Reason};
use super::handles::{Handle, Item, Tensor, Value};
use super::ops::{About, Product};
use super::streams::Next;
use super::targets::ties;
use crate::id::{ActorId, BufferId, ObjectId, OpId};
use crate::message::{Object, ToCoordinator};
use crate::order::Clock;
use crate::trace::Probe;
use crate::work::TransportId;
use crate::{Error, Result, refuse};

/// An object that waits for the work queued on its tensors. It owns a mention of each ref inside it.
#[derive(Debug)]
pub(super) struct Draft {
    id: ObjectId,
    object: Arc<Object>,
}

/// The tensors of one of this worker's objects.
#[derive(Debug)]
pub(super) struct Made {
    pub maker: ActorId,
    pub claims: Vec<Claim>,
    /// One until it is discarded, and one for each send. A send can outlast a receiver that has died (rule 2).
    pub uses: u64,
}

impl Made {
    pub fn lies_in(&self, buffer: BufferId) -> bool {
        self.claims.iter().any(|claim| claim.tensor.buffer() == Ok(buffer))
    }
}

impl Worker {
    pub fn put(&mut self, actor: ActorId, value: Handle, transport: Option<TransportId>) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let value = self.value(actor, value).clone();
        self.check_sharable(&value, transport)?;
        let object = self.put_value(actor, &value, transport);
        Ok(self.hand_over(actor, Item::Ref(object)))
    }

    /// Puts a value that has passed `check_sharable`. The caller owns one mention of the new ref.
    pub(super) fn put_value(&mut self, actor: ActorId, value: &Value, transport: Option<TransportId>) -> ObjectId {
        let object = self.mint_ref(false);
        self.held_mut(object).payload_bytes = value.payload.len() as u64;
        self.send(ToCoordinator::Promise(object));
        self.make(actor, object, value, transport);
        object
    }

    pub(super) fn check_sharable(&self, value: &Value, transport: Option<TransportId>) -> Result<()> {
        let transport = transport.map(|id| self.config.fabric.transport(id));
        for tensor in &value.tensors {
            self.check_readable(tensor)?;
            if let Some(transport) = transport.filter(|transport| !transport.reach.joins(tensor.memory, tensor.memory))
            {
                refuse!(Invalid, "transport {} cannot move a tensor in {} memory", transport.name, tensor.memory);
            }
        }
        Ok(())
    }

    pub(super) fn describe(
        &self,
        actor: ActorId,
        value: &Value,
        transport: Option<TransportId>,
        clock: Clock,
    ) -> Arc<Object> {
        Arc::new(Object {
            maker: self.address(actor).clone(),
            transport,
            payload: value.payload.clone(),
            tensors: value.tensors.iter().map(|tensor| (tensor.memory, tensor.layout.clone())).collect(),
            refs: value.refs.clone(),
            actors: value.actors.clone(),
            clock,
        })
    }

    /// Makes a promised object of a value that has passed `check_sharable`.
    pub(super) fn make(&mut self, actor: ActorId, id: ObjectId, value: &Value, transport: Option<TransportId>) {
        if !value.tensors.is_empty() {
            let claims = value.tensors.iter().map(|tensor| self.claim(tensor, Reason::Shared)).collect();
            self.made.insert(id, Made { maker: actor, claims, uses: 1 });
            self.actor_mut(actor).made.insert(id);
        }
        value.refs.iter().for_each(|&nested| self.retain_ref(nested));
        let draft =
            Draft { id, object: self.describe(actor, value, transport, self.actor(actor).manual.clock.clone()) };
        self.after(self.last_work(value.tensors.iter()), Next::Publish(draft));
    }

    /// Announces an object now that the work on its tensors has ended, with `failure` if the last of it failed.
    pub(super) fn publish(&mut self, Draft { id, object }: Draft, failure: Option<&Error>) {
        let health = failure.cloned().map_or_else(|| self.stream_health(object.maker.id), Err);
        let outcome = match health {
            Err(error) if !object.tensors.is_empty() => {
                self.discard(id);
                Err(error)
            }
            _ => Ok(object.clone()),
        };
        self.send(ToCoordinator::Made(id, outcome));
        object.refs.iter().for_each(|&nested| self.release_ref(nested));
    }

    pub(super) fn discard(&mut self, object: ObjectId) {
        if self.made[&object].uses > 1 {
            self.probe(Probe::DiscardWaitedForSend);
        }
        self.release_made(object);
    }

    pub(super) fn release_made(&mut self, object: ObjectId) {
        let made = self.made.get_mut(&object).expect("an object is discarded once");
        made.uses -= 1;
        if made.uses == 0 {
            self.actors.get_mut(&made.maker).map(|maker| maker.made.remove(&object));
            self.made.remove(&object).into_iter().flat_map(|made| made.claims).for_each(|claim| self.unclaim(claim));
        }
    }

    pub fn freed(&mut self, actor: ActorId, tensor: Handle) -> Result<OpId> {
        let tensor = self.tensor(actor, tensor).clone();
        let op = self.new_op(actor, About::Freed(tensor.buffer()?));
        self.watch_freed(&tensor, op).map(|()| op)
    }

    /// An op whose value is `value` with contiguous copies of its tensors. The guest must wait for it,
    /// so that the copies are queued before anything that it does next.
    pub fn snapshot(&mut self, actor: ActorId, value: Handle) -> Result<OpId> {
        let value = self.value(actor, value).clone();
        self.check_sharable(&value, None)?;
        let op = self.new_op(actor, About::Memory);
        let distinct = value.tensors.iter().zip(ties(&value.tensors)).filter(|(_, tie)| tie.is_none());
        let layouts = distinct.map(|(tensor, _)| (tensor.memory, tensor.layout.packed())).collect();
        self.request_memory(actor, op, Need::Snapshot(value), layouts);
        Ok(op)
    }

    /// Tensors that are tied stay so.
    pub(super) fn deliver_snapshot(&mut self, actor: ActorId, op: OpId, value: &Value, new: Vec<Tensor>) {
        let (mut new, mut copies) = (new.into_iter(), Vec::<Tensor>::new());
        for (source, tie) in value.tensors.iter().zip(ties(&value.tensors)) {
            if let Some(earlier) = tie {
                self.retain_tensor(&copies[earlier]);
                copies.push(copies[earlier].clone());
            } else {
                let copy = new.next().expect("each distinct tensor has been given memory");
                self.queue_copy(actor, source, &copy);
                copies.push(copy);
            }
        }
        value.refs.iter().for_each(|&nested| self.retain_ref(nested));
        let (payload, refs, actors) = (value.payload.clone(), value.refs.clone(), value.actors.clone());
        self.finish_op(op, Ok(Product::Value(Arc::new(Value { payload, tensors: copies, refs, actors }))));
    }
}
