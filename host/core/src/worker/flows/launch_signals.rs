//! What the launches of a group's members tell each other.

use alloc::format;

use super::launch::name_of;
use crate::id::{ActorId, LaunchId, WorkerId};
use crate::limits::Limit;
use crate::message::peer::{Signal, ToPeer};
use crate::message::{ToCoordinator, lost_member};
use crate::plan::Direction;
use crate::trace::Probe;
use crate::worker::Worker;
use crate::worker::state::groups::{Failure, PeerSignal};
use crate::worker::state::launches::Origin;
use crate::worker::state::transfers::Posting;
use crate::{Error, Kind};

impl Worker {
    pub(super) fn signal(&mut self, from: LaunchId, worker: WorkerId, actor: ActorId, signal: Signal) {
        self.send_to_peer(worker, ToPeer::Signal { from: from.actor, to: LaunchId { actor, ..from }, signal });
    }

    /// `peer` is a position in the launch's program.
    pub(super) fn signal_peer(&mut self, from: LaunchId, peer: u32, signal: Signal) {
        let peer = &self.launches[from].program.peers[peer as usize];
        self.signal(from, peer.worker, peer.actor, signal);
    }

    pub(in crate::worker) fn receive_signal(&mut self, id: LaunchId, heard: PeerSignal) {
        if self.launches.get(id).is_some() {
            self.apply_signal(id, heard);
            return self.advance_launch(id);
        }
        let Some(membership) = self.groups.get_mut(id.actor, id.group) else {
            let cause = self.actors.cause_of_death(id.actor).expect("only death takes a member out of its group");
            let cause = cause.clone();
            return self.reject_peer(id, &heard, |_| Signal::Failed(lost_member("a member", &cause)));
        };
        if let Some(failure) = membership.failure.clone() {
            return self.reject_peer(id, &heard, |_| Signal::Failed(failure.cause));
        }
        if id.number < membership.launches {
            // Had it been the same plan, it would have waited for this peer, or told it of its failure.
            return self.reject_peer(id, &heard, |worker| Signal::Mismatched(worker.mismatch(id)));
        }

        let (worker, from) = (heard.worker, heard.from);
        let failure = if let Signal::Failed(cause) = &heard.signal { Some(cause.clone()) } else { None };
        membership.early.entry(id.number).or_default().push(heard);
        let room = self.config.limits.check(Limit::PendingOps, "launches ahead of one member", membership.early.len());
        if let Some(cause) = failure {
            // The launch is bound to fail, so the peer need not wait for it to be made.
            self.cx.probe(Probe::LaunchFailedEarly);
            self.signal(id, worker, from, Signal::Failed(cause));
        }
        if let Err(cause) = room {
            self.cx.send(ToCoordinator::LeaveGroup(id.group, id.actor, cause.clone()));
            self.fail_group(id.actor, id.group, Failure { rank: None, cause });
        }
    }

    /// Answers a peer's launch that has begun, and that no launch here will meet.
    pub(super) fn reject_peer(&mut self, id: LaunchId, heard: &PeerSignal, answer: impl FnOnce(&Self) -> Signal) {
        if let Signal::Begun(..) = heard.signal {
            self.signal(id, heard.worker, heard.from, answer(self));
        }
    }

    fn mismatch(&self, id: LaunchId) -> Error {
        let own = match self.launches.get(id) {
            Some(launch) => name_of(launch),
            None => format!("{}'s launch", self.address(id.actor).name),
        };
        Kind::Mismatch.error(format!("{own}, number {} on its group, is of another plan than its peer's", id.number))
    }

    /// The caller must advance the launch.
    pub(super) fn apply_signal(&mut self, id: LaunchId, heard: PeerSignal) {
        let Some(heard) = self.filter_other_programs(id, heard) else { return };
        let launch = &mut self.launches[id];
        let Some(peer) = launch.program.position_of(heard.from) else {
            return self.reject_peer(id, &heard, |worker| Signal::Mismatched(worker.mismatch(id)));
        };
        match heard.signal {
            Signal::Begun(plan, ..) if plan != launch.program.number => {
                launch.note_mismatch(peer);
                self.fail_launch(id, self.mismatch(id));
            }
            Signal::Begun(_, clock, bytes) => launch.peer_has_begun(peer, &clock, bytes),
            // It may be of another plan.
            Signal::Offer(..) if launch.failure().is_some() => {}
            Signal::Offer(transfer, known) => {
                launch.peers_clock.join(&known);
                launch.count_down(transfer);
            }
            Signal::Withdrawn => {
                launch.release_peer(peer);
                self.fail_launch(id, self.mismatch(id));
            }
            Signal::Taken(transfer) => launch.end(transfer),
            Signal::Failed(cause) => {
                launch.release_peer(peer);
                self.fail_launch(id, cause);
            }
            Signal::Mismatched(cause) => {
                launch.release_peer(peer);
                let both = format!("{}, which is {}", cause.message(), name_of(launch));
                self.fail_launch(id, Kind::Mismatch.error(both));
            }
            Signal::AskTurn(position, transfer) => {
                let (send, at_receiver) = self.prepare_planned_send(id, position, transfer, heard.worker);
                self.post(send);
                self.signal_peer(id, peer, Signal::Turn(at_receiver, transfer));
            }
            Signal::Turn(position, transfer) => {
                let half = match launch.program.transfers[position as usize].direction {
                    Direction::Outgoing(_) => self.prepare_planned_send(id, position, transfer, heard.worker).0,
                    Direction::Incoming(_) | Direction::Local => Posting::Receive(transfer),
                };
                self.take_turn(heard.worker, Some(half));
            }
        }
    }

    /// Deals with what a direct call hears of other programs than its own, and gives back the rest.
    fn filter_other_programs(&mut self, id: LaunchId, heard: PeerSignal) -> Option<PeerSignal> {
        let launch = &mut self.launches[id];
        if launch.origin == Origin::Planned {
            return Some(heard);
        }
        let peer = launch.program.position_of(heard.from);
        let is_foreign = match heard.signal {
            Signal::Begun(number, ..) => peer.is_none() || number != launch.program.number,
            // A peer that has said that it failed may say this too, of the same program, once its launch has ended.
            Signal::Mismatched(_) => launch.failure().is_none(),
            Signal::Withdrawn => true,
            Signal::Offer(..) => !peer.is_some_and(|peer| launch.has_heard_from(peer)),
            _ => false,
        };
        match (launch.origin, &heard.signal) {
            (Origin::Compiling, Signal::Failed(cause)) => self.fail_launch(id, cause.clone()),
            (Origin::Compiling, _) => launch.early_signals.push(heard),
            (Origin::Tentative, _) if is_foreign => {
                self.reject_peer(id, &heard, |_| Signal::Withdrawn);
                self.withdraw_launch(id);
            }
            _ if is_foreign => {}
            _ => return Some(heard),
        }
        None
    }
}
