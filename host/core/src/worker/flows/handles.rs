//! Giving a guest handles and taking them back, with the counts that each one owns.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::Result;
use crate::id::{ActorId, BufferId, ObjectId, OpId, PlanId, StreamKey};
use crate::limits::Limit;
use crate::message::Address;
use crate::worker::Worker;
use crate::worker::state::ops::Product;
use crate::worker::state::pools::Claim;
use crate::worker::value::{Gate, Handle, Item, OpenedCall, RunningCall, Storage, Tensor, Value};

macro_rules! accessors {
    ($($name:ident: $variant:ident($type:ty),)*) => {$(
        #[inline]
        pub fn $name(&self, actor: ActorId, handle: Handle) -> &$type {
            match &self.actors.handles(actor)[handle.0 as usize] {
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
        plan_id: Plan(PlanId),
    }

    /// Refuses a request that would take the actor past its limit of handles.
    #[inline]
    pub fn room_for_handles(&self, actor: ActorId, more: usize) -> Result<()> {
        self.config.limits.check(Limit::Handles, "handles in one actor", self.actors.handles(actor).len() + more)
    }

    pub(super) fn hand_tensor(&mut self, actor: ActorId, tensor: Tensor) -> Handle {
        self.retain_tensor(&tensor);
        self.actors.give(actor, Item::Tensor(tensor))
    }

    pub fn hand_value(&mut self, actor: ActorId, value: Arc<Value>) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        self.retain_value(&value);
        Ok(self.actors.give(actor, Item::Value(value)))
    }

    /// A value's payload, with a handle to the value unless that is all of it.
    pub(super) fn hand_contents(&mut self, actor: ActorId, value: Arc<Value>) -> Result<(Vec<u8>, Option<Handle>)> {
        let payload = value.payload.to_vec();
        Ok((payload, if value.has_handles() { Some(self.hand_value(actor, value)?) } else { None }))
    }

    /// Takes a call's handle, and gives the actor all that it led to.
    pub fn open_call(&mut self, actor: ActorId, call: Handle) -> Result<OpenedCall> {
        let Item::Call(mut call) = self.actors.take(actor, call) else { unreachable!("a guest opens only calls") };
        let opened = self.hand_call_contents(actor, &mut call);
        self.release_item(Item::Call(call));
        opened
    }

    fn hand_call_contents(&mut self, actor: ActorId, call: &mut RunningCall) -> Result<OpenedCall> {
        self.room_for_handles(actor, call.held().filter(|value| value.has_handles()).count())?;
        // A call can name one object any number of times, and each time its payload is copied.
        let bytes: usize = call.held().map(|value| value.payload.len()).sum();
        self.config.limits.check(Limit::GuestMemoryBytes, "bytes of payload in one call's arguments", bytes)?;
        let arguments = self.hand_contents(actor, call.arguments.clone())?;
        let mut fetched = Vec::with_capacity(call.fetched.len());
        for value in &call.fetched {
            fetched.push(self.hand_contents(actor, value.clone())?);
        }
        Ok(OpenedCall { kind: call.kind, name: core::mem::take(&mut call.name), arguments, fetched })
    }

    pub fn hand_ref(&mut self, actor: ActorId, object: ObjectId) -> Handle {
        self.store.retain(object);
        self.actors.give(actor, Item::Ref(object))
    }

    pub fn hand_actor(&mut self, actor: ActorId, address: Address) -> Handle {
        self.actors.give(actor, Item::Actor(address))
    }

    pub fn drop_handle(&mut self, actor: ActorId, handle: Handle) {
        let item = self.actors.take(actor, handle);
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
            ..Value::default()
        };
        self.hand_value(actor, Arc::new(value))
    }

    pub fn bundle(&mut self, actor: ActorId, parts: &[Handle]) -> Result<Handle> {
        let parts = Vec::from_iter(parts.iter().map(|&part| self.value(actor, part).clone()));
        let bytes: usize = parts.iter().map(|part| part.payload.len()).sum();
        let handles: usize = parts.iter().map(|part| 1 + part.handle_count()).sum();
        self.config.limits.check(Limit::PayloadBytes, "bytes of payload", bytes)?;
        self.config.limits.check(Limit::Handles, "handles in one value", handles)?;
        self.hand_value(actor, Arc::new(Value::bundle(&parts)))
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

    pub(super) fn retain_tensor(&mut self, tensor: &Tensor) {
        self.retain_storage(tensor.storage);
    }

    pub(super) fn retain_storage(&mut self, storage: Storage) {
        match storage {
            Storage::Buffer(buffer) => self.pools.retain(buffer),
            Storage::Manual(buffer) => self.hold_allocation(buffer),
            Storage::Object(_) => {}
        }
    }

    pub(super) fn release_storage(&mut self, storage: Storage) {
        match storage {
            Storage::Buffer(buffer) => self.release_buffer(buffer),
            Storage::Manual(buffer) => self.release_allocation(buffer),
            Storage::Object(_) => {}
        }
    }

    pub(super) fn release_tensors(&mut self, tensors: &[Tensor]) {
        for tensor in tensors {
            self.release_storage(tensor.storage);
        }
    }

    pub(in crate::worker) fn release_buffer(&mut self, buffer: BufferId) {
        let is_unseen = self.pools.release(buffer, &mut self.cx);
        if is_unseen {
            self.unpark_buffer(buffer);
        }
    }

    pub(super) fn release_claims(&mut self, claims: Vec<Claim>) {
        for claim in claims {
            let (buffer, freed) = self.pools.unclaim(claim);
            for op in freed {
                self.finish_op(op, Ok(Product::Nothing));
            }
            self.release_buffer(buffer);
        }
    }

    pub(super) fn retain_value(&mut self, value: &Value) {
        for tensor in &value.tensors {
            self.retain_tensor(tensor);
        }
        self.store.retain_all(&value.refs);
    }

    pub(super) fn release_value(&mut self, value: &Value) {
        self.release_tensors(&value.tensors);
        self.store.release_all(&value.refs, &mut self.cx);
    }

    pub(super) fn release_item(&mut self, item: Item) {
        match item {
            Item::Tensor(tensor) => self.release_storage(tensor.storage),
            Item::Value(value) => self.release_value(&value),
            Item::Ref(object) => self.store.release(object, &mut self.cx),
            Item::Op(op) => {
                self.ops.end_watch(op, &mut self.cx);
                self.release_op(op);
            }
            Item::Actor(_) => {}
            Item::Gate(gate) => {
                self.open_gate(gate);
                if let Gate::Manual(op) = gate {
                    self.release_op(op);
                }
            }
            Item::Stream(key) => self.drop_stream(key),
            Item::Plan(plan) => self.release_plan(plan),
            Item::Call(call) => {
                for value in call.held() {
                    self.release_value(value);
                }
            }
        }
    }
}
