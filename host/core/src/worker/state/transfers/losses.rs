//! What the loss of a peer does to the transfers from it and to it.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::{Incoming, Owner, Stage, Transfers};
use crate::Error;
use crate::fabric::Crossing;
use crate::id::{TransferId, WorkId, WorkerId};
use crate::work::TransportId;
use crate::worker::context::Context;

/// A half of a two-sided transfer with a lost peer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Half {
    pub work: WorkId,
    /// Otherwise it will never be ordered.
    pub is_on_device: bool,
}

impl Transfers {
    /// The transfers whose targets this peer may write by itself, even after an abort (rule 4).
    pub fn pushed_by(&self, peer: WorkerId) -> Vec<(TransferId, Owner)> {
        let is_pushed = |incoming: &Incoming| {
            matches!(incoming.stage, Stage::Running)
                && incoming.peer == peer
                && self.fabric.transport(incoming.transport).crossing == Crossing::Pushed
        };
        self.incoming.iter().filter(|(_, it)| is_pushed(it)).map(|(&id, it)| (id, it.owner)).collect()
    }

    /// Fails all that is under way from a peer, and aborts the one-sided reads. The caller must end the halves.
    pub fn lose(&mut self, lost: WorkerId, cause: &Error, cx: &mut Context) -> Vec<Half> {
        let sends = self.sends.iter().filter(|(_, (peer, _))| *peer == lost);
        let waiting = BTreeSet::from_iter(self.turns.remove(&lost).unwrap_or_default().waiting_sends());
        let mut halves = Vec::from_iter(sends.map(|(&work, _)| Half { work, is_on_device: !waiting.contains(&work) }));
        for id in Vec::from_iter(self.incoming.iter().filter(|(_, it)| it.peer == lost).map(|(&id, _)| id)) {
            let incoming = self.incoming.get_mut(&id).expect("it was just listed");
            let is_on_device = match incoming.stage {
                Stage::AwaitingOrder(_) => false,
                Stage::Running => true,
                // Its formulas may be reading the peer's pool, and end by themselves.
                Stage::Casting => {
                    incoming.loss = Some(cause.clone());
                    continue;
                }
                Stage::Waiting(_) | Stage::AwaitingSource(_) | Stage::Serving { .. } => continue,
            };
            incoming.loss = Some(cause.clone());
            if self.fabric.transport(incoming.transport).two_sided {
                halves.push(Half { work: incoming.work, is_on_device });
            } else {
                incoming.abort(cx);
            }
        }
        halves.sort();
        halves
    }

    /// The transports that must give back what they hold of a lost peer.
    pub fn unlink(&mut self, lost: WorkerId) -> Vec<TransportId> {
        self.linked.extract_if(.., |&(peer, _)| peer == lost).map(|(_, transport)| transport).collect()
    }
}
