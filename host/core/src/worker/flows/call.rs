//! The caller's side of spawns, calls, cancels and commands to the coordinator.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use crate::id::{ActorId, ObjectId, OpId, WorkerId};
use crate::limits::Limit;
use crate::message::{
    ActorSpec, Address, Arguments, Call, CallKind, Command, Fault, Inline, Naming, PutOptions, ToCoordinator,
    WorkerSpec,
};
use crate::worker::Worker;
use crate::worker::state::fetches::{Fetch, Goal};
use crate::worker::value::{Handle, Item, Value};
use crate::{Result, refuse};

/// A smaller payload takes less memory than the rest of its call, which `pending-ops` bounds.
const LEAST_WEIGHT: u64 = 256;
/// A caller asks for room this many times while it sends an actor `call-bytes`.
const CHECKS_FOR_ROOM: u64 = 4;

#[derive(Clone, Debug, Default)]
pub struct SpawnOptions {
    pub worker: Option<u32>,
    pub node: Option<u32>,
    pub name: Option<String>,
    pub spec: ActorSpec,
}

#[derive(Clone, Copy, Debug)]
pub enum Callee {
    Actor(Handle),
    /// With the index of the worker that it must run on.
    Task(Option<u32>),
}

#[derive(Clone, Copy, Debug)]
pub struct CallOptions {
    pub returns: PutOptions,
    pub num_returns: u32,
    pub retries: Option<u32>,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { returns: PutOptions::default(), num_returns: 1, retries: None }
    }
}

#[derive(Clone, Debug)]
pub struct WorkerOptions {
    pub slots: u32,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self { slots: 1 }
    }
}

impl Worker {
    pub fn start_workers(&mut self, count: u32, options: WorkerOptions) -> Result<WorkerSpec> {
        if self.config.spec.is_some() {
            refuse!(Invalid, "only the driver can start the workers, once, before it spawns an actor");
        }
        let spec = WorkerSpec { workers: self.config.fixed_workers.unwrap_or(count), slots: options.slots };
        if spec.workers == 0 {
            refuse!(Invalid, "a run needs at least one worker");
        }
        self.config.limits.check(Limit::Workers, "workers", spec.workers)?;
        self.config.spec = Some(spec);
        self.cx.send(ToCoordinator::StartWorkers(spec));
        Ok(spec)
    }

    /// A driver that has not started the workers gets one.
    fn require_workers(&mut self) -> Result<WorkerSpec> {
        match self.config.spec {
            Some(spec) => Ok(spec),
            None => self.start_workers(1, WorkerOptions::default()),
        }
    }

    pub fn spawn(
        &mut self,
        actor: ActorId,
        class: String,
        arguments: Handle,
        fetch: &[Handle],
        options: SpawnOptions,
    ) -> Result<Handle> {
        let arguments = self.check_call(actor, &class, arguments, fetch)?;
        let WorkerSpec { workers, slots } = self.require_workers()?;
        let spec = options.spec;
        if spec.slots > slots {
            refuse!(Invalid, "an actor cannot hold {} slots, because each worker has {slots}", spec.slots);
        }
        if spec.max_concurrency == 0 {
            refuse!(Invalid, "an actor whose max_concurrency is 0 could run no call");
        }
        let naming = if options.name.is_some() { Naming::Named } else { Naming::Nameless };
        let spawner = self.address(actor).clone();
        let placement = self.actors.placement(actor);
        let index = placement.choose(options.node, options.worker, workers, &self.config.fabric)?;
        self.config.limits.check(Limit::NameBytes, "bytes of name", options.name.as_ref().map_or(0, String::len))?;
        let name = placement.name(options.name, &class, &spawner);
        let address = Address::new(ActorId(self.cx.new_id()), WorkerId::new(index), name.into(), class.as_str().into());
        let call = Call { spec, ..Call::new(actor, address.clone(), CallKind::Construct, class) };
        self.send_call(call, &arguments, fetch, |call| ToCoordinator::Spawn(call, naming));
        Ok(self.hand_actor(actor, address))
    }

