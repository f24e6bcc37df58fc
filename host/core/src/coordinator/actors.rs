//! Every actor's place, name and fate.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Coordinator;
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::message::{ActorSpec, Address, Call, Death, Naming, ToWorker};
use crate::{Error, Kind};

/// One instance of an actor.
#[derive(Debug)]
pub(super) struct Instance {
    pub address: Address,
    pub spec: ActorSpec,
    pub named: bool,
    /// The answer to every later call, unless it is restarted. It is set as soon as it is certain to die.
    pub death: Option<Error>,
    /// For as long as a crash would restart it. It holds the objects that it names.
    pub constructor: Option<Box<Call>>,
    /// Of an actor's first instance: those that restarts have made since.
    later: Vec<ActorId>,
    /// The kills that wait for its work to drain. `None` once it has.
    waiters: Option<Vec<ObjectId>>,
    /// It has sent to, received from or reached into some actor.
    pub connected: bool,
    /// The actors that have done so with this one, and their workers.
    pub connected_peers: Vec<(WorkerId, ActorId)>,
}

impl Instance {
    pub fn new(address: Address, spec: ActorSpec, named: bool, death: Option<Error>) -> Self {
        let waiters = death.is_none().then(Vec::new);
        Self {
            address,
            spec,
            named,
            death,
            constructor: None,
            later: Vec::new(),
            waiters,
            connected: false,
            connected_peers: Vec::new(),
        }
    }

    /// One that may be restarted takes calls until its worker says how it has died.
    pub fn takes_calls(&self) -> bool {
        self.death.is_none() || self.constructor.is_some()
    }
}

#[derive(Debug)]
pub(super) struct ActorTable {
    pub instances: BTreeMap<ActorId, Instance>,
    names: BTreeMap<Arc<str>, ActorId>,
}

impl Default for ActorTable {
    fn default() -> Self {
        let driver = Instance::new(Address::driver(), ActorSpec::default(), false, None);
        Self { instances: BTreeMap::from([(ActorId::DRIVER, driver)]), names: BTreeMap::new() }
    }
}

impl ActorTable {
    pub fn name(&self, actor: ActorId) -> &Arc<str> {
        &self.instances[&actor].address.name
    }

    pub fn lookup(&self, name: &str) -> Option<&Address> {
        self.names.get(name).map(|actor| &self.instances[actor].address)
    }

    pub fn instance_mut(&mut self, actor: ActorId) -> &mut Instance {
        self.instances.get_mut(&actor).expect("an actor's spawn comes before any mention of it")
    }

    /// The latest instance of the actor that this is an instance of.
    #[inline]
    pub fn latest(&self, actor: ActorId) -> &Instance {
        let mut first = &self.instances[&actor];
        if first.address.identity != actor {
            first = &self.instances[&first.address.identity];
        }
        first.later.last().map_or(first, |last| &self.instances[last])
    }

    pub fn add(&mut self, instance: Instance) {
        let Address { id, identity, ref name, .. } = instance.address;
        if instance.named && instance.death.is_none() {
            self.names.insert(name.clone(), id);
        }
        if id != identity {
            self.instance_mut(identity).later.push(id);
        }
        self.instances.insert(id, instance);
    }

    /// Gives up the name of an instance that takes no more calls.
    pub fn release_name(&mut self, actor: ActorId) {
        let instance = &self.instances[&actor];
        if !instance.takes_calls() && self.names.get(&instance.address.name) == Some(&actor) {
            self.names.remove(&instance.address.name);
        }
    }

    /// Returns whether it had been thought alive.
    fn mark_dying(&mut self, actor: ActorId, cause: &Error) -> bool {
        let death = &mut self.instance_mut(actor).death;
        if death.is_some() {
            return false;
        }
        *death = Some(cause.clone());
        self.release_name(actor);
        true
    }
}

