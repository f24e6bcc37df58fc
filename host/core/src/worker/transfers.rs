//! Moving a fetch's bytes: by a read of the maker's pool, or by a send and a receive that the coordinator orders.

use alloc::format;
use alloc::vec::Vec;

use super::Worker;
use super::handles::Tensor;
use super::streams::{Next, Progress, Purpose};
use crate::id::{ObjectId, OpId, WorkId, WorkerId};
use crate::message::{Object, ToCoordinator};
use crate::report::Usage;
use crate::tensor::{CopyPlan, Layout};
use crate::trace::{Note, Probe};
use crate::work::{Memory, StreamId, Transfer, TransportId, Work};
use crate::{Error, Result};

/// The source's worker, and the transport from it.
type Route = (WorkerId, TransportId);

/// Those of a fetch's tensors that go between the same kinds of memory.
#[derive(Debug)]
pub(super) struct Batch {
    transport: TransportId,
    from: Memory,
    to: Memory,
    copy_plans: Vec<CopyPlan>,
}

/// The fewest copy plans from each source to its target.
pub(super) fn copy_plans<'a>(pairs: impl Iterator<Item = (&'a Layout, &'a Layout)>) -> Vec<CopyPlan> {
    let mut copy_plans = Vec::<CopyPlan>::new();
    for copy_plan in pairs.map(|(source, target)| CopyPlan::between(source, target)) {
        if copy_plan.run > 0 && !copy_plans.last_mut().is_some_and(|last| last.absorb(&copy_plan)) {
            copy_plans.push(copy_plan);
        }
    }
    copy_plans
}

impl Worker {
    pub(super) fn count_transfer(&mut self, (peer, transport): Route, bytes: u64, completed: bool) {
        let Usage { traffic, local, .. } = &mut self.usage;
        let traffic = if peer == self.config.id { local } else { &mut traffic[usize::from(transport.0)] };
        if completed {
            traffic.completed += 1;
            traffic.bytes += bytes;
        } else {
            self.usage.failed_transfers += 1;
        }
    }

    /// Begins a fetch's transfers, behind the work that is queued on the targets (rule 3).
    pub(super) fn transfer(&mut self, op: OpId, sources: &[Tensor]) {
        match self.batches(op, sources) {
            Ok(batches) if batches.is_empty() => self.end_fetch(op, Ok(Vec::new())),
            Ok(batches) => {
                let whole = batches.len() == 1;
                batches.into_iter().for_each(|batch| self.plan_transfer(op, batch, whole));
            }
            Err(error) => self.end_fetch(op, Err(self.about_transfer(op, error))),
        }
    }

    pub(super) fn batches(&self, op: OpId, sources: &[Tensor]) -> Result<Vec<Batch>> {
        let fetch = &self.fetches[&op];
        let pairs = || fetch.pairs(sources);
        let kinds = |(source, target): &(&Tensor, &Tensor)| (source.memory, target.memory);
        let mut batches = Vec::<Batch>::new();
        for (from, to) in pairs().map(|pair| kinds(&pair)) {
            if !batches.iter().any(|batch| (batch.from, batch.to) == (from, to)) {
                let Object { maker, transport, .. } = fetch.made();
                let transport = self.config.fabric.route((maker.worker, from), (self.config.id, to), *transport)?;
                let alike = pairs().filter(|pair| kinds(pair) == (from, to));
                let copy_plans = copy_plans(alike.map(|(source, target)| (&source.layout, &target.layout)));
                batches.push(Batch { transport, from, to, copy_plans });
            }
        }
        Ok(batches)
    }

    /// With `shareable`, it may come from another receiver instead of the maker.
    pub(super) fn plan_transfer(
        &mut self,
        op: OpId,
        Batch { transport, from, to, copy_plans }: Batch,
        shareable: bool,
    ) {
        let fetch = &self.fetches[&op];
        let (actor, object, peer) = (fetch.actor, fetch.id, fetch.made().maker.worker);
        let after = self.last_work(fetch.targets.iter().map(|claim| &claim.tensor));
        let bytes = copy_plans.iter().map(CopyPlan::bytes).sum();
        let transfer = self.plan(Purpose::Fetch { actor, op, peer, transport, two_sided: false, bytes });
        self.fetches.entry(op).and_modify(|fetch| fetch.transfers.push(transfer));
        self.note(|_| Note::Moving { fetch: op, work: transfer, actor, object });
        let passage = Transfer { id: transfer, peer, transport, from, to, copy_plans };
        let relayed = peer != self.config.id && self.config.fabric.transport(transport).relayed;
        let seeks = shareable && relayed && bytes >= self.config.queues.relay_bytes;
        if seeks {
            self.after(after, Next::Seek(op, passage));
        } else if to == Memory::Cuda
            && !self.is_two_sided(&passage)
            && after.is_some_and(|work| self.can_follow(actor, work))
        {
            self.note_link(&passage);
            self.start_behind_compute(actor, passage);
        } else {
            self.after(after, Next::Transfer(object, passage));
        }
    }

    /// Starts a fetch's transfer from an object or a replica, unless it was abandoned while it waited.
    pub(super) fn begin_transfer(&mut self, source: ObjectId, passage: Transfer) {
        let sent = self.is_two_sided(&passage);
        if let Some(Purpose::Fetch { actor, peer, transport, two_sided, .. }) =
            self.works.get_mut(&passage.id).map(|queued| &mut queued.purpose)
        {
            (*peer, *transport, *two_sided) = (passage.peer, passage.transport, sent);
            let stream = StreamId::Transfer(*actor);
            self.pull_or_request(stream, source, passage);
        }
    }

