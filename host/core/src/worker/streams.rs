//! Work on the device, and what waits for it.
//!
//! The worker holds work back until what it depends on has completed (rule 3). The exception is a read into a GPU
//! that waits only for a little short work: the device orders those two itself.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::allocation::Placed;
use super::handles::{Handle, Item, Value};
use super::making::Draft;
use super::manual::{Borrowing, Touches};
use super::ops::{About, Product};
use super::{Action, Worker};
use crate::id::{ActorId, BufferId, ObjectId, OpId, StreamKey, WorkId, WorkerId};
use crate::limits::Limit;
use crate::message::ToCoordinator;
use crate::report::Report;
use crate::tensor::CopyPlan;
use crate::trace::Probe;
use crate::work::{Memory, Output, StreamId, Transfer, TransportId, Work};
use crate::{Error, Result};

/// The weight of a piece of work apart from the bytes that it carries.
const WORK_WEIGHT: u64 = 1 << 10;
/// Another stream may wait on the device for a backlog up to this, of work that touches no more than this each.
const SHORT_BACKLOG: u64 = 16 * WORK_WEIGHT;
const SHORT_WORK_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateId(u64);

#[derive(Clone, Copy, Debug)]
pub enum Gate {
    Managed(ActorId, GateId),
    /// An op that a manual stream waits for.
    Manual(OpId),
}

/// What a piece of work, or any other step, adds to its stream's backlog.
pub(super) fn weight_of(work: Option<&Work>) -> u64 {
    WORK_WEIGHT + if let Some(Work::Write(_, bytes)) = work { bytes.len() as u64 } else { 0 }
}

/// Whether a GPU runs it in microseconds, and with no help from the host once it is queued.
fn is_short(work: &Work) -> bool {
    match work {
        Work::Zero(region) | Work::Fill(region, _) | Work::Write(region, _) => {
            region.memory == Memory::Cuda && region.gather.bytes() <= SHORT_WORK_BYTES
        }
        Work::Copy(Memory::Cuda, copy_plans) => copy_plans.iter().map(CopyPlan::bytes).sum::<u64>() <= SHORT_WORK_BYTES,
        _ => false,
    }
}

/// An actor's compute stream.
#[derive(Debug, Default)]
pub(super) struct Stream {
    last: Option<WorkId>,
    /// The last that is not short.
    last_long: Option<WorkId>,
    backlog: u64,
    /// Work that nobody waited for has failed, so the actor's tensors cannot be trusted.
    fault: Option<Error>,
    /// Each closed gate, with the work between it and the next.
    gates: VecDeque<(GateId, Vec<(WorkId, Work)>)>,
}

impl Stream {
    pub fn is_gated(&self) -> bool {
        !self.gates.is_empty()
    }
}

#[derive(Debug)]
pub(super) enum Purpose {
    Compute {
        actor: ActorId,
        buffers: SmallVec<[BufferId; 2]>,
        weight: u64,
        op: Option<OpId>,
    },
    Fetch {
        actor: ActorId,
        op: OpId,
        peer: WorkerId,
        transport: TransportId,
        two_sided: bool,
        bytes: u64,
    },
    /// No work of this device's, but the time for which a fetch's targets are passed on to others.
    Replica {
        actor: ActorId,
        op: OpId,
    },
    Send {
        object: ObjectId,
        peer: WorkerId,
    },
    /// Work on a manual stream.
    Step {
        stream: StreamKey,
        touches: Touches,
        weight: u64,
        op: Option<OpId>,
    },
    Borrow(Borrowing),
    /// No work of this device's, but a peer's read of exposed memory, which a barrier must wait for all the same.
    Loan,
    /// The clearing of a manual allocation, which then ends this op.
    Scrub(OpId, Arc<Value>),
    Grow(Memory, u64),
    Unmap(WorkerId),
}

impl Purpose {
    fn actor(&self) -> Option<ActorId> {
        match self {
            Self::Compute { actor, .. } | Self::Fetch { actor, .. } | Self::Replica { actor, .. } => Some(*actor),
            _ => None,
        }
    }

