//! The order of a pair's two-sided transfers, once plans have some that the coordinator never sees (rule 1).
//!
//! The lesser worker of the pair *leads*: it posts each of its halves at once, and tells the other that it has. The
//! other posts its halves in the order of those messages, whether they are for a launch or came from the coordinator.
//! A transport that needs one order across pairs takes no part.

use alloc::collections::VecDeque;

use super::{Submission, Transfers};
use crate::id::{TransferId, WorkId, WorkerId};
use crate::work::TransportId;

/// A half that is ready for the device.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "the two are equally common")]
pub enum Posting {
    Receive(TransferId),
    Send(Submission),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Orderer {
    Coordinator,
    ThisWorker,
    Peer,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// The coordinator has said that the leader orders. The leader's first turns can come before that.
    is_direct: bool,
    /// The coordinator's halves that have not had their turns.
    unordered: VecDeque<Posting>,
    /// What the leader has posted: a launch's half, or with `None` the coordinator's next.
    given: VecDeque<Option<Posting>>,
}

impl Turns {
    /// The sends that the device has not been given.
    pub fn waiting_sends(&self) -> impl Iterator<Item = WorkId> {
        self.unordered.iter().chain(self.given.iter().flatten()).filter_map(|posting| match posting {
            Posting::Send(send) => Some(send.id),
            Posting::Receive(_) => None,
        })
    }
}

impl Transfers {
    pub fn order_directly(&mut self, peer: WorkerId) {
        self.turns.entry(peer).or_default().is_direct = true;
    }

    pub fn orderer(&self, peer: WorkerId, transport: TransportId) -> Orderer {
        let is_direct = self.turns.get(&peer).is_some_and(|turns| turns.is_direct);
        if !is_direct || self.fabric.needs_one_order(transport) {
            Orderer::Coordinator
        } else if self.own < peer {
            Orderer::ThisWorker
        } else {
            Orderer::Peer
        }
    }

    /// Keeps a half from the coordinator until the leader gives it its turn.
    pub fn await_turn(&mut self, leader: WorkerId, posting: Posting) {
        self.turns.entry(leader).or_default().unordered.push_back(posting);
    }

    pub fn give_turn(&mut self, leader: WorkerId, posting: Option<Posting>) {
        self.turns.entry(leader).or_default().given.push_back(posting);
    }

    /// The next half whose turn has come.
    pub fn take_turn(&mut self, leader: WorkerId) -> Option<Posting> {
        let Turns { unordered, given, .. } = self.turns.get_mut(&leader)?;
        let next = given.pop_front_if(|next| next.is_some() || !unordered.is_empty())?;
        next.or_else(|| unordered.pop_front())
    }
}
