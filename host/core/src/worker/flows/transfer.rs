//! Takes a transfer through its stages, for every front end. `state/transfers` has the stages.

use crate::Result;
use crate::id::{OpId, TransferId, WorkId, WorkerId};
use crate::message::peer::ToPeer;
use crate::message::{Replica, Source};
use crate::tensor::CopyPlan;
use crate::trace::{Note, Probe};
use crate::work::{Memory, Output, Transfer, TransportId};
use crate::worker::Worker;
use crate::worker::state::streams::{Next, Purpose};
use crate::worker::state::transfers::{NewTransfer, Orderer, Owner, Posting, Progress, Submission};

impl Worker {
    /// Opens a transfer, which begins once `after` has run (rule 3).
    pub(in crate::worker) fn open_transfer(&mut self, new: NewTransfer, after: Option<WorkId>) {
        let Transfer { id, peer, transport, to, .. } = new.transfer;
        let work = self.reserve_attempt(id, new.owner);
        let is_plain = new.relay_request.is_none() && new.cast.is_none();
        let is_gpu_read = to == Memory::Cuda && is_plain && !self.transfers.is_two_sided(peer, transport);
        let actor = new.stream.actor();
        self.transfers.open(new, work);

        if is_gpu_read
            && let (Some(actor), Some(after)) = (actor, after)
            && self.streams.can_follow(actor, after)
        {
            let read = self.transfers.begin(id, &mut self.cx).expect("a one-sided read waits for no message");
            self.streams.start_behind_compute(actor, read.id, read.work, &mut self.cx);
        } else {
            self.after(after, Next::BeginTransfer(id));
        }
    }

    fn reserve_attempt(&mut self, transfer: TransferId, owner: Owner) -> WorkId {
        let Owner::Fetch(op) = owner else {
            // Only a fetch's transfer holds its actor. For any other,
            // a launch, a stream or an allocation holds what it needs.
            return self.streams.reserve(Purpose::Transfer(transfer), None, &mut self.cx);
        };
        let fetch = &self.fetches[op];
        let work = self.streams.reserve(Purpose::Transfer(transfer), Some(fetch.actor), &mut self.cx);
        self.cx.note(|| Note::Moving { fetch: op, transfer, work, actor: fetch.actor, object: fetch.id });
        work
    }

    pub(super) fn begin_transfer(&mut self, id: TransferId) {
        if let Some(read) = self.transfers.begin(id, &mut self.cx) {
            self.submit(read);
        }
    }

    fn submit(&mut self, Submission { stream, id, work }: Submission) {
        self.streams.start(stream, id, work, &mut self.cx);
    }

    /// The coordinator has chosen a replica for a transfer, or else the maker.
    pub(in crate::worker) fn take_source(&mut self, id: TransferId, replica: Option<&Replica>) {
        let Some((op, direct)) = self.transfers.awaiting_source(id) else { return };
        let relayed = replica.and_then(|replica| Some((replica.transfer, self.route_from(replica, op, direct)?)));
        if let Some(read) = self.transfers.take_source(id, relayed, &mut self.cx) {
            self.submit(read);
        }
    }

    /// Two workers that both reach the maker need not reach each other, so there may be no way.
    fn route_from(&self, replica: &Replica, op: OpId, direct: &Transfer) -> Option<Transfer> {
        if replica.worker == self.config.id && replica.memory != direct.to {
            return None;
        }
        let fetch = &self.fetches[op];
        let named = fetch.made().transport;
        let transport =
            self.config.fabric.route((replica.worker, replica.memory), (self.config.id, direct.to), named).ok()?;
        let copy_plans = CopyPlan::fewest(replica.layouts.iter().zip(&fetch.targets_of(direct.id)));
        Some(Transfer {
            id: direct.id,
            peer: replica.worker,
            transport,
            from: replica.memory,
            to: direct.to,
            copy_plans,
        })
    }

    pub(in crate::worker) fn start_receive(&mut self, id: TransferId) {
        self.post_in_order(self.transfers.link_of(id), Posting::Receive(id));
    }

    /// The worker sends by itself, whatever the source's actor is doing (rule 10).
    pub(in crate::worker) fn start_send(&mut self, source: Source, transfer: Transfer) {
        let link = (transfer.peer, transfer.transport);
        let send = match source {
            Source::Launch(launch, position) => {
                self.prepare_planned_send(launch, position, transfer.id, transfer.peer).0
            }
            _ => self.prepare_send(source, transfer),
        };
        self.post_in_order(link, send);
    }

