//! The coordinator's small part in the manual level: it introduces workers to each other, tells them when a peer
//! dies, and at the end finds the sends and receives that had no partner.

use alloc::vec::Vec;

use super::Coordinator;
use crate::id::{ActorId, WorkerId};
use crate::message::{ToWorker, run_over};
use crate::order::Clock;

impl Coordinator {
    pub(super) fn connect(&mut self, from: WorkerId, actor: ActorId, peer: ActorId) {
        self.actors.member(actor).connected = true;
        let member = self.actors.member(peer);
        let route = member.death.clone().map_or(Ok(member.address.worker), Err);
        if let Ok(to) = route {
            member.followers.push((from, actor));
            if to != from && self.met.insert((from.min(to), from.max(to))) {
                self.out.send(to, ToWorker::OpenLink(from));
                self.out.send(from, ToWorker::OpenLink(to));
            }
        }
        self.out.send(from, ToWorker::Route { actor, peer, route });
    }

    pub(super) fn tell_followers(&mut self, peer: ActorId) {
        let member = self.actors.member(peer);
        let cause = member.death.clone().expect("the actor has died");
        for (worker, actor) in core::mem::take(&mut member.followers) {
            self.out.send(worker, ToWorker::Route { actor, peer, route: Err(cause.clone()) });
        }
    }

    /// A clock by which these actors have stopped. Those that never reached another's memory need no entry.
    pub(super) fn stop_clock(&self, actors: impl IntoIterator<Item = ActorId>) -> Clock {
        let mut clock = Clock::default();
        actors.into_iter().filter(|actor| self.actors.members[actor].connected).for_each(|actor| clock.stop(actor));
        clock
    }

    pub(super) fn find_unmatched(&mut self) {
        let mut unmatched = Vec::new();
        for (&(actor, peer), ends) in &self.tally.ends {
            let theirs = self.tally.ends.get(&(peer, actor)).map_or([0; 2], |ends| ends.counts);
            // A peer that died has an excuse.
            if self.actors.members[&peer].death == Some(run_over()) {
                let lacking = [ends.counts[0] > theirs[1], ends.counts[1] > theirs[0]];
                unmatched
                    .extend(ends.last.iter().zip(lacking).filter_map(|(last, lacks)| last.clone().filter(|_| lacks)));
            }
        }
        unmatched.into_iter().for_each(|finding| self.tally.find(finding));
    }
}
