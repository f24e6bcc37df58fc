//! Who sends to whom when many workers want the same large tensors.
//!
//! Each source serves one worker at a time, and a receiver becomes a source for those that still wait. So the
//! copies double with each round, and the maker's link carries only a logarithmic number of them.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::outbox::Outbox;
use crate::id::{TransferId, WorkerId};
use crate::message::{ObjectRequest, Replica, ToWorker};
use crate::trace::Probe;

/// The transfer that made a replica, or `None` for the maker.
type SourceId = Option<TransferId>;

#[derive(Debug, Default)]
struct SourceState {
    replica: Option<Arc<Replica>>,
    /// The transfers from it that have not ended.
    readers: usize,
    /// Those of them that take up its link, which all go to one worker. A stalled worker's do not.
    active: usize,
}

/// The transfers for one request.
#[derive(Debug, Default)]
struct BroadcastGroup {
    waiting: VecDeque<TransferId>,
    sources: BTreeMap<SourceId, SourceState>,
    /// The sources with no active transfer.
    idle: BTreeSet<SourceId>,
    /// The worker that the maker sends to, or did last.
    makers_receiver: Option<WorkerId>,
    /// The transfers under way that have not been asked to keep their copies.
    unasked: BTreeSet<TransferId>,
    receivers: usize,
}

#[derive(Debug)]
struct Receiver {
    worker: WorkerId,
    request: Arc<ObjectRequest>,
    /// Once it has one, with whether it is active there.
    source: Option<(SourceId, bool)>,
}

#[derive(Debug, Default)]
pub(super) struct Relays {
    groups: BTreeMap<Arc<ObjectRequest>, BroadcastGroup>,
    receivers: BTreeMap<TransferId, Receiver>,
    /// The workers that are stalled or lost. They get no new work, and hold up nobody else's.
    silent: BTreeSet<WorkerId>,
}

impl Relays {
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn request_source(&mut self, worker: WorkerId, transfer: TransferId, request: ObjectRequest, out: &mut Outbox) {
        let request = self.groups.get_key_value(&request).map_or_else(|| Arc::new(request), |(known, _)| known.clone());
        let group = self.groups.entry(request.clone()).or_insert_with(|| BroadcastGroup {
            sources: [(None, SourceState::default())].into(),
            idle: [None].into(),
            ..BroadcastGroup::default()
        });
        group.receivers += 1;
        self.receivers.insert(transfer, Receiver { worker, request: request.clone(), source: None });
        // A worker's further transfers would gain nothing by waiting for its first, unless others wait as well.
        if group.makers_receiver == Some(worker) && group.waiting.is_empty() {
            self.assign(transfer, None, out);
        } else {
            group.waiting.push_back(transfer);
            self.dispatch(&request, out);
        }
    }

    /// A transfer has ended or been given up. With a replica, its worker keeps that until it is told to drop it.
    pub fn transfer_ended(&mut self, transfer: TransferId, replica: Option<Arc<Replica>>, out: &mut Outbox) {
        self.deactivate(transfer);
        let Receiver { request, source, .. } = self.receivers.remove(&transfer).expect("a transfer ends once");
        let group = self.groups.get_mut(&request).expect("a group outlives its transfers");
        group.receivers -= 1;
        group.unasked.remove(&transfer);
        match source {
            Some((source, _)) => {
                group.source(source).readers -= 1;
                group.review(source);
            }
            None => group.waiting.retain(|waiting| *waiting != transfer),
        }
        if replica.is_some() {
            group.sources.insert(Some(transfer), SourceState { replica, ..SourceState::default() });
            group.idle.insert(Some(transfer));
        }
        self.dispatch(&request, out);
    }

    pub fn stall(&mut self, worker: WorkerId, out: &mut Outbox) {
        self.silent.insert(worker);
        for transfer in self.transfers_of(worker) {
            self.deactivate(transfer);
            self.dispatch(&self.receivers[&transfer].request.clone(), out);
        }
    }

