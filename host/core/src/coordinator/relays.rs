//! Who sends to whom when many workers want the same large tensors.
//!
//! Their fetches are a *swarm*, and come in chunks. The maker and each fetch serve one worker at a time, and each fetch
//! takes one chunk at a time: the rarest that an idle source has. So a receiver passes chunks on while it takes others.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::outbox::Outbox;
use crate::id::{OpId, TransferId, WorkerId};
use crate::message::{ChunkRequest, MOST_CHUNKS, ObjectRequest, Replica, ToWorker};
use crate::trace::Probe;

/// A bit for each chunk.
type Chunks = u64;

fn each(chunks: Chunks) -> impl Iterator<Item = usize> {
    (0..MOST_CHUNKS).filter(move |chunk| chunks >> chunk & 1 == 1)
}

/// One fetch.
#[derive(Debug)]
struct Member {
    worker: WorkerId,
    /// Among the swarm's.
    arrival: u64,
    /// The transfers that wait for sources, by chunk, and their set.
    waiting: BTreeMap<usize, TransferId>,
    wants: Chunks,
    /// Its copies, each with the transfers from it that have not ended, and their set.
    replicas: BTreeMap<usize, (Arc<Replica>, usize)>,
    has: Chunks,
    /// The active transfers from it and to it. Those of a stalled worker take up no link.
    sending: usize,
    receiving: usize,
    /// Its transfers that have not ended, and those that it has had sources for.
    open: usize,
    served: usize,
}

#[derive(Debug, Default)]
struct Swarm {
    members: BTreeMap<OpId, Member>,
    arrivals: u64,
    /// The maker's active transfers, which all go to one worker: the one that it sends to, or did last.
    maker_sending: usize,
    makers_receiver: Option<WorkerId>,
    /// Those that have copies and send none.
    idle_sources: BTreeSet<OpId>,
    /// Those that want chunks and take none, the least served first, since each is a link that is not used yet.
    idle_receivers: BTreeSet<(usize, u64, OpId)>,
    chunks: BTreeMap<usize, ChunkState>,
    /// The transfers that wait, in all and of each worker.
    waiting: usize,
    waiting_of: BTreeMap<WorkerId, usize>,
}

#[derive(Debug, Default)]
struct ChunkState {
    waiting: usize,
    served: usize,
    holders: BTreeSet<OpId>,
    /// The transfers under way that have not been asked to keep their copies, with their workers.
    unasked: BTreeMap<TransferId, WorkerId>,
}

#[derive(Debug)]
struct Receiver {
    worker: WorkerId,
    request: ChunkRequest,
    /// Once it has one, `None` for the maker, with whether it is active there.
    source: Option<(Option<OpId>, bool)>,
}

#[derive(Debug, Default)]
pub(super) struct Relays {
    swarms: BTreeMap<Arc<ObjectRequest>, Swarm>,
    receivers: BTreeMap<TransferId, Receiver>,
    /// The workers that are stalled or lost. They get no new work, and hold up nobody else's.
    silent: BTreeSet<WorkerId>,
}

impl Relays {
    pub fn len(&self) -> usize {
        self.swarms.len()
    }

    pub fn request_source(
        &mut self,
        worker: WorkerId,
        transfer: TransferId,
        mut request: ChunkRequest,
        out: &mut Outbox,
    ) {
        if let Some((known, _)) = self.swarms.get_key_value(&request.object) {
            request.object = known.clone();
        }
        let swarm = self.swarms.entry(request.object.clone()).or_default();
        swarm.add(worker, transfer, &request);
        // A worker's further transfers would gain nothing by waiting for its first, unless others wait as well.
        let is_alone = swarm.makers_receiver == Some(worker) && swarm.waiting == swarm.waiting_of[&worker];
        self.receivers.insert(transfer, Receiver { worker, request: request.clone(), source: None });
        if is_alone {
            self.assign(transfer, None, out);
        } else {
            self.dispatch(&request.object, out);
        }
    }

