//! What the launches of a group's members tell each other, and what becomes of a launch whose peer says no more.

use alloc::format;
use alloc::vec::Vec;

use super::launch::name_of;
use super::launch_transfers::transfer_of;
use crate::id::{ActorId, BufferId, LaunchId, TransferId, WorkerId};
use crate::limits::Limit;
use crate::message::peer::{Signal, ToPeer};
use crate::message::{Source, ToCoordinator, lost_member};
use crate::plan::{Direction, Task};
use crate::tensor::{Claims, Footprint, Layout};
use crate::trace::Probe;
use crate::worker::Worker;
use crate::worker::state::groups::{Failure, Heard};
use crate::worker::state::launches::Standing;
use crate::worker::state::transfers::Posting;
use crate::worker::value::Tensor;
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

    pub(in crate::worker) fn receive_signal(&mut self, id: LaunchId, heard: Heard) {
        if self.launches.get(id).is_some() {
            self.hear(id, heard);
            return self.advance_launch(id);
        }
        let Some(membership) = self.groups.get_mut(id.actor, id.group) else {
            let cause = self.actors.cause_of_death(id.actor).expect("only death takes a member out of its group");
            let cause = cause.clone();
            return self.turn_away(id, &heard, |_| Signal::Failed(lost_member("a member", &cause)));
        };
        if let Some(failure) = membership.failure.clone() {
            return self.turn_away(id, &heard, |_| Signal::Failed(failure.cause));
        }
        if id.number < membership.launches {
            // Had it been the same plan, it would have waited for this peer, or told it of its failure.
            return self.turn_away(id, &heard, |worker| Signal::Mismatched(worker.mismatch(id)));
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

    /// Fails a peer's launch that nothing here will meet.
    pub(super) fn turn_away(&mut self, id: LaunchId, heard: &Heard, answer: impl FnOnce(&Self) -> Signal) {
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
    pub(super) fn hear(&mut self, id: LaunchId, heard: Heard) {
        let Some(heard) = self.screen(id, heard) else { return };
        let launch = &mut self.launches[id];
        let Some(peer) = launch.program.position_of(heard.from) else {
            return self.turn_away(id, &heard, |worker| Signal::Mismatched(worker.mismatch(id)));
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
    fn screen(&mut self, id: LaunchId, heard: Heard) -> Option<Heard> {
        let launch = &mut self.launches[id];
        if launch.standing == Standing::Planned {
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
        match (launch.standing, &heard.signal) {
            (Standing::Compiling, Signal::Failed(cause)) => self.fail_launch(id, cause.clone()),
            (Standing::Compiling, _) => launch.unheard.push(heard),
            (Standing::Tentative, _) if is_foreign => {
                self.turn_away(id, &heard, |_| Signal::Withdrawn);
                self.withdraw_launch(id);
            }
            _ if is_foreign => {}
            _ => return Some(heard),
        }
        None
    }

    /// Also gives the transfer's position at its receiver.
    pub(super) fn prepare_planned_send(
        &mut self,
        id: LaunchId,
        position: u32,
        name: TransferId,
        to: WorkerId,
    ) -> (Posting, u32) {
        let planned = &self.launches[id].program.transfers[position as usize];
        let Direction::Outgoing(far) = planned.direction else { unreachable!("only a source is asked to send") };
        (self.prepare_send(Source::Launch(id, position), transfer_of(planned, name, to)), far.transfer)
    }

    /// Fails the launches that still need a worker which is silent or lost.
    pub(super) fn fail_launches_with(&mut self, worker: WorkerId, cause: &Error) {
        for id in self.launches.ids() {
            let launch = &self.launches[id];
            if launch.peers_on(worker).into_iter().any(|peer| launch.needs(peer)) {
                self.fail_launch(id, self.about_launch(id, cause.clone()));
                self.advance_launch(id);
            }
        }
    }

    /// Only a worker that is lost is known to read no more (rule 4).
    pub(super) fn release_launches_from(&mut self, lost: WorkerId) {
        for id in self.launches.ids() {
            for peer in self.launches[id].peers_on(lost) {
                self.launches[id].release_peer(peer);
            }
            self.advance_launch(id);
        }
    }

    /// The views that one of a launch's transfers writes.
    pub(super) fn targets_of_planned(&self, id: LaunchId, position: u32) -> Vec<(BufferId, Layout)> {
        let launch = &self.launches[id];
        let planned = &launch.program.transfers[position as usize];
        let mut written = Claims::default();
        if let Task::Nccl(collective) = &planned.task {
            written.add(Footprint::of_range(collective.output.clone()));
        }
        for copy_plan in &planned.copy_plans {
            written.add(Footprint::of_source(&copy_plan.reversed()));
        }
        let is_written = |it: &&Tensor| it.memory == planned.to && written.meets(&Footprint::of(&it.layout));
        let mut targets = Vec::new();
        for scratch in self.plans[launch.plan].scratch.iter().filter(is_written) {
            targets.push((scratch.buffer().expect("scratch is local"), scratch.layout.clone()));
        }
        for (buffer, view) in self.plans[launch.plan].views() {
            if view.role.writes() && view.memory == planned.to && written.meets(&Footprint::of(&view.layout)) {
                targets.push((buffer, view.layout.clone()));
            }
        }
        targets
    }
}
