//! The messages that go straight from worker to worker.

use alloc::vec::Vec;

use crate::id::WorkerId;
use crate::message::peer::ToPeer;
use crate::message::{Death, ToCoordinator};
use crate::worker::state::groups::PeerSignal;
use crate::worker::{Action, Worker};

impl Worker {
    pub(in crate::worker) fn send_to_peer(&mut self, peer: WorkerId, message: ToPeer) {
        if peer == self.config.id {
            self.peers.send_to_self(message);
        } else if self.prepare_to_send(peer) {
            self.cx.push(Action::SendToPeer(peer, message));
        }
    }

    /// Returns false for a peer that is lost.
    pub(in crate::worker) fn prepare_to_send(&mut self, peer: WorkerId) -> bool {
        self.peers.prepare_send(peer, || self.deaths.take_news_for(peer), &mut self.cx)
    }

    /// What a lost peer had still to say is dropped: all that waited for it has failed.
    pub fn handle_peer_message(&mut self, peer: WorkerId, message: ToPeer) {
        let is_accepted = self.peers.accept(peer);
        if is_accepted {
            self.idleness.note_peer_message();
            self.receive_from_peer(peer, message);
        }
    }

    pub(in crate::worker) fn receive_from_peer(&mut self, peer: WorkerId, message: ToPeer) {
        match message {
            ToPeer::Signal { from, to, signal } => self.receive_signal(to, PeerSignal { worker: peer, from, signal }),
            ToPeer::Turn => self.take_turn(peer, None),
            ToPeer::Offer(envelope, loan, clock) => self.receive_offer(peer, envelope, loan, clock),
            ToPeer::Withdraw(envelope, cause) => self.withdraw_offer(envelope, cause),
            ToPeer::RemoteAccess(request) => self.serve_remote_access(peer, *request),
            ToPeer::Lend(stream, loan) => self.receive_loan(peer, stream, loan),
            ToPeer::Return { loan, outcome, two_sided } => {
                if two_sided {
                    self.expect_loan_send(loan);
                }
                self.receive_returned_loan(loan, outcome);
            }
            ToPeer::Speculation(news) => self.judge_speculation(peer, *news),
            ToPeer::SpeculationJudged => self.receive_judgement(peer),
            ToPeer::ChangeSignal(request) => self.serve_signal(peer, *request),
            ToPeer::SignalChanged(stream, outcome) => self.end_signal_change(stream, outcome),
            ToPeer::Deaths(deaths) => self.hear_of_deaths(deaths),
            ToPeer::Stop { explain } => self.report_final_state(explain),
        }
    }

    /// The dead actor's own worker has told the coordinator, but what this one says next could get there first.
    fn hear_of_deaths(&mut self, deaths: Vec<Death>) {
        for death in deaths {
            let is_news = self.deaths.hear(death.clone());
            if is_news {
                self.cx.send(ToCoordinator::HeardOf(death));
            }
        }
    }
}