    pub(super) fn is_two_sided(&self, passage: &Transfer) -> bool {
        passage.peer != self.config.id && self.config.fabric.transport(passage.transport).two_sided
    }

    fn note_link(&mut self, passage: &Transfer) {
        if passage.peer != self.config.id {
            self.linked.insert((passage.peer, passage.transport));
        }
    }

    /// Both ends of the transfer are ready now, so a two-sided one cannot hold up the pair's later ones.
    pub(super) fn pull_or_request(&mut self, stream: StreamId, source: ObjectId, passage: Transfer) {
        self.note_link(&passage);
        if self.is_two_sided(&passage) {
            let requested = Progress::Requested(passage.clone().into());
            self.works.entry(passage.id).and_modify(|queued| queued.progress = requested);
            self.send(ToCoordinator::Transfer(source, passage));
        } else {
            self.start(stream, passage.id, Work::Pull(passage));
        }
    }

    pub(super) fn receive_half(&mut self, transfer: WorkId) {
        let queued = self.works.get_mut(&transfer).expect("a transfer that was asked for runs, or its peer is lost");
        let Progress::Requested(passage) = core::mem::replace(&mut queued.progress, Progress::Held) else {
            unreachable!("a transfer is ordered once");
        };
        self.start(StreamId::Link(passage.peer, passage.transport), transfer, Work::Receive(*passage));
    }

    /// The worker sends by itself, whatever the object's maker is doing (rule 10).
    pub(super) fn send_half(&mut self, object: ObjectId, passage: Transfer) {
        if !self.expect_loan_send(object) && !self.count_replica_use(WorkId(object.0), 1) {
            self.made.get_mut(&object).expect("the receiver has pinned the object").uses += 1;
        }
        let (peer, transport) = (passage.peer, passage.transport);
        self.linked.insert((peer, transport));
        self.submit(StreamId::Link(peer, transport), Work::Send(passage), Purpose::Send { object, peer });
    }

    /// Puts the name of a fetch's transfer in front of an error.
    pub(super) fn about_transfer(&self, op: OpId, error: Error) -> Error {
        let fetch = &self.fetches[&op];
        let (object, fabric, own) = (fetch.made(), &self.config.fabric, self.config.id);
        let from = (object.maker.worker, object.tensors.first().map_or(Memory::Host, |tensor| tensor.0));
        let to = fetch.targets.first().map_or(fabric.landing(from, own), |claim| claim.tensor.memory);
        let best = || fabric.best(from, (own, to));
        let transport = &fabric.transport(object.transport.unwrap_or_else(best)).name;
        let receiver = self.actors.get(&fetch.actor).map_or("a dead actor", |actor| &actor.address.name);
        error.about(format!("transfer {} -> {receiver} ({transport})", object.maker.name))
    }

    pub(super) fn transferred(&mut self, op: OpId, id: WorkId, route: Route, bytes: u64, result: Result<()>) {
        if self.sought(id, result.is_ok()) {
            return self.cross_off(op, id);
        }
        let result = result.map_err(|error| self.about_transfer(op, error));
        let fetch = self.fetches.get_mut(&op).expect("a fetch outlives its transfers");
        let own = fetch.object.as_ref().is_some_and(|object| object.maker.id == fetch.actor);
        let surprise = fetch.abandoned && result.is_ok();
        // What a device says of work that was cut short tells nothing of the bytes (rule 3).
        let completed = result.is_ok() && !fetch.abandoned;
        fetch.error = fetch.error.take().or(result.err());
        if !(own && completed) {
            self.count_transfer(route, bytes, completed);
        }
        if surprise {
            self.probe(Probe::AbandonedTransferSucceeded);
        }
        self.cross_off(op, id);
    }

    /// One of the things that a fetch's targets wait for has ended.
    pub(super) fn cross_off(&mut self, op: OpId, id: WorkId) {
        let transfers = &mut self.fetches.get_mut(&op).expect("a fetch outlives its transfers").transfers;
        transfers.retain(|transfer| *transfer != id);
        if transfers.is_empty() {
            self.end_transfers(op);
        }
    }

    pub(super) fn end_transfers(&mut self, op: OpId) {
        let fetch = self.fetches.get_mut(&op).expect("a fetch outlives its transfers");
        fetch.has_bytes = fetch.error.is_none() && !fetch.abandoned;
        let tensors = fetch.targets.iter().map(|claim| claim.tensor.clone()).collect();
        let result = fetch.error.clone().map_or(Ok(tensors), Err);
        if fetch.abandoned {
            self.usage.withheld_bytes -= fetch.bytes();
        } else if result.is_ok() {
            self.note(|worker| {
                let fetch = &worker.fetches[&op];
                let pairs = fetch.sources().into_iter().zip(&fetch.targets);
                Note::Fetched {
                    actor: fetch.actor,
                    object: fetch.id,
                    maker: fetch.made().maker.worker,
                    pairs: pairs
                        .map(|(from, to)| [(from.memory, from.layout), (to.tensor.memory, to.tensor.layout.clone())])
                        .collect(),
                }
            });
        }
        self.end_fetch(op, result);
    }
}
