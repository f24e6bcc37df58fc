//! Turning values into objects, and the end of an object: its free, and the discard of its tensors.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::id::{ActorId, ObjectId, OpId};
use crate::message::{Object, ToCoordinator};
use crate::trace::Probe;
use crate::work::TransportId;
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::worker::state::pools::{Reason, RequestKind};
use crate::worker::state::streams::Next;
use crate::worker::value::{Handle, Item, Tensor, Value, ties};
use crate::{Error, Result, refuse};

impl Worker {
    pub fn put(&mut self, actor: ActorId, value: Handle, transport: Option<TransportId>) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let value = self.value(actor, value).clone();
        if let Some(transport) = transport
            && actor == ActorId::DRIVER
            && !value.tensors.is_empty()
        {
            self.config.fabric.require(transport, self.address(actor))?;
        }
        self.check_sharable(&value, transport)?;
        let object = self.put_value(actor, &value, transport);
        Ok(self.actors.give(actor, Item::Ref(object)))
    }

    /// Puts a value that has passed `check_sharable`. The caller owns one count of the new ref.
    pub(super) fn put_value(&mut self, actor: ActorId, value: &Value, transport: Option<TransportId>) -> ObjectId {
        let object = self.store.new_ref(false, &mut self.cx);
        self.store.set_payload_bytes(object, value.payload.len() as u64);
        self.cx.send(ToCoordinator::Promise(object));
        self.make_object(object, value, self.describe_object(actor, value, transport));
        object
    }

    pub(super) fn check_sharable(&self, value: &Value, transport: Option<TransportId>) -> Result<()> {
        let transport = transport.map(|id| self.config.fabric.transport(id));
        for tensor in &value.tensors {
            self.pools.check_readable(tensor)?;
            if let Some(transport) = transport
                && !transport.reach.joins(tensor.memory, tensor.memory)
            {
                refuse!(Invalid, "transport {} cannot move a tensor in {} memory", transport.name, tensor.memory);
            }
        }
        Ok(())
    }

    pub(super) fn describe_object(&self, actor: ActorId, value: &Value, transport: Option<TransportId>) -> Object {
        Object {
            maker: self.address(actor).clone(),
            transport,
            payload: value.payload.clone(),
            tensors: value.tensors.iter().map(|tensor| (tensor.memory, tensor.layout.clone())).collect(),
            refs: value.refs.clone(),
            actors: value.actors.clone(),
            clock: self.actors.clock(actor).clone(),
            may_be_remade: false,
            keeps_ties: value.keeps_ties,
        }
    }

    /// Makes the object that a ref already names, of a value that has passed `check_sharable`.
    pub(super) fn make_object(&mut self, id: ObjectId, value: &Value, object: Object) {
        if !value.tensors.is_empty() {
            let claims = value.tensors.iter().map(|tensor| self.pools.claim(tensor, Reason::Shared)).collect();
            self.store.add_object(id, object.maker.id, claims);
        }
        self.store.retain_all(&value.refs);
        self.after(self.pools.last_work(value.tensors.iter()), Next::Publish(id, Arc::new(object)));
    }

    /// Announces an object now that the work on its tensors has ended, with `failure` if the last of it failed.
    pub(super) fn publish(&mut self, id: ObjectId, object: &Arc<Object>, failure: Option<&Error>) {
        let fault = failure.cloned().or_else(|| self.streams.health(object.maker.id).err());
        let outcome = match fault {
            Some(error) if !object.tensors.is_empty() => {
                self.discard(id);
                Err(error)
            }
            _ => Ok(object.clone()),
        };
        self.cx.send(ToCoordinator::Made(id, outcome));
        self.store.release_all(&object.refs, &mut self.cx);
    }

    pub fn free(&mut self, actor: ActorId, handle: Handle) {
        self.store.free(*self.ref_id(actor, handle), &mut self.cx);
    }

    /// An op that ends once no byte of the tensor is part of an object.
    pub fn freed(&mut self, actor: ActorId, tensor: Handle) -> Result<OpId> {
        let tensor = self.tensor(actor, tensor).clone();
        let buffer = tensor.buffer()?;
        let op = self.new_op(actor, About::Freed(buffer));
        let is_shared = self.pools.watch_shared(buffer, &tensor.layout, op);
        if !is_shared {
            self.finish_op(op, Ok(Product::Nothing));
        }
        Ok(op)
    }

    pub(in crate::worker) fn discard(&mut self, object: ObjectId) {
        if self.store.is_being_sent(object) {
            self.cx.probe(Probe::DiscardWaitedForSend);
        }
        self.release_object(object);
    }

    pub(super) fn release_object(&mut self, object: ObjectId) {
        let claims = self.store.release_object(object);
        self.release_claims(claims);
    }

    /// An op whose value is `value` with contiguous copies of its tensors. The guest must wait for it,
    /// so that the copies are queued before anything that it does next.
    pub fn snapshot(&mut self, actor: ActorId, value: Handle) -> Result<OpId> {
        let value = self.value(actor, value).clone();
        self.check_sharable(&value, None)?;
        let op = self.new_op(actor, About::Memory);
        let distinct = value.tensors.iter().zip(ties(&value.tensors)).filter(|(_, tie)| tie.is_none());
        let layouts = distinct.map(|(tensor, _)| (tensor.memory, tensor.layout.packed())).collect();
        self.pools.request(actor, op, RequestKind::Snapshot(value), layouts);
        Ok(op)
    }

    /// Tensors that are tied stay so.
    pub(super) fn deliver_snapshot(&mut self, actor: ActorId, op: OpId, value: &Value, new: Vec<Tensor>) {
        let mut new = new.into_iter();
        let mut copies = Vec::<Tensor>::new();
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
        self.store.retain_all(&value.refs);
        let snapshot = Value {
            payload: value.payload.clone(),
            tensors: copies,
            refs: value.refs.clone(),
            actors: value.actors.clone(),
            parts: value.parts.clone(),
            keeps_ties: value.keeps_ties,
        };
        self.finish_op(op, Ok(Product::Value(Arc::new(snapshot))));
    }
}
