//! Giving up on an op, in two steps (rule 4): its waiter is answered at once, and its memory is let go only when
//! the device has said that no byte can still move.

use alloc::vec::Vec;

use super::fetching::Fetch;
use super::ops::{About, Product};
use super::streams::{Progress, Purpose};
use super::{Action, Worker};
use crate::id::{ActorId, OpId, WorkerId};
use crate::trace::{Note, Probe};
use crate::work::{StreamId, Work};
use crate::{Error, Kind};

impl Worker {
    pub fn abort(&mut self, op: OpId) {
        let cause = Kind::Aborted.error("the op was aborted");
        self.abandon_fetch(op, &cause);
        self.cut_short(op, cause);
    }

    /// An op that ends when `op` has ended and none of its bytes can still move.
    pub fn quiet(&mut self, actor: ActorId, op: OpId) -> OpId {
        let watched = Some(op).filter(|op| !self.is_quiet(*op));
        let quiet = self.new_op(actor, About::Quiet(watched));
        if watched.is_some() {
            self.ops.entry(op).and_modify(|op| op.holders += 1);
            self.quiets.entry(op).or_default().insert(quiet);
        } else {
            self.pass_clock(op, quiet);
            self.finish_op(quiet, Ok(Product::Nothing));
        }
        quiet
    }

    pub(super) fn abandon_fetches(&mut self, which: impl Fn(&Fetch) -> bool, cause: &Error) {
        for op in Vec::from_iter(self.fetches.iter().filter(|(_, fetch)| which(fetch)).map(|(&op, _)| op)) {
            self.abandon_fetch(op, cause);
        }
    }

    /// Ends a fetch's op with `cause`, and the fetch itself as soon as that is safe. Other ops are left alone.
    pub(super) fn abandon_fetch(&mut self, op: OpId, cause: &Error) {
        let Some(fetch) = self.fetches.get_mut(&op).filter(|fetch| !fetch.abandoned) else { return };
        let (actor, object, transfers) = (fetch.actor, fetch.id, fetch.transfers.clone());
        if transfers.is_empty() {
            let probe = if fetch.object.is_none() { Probe::AbortBeforeObject } else { Probe::AbortBeforeMemory };
            self.probe(probe);
            self.note(|_| Note::Abandoned { actor, object, cause: cause.clone() });
            self.allocator.note_free();
            return self.end_fetch(op, Err(cause.clone()));
        }
        fetch.abandoned = true;
        self.parking.fail(op, cause);
        self.usage.withheld_bytes += fetch.bytes();
        self.usage.peak_withheld_bytes = self.usage.peak_withheld_bytes.max(self.usage.withheld_bytes);
        self.note(|_| Note::Abandoned { actor, object, cause: cause.clone() });
        self.cut_short(op, cause.clone());
        for transfer in transfers {
            let queued = &self.works[&transfer];
            match (&queued.progress, &queued.purpose) {
                // Others depend on it, and it ends with their transfers.
                (_, Purpose::Replica { .. }) => self.probe(Probe::AbortWhileRelaying),
                (Progress::Seeking, _) => {
                    self.probe(Probe::AbortWhileSeeking);
                    self.handle_completion(transfer, Err(cause.clone()));
                }
                (Progress::Held, _) => {
                    self.probe(Probe::AbortBehindStream);
                    self.handle_completion(transfer, Err(cause.clone()));
                }
                // Aborting it would take down every transfer of its pair, so it runs to its end and is discarded.
                (_, Purpose::Fetch { two_sided: true, .. }) => self.probe(Probe::AbortInFlight),
                _ => {
                    self.probe(Probe::AbortInFlight);
                    self.actions.push_back(Action::Abort(transfer));
                }
            }
        }
    }

    /// Gives up every transfer from a peer, and begins no more.
    pub(super) fn suspect_peer(&mut self, peer: WorkerId, cause: Error, probe: Probe) {
        let from_peer = |fetch: &Fetch| fetch.object.as_ref().is_some_and(|object| object.maker.worker == peer);
        let fetches = self.fetches.iter().filter(|(_, fetch)| from_peer(fetch) && !fetch.abandoned);
        for op in Vec::from_iter(fetches.map(|(&op, _)| op)) {
            self.probe(probe);
            self.abandon_fetch(op, &self.about_transfer(op, cause.clone()));
        }
        self.unreachable.insert(peer, cause);
    }

    pub(super) fn lose_peer(&mut self, peer: WorkerId, cause: Error) {
        self.suspect_peer(peer, cause.clone(), Probe::PeerLostInFlight);
        self.lose_relay(peer);
        self.lose_manual_peer(peer, &cause);
        self.actions.push_back(Action::CloseLink(peer));
        let halves = self.works.iter().filter(|(_, queued)| queued.purpose.partner() == Some(peer));
        for (id, ordered) in Vec::from_iter(halves.map(|(&id, it)| (id, matches!(it.progress, Progress::Submitted)))) {
            if ordered {
                self.actions.push_back(Action::Abort(id));
            } else {
                self.handle_completion(id, Err(cause.clone()));
            }
        }
        let links = self.linked.iter().filter(|link| link.0 == peer);
        for link @ (_, transport) in Vec::from_iter(links.copied()) {
            self.linked.remove(&link);
            self.submit(StreamId::Link(peer, transport), Work::Unmap { peer, transport }, Purpose::Unmap(peer));
            self.actions.extend([StreamId::Link(peer, transport), StreamId::Inbound(peer)].map(Action::Close));
        }
    }
}
