//! The way of a call from its caller to its callee, and of its cancel and its answer.

use alloc::boxed::Box;
use alloc::format;

use super::{Coordinator, Ending};
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::limits::Limit;
use crate::message::{Address, Call, CallKind, Outcome, ToWorker, UNLIMITED, run_over};
use crate::{Error, Kind};

/// As in Ray.
const TASK_RETRIES: u32 = 3;

impl Coordinator {
    /// Gives a call its place among the deaths.
    pub(super) fn stamp(&self, mut call: Box<Call>) -> Box<Call> {
        call.deaths = self.out.deaths.len();
        call
    }

    pub(super) fn take_call(&mut self, from: WorkerId, mut call: Box<Call>) {
        // A caller that floods has usually dropped its refs, and so would never see an error in them.
        if let Err(error) = self.limits.check(Limit::PendingOps, "unfinished calls", self.directory.owed + 1)
            && self.is_running()
        {
            let caller = self.actors.name(call.caller);
            let callee = &call.target.name;
            self.stop(Ending::Failed(error.about(format_args!("{caller} called {callee}"))));
        }
        for result in call.results() {
            self.directory.promise(result, WorkerId::DRIVER, from, true);
        }
        if let Some(result) = call.result.filter(|_| call.weight > 0) {
            self.backlog.add_call((call.target.identity, call.caller), result, call.weight);
        }
        if self.directory.has_had_losses {
            self.replace_lost_arguments(&mut call);
        }
        call.retries = Some(self.retries_of(&call));
        if call.retries > Some(0) {
            self.lineage.add(call.clone(), &mut self.directory);
        }
        self.dispatch(call);
    }

    fn retries_of(&self, call: &Call) -> u32 {
        if !self.is_running() {
            return 0;
        }
        if call.kind == CallKind::Task {
            return call.retries.unwrap_or(TASK_RETRIES);
        }
        match self.actors.latest(call.target.identity) {
            instance if instance.constructor.is_none() => 0,
            _ if call.kind == CallKind::Ready => UNLIMITED,
            instance => call.retries.unwrap_or(instance.spec.max_task_retries),
        }
    }

    /// Queues a task, or sends any other call to the latest instance of its actor.
    pub(super) fn dispatch(&mut self, mut call: Box<Call>) {
        if call.kind == CallKind::Task {
            return self.queue_task(call);
        }
        let instance = self.actors.latest(call.target.identity);
        let Address { id, restarts, worker, .. } = instance.address;
        (call.target.id, call.target.restarts, call.target.worker) = (id, restarts, worker);
        if instance.takes_calls() && self.out.is_open(worker) {
            self.send_call(call);
        } else {
            let cause = instance.death.clone().unwrap_or_else(run_over);
            self.fail_call(&call, cause);
        }
    }

    pub(super) fn send_call(&mut self, call: Box<Call>) {
        let to = call.target.worker;
        self.directory.set_call(&call);
        self.partial.note_call(&call);
        if call.retries > Some(0) {
            self.lineage.note_sent(&call);
        }
        let pinned = if call.kind == CallKind::Task { call.needs().count() } else { 0 };
        let named = call.named().enumerate();
        let statuses = named.map(|(position, object)| self.directory.grant(object, to, position < pinned)).collect();
        self.out.send(to, ToWorker::Call(call, statuses));
    }

    /// For a call that no worker has.
    pub(super) fn fail_call(&mut self, call: &Call, cause: Error) {
        let error = cause.from_call(&call.target.name, call.label());
        for result in call.results() {
            self.made(result, Err(error.clone()));
        }
    }

    pub(super) fn take_answer(&mut self, from: WorkerId, object: ObjectId, outcome: Outcome) {
        let is_stale = self.lineage.take_stale_answer(from, object);
        if !is_stale {
            self.made(object, outcome);
        }
    }

    fn made(&mut self, object: ObjectId, outcome: Outcome) {
        let is_bare = outcome.as_ref().is_ok_and(|made| made.is_bare_payload());
        self.directory.made(object, outcome, &mut self.out);
        if !self.lineage.is_empty() {
            self.lineage.finish(object, &mut self.directory, &mut self.out);
            // It cannot be lost, and the recipes that need it hold it.
            if is_bare {
                self.lineage.drop_output(object, &mut self.directory, &mut self.out);
            }
            self.lineage.trim(self.limits[Limit::LineageBytes], &mut self.directory, &mut self.out);
        }
        self.end_call(object);
    }

    /// Passes on the room that the call which makes this object has taken.
    pub(super) fn end_call(&mut self, object: ObjectId) {
        let waiter = self.backlog.end_call(object);
        self.give_room(waiter);
        self.end_task(object);
    }

    /// The refs fail here and now, so that nobody waits for the callee to notice (rule 6).
    pub(super) fn cancel(&mut self, by: ActorId, object: ObjectId, force: bool) {
        let by = self.actors.name(by).clone();
        let cancelled = || Kind::Cancelled.error(format!("the call was cancelled by {by}"));
        if let Some(task) = self.take_queued_task(object) {
            return self.fail_call(&task, cancelled());
        }
        let Some((actor, first)) = self.directory.cancel(object, cancelled, &mut self.out) else { return };
        self.lineage.forget_call_of(object, &mut self.directory, &mut self.out);
        let Address { name, worker, .. } = &self.actors.instances[&actor].address;
        let forced = || Kind::Killed.error(format!("{name} was killed by a forced cancel from {by}"));
        let cause = if force { forced() } else { cancelled() };
        self.out.send(*worker, ToWorker::Cancel { actor, object: first, force, cause });
    }
}
