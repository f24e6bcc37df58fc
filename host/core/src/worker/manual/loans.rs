//! The two ends of a manual transfer: lending a view to a peer, and pulling one that a peer has lent.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::channels::{aligned, in_words};
use super::memory::Access;
use super::running::Head;
use crate::id::{ActorId, BufferId, ObjectId, StreamKey, WorkId, WorkerId};
use crate::message::peer::{Loan, Refusal, ToPeer};
use crate::order::{Clock, Defect, Verb};
use crate::tensor::Layout;
use crate::trace::Note;
use crate::work::{Output, StreamId, Transfer, TransportId};
use crate::worker::handles::Value;
use crate::worker::streams::{Progress, Purpose};
use crate::worker::transfers::copy_plans;
use crate::worker::{Action, Worker};
use crate::{Error, Result};

/// Who waits for a loan to be returned.
#[derive(Debug)]
pub(super) enum Lender {
    /// The first step of this stream.
    Stream(StreamKey),
    /// Only a full pool, which counts it as work under way.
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

#[derive(Debug)]
pub(super) enum Borrower {
    /// The first step of this stream.
    Stream(StreamKey),
    /// A one-sided write by `writer` into the memory of `owner`.
    Exposure { owner: ActorId, writer: ActorId, target: Access, notification: Option<(Arc<Value>, Clock)> },
}

#[derive(Debug)]
pub(in crate::worker) struct Borrowing {
    pub peer: WorkerId,
    pub two_sided: bool,
    loan: ObjectId,
    pub transport: TransportId,
    bytes: u64,
    by: Borrower,
}

impl Worker {
    pub(super) fn lend(&mut self, buffer: BufferId, borrower: WorkerId, lender: Lender) -> ObjectId {
        let id = ObjectId(self.mint.next());
        self.buffer_mut(buffer).uses += 1;
        self.manual.loans.insert(id, Lent { buffer, borrower, lender: Some(lender), send: Sending::NoneKnown });
        id
    }

    /// Lends the view of a stream's first step, which ends when the loan is returned. Also gives the step's clock.
    pub(super) fn lend_head(&mut self, key: StreamKey, borrower: WorkerId) -> (Loan, Clock) {
        let stream = self.manual_stream(key);
        stream.head = Head::Moving;
        let (Access { buffer, memory, layout, .. }, clock) =
            (&stream.steps[0].touches[0], stream.steps[0].clock.clone());
        let (buffer, memory, layout) = (*buffer, *memory, layout.clone());
        (Loan { id: self.lend(buffer, borrower, Lender::Stream(key)), memory, layout }, clock)
    }

    pub(super) fn returned(&mut self, id: ObjectId, outcome: Result<Clock, Refusal>) {
        match self.manual.loans.get_mut(&id).and_then(|lent| lent.lender.take()).expect("a loan is returned once") {
            Lender::Exposure(marker) => {
                self.settle_loan(id);
                return self.handle_completion(marker, Ok(Output::Nothing));
            }
            Lender::Stream(key) => {
                let outcome = outcome.map(|clock| self.manual_stream(key).clock.join(&clock));
                let outcome = outcome.map_err(|refusal| self.refused(key, refusal));
                self.end_head(key, outcome);
                self.manual.dirty.push(key);
            }
        }
        self.settle_loan(id);
    }

    fn refused(&mut self, key: StreamKey, refusal: Refusal) -> Error {
        let (recv, room, size) = match refusal {
            Refusal::Failed(error) => return error,
            Refusal::Mismatch(details) => *details,
        };
        let step = &self.manual.streams[&key].steps[0];
        let (sent, view) = (step.touches[0].layout.bytes(), &step.touches[0]);
        let bytes = if sent == size { 0..size } else { sent.min(size)..sent.max(size) };
        self.report(Defect::Mismatch(step.act.clone(), recv, [in_words(view.memory, &view.layout), room], bytes))
    }

    fn settle_loan(&mut self, id: ObjectId) {
        if let Lent { buffer, lender: None, send: Sending::NoneKnown | Sending::Ended, .. } = self.manual.loans[&id] {
            self.manual.loans.remove(&id);
            self.release_buffer(buffer);
            self.pass_barriers();
        }
    }

