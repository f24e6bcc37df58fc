//! A receiver's part in a fan-out: it asks the coordinator for a source, and may then be one itself.
//!
//! Its fetch does not end while others read its copy, so its guest cannot change those bytes. A relay's trouble can
//! delay a fetch, whose transfer is then made again from the maker. It fails one only by stranding its targets.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::fetching::Goal;
use super::streams::{Progress, Purpose};
use super::transfers::{Batch, copy_plans};
use super::{Action, Worker};
use crate::id::{ObjectId, OpId, WorkId, WorkerId};
use crate::message::{ObjectRequest, Replica, ToCoordinator};
use crate::trace::Probe;
use crate::work::{Output, Transfer};

#[derive(Debug)]
struct Seeking {
    op: OpId,
    /// From the maker, until it has a source.
    passage: Option<Transfer>,
    relay: Option<WorkerId>,
    /// The relay was lost, so whatever the device says tells nothing of the bytes (rule 3).
    spoiled: bool,
    /// Others wait for a copy.
    wanted: bool,
}

/// A replica, which lasts until the coordinator has relieved it and its sends have ended.
#[derive(Debug)]
struct Kept {
    /// Stands for it among its fetch's transfers.
    marker: WorkId,
    uses: u64,
}

/// By transfer.
#[derive(Debug, Default)]
pub(super) struct Relaying {
    seeking: BTreeMap<WorkId, Seeking>,
    kept: BTreeMap<WorkId, Kept>,
}

impl Relaying {
    pub fn leftovers(&self) -> usize {
        self.seeking.len() + self.kept.len()
    }
}

impl Worker {
    /// Asks for a source, now that the targets are ready, unless the transfer was abandoned while it waited.
    pub(super) fn seek(&mut self, op: OpId, passage: Transfer) {
        let transfer = passage.id;
        let Some(queued) = self.works.get_mut(&transfer) else { return };
        queued.progress = Progress::Seeking;
        let fetch = &self.fetches[&op];
        let part = if let Goal::Bytes { part: Some(part), .. } = &fetch.goal { &part.tensors[..] } else { &[] };
        let request = ObjectRequest {
            object: fetch.id,
            part: part.iter().map(|view| (view.memory, view.layout.clone())).collect(),
        };
        let seeking = Seeking { op, passage: Some(passage), relay: None, spoiled: false, wanted: false };
        self.relaying.seeking.insert(transfer, seeking);
        self.send(ToCoordinator::RequestSource(transfer, request));
    }

    pub(super) fn sourced(&mut self, transfer: WorkId, replica: Option<&Replica>) {
        let Some(seeking) = self.relaying.seeking.get_mut(&transfer) else { return };
        let (fetch, direct) = (&self.fetches[&seeking.op], seeking.passage.take().expect("a transfer gets one source"));
        let (fabric, own) = (&self.config.fabric, (self.config.id, direct.to));
        // Two workers that both reach the maker need not reach each other.
        let usable = replica.filter(|replica| replica.worker != own.0 || replica.memory == own.1);
        let relayed = usable.and_then(|replica| {
            let transport = fabric.route((replica.worker, replica.memory), own, fetch.made().transport).ok()?;
            let copy_plans = copy_plans(fetch.pairs(&replica.layouts).map(|(source, target)| (source, &target.layout)));
            let passage = Transfer { peer: replica.worker, transport, from: replica.memory, copy_plans, ..direct };
            Some((ObjectId(replica.transfer.0), passage))
        });
        seeking.relay = relayed.as_ref().map(|(_, passage)| passage.peer);
        let (source, passage) = relayed.unwrap_or((fetch.id, direct));
        self.begin_transfer(source, passage);
    }

    pub(super) fn keep(&mut self, transfer: WorkId) {
        self.relaying.seeking.entry(transfer).and_modify(|seeking| seeking.wanted = true);
    }

    /// Tells the coordinator that a transfer has ended, if it knows of it. Returns whether another takes its place.
    pub(super) fn sought(&mut self, transfer: WorkId, succeeded: bool) -> bool {
        let Some(Seeking { op, relay, spoiled, wanted, .. }) = self.relaying.seeking.remove(&transfer) else {
            return false;
        };
        let fetch = &self.fetches[&op];
        let (actor, landed, goes_on) = (fetch.actor, succeeded && !spoiled, !fetch.abandoned);
        let replica = (wanted && landed && goes_on).then(|| {
            let layouts = fetch.targets.iter().map(|claim| claim.tensor.layout.clone()).collect();
            Arc::new(Replica { worker: self.config.id, transfer, memory: fetch.targets[0].tensor.memory, layouts })
        });
        if replica.is_some() {
            let marker = self.plan(Purpose::Replica { actor, op });
            self.relaying.kept.insert(transfer, Kept { marker, uses: 1 });
            self.fetches.entry(op).and_modify(|fetch| fetch.transfers.push(marker));
        }
        self.send(ToCoordinator::TransferEnded(transfer, replica));
        let again = relay.is_some() && !landed && goes_on;
        if again {
            self.probe(Probe::RelayFailed);
            let batches: Vec<Batch> = self.batches(op, &self.fetches[&op].sources()).expect("it was routed before");
            batches.into_iter().for_each(|batch| self.plan_transfer(op, batch, false));
        }
        again
    }

    /// Counts the start or the end of a use of a replica. Returns false if the id is not one's.
    pub(super) fn count_replica_use(&mut self, transfer: WorkId, change: i64) -> bool {
        let Some(kept) = self.relaying.kept.get_mut(&transfer) else { return false };
        kept.uses = kept.uses.strict_add_signed(change);
        if let Kept { marker, uses: 0 } = *kept {
            self.relaying.kept.remove(&transfer);
            self.handle_completion(marker, Ok(Output::Nothing));
        }
        true
    }

    pub(super) fn lose_relay(&mut self, lost: WorkerId) {
        for (transfer, seeking) in self.relaying.seeking.iter_mut().filter(|(_, it)| it.relay == Some(lost)) {
            seeking.spoiled = true;
            // Two-sided ones end with all the others of their pair.
            if self.works[transfer].purpose.partner().is_none() {
                self.actions.push_back(Action::Abort(*transfer));
            }
        }
    }
}
