//! Tasks wait here until their arguments exist and a worker is free. A *runner* is an actor that only runs them.
//!
//! A worker is free unless a task runs there. One that waits for an object does not count, since the task that makes
//! that may need the worker. So a worker has a runner for each task that waits, up to half of its limit on actors.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Coordinator;
use super::actors::Instance;
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::limits::Limit;
use crate::message::{ActorSpec, Address, Call, ToWorker, freed_error, run_over};

/// A worker keeps this many idle runners, and those that have objects, which would end with them.
const IDLE_RUNNERS: usize = 4;

#[derive(Debug)]
struct Queued {
    /// It holds the objects that it names, and pins those that it needs.
    call: Box<Call>,
    /// How many of those are not made yet.
    missing: usize,
}

#[derive(Debug)]
struct Runner {
    worker: WorkerId,
    /// By its first result.
    task: Option<ObjectId>,
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    /// By their first results, as in all of these tables. One that is cancelled leaves only this one.
    queued: BTreeMap<ObjectId, Queued>,
    /// The first result of each queued task, by each of its others.
    firsts: BTreeMap<ObjectId, ObjectId>,
    by_argument: BTreeMap<ObjectId, Vec<ObjectId>>,
    /// By the index of the worker that they must run on.
    ready: BTreeMap<Option<u32>, VecDeque<ObjectId>>,
    /// The living ones.
    runners: BTreeMap<ActorId, Runner>,
    idle: BTreeSet<(WorkerId, ActorId)>,
    running: BTreeMap<ObjectId, ActorId>,
    /// The runner that keeps each worker from being free, by the worker's index.
    busy: BTreeMap<u32, ActorId>,
    /// How many tasks have begun and not ended, by the worker's index.
    begun: BTreeMap<u32, u64>,
    /// The index at which the search for a free worker begins.
    next_index: u32,
    runner_count: u64,
}

impl Tasks {
    pub fn is_runner(&self, actor: ActorId) -> bool {
        self.runners.contains_key(&actor)
    }

    fn idle_on(&self, worker: WorkerId) -> impl Iterator<Item = ActorId> {
        self.idle.range((worker, ActorId::DRIVER)..=(worker, ActorId::TASKS)).map(|&(_, runner)| runner)
    }

    fn make_ready(&mut self, task: ObjectId) {
        let call = &self.queued[&task].call;
        let queue = self.ready.entry(call.target.worker.index()).or_default();
        // The tasks of a task go first. Otherwise a recursion would take a runner for every node of its tree.
        if self.runners.contains_key(&call.caller) { queue.push_front(task) } else { queue.push_back(task) }
    }

    fn next_ready(&mut self, place: Option<u32>) -> Option<ObjectId> {
        let queue = self.ready.get_mut(&place)?;
        while queue.pop_front_if(|task| !self.queued.contains_key(task)).is_some() {}
        let task = queue.pop_front();
        if queue.is_empty() {
            self.ready.remove(&place);
        }
        task
    }

    fn free_worker(&mut self, runner: ActorId) {
        let index = self.runners[&runner].worker.index().expect("runners live on workers");
        if self.busy.get(&index) == Some(&runner) {
            self.busy.remove(&index);
        }
    }

    /// The runner's task, if it has one, is over there.
    fn take_task(&mut self, runner: ActorId) {
        self.free_worker(runner);
        let Runner { worker, task, .. } = self.runners.get_mut(&runner).expect("it is a runner");
        if let Some(task) = task.take() {
            self.running.remove(&task);
            self.begun.entry(worker.index().expect("runners live on workers")).and_modify(|begun| *begun -= 1);
        }
    }
}

impl Coordinator {
    pub(super) fn queue_task(&mut self, call: Box<Call>) {
        if !self.is_running() {
            return self.fail_call(&call, run_over());
        }
        if call.needs().any(|object| self.directory.is_free_due(object)) {
            return self.fail_call(&call, freed_error());
        }
        let task = call.result.expect("a task makes an object");
        self.directory.hold(call.named());
        let mut missing = 0;
        for object in call.needs() {
            self.directory.pin(object);
            if !self.directory.is_settled(object) {
                self.tasks.by_argument.entry(object).or_default().push(task);
                missing += 1;
            }
        }
        self.tasks.firsts.extend(call.more_results.iter().map(|&other| (other, task)));
        self.tasks.queued.insert(task, Queued { call, missing });
        if missing == 0 {
            self.tasks.make_ready(task);
            self.start_tasks();
        }
    }

    pub(super) fn argument_settled(&mut self, object: ObjectId) {
        for task in self.tasks.by_argument.remove(&object).unwrap_or_default() {
            let Some(queued) = self.tasks.queued.get_mut(&task) else { continue };
            queued.missing -= 1;
            if queued.missing == 0 {
                self.tasks.make_ready(task);
            }
        }
        self.start_tasks();
    }

    /// Takes out the queued task that is to make this object. The caller must fail it.
    pub(super) fn take_queued_task(&mut self, object: ObjectId) -> Option<Box<Call>> {
        let call = self.dequeue(self.tasks.firsts.get(&object).copied().unwrap_or(object))?;
        self.release_arguments(call.needs().collect(), call.named().collect());
        Some(call)
    }

