//! The slots that actors hold from their start until their device work has ended (rule 5).

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::Actors;
use crate::id::ActorId;
use crate::order::Clock;

#[derive(Debug, Default)]
pub(super) struct Slots {
    holders: BTreeMap<ActorId, u32>,
    taken: u32,
    /// By which the earlier holders have stopped.
    clock: Clock,
    /// The dead holders that have reached other actors, and so need an entry in that clock.
    connected: BTreeSet<ActorId>,
    /// First come, first served, so that many small actors cannot starve a large one.
    waiting: VecDeque<(ActorId, u32)>,
}

impl Slots {
    pub fn wait(&mut self, actor: ActorId, count: u32) {
        self.waiting.push_back((actor, count));
    }
}

impl Actors {
    pub fn has_slots(&self, actor: ActorId) -> bool {
        self.living.get(&actor).is_some_and(|actor| actor.has_slots)
    }

    pub fn slot_holders(&self) -> Vec<ActorId> {
        self.slots.holders.keys().copied().collect()
    }

    /// Gives the free ones, of `total`, to those who wait. Returns the actors that can now start.
    pub fn grant_slots(&mut self, total: u32) -> Vec<ActorId> {
        let mut granted = Vec::new();
        while let Some(&(id, count)) = self.slots.waiting.front() {
            if let Some(actor) = self.living.get_mut(&id) {
                if count > total - self.slots.taken {
                    break;
                }
                self.slots.taken += count;
                self.slots.holders.insert(id, count);
                actor.has_slots = true;
                actor.clock.join(&self.slots.clock);
                granted.push(id);
            }
            self.slots.waiting.pop_front();
        }
        granted
    }

    /// A dying actor has used other actors' memory, so whoever gets its slots must be known to come after it.
    pub fn note_connected(&mut self, actor: ActorId) {
        if self.slots.holders.contains_key(&actor) {
            self.slots.connected.insert(actor);
        }
    }

    pub fn release_slots(&mut self, actor: ActorId) {
        self.slots.taken -= self.slots.holders.remove(&actor).unwrap_or(0);
        if self.slots.connected.remove(&actor) {
            self.slots.clock.stop(actor);
        }
    }
}
