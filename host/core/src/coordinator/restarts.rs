//! Constructing an actor again after a crash, and sending its unfinished calls again.
//!
//! Each instance has an id of its own, so to the workers a restart is one actor's death and another's spawn. An
//! unfinished call has left nothing behind, so it is sent again under the same refs, and their holders notice nothing.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::Coordinator;
use super::actors::Instance;
use super::lineage::RecipeId;
use crate::Error;
use crate::id::ActorId;
use crate::message::{Address, Call, UNLIMITED};
use crate::trace::Probe;

impl Coordinator {
    /// Makes the instance that is the target of a constructor's call. With a `death`, it never lives.
    pub(super) fn construct(&mut self, call: Box<Call>, named: bool, death: Option<Error>) {
        let mut instance = Instance::new(call.target.clone(), call.spec, named, death);
        let has_restarts = call.spec.max_restarts == UNLIMITED || call.target.restarts < call.spec.max_restarts;
        if has_restarts && instance.death.is_none() && self.is_running() {
            self.directory.hold(call.named());
            instance.constructor = Some(call.clone());
        }
        self.actors.add(instance);
        self.dispatch(call);
    }

    pub(super) fn give_up_restarts(&mut self, actor: ActorId) {
        if let Some(constructor) = self.actors.instance_mut(actor).constructor.take() {
            self.directory.let_go(constructor.named().collect(), &mut self.out);
            self.actors.release_name(actor);
        }
    }

    /// The first half of an instance's recovery: the calls that will run again stop being its own, so that nothing
    /// fails them.
    pub(super) fn take_back_calls(&mut self, actor: ActorId, has_crashed: bool) -> Vec<RecipeId> {
        let unfinished = self.lineage.take_calls_of(actor);
        let is_runner = self.tasks.is_runner(actor);
        if !has_crashed {
            self.give_up_restarts(actor);
        }
        let instance = &self.actors.instances[&actor];
        if !has_crashed || !is_runner && instance.constructor.is_none() {
            for id in unfinished {
                self.lineage.forget(id, &mut self.directory, &mut self.out);
            }
            return Vec::new();
        }
        let worker = instance.address.worker;
        for &id in &unfinished {
            for result in Vec::from_iter(self.lineage.get(id).expect("it is unfinished").call.results()) {
                self.directory.take_back(result);
                if self.out.is_open(worker) {
                    self.lineage.expect_stale_answer(worker, result);
                }
            }
        }
        unfinished
    }

    /// The second half, once every worker has been told of the death.
    pub(super) fn recover(&mut self, actor: ActorId, retried: Vec<RecipeId>) {
        self.restart(actor);
        for id in retried {
            self.out.probe(Probe::CallRetried);
            let call = self.lineage.spend_retry(id);
            self.send_again(id, call);
        }
        self.start_tasks();
    }

    pub(super) fn send_again(&mut self, id: RecipeId, call: Box<Call>) {
        let is_last = call.retries == Some(0);
        self.dispatch(self.stamp(call));
        if is_last {
            self.lineage.forget(id, &mut self.directory, &mut self.out);
        }
    }

    fn restart(&mut self, actor: ActorId) {
        let instance = &self.actors.instances[&actor];
        let Some(mut call) = instance.constructor.clone() else { return };
        let named = instance.named;
        let old = instance.address.clone();
        let place = self.worker_in_place_of(old.worker.index().expect("actors live on workers"));
        let worker = place.clone().unwrap_or(old.worker);
        call.target = Address { id: ActorId(self.ids.next()), restarts: old.restarts.saturating_add(1), worker, ..old };
        self.out.probe(Probe::ActorRestarted);
        self.construct(self.stamp(call), named, place.err());
        self.give_up_restarts(actor);
    }

    /// The run is ending, so nothing runs again.
    pub(super) fn end_retries(&mut self) {
        let restartable = self.actors.instances.iter().filter(|(_, instance)| instance.constructor.is_some());
        for actor in Vec::from_iter(restartable.map(|(&actor, _)| actor)) {
            self.give_up_restarts(actor);
        }
        self.lineage.forget_all(&mut self.directory, &mut self.out);
    }
}