    /// A transfer has ended or been given up. With a replica, its worker keeps that until it is told to drop it.
    pub fn transfer_ended(&mut self, transfer: TransferId, replica: Option<Arc<Replica>>, out: &mut Outbox) {
        self.deactivate(transfer);
        let Receiver { request, source, .. } = self.receivers.remove(&transfer).expect("a transfer ends once");
        let ChunkRequest { object, fetch, chunk } = request;
        let swarm = self.swarms.get_mut(&object).expect("a swarm outlives its transfers");
        swarm.chunk(chunk).unasked.remove(&transfer);
        match source {
            Some((Some(holder), _)) => {
                swarm.change(holder, |holder| {
                    holder.replicas.get_mut(&chunk).expect("a copy outlives its readers").1 -= 1
                });
                swarm.drop_if_unwanted(holder, chunk, out);
            }
            Some((None, _)) => {}
            None => swarm.stop_waiting(fetch, chunk, out),
        }
        let is_kept = replica.is_some();
        swarm.change(fetch, |member| {
            member.open -= 1;
            member.replicas.extend(replica.map(|replica| (chunk, (replica, 0))));
            member.has |= Chunks::from(is_kept) << chunk;
        });
        if is_kept {
            swarm.chunk(chunk).holders.insert(fetch);
            swarm.drop_if_unwanted(fetch, chunk, out);
        }
        self.dispatch(&object, out);
    }