    pub(super) fn prepare_send(&mut self, source: Source, transfer: Transfer) -> Posting {
        match source {
            Source::Object(object) => self.store.hold_object(object),
            Source::Replica(replica) => self.transfers.hold_replica(replica),
            Source::Loan(loan) => self.expect_loan_send(loan),
            Source::Launch(launch, _) => self.launches[launch].begin_send(),
        }
        let work = self.streams.reserve(Purpose::Send, None, &mut self.cx);
        Posting::Send(self.transfers.send(source, transfer, work))
    }

    /// For a half that the coordinator has ordered.
    fn post_in_order(&mut self, (peer, transport): (WorkerId, TransportId), posting: Posting) {
        match self.transfers.orderer(peer, transport) {
            Orderer::Coordinator => self.post(posting),
            Orderer::ThisWorker => {
                self.post(posting);
                self.send_to_peer(peer, ToPeer::Turn);
            }
            Orderer::Peer => {
                self.cx.note(|| Note::AwaitsTurn);
                self.transfers.await_turn(peer, posting);
                self.post_due(peer);
            }
        }
    }

    /// The pair's leader has posted its half of this transfer, or with `None` of the coordinator's next.
    pub(in crate::worker) fn take_turn(&mut self, leader: WorkerId, posting: Option<Posting>) {
        self.transfers.give_turn(leader, posting);
        self.post_due(leader);
    }

    fn post_due(&mut self, leader: WorkerId) {
        while let Some(posting) = self.transfers.take_turn(leader) {
            self.post(posting);
        }
    }

    pub(super) fn post(&mut self, posting: Posting) {
        let half = match posting {
            Posting::Receive(id) => self.transfers.receive(id),
            Posting::Send(send) => send,
        };
        self.submit(half);
    }

    pub(super) fn end_send(&mut self, work: WorkId) {
        match self.transfers.end_send(work) {
            Source::Object(object) => self.release_object(object),
            Source::Replica(replica) => self.release_replica(replica),
            Source::Loan(loan) => self.end_loan_send(loan),
            Source::Launch(launch, _) => {
                self.launches[launch].end_send();
                self.advance_launch(launch);
            }
        }
    }

    pub(super) fn end_transfer_work(&mut self, id: TransferId, place: WorkId, result: Result<()>) {
        match self.transfers.end_work(id, result, &mut self.cx) {
            Progress::Retry(op) => {
                self.cx.probe(Probe::RelayFailed);
                let work = self.reserve_attempt(id, Owner::Fetch(op));
                self.streams.continue_at(place, work);
                self.transfers.retry(id, work);
                self.begin_transfer(id);
            }
            Progress::Cast(owner) => {
                let work = self.reserve_attempt(id, owner);
                self.streams.continue_at(place, work);
                let formulas = self.transfers.cast(id, work);
                self.submit(formulas);
            }
            Progress::Serve(op) => self.serve_replica(id, op, place),
            Progress::Closed(closed) => match closed.owner {
                Owner::Fetch(op) => self.end_fetch_transfer(op, id, closed.result),
                Owner::Stream(stream) => self.end_stream_transfer(stream, id, closed),
                Owner::RemoteWrite => self.end_remote_write(id, closed),
                Owner::Launch(launch, transfer) => self.end_planned(launch, transfer, closed.result),
            },
        }
    }

    /// The fetch does not end while others read its copy, so its guest cannot change those bytes.
    fn serve_replica(&mut self, transfer: TransferId, op: OpId, place: WorkId) {
        let fetch = &self.fetches[op];
        let replica = Replica {
            worker: self.config.id,
            transfer,
            memory: fetch.targets[0].tensor.memory,
            layouts: fetch.targets_of(transfer),
        };
        let work = self.streams.reserve(Purpose::Transfer(transfer), Some(fetch.actor), &mut self.cx);
        self.streams.continue_at(place, work);
        self.transfers.serve(replica, work, &mut self.cx);
    }

    pub(in crate::worker) fn release_replica(&mut self, id: TransferId) {
        if let Some(work) = self.transfers.release_replica(id) {
            self.handle_completion(work, Ok(Output::Nothing));
        }
    }
}
