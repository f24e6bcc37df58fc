//! One-sided reads and writes. Each goes to the owner's worker, never to its guest, and is checked there against
//! every other use of those bytes.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::Poll;

use super::channels::in_words;
use super::loans::{Borrower, Lender};
use super::memory::Access;
use super::running::{Command, Head};
use crate::id::{ActorId, BufferId, ObjectId, OpId, StreamKey, WorkId, WorkerId};
use crate::limits::Limit;
use crate::message::peer::{Loan, Refusal, RemoteAccess, ToPeer};
use crate::order::{Clock, Defect, Mode, Operation, Verb};
use crate::trace::Note;
use crate::work::Memory;
use crate::worker::Worker;
use crate::worker::handles::{Handle, Value};
use crate::worker::ops::{About, Product};
use crate::worker::streams::Purpose;
use crate::{Result, refuse};

/// A use of a key that was freed longer ago than this many others is still refused, as one that was never exposed.
const REMEMBERED: usize = 1 << 16;

/// It holds its allocation.
#[derive(Debug)]
struct Exposure {
    act: Operation,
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

impl Worker {
    pub fn expose(&mut self, actor: ActorId, view: Handle, site: u32) -> Result<u64> {
        self.config.limits.check(
            Limit::Handles,
            "exposed views on one worker",
            self.manual.exposures.open.len() + 1,
        )?;
        let act = self.act(actor, Verb::Expose, site)?;
        let touch = self.touch(actor, view, Mode::Write, &act)?;
        if !touch.is_contiguous() {
            refuse!(Invalid, "only a contiguous view can be exposed, and this {} is not", touch.layout);
        }
        self.note(|_| Note::Acted { act: act.clone(), peer: None });
        let key = self.mint.next();
        self.hold_allocation(touch.buffer);
        self.allocation(touch.buffer).keys.push(key);
        self.manual
            .exposures
            .open
            .insert(key, Exposure { act, buffer: touch.buffer, memory: touch.memory, bytes: touch.span() });
        Ok(key)
    }

    pub(super) fn conceal(&mut self, key: u64, free: Option<Operation>) {
        let Exposures { open, freed } = &mut self.manual.exposures;
        let exposure = open.remove(&key).expect("an exposure ends once");
        freed.extend(free.map(|free| (key, (free, exposure.bytes.start))));
        if freed.len() > REMEMBERED {
            freed.pop_first();
        }
        self.release_allocation(exposure.buffer);
    }

    pub(super) fn conceal_all(&mut self, actor: ActorId) {
        let own = self.manual.exposures.open.iter().filter(|(_, exposure)| exposure.act.site.actor == actor);
        Vec::from_iter(own.map(|(&key, _)| key)).into_iter().for_each(|key| self.conceal(key, None));
    }

    pub(super) fn begin_access(&mut self, stream: StreamKey, actor: ActorId, owner: ActorId) -> Poll<Result<()>> {
        let worker = core::task::ready!(self.await_route(stream, actor, owner))?;
        let step = &mut self.manual_stream(stream).steps[0];
        let Command::RemoteAccess { key, offset, ref mut notification, .. } = step.deed else {
            unreachable!("the step is an access")
        };
        let (act, notification, write) = (step.act.clone(), notification.take(), step.act.verb == Verb::RemoteWrite);
        let (view, clock) = if write {
            self.lend_head(stream, worker)
        } else {
            let Access { memory, layout, .. } = &step.touches[0];
            let asked = (Loan { id: ObjectId(0), memory: *memory, layout: layout.packed() }, step.clock.clone());
            self.manual_stream(stream).head = Head::Asked(worker);
            asked
        };
        self.tell(
            worker,
            ToPeer::RemoteAccess(Box::new(RemoteAccess { owner, key, offset, act, clock, view, write, notification })),
        );
        Poll::Pending
    }

    pub(super) fn lent(&mut self, owner: WorkerId, stream: StreamKey, loan: Result<Loan>) {
        match loan {
            Ok(loan) => {
                self.manual_stream(stream).head = Head::Moving;
                self.borrow(owner, loan, Borrower::Stream(stream));
            }
            Err(error) => {
                self.end_head(stream, Err(error));
                self.manual.dirty.push(stream);
            }
        }
    }