    pub fn stall(&mut self, worker: WorkerId, out: &mut Outbox) {
        self.silent.insert(worker);
        for transfer in self.transfers_of(worker) {
            self.deactivate(transfer);
            self.dispatch(&self.receivers[&transfer].request.object.clone(), out);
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

    /// Lets both ends of a transfer take others.
    fn deactivate(&mut self, transfer: TransferId) {
        if let Some(Receiver { request, source: Some((source, active @ true)), .. }) = self.receivers.get_mut(&transfer)
        {
            let swarm = self.swarms.get_mut(&request.object).expect("a swarm outlives its transfers");
            *active = false;
            swarm.change(request.fetch, |member| member.receiving -= 1);
            match *source {
                Some(holder) => swarm.change(holder, |holder| holder.sending -= 1),
                None => swarm.maker_sending -= 1,
            }
        }
    }

    /// Gives idle receivers to idle sources for as long as it can.
    fn dispatch(&mut self, request: &ObjectRequest, out: &mut Outbox) {
        while let Some((transfer, source)) = self.swarms[request].next_pair(&self.silent) {
            self.assign(transfer, source, out);
        }
        let swarm = self.swarms.get_mut(request).expect("a swarm outlives its transfers");
        for chunk in swarm.chunks.values_mut().filter(|chunk| chunk.waiting > 0) {
            for (transfer, worker) in core::mem::take(&mut chunk.unasked) {
                out.send(worker, ToWorker::KeepReplica(transfer));
            }
        }
        if swarm.members.is_empty() {
            self.swarms.remove(request);
        }
    }

    fn assign(&mut self, transfer: TransferId, source: Option<OpId>, out: &mut Outbox) {
        let receiver = self.receivers.get_mut(&transfer).expect("a transfer that waits has not ended");
        let ChunkRequest { ref object, fetch, chunk } = receiver.request;
        let swarm = self.swarms.get_mut(object).expect("a swarm outlives its transfers");
        let is_active = !self.silent.contains(&receiver.worker);
        receiver.source = Some((source, is_active));
        let mut replica = None;
        match source {
            Some(holder) => swarm.change(holder, |holder| {
                let (copy, readers) = holder.replicas.get_mut(&chunk).expect("a source has the chunk");
                replica = Some(copy.clone());
                *readers += 1;
                holder.sending += 1;
                out.probe(Probe::Relayed);
            }),
            None if is_active => {
                swarm.maker_sending += 1;
                swarm.makers_receiver = Some(receiver.worker);
            }
            None => {}
        }
        out.send(receiver.worker, ToWorker::Source(transfer, replica));
        swarm.change(fetch, |member| {
            member.receiving += usize::from(is_active);
            member.served += 1;
        });
        swarm.chunk(chunk).served += 1;
        swarm.chunk(chunk).unasked.insert(transfer, receiver.worker);
        swarm.stop_waiting(fetch, chunk, out);
    }
}

impl Swarm {
    fn chunk(&mut self, chunk: usize) -> &mut ChunkState {
        self.chunks.entry(chunk).or_default()
    }

    fn add(&mut self, worker: WorkerId, transfer: TransferId, &ChunkRequest { fetch, chunk, .. }: &ChunkRequest) {
        self.arrivals += 1;
        let (waiting, replicas) = Default::default();
        let (wants, has, sending, receiving, open, served) = Default::default();
        let new =
            Member { worker, arrival: self.arrivals, waiting, wants, replicas, has, sending, receiving, open, served };
        self.members.entry(fetch).or_insert(new);
        self.change(fetch, |member| {
            member.open += 1;
            member.waiting.insert(chunk, transfer);
            member.wants |= 1 << chunk;
        });
        self.chunk(chunk).waiting += 1;
        self.waiting += 1;
        *self.waiting_of.entry(worker).or_default() += 1;
    }

    /// Keeps the sets of idle members right, and forgets one that is done.
    fn change(&mut self, fetch: OpId, change: impl FnOnce(&mut Member)) {
        let member = self.members.get_mut(&fetch).expect("a member outlives its transfers and its copies");
        self.idle_sources.remove(&fetch);
        self.idle_receivers.remove(&(member.served, member.arrival, fetch));
        change(member);
        if member.has != 0 && member.sending == 0 {
            self.idle_sources.insert(fetch);
        }
        if member.wants != 0 && member.receiving == 0 {
            self.idle_receivers.insert((member.served, member.arrival, fetch));
        }
        if member.open == 0 && member.has == 0 {
            self.members.remove(&fetch);
        }
    }

    fn stop_waiting(&mut self, fetch: OpId, chunk: usize, out: &mut Outbox) {
        *self.waiting_of.entry(self.members[&fetch].worker).or_default() -= 1;
        self.waiting -= 1;
        self.change(fetch, |member| {
            member.waiting.remove(&chunk);
            member.wants &= !(1 << chunk);
        });
        let state = self.chunk(chunk);
        state.waiting -= 1;
        if state.waiting == 0 {
            for holder in state.holders.clone() {
                self.drop_if_unwanted(holder, chunk, out);
            }
        }
    }

    /// Even a stalled reader may yet read a copy (rule 2).
    fn drop_if_unwanted(&mut self, holder: OpId, chunk: usize, out: &mut Outbox) {
        let member = &self.members[&holder];
        let (replica, readers) = &member.replicas[&chunk];
        if *readers > 0 || self.chunks[&chunk].waiting > 0 {
            return;
        }
        out.send(member.worker, ToWorker::DropReplica(replica.transfer));
        self.chunk(chunk).holders.remove(&holder);
        self.change(holder, |member| {
            member.replicas.remove(&chunk);
            member.has &= !(1 << chunk);
        });
    }

    /// A transfer that can begin now, and its source.
    fn next_pair(&self, silent: &BTreeSet<WorkerId>) -> Option<(TransferId, Option<OpId>)> {
        let sources = self.idle_sources.iter().map(|fetch| (*fetch, &self.members[fetch]));
        let sources = sources.filter(|(_, member)| !silent.contains(&member.worker));
        let mut offered = None;
        for (.., fetch) in &self.idle_receivers {
            let receiver = &self.members[fetch];
            let rarest = |chunks: Chunks| each(chunks & receiver.wants).min_by_key(|chunk| self.chunks[chunk].served);
            // A replica's own fetch would have to wait for a stalled reader, and the maker need not.
            if self.maker_sending == 0 || silent.contains(&receiver.worker) {
                return Some((receiver.waiting[&rarest(Chunks::MAX)?], None));
            }
            let offered = *offered.get_or_insert_with(|| sources.clone().fold(0, |all, (_, member)| all | member.has));
            if let Some(chunk) = rarest(offered) {
                let (source, _) = sources.clone().find(|(_, member)| member.has >> chunk & 1 == 1)?;
                return Some((receiver.waiting[&chunk], Some(source)));
            }
        }
        None
    }
}