impl Coordinator {
    pub(super) fn spawn(&mut self, mut call: Box<Call>, naming: Naming) {
        let mut index = call.target.worker.index().expect("actors are spawned on workers");
        let named = match naming {
            Naming::Nameless => false,
            Naming::Named => true,
            Naming::Replacing(old) => {
                self.kill(old, call.caller, "restarted");
                let old = self.actors.latest(old);
                let named = old.named;
                index = old.address.worker.index().expect("actors are spawned on workers");
                call.spec = old.spec;
                self.restart_worker(index);
                named
            }
        };
        let place = if call.spec.max_restarts > 0 { self.worker_in_place_of(index) } else { self.worker_at(index) };
        let name = &call.target.name;
        let death = match &place {
            Err(error) => Some(error.clone()),
            Ok(_) if named && self.actors.names.contains_key(name) => {
                let error = Kind::NameTaken.error(format!("a living actor is already named {name:?}"));
                self.tally.warn("actor-died", error.message(), &[name]);
                Some(error)
            }
            Ok(_) => None,
        };
        call.target.worker = place.unwrap_or(call.target.worker);
        self.construct(call, named, death);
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
        let actor = self.actors.latest(actor).address.id;
        let name = self.actors.name(actor);
        let words = match how {
            "killed" if actor == by => format!("{name} has exited"),
            _ => format!("{name} was {how} by {}", self.actors.name(by)),
        };
        let cause = Kind::Killed.error(words);
        self.give_up_restarts(actor);
        if self.mark_dying(actor, &cause) {
            self.tell_readers(actor);
            self.out.send(self.actors.instances[&actor].address.worker, ToWorker::Kill(actor, cause));
        }
    }

    /// Answers `result` once the guest of each instance of the actor has stopped and its work has drained (rule 5).
    pub(super) fn await_drain(&mut self, actor: ActorId, result: ObjectId) {
        let identity = self.actors.instances[&actor].address.identity;
        let instances = Vec::from_iter([identity].into_iter().chain(self.actors.instances[&identity].later.clone()));
        for &instance in &instances {
            if let Some(waiters) = &mut self.actors.instance_mut(instance).waiters {
                return waiters.push(result);
            }
        }
        self.answer_after(result, Ok(Vec::new()), self.stop_clock(instances));
    }

    pub(super) fn hear_of_death(&mut self, actor: ActorId, cause: &Error) {
        let is_news = self.mark_dying(actor, cause);
        if is_news && !cause.is(Kind::Killed) && self.is_running() {
            self.tally.warn("actor-died", &cause.to_string(), &[self.actors.name(actor)]);
        }
        self.tell_readers(actor);
    }

    pub(super) fn died(&mut self, actor: ActorId, cause: Error, objects: Vec<ObjectId>, has_trapped: bool) {
        self.hear_of_death(actor, &cause);
        self.tell_connected_peers(actor);
        for object in objects {
            self.lineage.finish(object, &mut self.directory, &mut self.out);
            self.directory.lose_tensors(object, &cause, &mut self.out);
        }
        let retried = self.take_back_calls(actor, has_trapped);
        self.remove_runner(actor);
        self.recover(actor, retried);
    }

    pub(super) fn drained(&mut self, actor: ActorId) {
        for result in self.actors.instance_mut(actor).waiters.take().unwrap_or_default() {
            self.await_drain(actor, result);
        }
    }

    /// The actors of a worker whose work has not been said to have drained.
    pub(super) fn actors_on(&self, worker: WorkerId) -> Vec<ActorId> {
        let instances = self.actors.instances.values();
        instances.filter(|it| it.address.worker == worker && it.waiters.is_some()).map(|it| it.address.id).collect()
    }

    /// The actors of a lost worker, which have been marked as dying.
    pub(super) fn lose_actors(&mut self, actors: &[ActorId]) {
        for &actor in actors {
            self.tell_readers(actor);
            self.actors.instance_mut(actor).connected_peers = Vec::new();
            self.drained(actor);
        }
    }
}
