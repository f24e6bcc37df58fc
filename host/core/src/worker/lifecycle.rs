//! An actor from its first call to the end of its device work, and the slots that it holds meanwhile (rule 5).

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::{Action, Worker, handles, mailbox, manual, ops, reporting, streams, temporaries};
use crate::Error;
use crate::id::{ActorId, ObjectId, OpId};
use crate::message::{Address, Death, ToCoordinator};
use crate::order::Clock;
use crate::trace::Probe;
use crate::work::StreamId;

#[derive(Debug)]
pub(super) struct Actor {
    pub address: Address,
    pub handles: slab::Slab<handles::Item>,
    pub mailbox: mailbox::Mailbox,
    pub wait: Option<ops::Wait>,
    /// When its guest's own sleep ends.
    pub alarm: Option<u64>,
    pub stream: streams::Stream,
    /// Its work and transfers that have not ended.
    pub works: u64,
    /// It has the slots that it asked for.
    pub seated: bool,
    /// The worker that its next unplaced spawn goes to.
    pub next_worker: u32,
    /// The same among the workers of each node.
    pub next_on_node: BTreeMap<u32, u32>,
    pub spawned: u64,
    /// Its objects whose tensors are still here.
    pub made: BTreeSet<ObjectId>,
    pub temporaries: BTreeSet<temporaries::Temporary>,
    /// The payload bytes that it has sent each actor since it last asked for room there.
    pub sent_bytes: BTreeMap<ActorId, u64>,
    /// The waits for other actors' constructors that it has dropped.
    pub dropped_readiness: BTreeMap<ActorId, OpId>,
    pub reported: reporting::Reported,
    pub manual: manual::Own,
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    pub holders: BTreeMap<ActorId, u32>,
    taken: u32,
    /// By which the earlier holders have stopped.
    clock: Clock,
    /// The holders that have reached other actors, and so need an entry there.
    connected: Vec<ActorId>,
    /// First come, first served, so that many small actors cannot starve a large one.
    waiting: VecDeque<(ActorId, u32)>,
}

impl Worker {
    pub(super) fn add_actor(&mut self, address: Address, slots: u32) {
        let id = address.id;
        let actor = Actor {
            handles: slab::Slab::new(),
            mailbox: Default::default(),
            wait: None,
            alarm: None,
            stream: Default::default(),
            works: 0,
            seated: slots == 0,
            next_on_node: BTreeMap::new(),
            next_worker: address.worker.index().map_or(0, |index| index + 1),
            spawned: 0,
            made: BTreeSet::new(),
            temporaries: BTreeSet::new(),
            sent_bytes: BTreeMap::new(),
            dropped_readiness: BTreeMap::new(),
            reported: Default::default(),
            manual: Default::default(),
            address,
        };
        self.actors.insert(id, actor);
        if slots > 0 {
            self.slots.waiting.push_back((id, slots));
            self.seat_actors();
            if !self.actor(id).seated {
                self.probe(Probe::SlotAwaited);
            }
        }
    }

    fn seat_actors(&mut self) {
        let (slots, all) = (&mut self.slots, self.config.spec.map_or(0, |spec| spec.slots));
        let dead = |id: &ActorId| !self.actors.contains_key(id);
        let mut seated = Vec::new();
        while let Some((id, count)) = slots.waiting.pop_front_if(|(id, count)| dead(id) || *count <= all - slots.taken)
        {
            if !dead(&id) {
                slots.taken += count;
                slots.holders.insert(id, count);
                seated.push(id);
            }
        }
        for id in seated {
            let actor = self.actors.get_mut(&id).expect("the dead were skipped");
            actor.seated = true;
            actor.manual.clock.join(&self.slots.clock);
            self.dirty.push(id);
        }
    }

    /// Gives up all that an actor holds, unless it is dead. Its queued work keeps its buffers until that work has run.
    pub(super) fn end_actor(&mut self, id: ActorId, cause: Error) {
        if !self.actors.contains_key(&id) {
            return;
        }
        // This comes first, so that whoever sees a call fail finds the actor's name free and its objects gone.
        let objects = Vec::from_iter(core::mem::take(&mut self.actor_mut(id).made));
        self.bury(id, cause.clone(), objects);
        self.end_wait(id);
        self.set_alarm(id, None);
        self.fail_calls(id, &cause);
        for (_, item) in core::mem::take(&mut self.actor_mut(id).handles) {
            self.release_item(item);
        }
        self.abandon_fetches(|fetch| fetch.actor == id, &cause);
        self.evict_actor(id);
        self.slots.connected.extend((self.slots.holders.contains_key(&id) && self.has_channels(id)).then_some(id));
        self.end_manual(id, &cause);
        self.allocator.note_free();
        self.actions.push_back(Action::Destroy(id));

        let actor = self.actors.remove(&id).expect("an actor ends once");
        if actor.works > 0 {
            self.probe(Probe::DeathWithWorkQueued);
        }
        self.draining.insert(id, actor.works + 1);
        self.work_ended(id);
    }

    pub(super) fn bury(&mut self, actor: ActorId, cause: Error, objects: Vec<ObjectId>) {
        self.send(ToCoordinator::Died { actor, cause: cause.clone(), objects });
        if !self.stopping {
            self.deaths.hear(Death { actor, cause: cause.clone() });
        }
        self.dead.insert(actor, cause);
    }

    /// One piece of an actor's work has ended. After a dead actor's last, its slots pass on.
    pub(super) fn work_ended(&mut self, id: ActorId) {
        if let Some(actor) = self.actors.get_mut(&id) {
            actor.works -= 1;
            return;
        }
        let left = self.draining.get_mut(&id).expect("a dead actor drains until its work has ended");
        *left -= 1;
        if *left == 0 {
            self.draining.remove(&id);
            self.actions.extend([StreamId::Compute(id), StreamId::Transfer(id)].map(Action::Close));
            self.slots.taken -= self.slots.holders.remove(&id).unwrap_or(0);
            self.slots.connected.extract_if(.., |holder| *holder == id).for_each(|id| self.slots.clock.stop(id));
            self.seat_actors();
            self.send(ToCoordinator::Drained(id));
        }
    }
}
