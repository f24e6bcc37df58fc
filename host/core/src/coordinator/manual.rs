//! The coordinator's small part in the manual level: it introduces workers to each other, tells them when a peer
//! dies, and at the end finds the sends and receives that had no partner.

use alloc::vec::Vec;

use super::Coordinator;
use crate::id::{ActorId, WorkerId};
use crate::message::{ToWorker, run_over};
use crate::order::Clock;

impl Coordinator {
    pub(super) fn connect(&mut self, from: WorkerId, actor: ActorId, peer: ActorId) {
        self.actors.instance_mut(actor).connected = true;
        let instance = self.actors.instance_mut(peer);
        let route = instance.death.clone().map_or(Ok(instance.address.worker), Err);
        if let Ok(to) = route {
            instance.connected_peers.push((from, actor));
            self.link(from, to);
        }
        self.out.send(from, ToWorker::Route { actor, peer, route });
    }

    /// Has two workers open a link of their own, unless they have one.
    pub(super) fn link(&mut self, one: WorkerId, other: WorkerId) {
        if one != other && self.linked.insert((one.min(other), one.max(other))) {
            self.out.send(other, ToWorker::OpenLink(one));
            self.out.send(one, ToWorker::OpenLink(other));
        }
    }

    pub(super) fn tell_connected_peers(&mut self, peer: ActorId) {
        let instance = self.actors.instance_mut(peer);
        let cause = instance.death.clone().expect("the actor has died");
        for (worker, actor) in core::mem::take(&mut instance.connected_peers) {
            self.out.send(worker, ToWorker::Route { actor, peer, route: Err(cause.clone()) });
        }
    }

    /// A clock by which these actors have stopped. Those that never reached another's memory need no entry.
    pub(super) fn stop_clock(&self, actors: impl IntoIterator<Item = ActorId>) -> Clock {
        let mut clock = Clock::default();
        for actor in actors.into_iter().filter(|actor| self.actors.instances[actor].connected) {
            clock.stop(actor);
        }
        clock
    }

    pub(super) fn find_unmatched(&mut self) {
        let mut unmatched = Vec::new();
        for (&(actor, peer), own) in &self.tally.channel_counts {
            // A peer that died has an excuse.
            if self.actors.instances[&peer].death != Some(run_over()) {
                continue;
            }
            let [sends, recvs] = own.counts;
            let [their_sends, their_recvs] =
                self.tally.channel_counts.get(&(peer, actor)).map_or([0; 2], |it| it.counts);
            let [last_send, last_recv] = &own.last;
            if sends > their_recvs {
                unmatched.extend(last_send.clone());
            }
            if recvs > their_sends {
                unmatched.extend(last_recv.clone());
            }
        }
        for finding in unmatched {
            self.tally.find(finding);
        }
    }
}
