//! The caller's side of spawns, calls and commands to the coordinator.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Worker;
use super::fetching::{Fetch, Goal};
use super::handles::{Handle, Item, Value};
use crate::id::{ActorId, ObjectId, OpId, WorkerId};
use crate::limits::Limit;
use crate::message::{
    Address, Arguments, Call, CallKind, Command, Fault, Inline, Naming, PutOptions, ToCoordinator, WorkerSpec,
};
use crate::{Result, refuse};

/// A made-up name begins with its spawner's, or past this length with its spawner's id, so that no chain grows it.
const LONGEST_LINEAGE: usize = 200;

/// A smaller payload takes less memory than the rest of its call, which `pending-ops` bounds.
const LEAST_WEIGHT: u64 = 256;
/// A caller asks for room this many times while it sends an actor `call-bytes`.
const CHECKS_FOR_ROOM: u64 = 4;

#[derive(Clone, Debug, Default)]
pub struct SpawnOptions {
    pub worker: Option<u32>,
    pub node: Option<u32>,
    pub name: Option<String>,
    pub slots: u32,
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
    /// Makes the driver and enters it.
    pub fn start_driver(&mut self) {
        let driver = Address::driver();
        self.add_actor(driver.clone(), 0);
        let call = Self::draft_call(driver.id, driver, CallKind::Main, "main".into());
        self.receive_call(call, Vec::new());
    }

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
        self.send(ToCoordinator::StartWorkers(spec));
        Ok(spec)
    }

    pub fn spawn(
        &mut self,
        actor: ActorId,
        class: String,
        arguments: Handle,
        fetch: &[Handle],
        options: SpawnOptions,
    ) -> Result<Handle> {
        let arguments = self.check_call(actor, &class, arguments)?;
        let WorkerSpec { workers, slots } =
            self.config.spec.map_or_else(|| self.start_workers(1, WorkerOptions::default()), Ok)?;
        if options.slots > slots {
            refuse!(Invalid, "an actor cannot hold {} slots, because each worker has {slots}", options.slots);
        }
        let naming = if options.name.is_some() { Naming::Named } else { Naming::Nameless };
        let index = self.choose_worker(actor, &options, workers)?;
        self.config.limits.check(Limit::NameBytes, "bytes of name", options.name.as_ref().map_or(0, String::len))?;
        let (id, worker) = (ActorId(self.mint.next()), WorkerId::new(index));
        let spawner = self.actor_mut(actor);
        spawner.spawned += 1;
        let name = options.name.unwrap_or_else(|| match actor {
            ActorId::DRIVER => format!("{class}-{}", spawner.spawned - 1),
            _ if spawner.address.name.len() > LONGEST_LINEAGE => format!("{}/{class}-{}", actor.0, spawner.spawned - 1),
            _ => format!("{}/{class}-{}", spawner.address.name, spawner.spawned - 1),
        });
        let address = Address { id, worker, name: name.into(), class: class.as_str().into() };
        let call =
            Call { slots: options.slots, ..Self::draft_call(actor, address.clone(), CallKind::Construct, class) };
        self.send_call(call, &arguments, fetch, |call| ToCoordinator::Spawn(call, naming));
        Ok(self.hand_actor(actor, address))
    }

    /// The index of a new actor's worker.
    fn choose_worker(&mut self, spawner: ActorId, options: &SpawnOptions, workers: u32) -> Result<u32> {
        let Some(node) = options.node.map(|node| node % self.fabric().nodes()) else {
            let turn = &mut self.actor_mut(spawner).next_worker;
            let index = options.worker.unwrap_or(*turn) % workers;
            *turn = if options.worker.is_none() { index + 1 } else { *turn };
            return Ok(index);
        };
        let there = Vec::from_iter((0..workers).filter(|&index| self.fabric().node(WorkerId::new(index)) == node));
        if there.is_empty() {
            refuse!(Invalid, "node {node} has no worker, because the run has only {workers}");
        }
        let turn = self.actor_mut(spawner).next_on_node.entry(node).or_default();
        let place = options.worker.unwrap_or(*turn) as usize % there.len();
        *turn = if options.worker.is_none() { place as u32 + 1 } else { *turn };
        Ok(there[place])
    }

    pub fn restart(&mut self, actor: ActorId, target: Handle, arguments: Handle, fetch: &[Handle]) -> Result<Handle> {
        let old = self.actor_address(actor, target).clone();
        let arguments = self.check_call(actor, &old.class, arguments)?;
        let address = Address { id: ActorId(self.mint.next()), ..old.clone() };
        let call = Self::draft_call(actor, address.clone(), CallKind::Construct, old.class.as_ref().into());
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
        let result = self.mint_ref(true);
        self.send(message(result));
        let op = self.guest_fetch(Fetch::new(actor, result, goal, self.deaths.heard()));
        self.release_ref(result);
        op
    }

    fn named_objects(&self, actor: ActorId, arguments: &Value, fetch: &[Handle]) -> Vec<ObjectId> {
        fetch.iter().map(move |&handle| self.ref_id(actor, handle)).chain(&arguments.refs).copied().collect()
    }

    /// The bytes that a call keeps in memory while it is queued: its payload, and those of the objects that it names.
    fn weight(&self, actor: ActorId, arguments: &Value, fetch: &[Handle]) -> u64 {
        let named =
            self.named_objects(actor, arguments, fetch).into_iter().map(|object| self.refs[&object].payload_bytes);
        let bytes = arguments.payload.len() as u64 + named.sum::<u64>();
        if bytes < LEAST_WEIGHT { 0 } else { bytes }
    }

    /// Whether the guest must wait for [`Self::await_room`] before it makes this call.
    pub fn needs_room(&self, actor: ActorId, target: Handle, arguments: Handle, fetch: &[Handle]) -> bool {
        let sent = self.actor(actor).sent_bytes.get(&self.actor_address(actor, target).id);
        sent.is_some_and(|&sent| sent >= self.config.limits[Limit::CallBytes] / CHECKS_FOR_ROOM)
            && self.weight(actor, self.value(actor, arguments), fetch) > 0
    }

    /// An op that ends when the actor's earlier calls to the target leave room for more.
    pub fn await_room(&mut self, actor: ActorId, target: Handle) -> OpId {
        self.command(actor, Command::AwaitRoom(self.actor_address(actor, target).id))
    }

    /// The op of [`Self::await_room`] has ended.
    pub fn take_room(&mut self, actor: ActorId, target: Handle) {
        let target = self.actor_address(actor, target).id;
        self.actor_mut(actor).sent_bytes.remove(&target);
    }

    pub fn invoke(
        &mut self,
        actor: ActorId,
        target: Handle,
        method: String,
        arguments: Handle,
        fetch: &[Handle],
        returns: PutOptions,
    ) -> Result<Handle> {
        let arguments = self.check_call(actor, &method, arguments)?;
        let call = Self::draft_call(actor, self.actor_address(actor, target).clone(), CallKind::Method, method);
        returns.transport.map_or(Ok(()), |transport| self.config.fabric.require(transport, &call.target))?;
        let result = self.mint_ref(true);
        // An actor cannot wait for its own queue.
        let weight = if call.target.id == actor { 0 } else { self.weight(actor, &arguments, fetch) };
        if weight > 0 {
            *self.actor_mut(actor).sent_bytes.entry(call.target.id).or_default() += weight;
            for object in self.named_objects(actor, &arguments, fetch) {
                self.held_mut(object).payload_bytes = 0;
            }
        }
        self.send_call(Call { result: Some(result), returns, weight, ..call }, &arguments, fetch, ToCoordinator::Call);
        Ok(self.hand_over(actor, Item::Ref(result)))
    }

    pub fn ready(&mut self, actor: ActorId, target: Handle) -> OpId {
        let target = self.actor_address(actor, target).clone();
        if let Some(op) = self.resume_readiness(actor, target.id) {
            return op;
        }
        let goal = Goal::Readiness(target.id);
        let call = Self::draft_call(actor, target, CallKind::Ready, "ready".into());
        self.await_answer(actor, goal, |result| ToCoordinator::Call(Call { result: Some(result), ..call }))
    }

    fn check_call(&self, actor: ActorId, name: &str, arguments: Handle) -> Result<alloc::sync::Arc<Value>> {
        self.room_for_handles(actor, 1)?;
        self.config.limits.check(Limit::NameBytes, "bytes of name", name.len())?;
        let arguments = self.value(actor, arguments).clone();
        self.check_sharable(&arguments, None)?;
        Ok(arguments)
    }

    /// A call with no arguments and no result.
    fn draft_call(caller: ActorId, target: Address, kind: CallKind, name: String) -> Call {
        let arguments = Arguments::Inline(Default::default());
        let (fetch, result, returns, clock) = Default::default();
        Call { caller, target, kind, name, arguments, fetch, result, returns, slots: 0, weight: 0, deaths: 0, clock }
    }

    fn send_call(
        &mut self,
        mut call: Call,
        arguments: &Value,
        fetch: &[Handle],
        message: impl FnOnce(Call) -> ToCoordinator,
    ) {
        call.fetch = fetch.iter().map(|&handle| *self.ref_id(call.caller, handle)).collect();
        call.clock.clone_from(&self.actor(call.caller).manual.clock);
        let stored: Option<ObjectId> =
            (!arguments.tensors.is_empty()).then(|| self.put_value(call.caller, arguments, None));
        call.arguments = match stored {
            Some(object) => Arguments::Stored(object),
            None => Arguments::Inline(Inline {
                payload: arguments.payload.clone(),
                refs: arguments.refs.clone(),
                actors: arguments.actors.clone(),
            }),
        };
        self.send(message(call));
        stored.into_iter().for_each(|object| self.release_ref(object));
    }
}
