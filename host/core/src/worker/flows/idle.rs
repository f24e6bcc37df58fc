//! Knowing that this worker can do nothing until it gets a message, and saying what its actors wait for.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::ToString;
use alloc::vec;
use alloc::vec::Vec;

use crate::actor_state::{ActorState, Awaited};
use crate::id::{ActorId, LaunchId, ObjectId, OpId};
use crate::message::ToCoordinator;
use crate::worker::Worker;
use crate::worker::manual::StreamWait;
use crate::worker::state::ops::About;
use crate::worker::value::Item;

impl Worker {
    /// Nothing has happened for a while. Saying so only then keeps it off the path of a busy run.
    pub fn handle_idle_timeout(&mut self) {
        if self.idleness.needs_report() && self.is_idle() {
            let seen = self.idleness.report();
            self.cx.send(ToCoordinator::Idle { seen, exchanged: self.peers.exchanged() });
        }
    }

    /// Whether the actor's guest is in a call, and not in a wait.
    fn can_run(&self, actor: ActorId) -> bool {
        self.calls.running(actor).is_some() && !self.is_waiting(actor)
    }

    fn is_idle(&self) -> bool {
        !self.cx.has_actions()
            && !self.manual.has_dirty_streams()
            && !self.actors.ids().any(|actor| self.can_run(actor))
            && !self.streams.is_device_busy()
            && !self.ops.has_awaited_timer()
    }

    pub(super) fn actor_states(&self) -> Vec<ActorState> {
        let mut states = BTreeMap::from_iter(self.actors.ids().map(|actor| (actor, self.state_of(actor))));
        for queued in self.calls.iter() {
            let call = &queued.call;
            let state = states.get_mut(&call.target.id).expect("a dead actor has no calls");
            state.queued += 1;
            state.owes.extend(call.results().map(|result| (result, call.label().into())));
            state.holds.extend(call.named());
            if state.running.is_none() {
                state
                    .awaits
                    .extend(call.needs().filter(|&object| self.store.lacks_outcome(object)).map(Awaited::Object));
                state.awaits.extend(queued.fetches().into_iter().filter_map(|op| self.awaited(op)));
            }
        }
        states.into_values().collect()
    }

    /// Apart from its queued calls.
    fn state_of(&self, actor: ActorId) -> ActorState {
        let owes = self.calls.begun(actor).flat_map(|call| call.results().map(|result| (result, call.label().into())));
        ActorState {
            actor,
            running: self.calls.label(actor),
            awaits: self.awaited_by(actor),
            owes: owes.collect(),
            queued: 0,
            holds: self.refs_of(actor),
            gated: self.streams.is_gated(actor),
            launches: self.groups.launches_of(actor),
        }
    }

    fn awaited_by(&self, actor: ActorId) -> Vec<Awaited> {
        if self.is_waiting(actor) {
            return self.awaited_in_wait(&self.ops.awaited_by(actor));
        }
        if !self.actors.has_slots(actor) {
            return vec![Awaited::Slots(self.actors.slot_holders())];
        }
        if self.calls.running(actor).is_some() {
            return Vec::from_iter(self.ops.alarm(actor).map(|_| Awaited::Timer));
        }
        let mut awaited = Vec::new();
        for stream in self.manual.pending_streams(actor) {
            match self.stream_awaits(stream) {
                StreamWait::Op(op) => awaited.extend(self.awaited(op)),
                StreamWait::Other(other) => awaited.push(other),
            }
        }
        awaited
    }

    fn awaited_in_wait(&self, ops: &[OpId]) -> Vec<Awaited> {
        let mut awaited = Vec::new();
        let mut buffers = BTreeSet::new();
        for &op in ops.iter().filter(|&&op| !self.op_done(op)) {
            // Each `freed` of a buffer waits for the same objects.
            if let About::Freed(buffer) = self.ops[op].about
                && !buffers.insert(buffer)
            {
                continue;
            }
            awaited.extend(self.awaited(op));
        }
        awaited
    }

    /// What an op waits for, unless it has ended.
    fn awaited(&self, mut id: OpId) -> Option<Awaited> {
        if !self.ops.is_wanted(id) {
            return None;
        }
        loop {
            id = match self.ops.get(id).map(|op| op.about) {
                Some(About::Quiet(Some(inner))) => inner,
                Some(About::Event(stream)) => match self.stream_awaits(stream) {
                    StreamWait::Op(earlier) if earlier < id => earlier,
                    StreamWait::Op(_) => return Some(Awaited::Stream),
                    StreamWait::Other(other) => return Some(other),
                },
                _ => break,
            };
        }
        if let Some(fetch) = self.fetches.get(id) {
            return Some(match &fetch.object {
                None => Awaited::Object(fetch.id),
                Some(_) if fetch.transfers.is_empty() => Awaited::Memory,
                Some(object) => Awaited::Transfer(object.maker.id),
            });
        }
        Some(match self.ops.get(id)?.about {
            About::Memory => Awaited::Memory,
            About::Stream => Awaited::Stream,
            About::Timer(_) => Awaited::Timer,
            About::Freed(buffer) => Awaited::Freed(self.store.objects_in(buffer)),
            About::Commit(plan) => {
                Awaited::Commit(self.plans[plan].group, self.plans[plan].side.committed_at.to_string())
            }
            About::Launch(launch) => self.launch_awaits(launch),
            About::Gate => Awaited::Gate,
            About::NextCall => Awaited::NextCall,
            About::Notification => Awaited::Notification,
            About::Signal { key, value } => self.manual.signal_awaited(self.ops[id].actor, key, value, id)?,
            About::Fetch | About::Argument(_) | About::Quiet(_) | About::Event(_) => return None,
        })
    }

    pub(in crate::worker) fn launch_awaits(&self, id: LaunchId) -> Awaited {
        let Some(launch) = self.launches.get(id).filter(|launch| launch.has_begun()) else { return Awaited::Stream };
        let (peer, place) = (launch.awaited_peer(), &launch.site.place);
        if self.plans[launch.plan].side.collectives.is_empty() {
            return peer.map_or(Awaited::Stream, |peer| Awaited::Launch(peer, place.to_string()));
        }
        Awaited::Collective { group: id.group, number: id.number, call: format!("{} ({place})", launch.verb), peer }
    }

    fn refs_of(&self, actor: ActorId) -> Vec<ObjectId> {
        let mut refs = BTreeSet::new();
        for (_, item) in self.actors.handles(actor) {
            match item {
                Item::Ref(object) => _ = refs.insert(*object),
                Item::Value(value) => refs.extend(&value.refs),
                Item::Call(call) => refs.extend(call.held().flat_map(|value| &value.refs)),
                Item::Op(op) => refs.extend(self.ops[*op].value().iter().flat_map(|value| &value.refs)),
                Item::Tensor(_) | Item::Actor(_) | Item::Gate(_) | Item::Stream(_) | Item::Plan(_) => {}
            }
        }
        refs.into_iter().collect()
    }
}
