//! What host functions have to work with.

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rdt_core::id::{ActorId, OpId, WorkId};
use rdt_core::work::{StreamId, Work};
use rdt_core::worker::{Handle, Worker};
use rdt_core::{Error, Result};
use rdt_recording::{Body, Journal, Tag};
use serde::{Deserialize, Serialize};
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::WasiCtx;

use crate::growth::Growth;
use crate::storage::{Input, Output};
use crate::wasi::Printer;

/// What every guest of a run is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Environment {
    /// The workload's name first.
    pub arguments: Vec<String>,
    pub seed: u64,
    pub inputs: BTreeMap<String, Input>,
    pub outputs: BTreeMap<String, Output>,
}

/// Nanoseconds that never go back.
pub type Clock = Box<dyn Fn() -> u64 + Send + Sync>;

/// What all the guests of one process share.
pub struct Host {
    /// Only ever locked by one thread, and never across guest code, a suspension or a device call (rule 6).
    pub worker: Mutex<Worker>,
    pub environment: Environment,
    pub clock: Clock,
    pub world: World,
    /// `None` unless the run has transcripts or a timeline.
    pub journal: Option<Arc<Mutex<Journal>>>,
}

pub enum World {
    Live,
    Simulated(Simulation),
    /// With the answer for the guest that is about to run, if it waits for one.
    Replayed(Mutex<Option<Vec<u8>>>),
}

impl Host {
    #[inline]
    pub(crate) fn step(&self, actor: ActorId, tag: Tag, write: impl FnOnce(&mut Body<'_>)) {
        if let Some(journal) = &self.journal {
            journal.lock().step(actor, tag, write);
        }
    }

    pub(crate) fn recorded_answer(&self) -> Option<Vec<u8>> {
        if let World::Replayed(answer) = &self.world { answer.lock().take() } else { None }
    }

    /// Adds to the timeline, if the run has one. `write` is given the time.
    #[inline]
    pub fn trace(&self, write: impl FnOnce(&mut Journal, u64)) {
        if let Some(mut journal) = self.journal.as_deref().map(Mutex::lock).filter(|it| it.wanted.timeline) {
            write(&mut journal, (self.clock)());
        }
    }

    pub fn trace_work(&self, stream: StreamId, id: WorkId, work: &Work) {
        self.trace(|journal, now| {
            let worker = self.worker.lock();
            journal.begin_work(now, (worker.id(), stream), id, work, worker.fabric());
            journal.memory(now, worker.id(), worker.held_bytes());
        });
    }

    pub fn trace_memory(&self) {
        self.trace(|journal, now| {
            let worker = self.worker.lock();
            journal.memory(now, worker.id(), worker.held_bytes());
        });
    }
}

/// What a simulated process has in place of the machine's own. Its guests' randomness comes from the run's seed.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// The wall clock, since 1970, when the process's clock reads 0.
    pub epoch: Duration,
    /// A guest gives way each time that it has used this much fuel, which is about one for each instruction.
    pub fuel: u64,
}

/// The return type of a host function that can fail: an error for the guest inside, a trap outside.
pub(crate) type Answer<T> = wasmtime::Result<Result<T, Resource<Error>>>;

/// One guest's side of the host.
pub(crate) struct State {
    pub host: Arc<Host>,
    pub actor: ActorId,
    pub table: ResourceTable,
    pub wasi: WasiCtx,
    pub growth: Growth,
    pub printers: [Printer; 2],
    /// What the guest said of the trap that is about to come.
    pub last_words: Option<String>,
    /// Made at first use.
    pub random: Option<Box<StdRng>>,
}

pub(crate) fn handle<T>(resource: &Resource<T>) -> Handle {
    Handle(resource.rep())
}

pub(crate) fn handles<T>(resources: &[Resource<T>]) -> Vec<Handle> {
    resources.iter().map(handle).collect()
}

/// Gives a call's answer, unless the call has asked for the guest's own death. The guest then runs no further.
pub(crate) async fn unless_fatal<T>(is_aimed_at_self: bool, answer: Answer<T>) -> Answer<T> {
    if is_aimed_at_self && matches!(answer, Ok(Ok(_))) { pending().await } else { answer }
}

pub(crate) fn own<T>(handle: Handle) -> Resource<T> {
    Resource::new_own(handle.0)
}

pub(crate) fn own_all<T>(handles: Vec<Handle>) -> Vec<Resource<T>> {
    handles.into_iter().map(own).collect()
}