    /// Keeps a loan until its send has ended. Returns false if `id` is not a loan's.
    pub(in crate::worker) fn expect_loan_send(&mut self, id: ObjectId) -> bool {
        let Some(lent) = self.manual.loans.get_mut(&id) else { return false };
        if lent.send == Sending::NoneKnown {
            lent.send = Sending::Due;
        }
        true
    }

    /// Returns false if `id` is not a loan's.
    pub(in crate::worker) fn end_loan_send(&mut self, id: ObjectId) -> bool {
        let Some(lent) = self.manual.loans.get_mut(&id) else { return false };
        lent.send = Sending::Ended;
        self.settle_loan(id);
        true
    }

    fn landing_of<'a>(&'a self, peer: WorkerId, by: &'a Borrower) -> (ActorId, StreamId, &'a Access) {
        match by {
            Borrower::Stream(key) => {
                let stream = &self.manual.streams[key];
                (stream.actor, StreamId::Manual(stream.actor, *key), &stream.steps[0].touches[0])
            }
            Borrower::Exposure { owner, target, .. } => (*owner, StreamId::Inbound(peer), target),
        }
    }

    pub(in crate::worker) fn target_of(&self, borrowing: &Borrowing) -> (BufferId, Layout) {
        let (_, _, target) = self.landing_of(borrowing.peer, &borrowing.by);
        (target.buffer, target.layout.clone())
    }

    /// Pulls a loan, whose view has been found to fit the borrower's, and then returns it.
    pub(super) fn borrow(&mut self, peer: WorkerId, loan: Loan, by: Borrower) -> WorkId {
        let (actor, stream, target) = self.landing_of(peer, &by);
        let (from, to) = (loan.memory, target.memory);
        let (source, target) = aligned(&loan.layout, &target.layout).expect("the views were compared");
        let transport = self.config.fabric.best((peer, from), (self.config.id, to));
        let copy_plans = copy_plans([(&source, &target)].into_iter());
        let passage = Transfer { id: WorkId(0), peer, transport, from, to, copy_plans };
        let two_sided = self.is_two_sided(&passage);
        let borrowing = Borrowing { peer, two_sided, loan: loan.id, transport, bytes: source.bytes(), by };
        let transfer = self.plan(Purpose::Borrow(borrowing));
        self.note(|_| Note::Borrowing { work: transfer, actor });
        self.pull_or_request(stream, loan.id, Transfer { id: transfer, ..passage });
        transfer
    }

    pub(in crate::worker) fn borrowed(&mut self, id: WorkId, borrowing: Borrowing, result: Result<()>) {
        let Borrowing { peer, two_sided, loan, transport, bytes, by } = borrowing;
        // What a device says of work that was cut short tells nothing of the bytes (rule 3).
        let result = self.manual.lost.get(&peer).cloned().map_or(result, Err);
        self.count_transfer((peer, transport), bytes, result.is_ok());
        let receive = if let Borrower::Stream(key) = &by { Some(&self.manual.streams[key].steps[0]) } else { None };
        let clock = receive.filter(|step| step.act.verb == Verb::Recv).map(|step| step.clock.clone());
        let outcome = result.clone().map(|()| clock.unwrap_or_default()).map_err(Refusal::Failed);
        self.tell(peer, ToPeer::Return { loan, outcome, two_sided });
        match by {
            Borrower::Stream(key) => {
                self.end_head(key, result);
                self.manual.dirty.push(key);
            }
            Borrower::Exposure { owner, writer, target, notification } => {
                self.landed(id, owner, writer, &target, notification.filter(|_| result.is_ok()));
            }
        }
    }

    pub(super) fn lose_loans(&mut self, lost: WorkerId, cause: &Error) {
        let loans = self.manual.loans.iter().filter(|(_, lent)| lent.borrower == lost && lent.lender.is_some());
        for id in Vec::from_iter(loans.map(|(&id, _)| id)) {
            self.returned(id, Err(Refusal::Failed(cause.clone())));
        }
        let asking = self.manual.streams.iter().filter(|(_, stream)| stream.head == Head::Asked(lost));
        for key in Vec::from_iter(asking.map(|(&key, _)| key)) {
            self.lent(lost, key, Err(cause.clone()));
        }
        for (&id, queued) in &self.works {
            if let (Purpose::Borrow(Borrowing { peer, two_sided: false, .. }), Progress::Submitted) =
                (&queued.purpose, &queued.progress)
                && *peer == lost
            {
                self.actions.push_back(Action::Abort(id));
            }
        }
    }
}