    fn dequeue(&mut self, task: ObjectId) -> Option<Box<Call>> {
        let call = self.tasks.queued.remove(&task)?.call;
        for other in &call.more_results {
            self.tasks.firsts.remove(other);
        }
        Some(call)
    }

    fn release_arguments(&mut self, pinned: Vec<ObjectId>, held: Vec<ObjectId>) {
        for object in pinned {
            let was_last = self.directory.unpin(object, &mut self.out);
            if was_last {
                self.tasks.by_argument.remove(&object);
            }
        }
        self.directory.let_go(held, &mut self.out);
    }

    pub(super) fn fail_queued_tasks(&mut self) {
        for task in Vec::from_iter(self.tasks.queued.keys().copied()) {
            let call = self.take_queued_task(task).expect("it was just listed");
            self.fail_call(&call, run_over());
        }
    }

    /// Gives ready tasks to the workers that are free.
    pub(super) fn start_tasks(&mut self) {
        if self.tasks.ready.is_empty() || !self.is_running() {
            return;
        }
        for index in Vec::from_iter(self.tasks.ready.keys().copied().flatten()) {
            while self.is_free(index)
                && let Some(task) = self.tasks.next_ready(Some(index))
            {
                self.restart_worker(index);
                self.start_task(task, index);
            }
        }
        while self.tasks.ready.contains_key(&None)
            && let Some(index) = self.free_index()
            && let Some(task) = self.tasks.next_ready(None)
        {
            self.tasks.next_index = index + 1;
            self.restart_worker(index);
            self.start_task(task, index);
        }
    }

    fn is_free(&self, index: u32) -> bool {
        let most = self.limits[Limit::Actors].div_ceil(2);
        !self.tasks.busy.contains_key(&index) && self.tasks.begun.get(&index).is_none_or(|&begun| begun < most)
    }

    /// It is that of a lost worker only if no living one is free.
    fn free_index(&self) -> Option<u32> {
        if self.tasks.busy.len() == self.tally.workers as usize {
            return None;
        }
        self.usable_indices(self.tasks.next_index).chain(self.restartable_indices()).find(|&index| self.is_free(index))
    }

    fn start_task(&mut self, task: ObjectId, index: u32) {
        let mut call = self.dequeue(task).expect("it is ready");
        let (pinned, held) = (call.needs().collect(), call.named().collect());
        match self.worker_at(index) {
            Ok(worker) => {
                let runner = self.take_runner(worker);
                self.tasks.runners.get_mut(&runner).expect("it was just taken").task = Some(task);
                *self.tasks.begun.entry(index).or_default() += 1;
                self.tasks.running.insert(task, runner);
                self.tasks.busy.insert(index, runner);
                call.target = self.actors.instances[&runner].address.clone();
                self.send_call(call);
            }
            Err(loss) => self.fail_call(&call, loss),
        }
        self.release_arguments(pinned, held);
    }

    /// A new one comes to be with its first call.
    fn take_runner(&mut self, worker: WorkerId) -> ActorId {
        let idle = self.tasks.idle_on(worker).next();
        if let Some(runner) = idle {
            self.tasks.idle.remove(&(worker, runner));
            return runner;
        }
        let runner = ActorId(self.ids.next());
        let name = format!("tasks-{}", self.tasks.runner_count);
        self.tasks.runner_count += 1;
        let address = Address::new(runner, worker, name.into(), Arc::default());
        self.actors.add(Instance::new(address, ActorSpec::default(), false, None));
        self.tasks.runners.insert(runner, Runner { worker, task: None });
        runner
    }

    /// The call that makes this object has ended. Most are no tasks.
    #[inline]
    pub(super) fn end_task(&mut self, task: ObjectId) {
        let Some(&runner) = self.tasks.running.get(&task) else { return };
        self.tasks.take_task(runner);
        let worker = self.tasks.runners[&runner].worker;
        if self.tasks.idle_on(worker).nth(IDLE_RUNNERS - 1).is_some() {
            self.out.send(worker, ToWorker::Retire(runner));
            self.start_tasks();
        } else {
            self.keep_runner(runner);
        }
    }

    pub(super) fn keep_runner(&mut self, runner: ActorId) {
        let instance = &self.actors.instances[&runner];
        if instance.death.is_none() {
            self.tasks.idle.insert((instance.address.worker, runner));
        }
        self.start_tasks();
    }

    pub(super) fn block_runner(&mut self, runner: ActorId, object: ObjectId) {
        if self.tasks.is_runner(runner) && !self.directory.is_settled(object) {
            self.tasks.free_worker(runner);
            self.start_tasks();
        }
    }

    /// It does nothing for any other actor.
    pub(super) fn remove_runner(&mut self, runner: ActorId) {
        if !self.tasks.is_runner(runner) {
            return;
        }
        self.tasks.take_task(runner);
        let Runner { worker, .. } = self.tasks.runners.remove(&runner).expect("it is a runner");
        self.tasks.idle.remove(&(worker, runner));
    }
}