    pub fn restart(&mut self, actor: ActorId, target: Handle, arguments: Handle, fetch: &[Handle]) -> Result<Handle> {
        let old = self.actor_address(actor, target).clone();
        let arguments = self.check_call(actor, &old.class, arguments, fetch)?;
        let address = Address::new(ActorId(self.cx.new_id()), old.worker, old.name.clone(), old.class.clone());
        let call = Call::new(actor, address.clone(), CallKind::Construct, old.class.as_ref().into());
        self.send_call(call, &arguments, fetch, |call| ToCoordinator::Spawn(call, Naming::Replacing(old.id)));
        Ok(self.hand_actor(actor, address))
    }

    pub fn kill(&mut self, actor: ActorId, target: Handle) -> OpId {
        self.command(actor, Command::Kill(self.actor_address(actor, target).id))
    }

    /// An op whose value lists the actor of this name, if there is one.
    pub fn lookup(&mut self, actor: ActorId, name: String) -> Result<OpId> {
        self.config.limits.check(Limit::NameBytes, "bytes of name", name.len())?;
        Ok(self.command(actor, Command::Lookup(name)))
    }

    /// A handle to the actor of a `lookup` that has ended.
    pub fn looked_up(&mut self, actor: ActorId, op: OpId) -> Result<Option<Handle>> {
        Ok(self.op_value(op)?.actors.first().map(|address| self.hand_actor(actor, address.clone())))
    }

    pub fn inject_fault(&mut self, actor: ActorId, fault: Fault, index: u32) -> Result<OpId> {
        let Some(spec) = self.config.spec else { refuse!(Invalid, "the workers have not been started") };
        Ok(self.command(actor, Command::Fault(fault, index % spec.workers)))
    }

    fn command(&mut self, by: ActorId, command: Command) -> OpId {
        self.await_answer(by, Goal::Existence, |result| ToCoordinator::Command { by, result, command })
    }

    /// Sends a message that promises an object with no tensors, and returns an op for it.
    fn await_answer(&mut self, actor: ActorId, goal: Goal, message: impl FnOnce(ObjectId) -> ToCoordinator) -> OpId {
        let result = self.store.new_ref(true, &mut self.cx);
        self.cx.send(message(result));
        let op = self.guest_fetch(Fetch::new(actor, result, goal, self.deaths.heard()));
        self.store.release(result, &mut self.cx);
        op
    }

    fn named_objects(&self, actor: ActorId, arguments: &Value, fetch: &[Handle]) -> Vec<ObjectId> {
        fetch.iter().map(move |&handle| self.ref_id(actor, handle)).chain(&arguments.refs).copied().collect()
    }

    /// The bytes that a call keeps in memory while it is queued: its payload, and those of the objects that it names.
    fn weight(&self, actor: ActorId, arguments: &Value, fetch: &[Handle]) -> u64 {
        let named =
            self.named_objects(actor, arguments, fetch).into_iter().map(|object| self.store.payload_bytes(object));
        let bytes = arguments.payload.len() as u64 + named.sum::<u64>();
        if bytes < LEAST_WEIGHT { 0 } else { bytes }
    }

    fn identity_of(&self, actor: ActorId, callee: Callee) -> ActorId {
        match callee {
            Callee::Actor(handle) => self.actor_address(actor, handle).identity,
            Callee::Task(_) => ActorId::TASKS,
        }
    }

    /// Whether the guest must wait for [`Self::await_room`] before it makes this call.
    pub fn needs_room(&self, actor: ActorId, callee: Callee, arguments: Handle, fetch: &[Handle]) -> bool {
        let sent = self.actors.sent_bytes(actor, self.identity_of(actor, callee));
        sent.is_some_and(|sent| sent >= self.config.limits[Limit::CallBytes] / CHECKS_FOR_ROOM)
            && self.weight(actor, self.value(actor, arguments), fetch) > 0
    }

    /// An op that ends when the actor's earlier calls to the callee leave room for more.
    pub fn await_room(&mut self, actor: ActorId, callee: Callee) -> OpId {
        self.command(actor, Command::AwaitRoom(self.identity_of(actor, callee)))
    }

    /// The op of [`Self::await_room`] has ended.
    pub fn take_room(&mut self, actor: ActorId, callee: Callee) {
        let callee = self.identity_of(actor, callee);
        self.actors.clear_sent_bytes(actor, callee);
    }

