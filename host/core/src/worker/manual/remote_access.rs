//! One-sided reads and writes. Each goes to the owner's worker, never to its guest, and is checked there against
//! every other use of those bytes.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;
use core::task::{Poll, ready};

use super::Manual;
use super::allocations::Access;
use super::channels::describe_view;
use super::loans::Lender;
use super::streams::{Command, Head};
use crate::id::{ActorId, BufferId, OpId, StreamKey, TransferId, WorkerId};
use crate::limits::Limit;
use crate::message::peer::{Loan, Refusal, RemoteAccess, ToPeer};
use crate::narration::View;
use crate::order::{Clock, Defect, Mode, Operation, Verb};
use crate::tensor::Layout;
use crate::work::{Memory, StreamId};
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::worker::state::streams::Purpose;
use crate::worker::state::transfers::{Closed, Owner};
use crate::worker::value::{Handle, Value};
use crate::{Result, refuse};

/// A use of a key that was freed longer ago than this many others is still refused, as one that was never exposed.
const REMEMBERED: usize = 1 << 16;

/// It holds its allocation.
#[derive(Debug)]
struct Exposure {
    operation: Operation,
    buffer: BufferId,
    memory: Memory,
    /// From the allocation's start.
    bytes: Range<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Exposures {
    open: BTreeMap<u64, Exposure>,
    /// The free that ended each, and where it began.
    freed: BTreeMap<u64, (Operation, u64)>,
}

/// A peer's write that is landing. It holds its target.
#[derive(Debug)]
pub(super) struct RemoteWrite {
    owner: ActorId,
    target: Access,
    notification: Option<(Arc<Value>, Clock)>,
}

impl Manual {
    pub fn target_of_write(&self, transfer: TransferId) -> (BufferId, Layout) {
        let target = &self.writes[&transfer].target;
        (target.buffer, target.layout.clone())
    }
}

impl Worker {
    pub fn expose(&mut self, actor: ActorId, view: Handle, site: u32) -> Result<u64> {
        let count = self.manual.exposures.open.len() + 1;
        self.config.limits.check(Limit::Handles, "exposed views on one worker", count)?;
        let operation = self.operation(actor, Verb::Expose, site)?;
        let access = self.access(actor, view, Mode::Write, &operation)?;
        if !access.is_contiguous() {
            refuse!(Invalid, "only a contiguous view can be exposed, and this {} is not", access.layout);
        }
        self.narrate_use(&operation, |worker| View { is_written: false, ..worker.view_of(&access) });
        let key = self.cx.new_id();
        self.hold_allocation(access.buffer);
        self.allocation(access.buffer).keys.push(key);
        let exposure = Exposure { operation, buffer: access.buffer, memory: access.memory, bytes: access.span() };
        self.manual.exposures.open.insert(key, exposure);
        Ok(key)
    }

    pub(super) fn end_exposure(&mut self, key: u64, free: Option<Operation>) {
        let Exposures { open, freed } = &mut self.manual.exposures;
        let exposure = open.remove(&key).expect("an exposure ends once");
        if let Some(free) = free {
            freed.insert(key, (free, exposure.bytes.start));
        }
        if freed.len() > REMEMBERED {
            freed.pop_first();
        }
        self.release_allocation(exposure.buffer);
    }

    pub(super) fn end_exposures(&mut self, actor: ActorId) {
        let own = self.manual.exposures.open.iter().filter(|(_, exposure)| exposure.operation.site.actor == actor);
        for key in Vec::from_iter(own.map(|(&key, _)| key)) {
            self.end_exposure(key, None);
        }
    }

