//! What an actor holds. Each handle owns its counts on buffers and refs, so an actor's death releases them all.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::streams::Gate;
use super::{RunningCall, Worker};
use crate::Result;
use crate::id::{ActorId, BufferId, ObjectId, OpId, StreamKey};
use crate::limits::Limit;
use crate::message::{Address, Object};
use crate::tensor::Layout;
use crate::work::Memory;

/// A place in one actor's table. The sandbox passes only live handles, each for what it was made as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Buffer(BufferId),
    /// A manual allocation, whose buffer may have been given back.
    Manual(BufferId),
    /// Only a description of a tensor in this object.
    Object(ObjectId),
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) source: Source,
    pub memory: Memory,
    pub layout: Layout,
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub payload: Arc<[u8]>,
    pub tensors: Vec<Tensor>,
    pub(super) refs: Vec<ObjectId>,
    pub(super) actors: Vec<Address>,
}

impl Value {
    /// An object's payload and side lists, with these tensors in place of its own.
    pub(super) fn holding(object: &Object, tensors: Vec<Tensor>) -> Self {
        Self { payload: object.payload.clone(), tensors, refs: object.refs.clone(), actors: object.actors.clone() }
    }
}

#[derive(Debug)]
pub(super) enum Item {
    Tensor(Tensor),
    Value(Arc<Value>),
    Ref(ObjectId),
    Op(OpId),
    Actor(Address),
    Call(Box<RunningCall>),
    Gate(Gate),
    Stream(StreamKey),
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($type:ty),)*) => {$(
        pub fn $name(&self, actor: ActorId, handle: Handle) -> &$type {
            match &self.actor(actor).handles[handle.0 as usize] {
                Item::$variant(item) => item,
                other => unreachable!("{other:?} was passed as {}", stringify!($name)),
            }
        }
    )*};
}

impl Worker {
    accessors! {
        tensor: Tensor(Tensor),
        value: Value(Arc<Value>),
        ref_id: Ref(ObjectId),
        op_id: Op(OpId),
        actor_address: Actor(Address),
        call: Call(RunningCall),
        gate: Gate(Gate),
        stream_key: Stream(StreamKey),
    }

    /// Refuses a request that would take the actor past its limit of handles.
    pub fn room_for_handles(&self, actor: ActorId, more: usize) -> Result<()> {
        self.config.limits.check(Limit::Handles, "handles in one actor", self.actor(actor).handles.len() + more)
    }

    /// Gives the actor an item whose counts have been taken.
    pub(super) fn hand_over(&mut self, actor: ActorId, item: Item) -> Handle {
        Handle(self.actor_mut(actor).handles.insert(item) as u32)
    }

    pub(super) fn hand_tensor(&mut self, actor: ActorId, tensor: Tensor) -> Handle {
        self.retain_tensor(&tensor);
        self.hand_over(actor, Item::Tensor(tensor))
    }

    pub fn hand_value(&mut self, actor: ActorId, value: Arc<Value>) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        self.retain_value(&value);
        Ok(self.hand_over(actor, Item::Value(value)))
    }

    pub fn hand_ref(&mut self, actor: ActorId, object: ObjectId) -> Handle {
        self.retain_ref(object);
        self.hand_over(actor, Item::Ref(object))
    }

    pub fn hand_actor(&mut self, actor: ActorId, address: Address) -> Handle {
        self.hand_over(actor, Item::Actor(address))
    }

    pub fn drop_handle(&mut self, actor: ActorId, handle: Handle) {
        let item = self.actor_mut(actor).handles.remove(handle.0 as usize);
        self.release_item(item);
    }

    pub fn pack(
        &mut self,
        actor: ActorId,
        payload: Vec<u8>,
        tensors: &[Handle],
        refs: &[Handle],
        actors: &[Handle],
    ) -> Result<Handle> {
        self.config.limits.check(Limit::PayloadBytes, "bytes of payload", payload.len())?;
        self.config.limits.check(Limit::Handles, "handles in one value", tensors.len() + refs.len() + actors.len())?;
        let value = Value {
            payload: payload.into(),
            tensors: tensors.iter().map(|&handle| self.tensor(actor, handle).clone()).collect(),
            refs: refs.iter().map(|&handle| *self.ref_id(actor, handle)).collect(),
            actors: actors.iter().map(|&handle| self.actor_address(actor, handle).clone()).collect(),
        };
        self.hand_value(actor, Arc::new(value))
    }

    pub fn value_tensors(&mut self, actor: ActorId, value: Handle) -> Result<Vec<Handle>> {
        let value = self.value(actor, value).clone();
        self.room_for_handles(actor, value.tensors.len())?;
        Ok(value.tensors.iter().map(|tensor| self.hand_tensor(actor, tensor.clone())).collect())
    }

    pub fn value_refs(&mut self, actor: ActorId, value: Handle) -> Result<Vec<Handle>> {
        let value = self.value(actor, value).clone();
        self.room_for_handles(actor, value.refs.len())?;
        Ok(value.refs.iter().map(|&object| self.hand_ref(actor, object)).collect())
    }

    pub fn value_actors(&mut self, actor: ActorId, value: Handle) -> Result<Vec<Handle>> {
        let value = self.value(actor, value).clone();
        self.room_for_handles(actor, value.actors.len())?;
        Ok(value.actors.iter().map(|address| self.hand_actor(actor, address.clone())).collect())
    }

    pub(super) fn retain_value(&mut self, value: &Value) {
        value.tensors.iter().for_each(|tensor| self.retain_tensor(tensor));
        value.refs.iter().for_each(|&object| self.retain_ref(object));
    }

    pub(super) fn release_value(&mut self, value: &Value) {
        value.tensors.iter().for_each(|tensor| self.release_tensor(tensor));
        value.refs.iter().for_each(|&object| self.release_ref(object));
    }

    pub(super) fn release_item(&mut self, item: Item) {
        match item {
            Item::Tensor(tensor) => self.release_tensor(&tensor),
            Item::Value(value) => self.release_value(&value),
            Item::Ref(object) => self.release_ref(object),
            Item::Op(op) => self.forget_op(op),
            Item::Actor(_) => {}
            Item::Gate(gate) => {
                self.open_gate(gate);
                if let Gate::Manual(op) = gate {
                    self.forget_op(op);
                }
            }
            Item::Stream(key) => self.drop_stream(key),
            Item::Call(call) => call.held().for_each(|value| self.release_value(value)),
        }
    }
}