    /// Gives a ref to each object that the call is to make.
    pub fn invoke(
        &mut self,
        actor: ActorId,
        callee: Callee,
        name: String,
        arguments: Handle,
        fetch: &[Handle],
        CallOptions { returns, num_returns, retries }: CallOptions,
    ) -> Result<SmallVec<[Handle; 1]>> {
        let arguments = self.check_call(actor, &name, arguments, fetch)?;
        if num_returns == 0 {
            refuse!(Invalid, "a call makes at least one object, so num_returns cannot be 0");
        }
        self.room_for_handles(actor, num_returns as usize)?;
        self.config.limits.check(Limit::PendingOps, "returns of one call", num_returns)?;
        let mut call = match callee {
            Callee::Actor(target) => {
                Call::new(actor, self.actor_address(actor, target).clone(), CallKind::Method, name)
            }
            Callee::Task(index) => {
                let workers = self.require_workers()?.workers;
                let worker = index.map_or(WorkerId::DRIVER, |index| WorkerId::new(index % workers));
                Call::new(
                    actor,
                    Address::new(ActorId::TASKS, worker, "tasks".into(), Arc::default()),
                    CallKind::Task,
                    name,
                )
            }
        };
        if let Some(transport) = returns.transport
            && call.target.worker != WorkerId::DRIVER
        {
            self.config.fabric.require(transport, &call.target)?;
        }
        call.result = Some(self.store.new_ref(true, &mut self.cx));
        call.more_results = (1..num_returns).map(|_| self.store.new_ref(true, &mut self.cx)).collect();
        let refs = call.results().map(|result| self.actors.give(actor, Item::Ref(result))).collect();
        // An actor cannot wait for its own queue.
        let callee = call.target.identity;
        let weight = if callee == self.address(actor).identity { 0 } else { self.weight(actor, &arguments, fetch) };
        if weight > 0 {
            self.actors.add_sent_bytes(actor, callee, weight);
            for object in self.named_objects(actor, &arguments, fetch) {
                self.store.set_payload_bytes(object, 0);
            }
        }
        self.send_call(Call { returns, retries, weight, ..call }, &arguments, fetch, ToCoordinator::Call);
        Ok(refs)
    }

    /// An op that ends when the target's constructor has returned.
    pub fn ready(&mut self, actor: ActorId, target: Handle) -> OpId {
        let target = self.actor_address(actor, target).clone();
        if let Some(op) = self.fetches.take_readiness(actor, target.id) {
            self.ops.resume_fetch(op, actor);
            return op;
        }
        let goal = Goal::Readiness(target.id);
        let call = Call::new(actor, target, CallKind::Ready, "ready".into());
        self.await_answer(actor, goal, |result| ToCoordinator::Call(Box::new(Call { result: Some(result), ..call })))
    }

    pub fn cancel(&mut self, actor: ActorId, handle: Handle, force: bool) {
        self.cx.send(ToCoordinator::Cancel { by: actor, object: *self.ref_id(actor, handle), force });
    }

    fn check_call(&self, actor: ActorId, name: &str, arguments: Handle, fetch: &[Handle]) -> Result<Arc<Value>> {
        self.room_for_handles(actor, 1)?;
        self.config.limits.check(Limit::NameBytes, "bytes of name", name.len())?;
        self.config.limits.check(Limit::Handles, "refs that one call fetches", fetch.len())?;
        let arguments = self.value(actor, arguments).clone();
        self.check_sharable(&arguments, None)?;
        Ok(arguments)
    }

    fn send_call(
        &mut self,
        mut call: Call,
        arguments: &Value,
        fetch: &[Handle],
        message: impl FnOnce(Box<Call>) -> ToCoordinator,
    ) {
        call.fetch = fetch.iter().map(|&handle| *self.ref_id(call.caller, handle)).collect();
        call.clock.clone_from(self.actors.clock(call.caller));
        if arguments.tensors.is_empty() {
            let Value { payload, refs, actors, .. } = arguments.clone();
            call.arguments = Arguments::Inline(Inline { payload, refs, actors });
            return self.cx.send(message(call.into()));
        }
        let stored = self.put_value(call.caller, arguments, None);
        call.arguments = Arguments::Stored(stored);
        self.cx.send(message(call.into()));
        self.store.release(stored, &mut self.cx);
    }
}