    /// The worker that has the other half of a two-sided transfer.
    pub fn partner(&self) -> Option<WorkerId> {
        match self {
            Self::Fetch { peer, two_sided: true, .. }
            | Self::Send { peer, .. }
            | Self::Borrow(Borrowing { peer, two_sided: true, .. }) => Some(*peer),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) enum Progress {
    /// Behind other work, or a gate.
    Held,
    /// The coordinator is to give it a source.
    Seeking,
    /// The coordinator is to give it its place in the pair's order.
    Requested(Box<Transfer>),
    Submitted,
}

#[derive(Debug)]
pub(super) enum Next {
    Transfer(ObjectId, Transfer),
    Seek(OpId, Transfer),
    Deliver(Placed),
    Publish(Draft),
    Synchronized(ActorId, OpId),
    Trim(BufferId, WorkId),
}

#[derive(Debug)]
pub(super) struct Queued {
    pub purpose: Purpose,
    pub progress: Progress,
    then: Vec<Next>,
}

/// Something to do once all the work known so far has ended.
#[derive(Debug)]
pub(super) enum Barrier {
    Reclaim,
    Reclaimed,
    Settled(WorkerId),
    Stopped,
}

impl Worker {
    /// Names work that is to be started later. Barriers wait for it from now on.
    pub(super) fn plan(&mut self, purpose: Purpose) -> WorkId {
        let id = WorkId(self.mint.next());
        purpose.actor().into_iter().for_each(|actor| self.actor_mut(actor).works += 1);
        self.works.insert(id, Queued { purpose, progress: Progress::Held, then: Vec::new() });
        id
    }

    /// Hands planned work to the device, unless it was abandoned while it waited.
    pub(super) fn start(&mut self, stream: StreamId, id: WorkId, work: Work) {
        if let Some(queued) = self.works.get_mut(&id) {
            queued.progress = Progress::Submitted;
            self.actions.push_back(Action::Submit(stream, id, work));
        }
    }

    pub(super) fn submit(&mut self, stream: StreamId, work: Work, purpose: Purpose) -> WorkId {
        let id = self.plan(purpose);
        self.start(stream, id, work);
        id
    }

    /// Queues work on an actor's stream. Its buffers stay allocated until it has run, and it ends `op`.
    pub(super) fn queue(&mut self, actor: ActorId, work: Work, buffers: &[BufferId], op: Option<OpId>) {
        let weight = weight_of(Some(&work));
        let id = self.plan(Purpose::Compute { actor, buffers: buffers.into(), weight, op });
        if !is_short(&work) {
            self.actor_mut(actor).stream.last_long = Some(id);
        }
        match self.actor_mut(actor).stream.gates.back_mut() {
            Some((_, held)) => held.push((id, work)),
            None => self.start(StreamId::Compute(actor), id, work),
        }
        for &buffer in buffers {
            let buffer = self.buffer_mut(buffer);
            buffer.uses += 1;
            buffer.queued_uses += 1;
            buffer.last_work = Some(id);
        }
        let stream = &mut self.actor_mut(actor).stream;
        stream.last = Some(id);
        stream.backlog += weight;
    }

    /// Whether the actor's fetches can wait for this work on the device. All its later fetches then wait too, for its
    /// whole compute stream, so that must be about to drain.
    pub(super) fn can_follow(&self, actor: ActorId, work: WorkId) -> bool {
        let stream = &self.actor(actor).stream;
        matches!(self.works[&work].purpose, Purpose::Compute { actor: owner, .. } if owner == actor)
            && !stream.is_gated()
            && stream.backlog <= SHORT_BACKLOG
            && stream.last_long.is_none_or(|long| !self.works.contains_key(&long))
    }

    /// Starts a planned read behind the actor's queued work, with no trip through the worker in between.
    pub(super) fn start_behind_compute(&mut self, actor: ActorId, passage: Transfer) {
        let (leader, stream, id) = (StreamId::Compute(actor), StreamId::Transfer(actor), passage.id);
        self.works.get_mut(&id).expect("the read was just planned").progress = Progress::Submitted;
        self.actions.push_back(Action::SubmitBehind { leader, stream, id, work: Work::Pull(passage) });
    }

    pub fn close_gate(&mut self, actor: ActorId) -> Result<Handle> {
        self.memory_named(None)?;
        self.room_for_handles(actor, 1)?;
        self.check_held_work(actor)?;
        let gate = GateId(self.mint.next());
        self.actor_mut(actor).stream.gates.push_back((gate, Vec::new()));
        // So that there is something behind the gate for `synchronize` to wait for.
        self.queue(actor, Work::Busy { nanoseconds: 0 }, &[], None);
        Ok(self.hand_over(actor, Item::Gate(Gate::Managed(actor, gate))))
    }

    pub fn open_gate(&mut self, gate: Gate) {
        let (actor, gate) = match gate {
            Gate::Managed(actor, gate) => (actor, gate),
            Gate::Manual(op) if self.op_done(op) => return,
            Gate::Manual(op) => return self.finish_op(op, Ok(Product::Nothing)),
        };
        let gates = &mut self.actor_mut(actor).stream.gates;
        let Ok(place) = gates.binary_search_by_key(&gate.0, |closed| closed.0.0) else { return };
        let (_, held) = gates.remove(place).expect("the gate was just found");
        match place.checked_sub(1) {
            Some(earlier) => gates[earlier].1.extend(held),
            None => held.into_iter().for_each(|(id, work)| self.start(StreamId::Compute(actor), id, work)),
        }
    }

    pub(super) fn after(&mut self, work: Option<WorkId>, next: Next) {
        match work.and_then(|work| self.works.get_mut(&work)) {
            Some(queued) => {
                // A guest that polls its stream leaves an op behind each time.
                let is_dropped =
                    |next: &mut Next| matches!(next, Next::Synchronized(_, op) if !self.ops.contains_key(op));
                while queued.then.pop_if(is_dropped).is_some() {}
                queued.then.push(next);
            }
            None => self.proceed(next, None),
        }
    }

    pub(super) fn after_all_work(&mut self, barrier: Barrier) {
        self.barriers.push_back((WorkId(self.mint.next()), barrier));
        self.pass_barriers();
    }

    /// Whether the actor's queued work has all succeeded so far.
    pub(super) fn stream_health(&self, actor: ActorId) -> Result<()> {
        self.actors.get(&actor).and_then(|actor| actor.stream.fault.clone()).map_or(Ok(()), Err)
    }

    /// An op that ends after the actor's queued work.
    pub fn synchronize(&mut self, actor: ActorId) -> OpId {
        let op = self.new_op(actor, About::Stream);
        self.after(self.actor(actor).stream.last, Next::Synchronized(actor, op));
        op
    }

    /// An op that ends after a piece of work.
    pub fn after_work(&mut self, actor: ActorId, work: WorkId) -> OpId {
        let op = self.new_op(actor, About::Stream);
        self.after(Some(work), Next::Synchronized(actor, op));
        op
    }

    /// Whether the guest has run so far ahead of its stream that it must wait for it before it queues more.
    /// Behind a gate that wait could never end, so there the queue is bounded by a refusal.
    pub fn is_backlogged(&mut self, actor: ActorId) -> Result<bool> {
        let stream = &self.actor(actor).stream;
        if stream.is_gated() {
            return self.check_held_work(actor).map(|()| false);
        }
        let backlogged = stream.backlog > self.config.queues.backlog_bytes;
        if backlogged {
            self.probe(Probe::Backlogged);
        }
        Ok(backlogged)
    }

    pub(super) fn check_held_work(&self, actor: ActorId) -> Result<()> {
        let stream = &self.actor(actor).stream;
        let held = if stream.is_gated() { stream.backlog } else { 0 };
        self.config.limits.check(Limit::QueuedBytes, "bytes of work behind a gate", held)
    }

    /// Work has ended, and touches no memory any more.
    pub fn handle_completion(&mut self, id: WorkId, result: Result<Output>) {
        let Queued { purpose, then, .. } = self.works.remove(&id).expect("work completes once");
        let (failure, owner) = (result.as_ref().err().cloned(), purpose.actor());
        match purpose {
            Purpose::Compute { actor, buffers, weight, op } => {
                for buffer in buffers {
                    if self.buffers[&buffer].uses == 1 {
                        self.probe(Probe::FreeWaitedForWork);
                    }
                    self.buffer_mut(buffer).queued_uses -= 1;
                    self.release_buffer(buffer);
                }
                if let Some(stream) = self.actors.get_mut(&actor).map(|actor| &mut actor.stream) {
                    stream.backlog -= weight;
                    if op.is_none() && stream.fault.is_none() {
                        stream.fault = failure.clone();
                    }
                }
                if let Some(op) = op {
                    self.finish_op(op, self.stream_health(actor).and(result).map(Product::Output));
                }
            }
            Purpose::Fetch { op, peer, transport, bytes, .. } => {
                self.transferred(op, id, (peer, transport), bytes, result.map(drop))
            }
            Purpose::Send { object, .. } if self.end_loan_send(object) => {}
            Purpose::Send { object, .. } if self.count_replica_use(WorkId(object.0), -1) => {}
            Purpose::Send { object, .. } => self.release_made(object),
            Purpose::Step { stream, touches, weight, op } => self.step_done(stream, &touches, weight, op, result),
            Purpose::Borrow(borrowing) => self.borrowed(id, borrowing, result.map(drop)),
            Purpose::Replica { op, .. } => self.cross_off(op, id),
            Purpose::Loan => {}
            Purpose::Scrub(op, value) => {
                result.is_err().then(|| self.release_value(&value));
                self.finish_op(op, result.map(|_| Product::Value(value)));
            }
            Purpose::Unmap(peer) => result.err().into_iter().for_each(|error| {
                self.probe(Probe::FreeFailed);
                let message = format!("{} could not give back the memory of {peer}: {error}", self.config.id);
                self.send(ToCoordinator::Report(Report::Warning { kind: "failed-free".into(), message }));
            }),
            Purpose::Grow(memory, to) => self.grown(id, memory, to, result.is_ok()),
        }
        for next in then {
            self.proceed(next, failure.as_ref());
        }
        owner.into_iter().for_each(|actor| self.work_ended(actor));
        self.pass_barriers();
    }

    fn proceed(&mut self, next: Next, failure: Option<&Error>) {
        match next {
            Next::Transfer(object, passage) => self.begin_transfer(object, passage),
            Next::Seek(op, passage) => self.seek(op, passage),
            Next::Deliver(placed) => self.deliver(placed, failure),
            Next::Publish(draft) => self.publish(draft, failure),
            Next::Trim(buffer, work) => self.trim(buffer, work),
            Next::Synchronized(actor, op) => self.finish_op(op, self.stream_health(actor).map(|()| Product::Nothing)),
        }
    }

    pub(super) fn pass_barriers(&mut self) {
        while let Some((_, barrier)) = self.barriers.pop_front_if(|(at, barrier)| {
            self.works.keys().next().is_none_or(|oldest| oldest > at)
                && !(matches!(barrier, Barrier::Stopped) && (self.manual.is_busy() || !self.works.is_empty()))
        }) {
            match barrier {
                Barrier::Reclaim => self.send(ToCoordinator::Reclaim),
                Barrier::Reclaimed => self.allocator.note_squeezed(),
                Barrier::Settled(full) => self.send(ToCoordinator::Flushed(full)),
                Barrier::Stopped => {
                    self.send_usage();
                    self.send(ToCoordinator::Stopped { held_bytes: self.held_bytes() });
                }
            }
        }
    }
}
