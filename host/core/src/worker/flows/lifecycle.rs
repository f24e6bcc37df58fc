//! An actor from its first call to the end of its device work (rule 5), and the end of the run.

use alloc::vec::Vec;

use crate::id::{ActorId, ObjectId};
use crate::limits::Limit;
use crate::message::{Address, Call, CallKind, Death, ToCoordinator, run_over};
use crate::trace::Probe;
use crate::worker::state::streams::Barrier;
use crate::worker::{Action, Worker};
use crate::{Error, Kind};

impl Worker {
    /// Makes the driver and enters it.
    pub fn start_driver(&mut self) {
        let driver = Address::driver();
        let main = Call::new(driver.id, driver, CallKind::Main, "main".into());
        self.add_actor(&main);
        self.receive_call(main.into(), Vec::new());
    }

    /// Makes the actor of a constructor's call, or of a runner's first task. It is dead from the start if the worker
    /// can take no more.
    pub(super) fn construct(&mut self, call: &Call) {
        let actor = call.target.id;
        let room = self.config.limits.check(Limit::Actors, "actors on one worker", self.actors.len() + 1);
        let refusal = match room {
            Err(refusal) => refusal,
            Ok(()) if self.is_stopping() => run_over(),
            Ok(()) => return self.add_actor(call),
        };
        self.mark_dead(actor, refusal.clone(), Vec::new(), false);
        self.close_channels(actor, &refusal);
        self.cx.send(ToCoordinator::Drained(actor));
    }

    fn add_actor(&mut self, first: &Call) {
        let (actor, slots) = (first.target.id, first.spec.slots);
        self.actors.add(first.target.clone(), slots);
        self.calls.open_mailbox(first);
        self.streams.add_actor(actor);
        if slots > 0 {
            self.grant_slots();
            if !self.actors.has_slots(actor) {
                self.cx.probe(Probe::SlotAwaited);
            }
        }
    }

    fn grant_slots(&mut self) {
        for actor in self.actors.grant_slots(self.config.spec.map_or(0, |spec| spec.slots)) {
            self.calls.mark_dirty(actor);
        }
    }

    pub(in crate::worker) fn end_actor(&mut self, actor: ActorId, cause: Error) {
        self.remove_actor(actor, cause, false);
    }

    pub(in crate::worker) fn retire_runner(&mut self, runner: ActorId) {
        if self.store.has_objects_of(runner) {
            self.cx.send(ToCoordinator::Kept(runner));
        } else {
            self.end_actor(runner, Kind::Killed.error("this runner of tasks was no longer needed"));
        }
    }

    /// Whether the run is ending.
    pub fn is_stopping(&self) -> bool {
        self.idleness.is_stopping()
    }

    /// Ends an actor after a trap, from which the coordinator may restart it.
    pub fn crash_actor(&mut self, actor: ActorId, cause: Error) {
        self.remove_actor(actor, cause, true);
    }

    /// Gives up all that an actor holds, unless it is dead. Its queued work keeps its buffers until that work has run.
    fn remove_actor(&mut self, actor: ActorId, cause: Error, has_trapped: bool) {
        if !self.actors.is_alive(actor) {
            return;
        }
        // This comes first, so that whoever sees a call fail finds the actor's name free and its objects gone.
        let objects = self.store.take_objects_of(actor);
        self.mark_dead(actor, cause.clone(), objects, has_trapped);
        self.ops.end_wait(actor);
        self.ops.forget_watches(actor);
        self.pools.forget_changes(actor);
        self.ops.clear_alarm(actor);
        self.ops.forget_polls(actor);
        self.fail_calls(actor, &cause);
        self.leave_groups(actor, &cause);
        for (_, item) in self.actors.take_all(actor) {
            self.release_item(item);
        }
        for op in self.fetches.select(|fetch| fetch.actor == actor) {
            self.abandon_fetch(op, &cause);
        }
        self.fetches.forget_actor(actor);
        self.evict_actor(actor);
        if self.manual.has_channels(actor) {
            self.actors.note_connected(actor);
        }
        self.end_manual(actor, &cause);
        self.pools.retry_requests();
        self.cx.push(Action::Destroy(actor));

        self.actors.remove(actor);
        let has_work = self.streams.mark_dead(actor);
        if has_work {
            self.cx.probe(Probe::DeathWithWorkQueued);
        }
        self.release_actor(actor);
    }

    fn mark_dead(&mut self, actor: ActorId, cause: Error, objects: Vec<ObjectId>, has_trapped: bool) {
        self.cx.send(ToCoordinator::Died { actor, cause: cause.clone(), objects, has_trapped });
        if !self.idleness.is_stopping() {
            self.deaths.hear(Death { actor, cause: cause.clone() });
        }
        self.actors.mark_dead(actor, cause);
    }

    fn fail_calls(&mut self, actor: ActorId, cause: &Error) {
        let (begun, queued) = self.calls.close_mailbox(actor);
        for call in begun {
            self.answer_error(&call, cause.clone());
        }
        for id in queued {
            let call = self.dequeue_call(id);
            self.answer_error(&call, cause.clone());
        }
    }

    /// One of the things that hold an actor's resources has ended. After a dead actor's last, its slots pass on.
    pub(in crate::worker) fn release_actor(&mut self, actor: ActorId) {
        let is_drained = self.streams.release_actor(actor, &mut self.cx);
        if is_drained {
            self.actors.release_slots(actor);
            self.grant_slots();
            self.cx.send(ToCoordinator::Drained(actor));
        }
    }

    /// Ends every actor, and answers once the device has drained.
    pub(in crate::worker) fn stop(&mut self, explain: bool) {
        self.report_final_state(explain);
        self.idleness.note_stop();
        self.cx.push(Action::SkipBusyTime);
        for actor in Vec::from_iter(self.actors.ids()) {
            self.end_actor(actor, run_over());
        }
        self.after_all_work(Barrier::Stopped);
    }

    /// Says, once, how things stand as the run ends, before the end itself has changed them.
    pub(in crate::worker) fn report_final_state(&mut self, explain: bool) {
        let is_news = self.peers.note_stop(explain);
        if !is_news {
            return;
        }
        if explain {
            self.cx.send(ToCoordinator::ActorStates(self.actor_states()));
        }
        self.report_last_waits();
        self.report_channel_counts();
    }
}