    /// Sends the read or write at the head of a stream to the owner's worker.
    pub(super) fn begin_remote(&mut self, stream: StreamKey, actor: ActorId, owner: ActorId) -> Poll<Result<()>> {
        let worker = ready!(self.await_route(stream, actor, owner))?;
        let step = &mut self.manual.stream_mut(stream).steps[0];
        let Command::RemoteAccess { key, offset, ref mut notification, .. } = step.command else {
            unreachable!("the step is a remote access")
        };
        let mut request = RemoteAccess {
            owner,
            key,
            offset,
            operation: step.operation.clone(),
            clock: step.clock.clone(),
            memory: step.accesses[0].memory,
            layout: step.accesses[0].layout.packed(),
            write: None,
            notification: notification.take(),
        };
        if request.operation.verb == Verb::RemoteWrite {
            let loan = self.lend_head(stream, worker);
            request.layout = loan.layout;
            request.write = Some(loan.id);
        } else {
            self.manual.stream_mut(stream).head = Head::Asked(worker);
        }
        self.send_to_peer(worker, ToPeer::RemoteAccess(Box::new(request)));
        Poll::Pending
    }

    /// The owner's worker has answered a read.
    pub(in crate::worker) fn receive_loan(&mut self, owner: WorkerId, stream: StreamKey, loan: Result<Box<Loan>>) {
        if loan.is_ok() && self.manual.streams[&stream].steps[0].operation.verb == Verb::SpeculativeRead {
            self.mark_head(stream, owner);
        }
        if let Err(error) = loan.and_then(|loan| self.borrow_for_head(owner, &loan, stream)) {
            self.end_head(stream, Err(error));
            self.manual.dirty.push(stream);
        }
    }

    pub(in crate::worker) fn serve_remote_access(&mut self, peer: WorkerId, request: RemoteAccess) {
        let located = self.locate(peer, &request);
        if located.as_ref().is_ok_and(|access| self.must_wait(access, &request.clock)) {
            return self.manual.deferred.push((peer, request));
        }
        let checked = located.and_then(|access| {
            self.narrate_served(&request, &access);
            if request.operation.verb == Verb::SpeculativeRead {
                self.begin_speculation(peer, &access, &request.operation, &request.clock);
            } else {
                self.check_and_record(core::slice::from_ref(&access), &request.operation, &request.clock)?;
            }
            if !self.manual.marks.is_empty() {
                self.unmark_for_access(&access, &request.operation);
            }
            Ok(access)
        });
        let reader = request.operation.stream;
        match (request.write, checked) {
            (Some(loan), Ok(target)) => self.begin_remote_write(peer, loan, request, target),
            (Some(loan), Err(error)) => self.send_to_peer(peer, ToPeer::refusal(loan, Refusal::Failed(error))),
            (None, Ok(Access { buffer, memory, layout, .. })) => {
                let work = self.streams.reserve(Purpose::RemoteRead, None, &mut self.cx);
                let id = self.lend(buffer, peer, Lender::Exposure(work));
                self.send_to_peer(peer, ToPeer::Lend(reader, Ok(Box::new(Loan { id, memory, layout, bytes: None }))));
            }
            (None, Err(error)) => self.send_to_peer(peer, ToPeer::Lend(reader, Err(error))),
        }
    }

    /// The bytes of a remote access, once its key and bounds have been checked (rule 9).
    fn locate(&mut self, peer: WorkerId, request: &RemoteAccess) -> Result<Access> {
        let &RemoteAccess { owner, key, offset, ref operation, ref layout, .. } = request;
        if let Some(cause) = self.actors.cause_of_death(owner) {
            return Err(cause.clone());
        }
        match self.defect_of(peer, request) {
            Some(Defect::UseAfterFree(free, ..)) if operation.verb == Verb::SpeculativeRead => {
                refuse!(Freed, "{operation} came after {free}");
            }
            Some(defect) => return Err(self.report_defect(defect)),
            None => {}
        }
        let exposure = &self.manual.exposures.open[&key];
        let allocation = &self.manual.allocations[&exposure.buffer];
        if allocation.stopped.has_stopped(operation.site.actor) {
            refuse!(PeerLost, "{operation} came after the loss of its worker");
        }
        if request.notification.is_some() {
            let waiting = self.manual.actors.get(&owner).map_or(0, |data| data.notifications.len());
            self.config.limits.check(Limit::Notifications, "notifications that wait for one actor", waiting + 1)?;
        }
        let layout = layout.packed().moved(allocation.start + exposure.bytes.start + offset);
        let mode = if request.write.is_some() { Mode::Write } else { Mode::Read };
        self.access_of(exposure.buffer, exposure.memory, layout, mode)
    }