    pub fn resume(&mut self, worker: WorkerId) {
        self.silent.remove(&worker);
    }

    /// The readers of its replicas end their transfers by themselves.
    pub fn lose(&mut self, worker: WorkerId, out: &mut Outbox) {
        self.silent.insert(worker);
        for transfer in self.transfers_of(worker) {
            self.transfer_ended(transfer, None, out);
        }
    }

    fn transfers_of(&self, worker: WorkerId) -> Vec<TransferId> {
        self.receivers.iter().filter(|(_, receiver)| receiver.worker == worker).map(|(&transfer, _)| transfer).collect()
    }

    /// Lets a transfer's source serve others.
    fn deactivate(&mut self, transfer: TransferId) {
        if let Some(Receiver { request, source: Some((source, active @ true)), .. }) = self.receivers.get_mut(&transfer)
        {
            let group = self.groups.get_mut(request).expect("a group outlives its transfers");
            *active = false;
            group.source(*source).active -= 1;
            group.review(*source);
        }
    }

    /// Gives each idle source a transfer, or else lets it go.
    fn dispatch(&mut self, request: &ObjectRequest, out: &mut Outbox) {
        let mut maker_is_idle = false;
        loop {
            let group = self.groups.get_mut(request).expect("a group outlives its transfers");
            let Some(id) = group.idle.pop_first() else { break };
            let source = &group.sources[&id];
            let holder = source.replica.as_ref().map(|replica| replica.worker);
            let usable = holder.is_none_or(|holder| !self.silent.contains(&holder));
            match (group.waiting.pop_front_if(|_| usable), id.zip(holder)) {
                (Some(transfer), _) => self.assign(transfer, id, out),
                (None, None) => maker_is_idle = true,
                (None, Some((replica, holder))) if source.readers == 0 => {
                    group.sources.remove(&id);
                    out.send(holder, ToWorker::DropReplica(replica));
                }
                // A stalled reader may yet read it (rule 2).
                (None, Some(_)) => {}
            }
        }
        let group = self.groups.get_mut(request).expect("a group outlives its transfers");
        if maker_is_idle {
            group.idle.insert(None);
        }
        if !group.waiting.is_empty() {
            for transfer in core::mem::take(&mut group.unasked) {
                out.send(self.receivers[&transfer].worker, ToWorker::KeepReplica(transfer));
            }
        } else if group.receivers == 0 {
            self.groups.remove(request);
        }
    }

    fn assign(&mut self, transfer: TransferId, id: SourceId, out: &mut Outbox) {
        let receiver = self.receivers.get_mut(&transfer).expect("a transfer that waits has not ended");
        let group = self.groups.get_mut(&receiver.request).expect("a group outlives its transfers");
        let active = !self.silent.contains(&receiver.worker);
        // A replica's own fetch would have to wait for a stalled reader, and the maker need not.
        if !active {
            group.idle.insert(id);
        }
        let id = id.filter(|_| active);
        receiver.source = Some((id, active));
        group.unasked.insert(transfer);
        if id.is_none() && active {
            group.makers_receiver = Some(receiver.worker);
        }
        let source = group.source(id);
        source.readers += 1;
        source.active += usize::from(active);
        out.send(receiver.worker, ToWorker::Source(transfer, source.replica.clone()));
        if source.active == 0 {
            group.idle.insert(id);
        } else {
            group.idle.remove(&id);
        }
        if id.is_some() {
            out.probe(Probe::Relayed);
        }
    }
}

impl BroadcastGroup {
    fn review(&mut self, id: SourceId) {
        if self.sources[&id].active == 0 {
            self.idle.insert(id);
        }
    }

    fn source(&mut self, id: SourceId) -> &mut SourceState {
        self.sources.get_mut(&id).expect("a source outlives its readers")
    }
}
