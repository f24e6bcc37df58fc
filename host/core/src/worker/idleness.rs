//! Knowing that this worker can do nothing until it gets a message, and saying what its actors wait for.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::Worker;
use super::handles::Item;
use super::lifecycle::Actor;
use super::ops::{About, Timer};
use super::streams::Progress;
use crate::actor_state::{ActorState, Awaited};
use crate::id::{ActorId, ObjectId, OpId};
use crate::message::ToCoordinator;

#[derive(Debug, Default)]
pub(super) struct Idleness {
    seen: u64,
    told: bool,
}

impl Idleness {
    pub fn note_message(&mut self) {
        self.seen += 1;
        self.note_news();
    }

    pub fn note_news(&mut self) {
        self.told = false;
    }
}

impl Worker {
    /// Nothing has happened for a while. Saying so only then keeps it off the path of a busy run.
    pub fn handle_idle_timeout(&mut self) {
        if !self.idleness.told && !self.stopping && self.is_idle() {
            self.idleness.told = true;
            let exchanged = self.manual.exchanged.iter().map(|(&peer, &counts)| (peer, counts)).collect();
            self.send(ToCoordinator::Idle { seen: self.idleness.seen, exchanged });
        }
    }

    fn is_idle(&self) -> bool {
        let matters = |timer: &Timer| match timer {
            Timer::Op(op) => {
                self.quiets.contains_key(op)
                    || self.ops.get(op).is_some_and(|op| op.listed > 0 || !op.streams.is_empty())
            }
            Timer::Wait(_) | Timer::Alarm(_) => true,
        };
        self.actions.is_empty()
            && self.manual.dirty.is_empty()
            && self.actors.values().all(|actor| actor.mailbox.running.is_none() || actor.is_waiting())
            && !self.works.values().any(|queued| matches!(queued.progress, Progress::Submitted))
            && !self.timers.iter().any(|(_, timer)| matters(timer))
    }

    pub(super) fn actor_states(&self) -> Vec<ActorState> {
        let actor_state = |actor: &Actor| {
            let running = actor.mailbox.running.as_ref().map(|running| &running.call);
            let actor_state = ActorState {
                actor: actor.address.id,
                running: running.map(|call| call.label().into()),
                awaits: self.awaited_by(actor),
                owes: Vec::from_iter(running.and_then(|call| Some((call.result?, call.label().into())))),
                queued: 0,
                holds: self.refs_of(actor),
                gated: actor.stream.is_gated(),
            };
            (actor.address.id, actor_state)
        };
        let mut actor_states: BTreeMap<ActorId, ActorState> = self.actors.values().map(actor_state).collect();
        for incoming in self.calls.values() {
            let actor_state = actor_states.get_mut(&incoming.call.target.id).expect("a dead actor has no calls");
            actor_state.queued += 1;
            actor_state.owes.extend(incoming.call.result.map(|result| (result, incoming.call.label().into())));
            actor_state.holds.extend(incoming.call.needs().chain(incoming.call.passes().iter().copied()));
            if actor_state.running.is_none() {
                let missing = |object: &ObjectId| self.refs.get(object).is_some_and(|held| held.outcome.is_none());
                actor_state.awaits.extend(incoming.call.needs().filter(missing).map(Awaited::Object));
                actor_state.awaits.extend(incoming.fetches().filter_map(|op| self.awaited(op)));
            }
        }
        actor_states.into_values().collect()
    }

    fn awaited_by(&self, actor: &Actor) -> Vec<Awaited> {
        match &actor.wait {
            Some(wait) if actor.is_waiting() => {
                // Each `freed` of a buffer waits for the same objects.
                let mut buffers = BTreeSet::new();
                let is_new = |op: &&OpId| match self.ops[op].about {
                    About::Freed(buffer) => !self.op_done(**op) && buffers.insert(buffer),
                    _ => true,
                };
                wait.ops.iter().filter(is_new).filter_map(|&op| self.awaited(op)).collect()
            }
            _ if !actor.seated => Vec::from([Awaited::Slots(self.slots.holders.keys().copied().collect())]),
            _ if actor.mailbox.running.is_none() => {
                let awaited = |key| self.stream_awaits(key).map_or_else(Some, |op| self.awaited(op));
                self.pending_streams(actor.address.id).filter_map(awaited).collect()
            }
            _ => Vec::from_iter(actor.alarm.map(|_| Awaited::Timer)),
        }
    }

    /// What an op waits for, unless it has ended.
    fn awaited(&self, mut id: OpId) -> Option<Awaited> {
        self.ops.get(&id).filter(|_| !self.op_done(id))?;
        loop {
            id = match self.ops.get(&id).map(|op| op.about) {
                Some(About::Quiet(Some(inner))) => inner,
                Some(About::Event(stream)) => match self.stream_awaits(stream) {
                    Ok(earlier) if earlier < id => earlier,
                    other => return Some(other.err().unwrap_or(Awaited::Stream)),
                },
                _ => break,
            };
        }
        if let Some(fetch) = self.fetches.get(&id) {
            return Some(match &fetch.object {
                None => Awaited::Object(fetch.id),
                Some(_) if fetch.transfers.is_empty() => Awaited::Memory,
                Some(object) => Awaited::Transfer(object.maker.id),
            });
        }
        Some(match self.ops.get(&id)?.about {
            About::Memory => Awaited::Memory,
            About::Stream => Awaited::Stream,
            About::Timer(_) => Awaited::Timer,
            About::Freed(buffer) => {
                let sharing = self.made.iter().filter(|(_, made)| made.lies_in(buffer));
                Awaited::Freed(sharing.map(|(&object, _)| object).collect())
            }
            About::Gate => Awaited::Gate,
            About::Notification => Awaited::Notification,
            About::Fetch | About::Quiet(_) | About::Event(_) => return None,
        })
    }

    fn refs_of(&self, actor: &Actor) -> Vec<ObjectId> {
        let mut refs = BTreeSet::new();
        for (_, item) in &actor.handles {
            match item {
                Item::Ref(object) => drop(refs.insert(*object)),
                Item::Value(value) => refs.extend(&value.refs),
                Item::Call(call) => refs.extend(call.held().flat_map(|value| &value.refs)),
                Item::Op(op) => refs.extend(self.op_value(*op).iter().flat_map(|value| value.refs.clone())),
                Item::Tensor(_) | Item::Actor(_) | Item::Gate(_) | Item::Stream(_) => {}
            }
        }
        refs.into_iter().collect()
    }
}
