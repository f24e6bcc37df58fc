//! The manual front end to transfers: lending a view to a peer, and fetching one that a peer has lent.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use super::allocations::Access;
use super::channels::describe_view;
use super::streams::Head;
use crate::id::{ActorId, BufferId, StreamKey, TransferId, WorkId, WorkerId};
use crate::message::Source;
use crate::message::peer::{Loan, Refusal, ToPeer};
use crate::order::{Clock, Defect, Verb};
use crate::tensor::{CopyPlan, CopyPlans};
use crate::trace::Note;
use crate::work::{Memory, Output, StreamId, Transfer};
use crate::worker::Worker;
use crate::worker::state::transfers::{Closed, NewTransfer, Owner};
use crate::{Error, Result, refuse};

/// Who waits for a loan to be returned.
#[derive(Debug)]
pub(super) enum Lender {
    /// The first step of this stream.
    Stream(StreamKey),
    /// No step does. This work stands for the peer's read of exposed memory, so that a reclaim barrier waits for it.
    Exposure(WorkId),
}

/// It has one use of its buffer.
#[derive(Debug)]
pub(super) struct Lent {
    buffer: BufferId,
    borrower: WorkerId,
    /// `None` once it has been returned.
    lender: Option<Lender>,
    send: Sending,
}

/// The sending half of a two-sided transfer. It can end after the return, and even be ordered after it: the order
/// comes by way of the coordinator, and a receive that is empty or fails does not wait for it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sending {
    NoneKnown,
    Due,
    Ended,
}

impl Worker {
    /// Holds a buffer for a transfer, and names that.
    pub(super) fn lend(&mut self, buffer: BufferId, borrower: WorkerId, lender: Lender) -> TransferId {
        let id = self.transfers.new_id();
        self.pools.retain(buffer);
        self.manual.loans.insert(id, Lent { buffer, borrower, lender: Some(lender), send: Sending::NoneKnown });
        id
    }

    /// Lends the view of a stream's first step, which ends when the loan is returned.
    pub(super) fn lend_head(&mut self, key: StreamKey, borrower: WorkerId) -> Box<Loan> {
        let stream = self.manual.stream_mut(key);
        stream.head = Head::Moving;
        let Access { buffer, memory, ref layout, .. } = stream.steps[0].accesses[0];
        let layout = layout.clone();
        Box::new(Loan { id: self.lend(buffer, borrower, Lender::Stream(key)), memory, layout, bytes: None })
    }

    fn loan_mut(&mut self, id: TransferId) -> &mut Lent {
        self.manual.loans.get_mut(&id).expect("a loan lasts until it has been returned and sent")
    }

    pub(in crate::worker) fn receive_returned_loan(&mut self, id: TransferId, outcome: Result<Clock, Refusal>) {
        match self.loan_mut(id).lender.take().expect("a loan is returned once") {
            Lender::Exposure(work) => {
                self.review_loan(id);
                self.handle_completion(work, Ok(Output::Nothing));
            }
            Lender::Stream(key) => {
                if let Ok(clock) = &outcome {
                    self.manual.stream_mut(key).clock.join(clock);
                }
                let outcome = outcome.map(drop).map_err(|refusal| self.error_of_refusal(key, refusal));
                self.end_head(key, outcome);
                self.manual.dirty.push(key);
                self.review_loan(id);
            }
        }
    }

    fn error_of_refusal(&mut self, key: StreamKey, refusal: Refusal) -> Error {
        let (recv, room, size) = match refusal {
            Refusal::Failed(error) => return error,
            Refusal::Mismatch(details) => *details,
        };
        let step = &self.manual.streams[&key].steps[0];
        let view = &step.accesses[0];
        let sent = view.layout.bytes();
        let bytes = if sent == size { 0..size } else { sent.min(size)..sent.max(size) };
        let views = [describe_view(view.memory, &view.layout), room];
        self.report_defect(Defect::Mismatch(step.operation.clone(), recv, views, bytes))
    }

    /// Ends a loan that has been returned, unless its send is still to end.
    fn review_loan(&mut self, id: TransferId) {
        if let Lent { buffer, lender: None, send: Sending::NoneKnown | Sending::Ended, .. } = self.manual.loans[&id] {
            self.manual.loans.remove(&id);
            self.release_buffer(buffer);
            self.pass_barriers();
        }
    }

    /// Keeps a loan until its send has ended.
    pub(in crate::worker) fn expect_loan_send(&mut self, id: TransferId) {
        let lent = self.loan_mut(id);
        if lent.send == Sending::NoneKnown {
            lent.send = Sending::Due;
        }
    }

    pub(in crate::worker) fn end_loan_send(&mut self, id: TransferId) {
        self.loan_mut(id).send = Sending::Ended;
        self.review_loan(id);
    }

