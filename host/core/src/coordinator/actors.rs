//! Every actor's place, name and fate, and the way of calls, cancels and kills to it.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Coordinator, Ending};
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::limits::Limit;
use crate::message::{Address, Call, CallKind, Death, Naming, ToWorker, run_over};
use crate::waits::OpenCall;
use crate::{Error, Kind};

#[derive(Debug)]
pub(super) struct Member {
    pub address: Address,
    slots: u32,
    pub named: bool,
    /// The answer to every later call. It is set as soon as the actor is certain to die.
    pub death: Option<Error>,
    /// The kills that wait for its work to drain. `None` once it has.
    waiters: Option<Vec<ObjectId>>,
    /// It has sent to, received from or reached into some actor.
    pub connected: bool,
    /// The actors that have done so with this one, and their workers.
    pub followers: Vec<(WorkerId, ActorId)>,
}

impl Member {
    fn new(address: Address, slots: u32, named: bool, death: Option<Error>) -> Self {
        let waiters = death.is_none().then(Vec::new);
        Self { address, slots, named, death, waiters, connected: false, followers: Vec::new() }
    }
}

#[derive(Debug)]
pub(super) struct ActorTable {
    pub members: BTreeMap<ActorId, Member>,
    names: BTreeMap<Arc<str>, ActorId>,
}

impl Default for ActorTable {
    fn default() -> Self {
        let driver = Member::new(Address::driver(), 0, false, None);
        Self { members: BTreeMap::from([(ActorId::DRIVER, driver)]), names: BTreeMap::new() }
    }
}

impl ActorTable {
    pub fn name(&self, actor: ActorId) -> &Arc<str> {
        &self.members[&actor].address.name
    }

    pub fn lookup(&self, name: &str) -> Option<&Address> {
        self.names.get(name).map(|actor| &self.members[actor].address)
    }

    pub fn member(&mut self, actor: ActorId) -> &mut Member {
        self.members.get_mut(&actor).expect("an actor's spawn comes before any mention of it")
    }

    /// Gives up the actor's name. Returns whether it had been thought alive.
    fn mark_dying(&mut self, actor: ActorId, cause: &Error) -> bool {
        let member = self.member(actor);
        if member.death.is_some() {
            return false;
        }
        member.death = Some(cause.clone());
        if member.named {
            let name = member.address.name.clone();
            self.names.remove(&name);
        }
        true
    }
}

impl Coordinator {
    /// Gives a call its place among the deaths.
    pub(super) fn stamp(&self, mut call: Box<Call>) -> Box<Call> {
        call.deaths = self.out.deaths.len();
        call
    }

    pub(super) fn spawn(&mut self, from: WorkerId, mut call: Box<Call>, naming: Naming) {
        let index = call.target.worker.index().expect("actors are spawned on workers");
        let named = match naming {
            Naming::Nameless => false,
            Naming::Named => true,
            Naming::Replacing(old) => {
                self.kill(old, call.caller, "restarted");
                self.restart_worker(index);
                call.slots = self.actors.members[&old].slots;
                self.actors.members[&old].named
            }
        };
        let place = self.worker_at(index);
        let id = call.target.id;
        let name = call.target.name.clone();
        let death = match &place {
            Err(error) => Some(error.clone()),
            Ok(_) if named && self.actors.names.contains_key(&name) => {
                let error = Kind::NameTaken.error(format!("a living actor is already named {name:?}"));
                self.tally.warn("actor-died", error.message(), &[&name]);
                Some(error)
            }
            Ok(_) => None,
        };
        if named && death.is_none() {
            self.actors.names.insert(name, id);
        }
        let address = Address { worker: place.unwrap_or(call.target.worker), ..call.target.clone() };
        self.actors.members.insert(id, Member::new(address, call.slots, named, death));
        self.route(from, call);
    }

