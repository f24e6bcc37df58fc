//! This worker's actors: the living with their handles and clocks, and why each of the dead died.

mod placement;
mod reported;
mod slots;

use alloc::collections::BTreeMap;

pub use placement::Placement;
pub use reported::{Printing, Reported};
use slab::Slab;
use slots::Slots;

use crate::Error;
use crate::id::ActorId;
use crate::message::Address;
use crate::order::Clock;
use crate::worker::value::{Handle, Item};

#[derive(Debug)]
struct Actor {
    address: Address,
    handles: Slab<Item>,
    /// What its guest knows to have ended.
    clock: Clock,
    has_slots: bool,
    placement: Placement,
    reported: Reported,
    /// The payload bytes that it has sent each actor since it last asked for room there.
    sent_bytes: BTreeMap<ActorId, u64>,
}

#[derive(Debug, Default)]
pub struct Actors {
    living: BTreeMap<ActorId, Actor>,
    /// Each cause is the answer to every later call.
    dead: BTreeMap<ActorId, Error>,
    slots: Slots,
}

impl Actors {
    fn get(&self, actor: ActorId) -> &Actor {
        self.living.get(&actor).expect("a destroyed guest does not run")
    }

    fn get_mut(&mut self, actor: ActorId) -> &mut Actor {
        self.living.get_mut(&actor).expect("a destroyed guest does not run")
    }

    /// One that needs slots has to wait for [`Self::grant_slots`].
    pub fn add(&mut self, address: Address, slots: u32) {
        if slots > 0 {
            self.slots.wait(address.id, slots);
        }
        let actor = Actor {
            handles: Slab::new(),
            clock: Clock::default(),
            has_slots: slots == 0,
            placement: Placement::beside(address.worker),
            reported: Reported::default(),
            sent_bytes: BTreeMap::new(),
            address,
        };
        self.living.insert(actor.address.id, actor);
    }

    /// An actor that was alive stays among the living until it is [removed](Self::remove).
    pub fn mark_dead(&mut self, actor: ActorId, cause: Error) {
        self.dead.insert(actor, cause);
    }

    pub fn remove(&mut self, actor: ActorId) {
        self.living.remove(&actor);
    }

    pub fn len(&self) -> usize {
        self.living.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = ActorId> {
        self.living.keys().copied()
    }

    pub fn is_alive(&self, actor: ActorId) -> bool {
        self.living.contains_key(&actor)
    }

    pub fn cause_of_death(&self, actor: ActorId) -> Option<&Error> {
        self.dead.get(&actor)
    }

    pub fn address(&self, actor: ActorId) -> &Address {
        &self.get(actor).address
    }

    /// `None` for a dead actor.
    pub fn name(&self, actor: ActorId) -> Option<&str> {
        self.living.get(&actor).map(|actor| &*actor.address.name)
    }

    pub fn clock(&self, actor: ActorId) -> &Clock {
        &self.get(actor).clock
    }

    /// The guest now knows all that `clock` does, unless it is dead.
    pub fn join_clock(&mut self, actor: ActorId, clock: &Clock) {
        if let Some(actor) = self.living.get_mut(&actor) {
            actor.clock.join(clock);
        }
    }

    /// Gives the actor an item whose counts have been taken.
    pub fn give(&mut self, actor: ActorId, item: Item) -> Handle {
        Handle(self.get_mut(actor).handles.insert(item) as u32)
    }

    /// The caller gets the item's counts.
    pub fn take(&mut self, actor: ActorId, handle: Handle) -> Item {
        self.get_mut(actor).handles.remove(handle.0 as usize)
    }

    pub fn take_all(&mut self, actor: ActorId) -> Slab<Item> {
        core::mem::take(&mut self.get_mut(actor).handles)
    }

    #[inline]
    pub fn handles(&self, actor: ActorId) -> &Slab<Item> {
        &self.get(actor).handles
    }

    pub fn placement(&mut self, actor: ActorId) -> &mut Placement {
        &mut self.get_mut(actor).placement
    }

    pub fn reported(&mut self, actor: ActorId) -> &mut Reported {
        &mut self.get_mut(actor).reported
    }

    pub fn sent_bytes(&self, caller: ActorId, callee: ActorId) -> Option<u64> {
        self.get(caller).sent_bytes.get(&callee).copied()
    }

    pub fn add_sent_bytes(&mut self, caller: ActorId, callee: ActorId, bytes: u64) {
        *self.get_mut(caller).sent_bytes.entry(callee).or_default() += bytes;
    }

    pub fn clear_sent_bytes(&mut self, caller: ActorId, callee: ActorId) {
        self.get_mut(caller).sent_bytes.remove(&callee);
    }
}