    /// The transfer of a peer's loan to a view that has been found to fit it.
    pub(super) fn route_loan(&self, peer: WorkerId, loan: &Loan, target: &Access) -> Result<Transfer> {
        let (from, to) = (loan.memory, target.memory);
        if peer == self.config.id && from == to && loan.layout.overlaps(&target.layout) {
            refuse!(Overlap, "the source and the target of a transfer from an actor to itself share bytes");
        }
        let transport = self.config.fabric.best((peer, from), (self.config.id, to));
        let (source, target) = loan.layout.aligned(&target.layout).expect("the views were compared");
        let copy_plans = CopyPlan::fewest([(&source, &target)].into_iter());
        Ok(Transfer { id: loan.id, peer, transport, from, to, copy_plans })
    }

    /// Opens the transfer of a loan into this actor's memory. All earlier work on its target has ended.
    pub(super) fn borrow(&mut self, transfer: Transfer, owner: Owner, actor: ActorId, stream: StreamId) {
        self.cx.note(|| Note::Borrowing { transfer: transfer.id, actor });
        let source = Source::Loan(transfer.id);
        self.open_transfer(
            NewTransfer { owner, source, transfer, stream, relay_request: None, is_traffic: true, cast: None },
            None,
        );
    }

    /// Brings a loan to the view of a stream's first step. After an error, the loan has been returned.
    pub(super) fn borrow_for_head(&mut self, peer: WorkerId, loan: &Loan, key: StreamKey) -> Result<()> {
        self.manual.stream_mut(key).head = Head::Moving;
        let stream = &self.manual.streams[&key];
        match self.route_loan(peer, loan, &stream.steps[0].accesses[0]) {
            Ok(transfer) => {
                self.borrow(transfer, Owner::Stream(key), stream.actor, StreamId::Manual(stream.actor, key))
            }
            Err(error) => {
                self.send_to_peer(peer, ToPeer::refusal(loan.id, Refusal::Failed(error.clone())));
                return Err(error);
            }
        }
        Ok(())
    }

    /// What gathers the view of a stream's first step, if that is small enough to go to this peer in a message.
    pub(super) fn eager_gathers(&self, key: StreamKey, peer: WorkerId) -> Option<CopyPlans> {
        let view = &self.manual.streams[&key].steps[0].accesses[0];
        let is_eager = (1..=self.config.queues.eager_bytes).contains(&view.layout.bytes())
            && self.config.fabric.eager_transport((self.config.id, view.memory), (peer, Memory::Host)).is_some();
        is_eager.then(|| vec![CopyPlan::gather(&view.layout)].into())
    }

    /// Writes the bytes that came with a loan to the view of a stream's first step, and returns the loan. Gives false
    /// if it has none, or if the view is out of their reach.
    pub(super) fn land_for_head(&mut self, peer: WorkerId, loan: &mut Loan, key: StreamKey) -> bool {
        let Some(bytes) = loan.bytes.take() else { return false };
        let stream = &self.manual.streams[&key];
        let step = &stream.steps[0];
        let (from, to) = (loan.memory, step.accesses[0].memory);
        let Some(transport) = self.config.fabric.eager_transport((peer, from), (self.config.id, to)) else {
            return false;
        };
        let copy_plans = vec![CopyPlan::gather(&step.accesses[0].layout)].into();
        let returned = ToPeer::Return { loan: loan.id, outcome: Ok(step.clock.clone()), two_sided: false };
        self.land(
            StreamId::Manual(stream.actor, key),
            Transfer { id: loan.id, peer, transport, from, to, copy_plans },
            bytes,
        );
        self.send_to_peer(peer, returned);
        true
    }

    pub(in crate::worker) fn end_stream_transfer(&mut self, key: StreamKey, id: TransferId, closed: Closed) {
        let step = &self.manual.streams[&key].steps[0];
        let clock = if step.operation.verb == Verb::Recv { step.clock.clone() } else { Clock::default() };
        self.return_loan(id, &closed, clock);
        self.end_head(key, closed.result);
        self.manual.dirty.push(key);
    }

    /// `clock` is that of the receive that took it, if one did.
    pub(super) fn return_loan(&mut self, loan: TransferId, closed: &Closed, clock: Clock) {
        let outcome = closed.result.clone().map(|()| clock).map_err(Refusal::Failed);
        self.send_to_peer(closed.peer, ToPeer::Return { loan, outcome, two_sided: closed.was_two_sided });
    }

    pub(super) fn lose_loans(&mut self, lost: WorkerId, cause: &Error) {
        let loans = self.manual.loans.iter().filter(|(_, lent)| lent.borrower == lost && lent.lender.is_some());
        for id in Vec::from_iter(loans.map(|(&id, _)| id)) {
            self.receive_returned_loan(id, Err(Refusal::Failed(cause.clone())));
        }
        let asking = self.manual.streams.iter().filter(|(_, stream)| stream.head == Head::Asked(lost));
        for key in Vec::from_iter(asking.map(|(&key, _)| key)) {
            self.receive_loan(lost, key, Err(cause.clone()));
        }
    }
}