    pub(super) fn route(&mut self, from: WorkerId, mut call: Box<Call>) {
        // A caller that floods has usually dropped its refs, and so would never see an error in them.
        if let Err(error) = self.limits.check(Limit::PendingOps, "unfinished calls", self.directory.owed + 1)
            && self.is_running()
        {
            let caller = self.actors.name(call.caller);
            let callee = &call.target.name;
            self.stop(Ending::Failed(error.about(format_args!("{caller} called {callee}"))));
        }
        let Member { address, death, .. } = &self.actors.members[&call.target.id];
        let to = address.worker;
        call.target.worker = to;
        if let Some(result) = call.result {
            self.directory.promise(result, to, from, true);
            let is_method = call.kind == CallKind::Method;
            self.directory.set_call(result, OpenCall { caller: call.caller, callee: address.id, is_method });
        }
        if death.is_none() && self.out.is_open(to) {
            if let Some(result) = call.result.filter(|_| call.weight > 0) {
                self.backlog.add_call((call.target.id, call.caller), result, call.weight);
            }
            self.partial.note_call(&call);
            let refs = call.needs().chain(call.passes().iter().copied());
            let statuses = refs.map(|object| self.directory.grant(object, to)).collect();
            self.out.send(to, ToWorker::Call(call, statuses));
        } else if let Some(result) = call.result {
            let error = death.clone().unwrap_or_else(run_over).from_call(&call.target.name, call.label());
            self.directory.made(result, Err(error), &mut self.out);
        }
    }

    /// The ref fails here and now, so that nobody waits for the callee to notice (rule 6).
    pub(super) fn cancel(&mut self, by: ActorId, object: ObjectId, force: bool) {
        let by = self.actors.name(by);
        let cancelled = || Kind::Cancelled.error(format!("the call was cancelled by {by}"));
        let Some(actor) = self.directory.cancel(object, cancelled, &mut self.out) else { return };
        let Address { name, worker, .. } = &self.actors.members[&actor].address;
        let forced = || Kind::Killed.error(format!("{name} was killed by a forced cancel from {by}"));
        self.out.send(
            *worker,
            ToWorker::Cancel { actor, object, force, cause: if force { forced() } else { cancelled() } },
        );
    }

    /// From now on no worker gets a message before the news of this death. Returns whether it is news.
    pub(super) fn mark_dying(&mut self, actor: ActorId, cause: &Error) -> bool {
        let is_news = self.actors.mark_dying(actor, cause);
        if is_news && self.is_running() {
            self.out.deaths.push(Death { actor, cause: cause.clone() });
        }
        if is_news {
            self.partial.note_death(actor);
            self.fail_groups_of(actor, cause);
        }
        is_news
    }

    /// Those that could read a dead actor's tensors hear of it now, even if they get no other message.
    fn tell_readers(&mut self, actor: ActorId) {
        for worker in self.directory.take_readers(actor) {
            self.out.send_deaths(worker);
        }
    }

    pub(super) fn kill(&mut self, actor: ActorId, by: ActorId, how: &str) {
        let cause = Kind::Killed.error(format!("{} was {how} by {}", self.actors.name(actor), self.actors.name(by)));
        if self.mark_dying(actor, &cause) {
            self.tell_readers(actor);
            self.out.send(self.actors.members[&actor].address.worker, ToWorker::Kill(actor, cause));
        }
    }

    /// Answers `result` once the actor's guest has stopped and its work has drained (rule 5).
    pub(super) fn await_drain(&mut self, actor: ActorId, result: ObjectId) {
        match &mut self.actors.member(actor).waiters {
            Some(waiters) => waiters.push(result),
            None => self.answer_after(result, Ok(Vec::new()), self.stop_clock([actor])),
        }
    }

    pub(super) fn hear_of_death(&mut self, actor: ActorId, cause: &Error) {
        if self.mark_dying(actor, cause) && !cause.is(Kind::Killed) && self.is_running() {
            self.tally.warn("actor-died", &cause.to_string(), &[self.actors.name(actor)]);
        }
        self.tell_readers(actor);
    }

    pub(super) fn died(&mut self, actor: ActorId, cause: Error, objects: Vec<ObjectId>) {
        self.hear_of_death(actor, &cause);
        self.tell_followers(actor);
        for object in objects {
            self.directory.free(object, cause.clone(), &mut self.out);
        }
    }

    pub(super) fn drained(&mut self, actor: ActorId) {
        for result in self.actors.member(actor).waiters.take().unwrap_or_default() {
            self.answer_after(result, Ok(Vec::new()), self.stop_clock([actor]));
        }
    }

    /// The actors of a worker whose work has not been said to have drained.
    pub(super) fn actors_on(&self, worker: WorkerId) -> Vec<ActorId> {
        let members = self.actors.members.values();
        members.filter(|it| it.address.worker == worker && it.waiters.is_some()).map(|it| it.address.id).collect()
    }

    /// They have been marked as dying.
    pub(super) fn lose_actors(&mut self, worker: WorkerId) {
        for actor in self.actors_on(worker) {
            self.tell_readers(actor);
            let waiters = self.backlog.lose(actor);
            self.give_room(waiters);
            self.actors.member(actor).followers = Vec::new();
            self.drained(actor);
        }
    }
}