    pub(super) fn serve(&mut self, peer: WorkerId, access: RemoteAccess) {
        let touch = match self.locate(peer, &access) {
            Ok(touch) if self.must_wait(&touch, &access.clock) => return self.manual.deferred.push((peer, access)),
            located => located.and_then(|touch| {
                self.admit(core::slice::from_ref(&touch), &access.act, &access.clock).map(|()| touch)
            }),
        };
        let RemoteAccess { owner, act, clock, view, write, notification, .. } = access;
        match touch {
            Err(error) if write => self.tell(peer, ToPeer::refusal(view.id, Refusal::Failed(error))),
            Ok(target) if write => {
                let (buffer, writer) = (target.buffer, act.site.actor);
                let notification = notification.map(|(payload, writer)| {
                    (Arc::new(Value { payload, actors: Vec::from([writer]), ..Value::default() }), clock)
                });
                self.hold_touch(&target);
                let transfer = self.borrow(peer, view, Borrower::Exposure { owner, writer, target, notification });
                self.allocation(buffer).inbound.push((transfer, writer));
            }
            touch => {
                let loan = touch.map(|Access { buffer, memory, layout, .. }| {
                    let lender = Lender::Exposure(self.plan(Purpose::Loan));
                    Loan { id: self.lend(buffer, peer, lender), memory, layout }
                });
                self.tell(peer, ToPeer::Lend(act.stream, loan));
            }
        }
    }

    /// The bytes of an access, once its key and bounds have been checked (rule 9).
    fn locate(&mut self, peer: WorkerId, access: &RemoteAccess) -> Result<Access> {
        let RemoteAccess { owner, key, offset, act, view, .. } = access;
        if let Some(cause) = self.dead.get(owner) {
            return Err(cause.clone());
        }
        let wanted = *offset..offset.saturating_add(view.layout.bytes());
        let agrees = |exposed| {
            let (ours, theirs) = ((self.config.id, exposed), (peer, view.memory));
            if access.write { self.config.fabric.agree(theirs, ours) } else { self.config.fabric.agree(ours, theirs) }
        };
        let Exposures { open, freed } = &self.manual.exposures;
        let defect = match (open.get(key).filter(|it| it.act.site.actor == *owner), freed.get(key)) {
            (Some(it), _) if wanted.end > it.bytes.end - it.bytes.start => {
                Defect::PastTheEnd(it.act.clone(), act.clone(), it.bytes.end - it.bytes.start, wanted)
            }
            (Some(it), _) if !agrees(it.memory) => {
                let words = [alloc::format!("{} memory", it.memory), in_words(view.memory, &view.layout)];
                Defect::Mismatch(it.act.clone(), act.clone(), words, wanted)
            }
            (Some(exposure), _) => {
                let allocation = &self.manual.allocations[&exposure.buffer];
                if allocation.stopped.has_stopped(act.site.actor) {
                    refuse!(PeerLost, "{act} came after the loss of its worker");
                }
                let waiting =
                    access.notification.as_ref().map_or(0, |_| self.actor(*owner).manual.notifications.len() + 1);
                self.config.limits.check(Limit::Notifications, "notifications that wait for one actor", waiting)?;
                let layout = view.layout.packed().moved(allocation.start + exposure.bytes.start + offset);
                return self.touch_of(
                    exposure.buffer,
                    exposure.memory,
                    layout,
                    if access.write { Mode::Write } else { Mode::Read },
                );
            }
            (None, Some((free, start))) if free.site.actor == *owner => Defect::UseAfterFree(
                free.clone(),
                act.clone(),
                start.saturating_add(wanted.start)..start.saturating_add(wanted.end),
            ),
            (None, _) => {
                let name = self.actors.get(owner).map_or("its owner", |actor| &actor.address.name);
                Defect::NotExposed(act.clone(), name.to_string(), wanted)
            }
        };
        Err(self.report(defect))
    }

    /// A one-sided write has ended.
    pub(super) fn landed(
        &mut self,
        id: WorkId,
        owner: ActorId,
        writer: ActorId,
        target: &Access,
        notification: Option<(Arc<Value>, Clock)>,
    ) {
        self.allocation(target.buffer).inbound.retain(|inbound| *inbound != (id, writer));
        self.release_touch(target);
        if let Some((notification, actor)) = notification.zip(self.actors.get_mut(&owner)) {
            actor.manual.notifications.push_back(notification);
            self.notify_listeners(owner);
        }
        // Nothing waits for a write unless its writer's worker has been lost, and that may not be known here yet.
        self.stir_streams(|stream| stream.actor == owner && stream.checked < stream.steps.len());
        for (peer, access) in core::mem::take(&mut self.manual.deferred) {
            self.serve(peer, access);
        }
    }

    pub fn notification(&mut self, actor: ActorId) -> OpId {
        let op = self.new_op(actor, About::Notification);
        self.actor_mut(actor).manual.listeners.insert(op);
        self.notify_listeners(actor);
        op
    }

    fn notify_listeners(&mut self, actor: ActorId) {
        while let Some(&op) = self.actor(actor).manual.listeners.first() {
            if self.is_wanted(op) {
                let Some((value, clock)) = self.actor_mut(actor).manual.notifications.pop_front() else { return };
                self.ops.entry(op).and_modify(|op| op.clock = clock);
                self.finish_op(op, Ok(Product::Value(value)));
            }
            self.actor_mut(actor).manual.listeners.pop_first();
        }
    }
}