    fn defect_of(&self, peer: WorkerId, request: &RemoteAccess) -> Option<Defect> {
        let &RemoteAccess { owner, key, offset, ref operation, memory, ref layout, .. } = request;
        let wanted = offset..offset.saturating_add(layout.bytes());
        let Exposures { open, freed } = &self.manual.exposures;
        let Some(exposure) = open.get(&key).filter(|exposure| exposure.operation.site.actor == owner) else {
            let Some((free, start)) = freed.get(&key).filter(|(free, _)| free.site.actor == owner) else {
                let name = self.actors.name(owner).unwrap_or("its owner");
                return Some(Defect::NotExposed(operation.clone(), name.into(), wanted));
            };
            let bytes = start.saturating_add(wanted.start)..start.saturating_add(wanted.end);
            return Some(Defect::UseAfterFree(free.clone(), operation.clone(), bytes));
        };
        let size = exposure.bytes.end - exposure.bytes.start;
        if wanted.end > size {
            return Some(Defect::PastTheEnd(exposure.operation.clone(), operation.clone(), size, wanted));
        }
        let ours = (self.config.id, exposure.memory);
        let (from, to) = if request.write.is_some() { ((peer, memory), ours) } else { (ours, (peer, memory)) };
        if !self.config.fabric.agree(from, to) {
            let views = [format!("{} memory", exposure.memory), describe_view(memory, layout)];
            return Some(Defect::Mismatch(exposure.operation.clone(), operation.clone(), views, wanted));
        }
        None
    }

    fn begin_remote_write(&mut self, peer: WorkerId, id: TransferId, request: RemoteAccess, target: Access) {
        let RemoteAccess { owner, operation, clock, memory, layout, notification, .. } = request;
        let notification = notification
            .map(|(payload, writer)| (Arc::new(Value { payload, actors: vec![writer], ..Value::default() }), clock));
        let transfer = match self.route_loan(peer, &Loan { id, memory, layout, bytes: None }, &target) {
            Ok(transfer) => transfer,
            Err(error) => return self.send_to_peer(peer, ToPeer::refusal(id, Refusal::Failed(error))),
        };
        self.hold_access(&target);
        self.allocation(target.buffer).inbound.push((id, operation.site.actor));
        self.manual.writes.insert(id, RemoteWrite { owner, target, notification });
        self.borrow(transfer, Owner::RemoteWrite, owner, StreamId::Inbound(peer));
    }

    pub(in crate::worker) fn end_remote_write(&mut self, id: TransferId, closed: Closed) {
        self.return_loan(id, &closed, Clock::default());
        let RemoteWrite { owner, target, notification } = self.manual.writes.remove(&id).expect("a write ends once");
        self.allocation(target.buffer).inbound.retain(|&(transfer, _)| transfer != id);
        self.release_access(&target);
        if let Some(notification) = notification
            && closed.result.is_ok()
            && self.actors.is_alive(owner)
        {
            self.manual.of_actor(owner).notifications.push_back(notification);
            self.notify_listeners(owner);
        }
        // Nothing waits for a write unless its writer's worker has been lost, and that may not be known here yet.
        self.manual.mark_streams_dirty(|stream| stream.actor == owner && stream.checked < stream.steps.len());
        for (peer, request) in core::mem::take(&mut self.manual.deferred) {
            self.serve_remote_access(peer, request);
        }
    }

    pub fn notification(&mut self, actor: ActorId) -> OpId {
        let op = self.new_op(actor, About::Notification);
        self.manual.of_actor(actor).listeners.insert(op);
        self.notify_listeners(actor);
        op
    }

    fn notify_listeners(&mut self, actor: ActorId) {
        while let Some(&op) = self.manual.of_actor(actor).listeners.first() {
            if self.ops.is_wanted(op) {
                let Some((value, clock)) = self.manual.of_actor(actor).notifications.pop_front() else { return };
                self.ops.join_clock(op, &clock);
                self.finish_op(op, Ok(Product::Value(value)));
            }
            self.manual.of_actor(actor).listeners.pop_first();
        }
    }
}