impl State {
    pub fn core(&self) -> MutexGuard<'_, Worker> {
        self.host.worker.lock()
    }

    #[inline]
    pub fn step(&self, tag: Tag, write: impl FnOnce(&mut Body<'_>)) {
        self.host.step(self.actor, tag, write);
    }

    pub fn is_self<T>(&self, actor: &Resource<T>) -> bool {
        self.core().actor_address(self.actor, handle(actor)).id == self.actor
    }

    /// Gives the guest a resource that lives in the sandbox's own table.
    pub fn give_new<T: Send + 'static>(&mut self, item: T) -> wasmtime::Result<Resource<T>> {
        Ok(self.table.push(item)?)
    }

    /// [`Self::ask`] for a call that cannot fail.
    pub fn tell<T>(&mut self, call: impl FnOnce(&mut Worker, ActorId) -> T) -> wasmtime::Result<T> {
        Ok(call(&mut self.core(), self.actor))
    }

    /// Calls the worker, and gives the guest what it says.
    pub fn ask<T>(&mut self, call: impl FnOnce(&mut Worker, ActorId) -> Result<T>) -> Answer<T> {
        let result = call(&mut self.core(), self.actor);
        self.answer(result)
    }

    /// Calls the worker to begin an op, and gives the guest a handle to it.
    pub fn ask_op<T: 'static>(
        &mut self,
        begin: impl FnOnce(&mut Worker, ActorId) -> Result<OpId>,
    ) -> Answer<Resource<T>> {
        self.ask(|worker, actor| worker.hand_op(actor, |worker| begin(worker, actor)).map(own))
    }

    pub fn answer<T>(&mut self, result: Result<T>) -> Answer<T> {
        Ok(match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.table.push(error)?),
        })
    }

    /// [`Self::give_new`] for something that can fail.
    pub fn answer_new<T: Send + 'static>(&mut self, result: Result<T>) -> Answer<Resource<T>> {
        let result = match result {
            Ok(item) => Ok(self.table.push(item)?),
            Err(error) => Err(error),
        };
        self.answer(result)
    }

    /// The options that the guest gave, or the defaults.
    pub fn options<T: Clone + Default + 'static>(&self, options: Option<Resource<T>>) -> wasmtime::Result<T> {
        Ok(options.map(|options| self.table.get(&options)).transpose()?.cloned().unwrap_or_default())
    }

    pub fn drop_handle<T>(&mut self, resource: &Resource<T>) -> wasmtime::Result<()> {
        self.core().drop_handle(self.actor, handle(resource));
        Ok(())
    }

    pub fn drop_own<T: 'static>(&mut self, resource: Resource<T>) -> wasmtime::Result<()> {
        self.table.delete(resource)?;
        Ok(())
    }

    /// Suspends the guest until the wait that it has begun is over.
    pub async fn waited(&mut self) -> Result<Vec<u32>> {
        let (worker, actor) = (&self.host.worker, self.actor);
        poll_fn(|_| worker.lock().poll_wait(actor).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Begins an op, suspends the guest until it has ended, and takes what it gave.
    pub async fn complete<T>(
        &mut self,
        begin: impl FnOnce(&mut Worker, ActorId) -> Result<OpId>,
        take: impl FnOnce(&mut Worker, ActorId, OpId) -> Result<T>,
    ) -> Result<T> {
        let begun = self.begin(begin)?;
        self.conclude(begun, take).await
    }

    /// [`Self::finish`] for a wait that a cancel must not cut short.
    pub async fn finish_shielded(&mut self, begin: impl FnOnce(&mut Worker, ActorId) -> Result<OpId>) -> Result<()> {
        let begun = self.begin(begin)?;
        self.core().shield_wait(self.actor);
        self.conclude(begun, |worker, _, op| worker.take_output(op).map(drop)).await
    }

    /// As a handle, the op is released even if the actor dies while it waits.
    fn begin(&mut self, begin: impl FnOnce(&mut Worker, ActorId) -> Result<OpId>) -> Result<(Handle, OpId)> {
        let (mut worker, actor) = (self.core(), self.actor);
        let held = worker.hand_op(actor, |worker| begin(worker, actor))?;
        let op = *worker.op_id(actor, held);
        worker.begin_wait(actor, vec![op], 1, None).map(|()| (held, op))
    }

    async fn conclude<T>(
        &mut self,
        (held, op): (Handle, OpId),
        take: impl FnOnce(&mut Worker, ActorId, OpId) -> Result<T>,
    ) -> Result<T> {
        let actor = self.actor;
        let waited = self.waited().await;
        let mut worker = self.core();
        let taken = waited.and_then(|_| take(&mut worker, actor, op));
        worker.drop_handle(actor, held);
        taken
    }

    /// [`Self::complete`] for an op that gives nothing.
    pub async fn finish(&mut self, begin: impl FnOnce(&mut Worker, ActorId) -> Result<OpId>) -> Result<()> {
        self.complete(begin, |worker, _, op| worker.take_output(op).map(drop)).await
    }

    /// A new handle to a value that has copies of this one's tensors.
    pub async fn snapshot(&mut self, value: Handle) -> Result<Handle> {
        let take = |worker: &mut Worker, actor, op| worker.hand_value(actor, worker.op_value(op)?);
        self.complete(|worker, actor| worker.snapshot(actor, value), take).await
    }
}
