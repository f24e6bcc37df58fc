//! Each actor's compute stream, its gates, and the count of all its work that has not ended.

use alloc::collections::{BTreeSet, VecDeque};

use super::{Purpose, Streams};
use crate::id::{ActorId, BufferId, GateId, OpId, WorkId};
use crate::tensor::CopyPlan;
use crate::work::{Memory, StreamId, Work};
use crate::worker::Action;
use crate::worker::context::Context;
use crate::{Error, Result};

/// The weight of a piece of work apart from the bytes that it carries.
const WORK_WEIGHT: u64 = 1 << 10;
/// Another stream may wait on the device for a backlog up to this, of work that touches no more than this each.
const SHORT_BACKLOG: u64 = 16 * WORK_WEIGHT;
const SHORT_WORK_BYTES: u64 = 16 << 20;

/// What a piece of work, or any other step, adds to its stream's backlog.
pub fn weight_of(work: Option<&Work>) -> u64 {
    WORK_WEIGHT + if let Some(Work::Write(_, bytes)) = work { bytes.len() as u64 } else { 0 }
}

/// Whether a GPU runs it in microseconds, and with no help from the host once it is queued.
fn is_short(work: &Work) -> bool {
    match work {
        Work::Zero(region) | Work::Fill(region, _) | Work::Write(region, _) => {
            region.memory == Memory::Cuda && region.gather.bytes() <= SHORT_WORK_BYTES
        }
        Work::Copy(Memory::Cuda, copy_plans) => copy_plans.iter().map(CopyPlan::bytes).sum::<u64>() <= SHORT_WORK_BYTES,
        Work::Evaluate(formulas) => formulas.memory == Memory::Cuda && formulas.bytes_read <= SHORT_WORK_BYTES,
        _ => false,
    }
}

#[derive(Debug, Default)]
pub(super) struct ComputeStream {
    last: Option<WorkId>,
    /// The last that is not short.
    last_long: Option<WorkId>,
    backlog: u64,
    /// Work that nobody waited for has failed, so the actor's tensors cannot be trusted.
    fault: Option<Error>,
    /// The closed ones. Gates and work get their ids from one counter, so the ids give their order.
    gates: BTreeSet<GateId>,
    /// The work behind the first of them.
    gated_work: VecDeque<(WorkId, Work)>,
    /// The actor's life, and each of its pieces of work, transfers and manual streams that has not ended.
    holds: u64,
    is_dead: bool,
}

impl Streams {
    fn compute_mut(&mut self, actor: ActorId) -> &mut ComputeStream {
        self.compute.get_mut(&actor).expect("an actor has a stream until its work has ended")
    }

    pub fn add_actor(&mut self, actor: ActorId) {
        self.compute.insert(actor, ComputeStream { holds: 1, ..ComputeStream::default() });
    }

    /// Returns whether it has work left. The caller must [release](Self::release_actor) the hold for its life.
    pub fn mark_dead(&mut self, actor: ActorId) -> bool {
        let stream = self.compute_mut(actor);
        stream.is_dead = true;
        stream.holds > 1
    }

    pub fn hold_actor(&mut self, actor: ActorId) {
        self.compute_mut(actor).holds += 1;
    }

    /// Returns whether the actor is dead, and this was the last of its work.
    pub fn release_actor(&mut self, actor: ActorId, cx: &mut Context) -> bool {
        let stream = self.compute_mut(actor);
        stream.holds -= 1;
        if stream.holds > 0 {
            return false;
        }
        self.compute.remove(&actor);
        cx.push(Action::Close(StreamId::Compute(actor)));
        cx.push(Action::Close(StreamId::Transfer(actor)));
        true
    }

    pub fn draining_count(&self) -> usize {
        self.compute.values().filter(|stream| stream.is_dead).count()
    }

    /// Queues work on an actor's stream, behind any gate.
    pub fn queue(
        &mut self,
        actor: ActorId,
        work: Work,
        buffers: &[BufferId],
        op: Option<OpId>,
        cx: &mut Context,
    ) -> WorkId {
        let weight = weight_of(Some(&work));
        let id = self.reserve(Purpose::Compute { buffers: buffers.into(), weight, op }, Some(actor), cx);
        let stream = self.compute_mut(actor);
        stream.last = Some(id);
        stream.backlog += weight;
        if !is_short(&work) {
            stream.last_long = Some(id);
        }
        if stream.gates.is_empty() {
            self.start(StreamId::Compute(actor), id, work, cx);
        } else {
            stream.gated_work.push_back((id, work));
        }
        id
    }

    /// Such work has ended. `unseen_failure` is its error, if no op tells the guest of that.
    pub fn end_compute(&mut self, actor: ActorId, weight: u64, unseen_failure: Option<&Error>) {
        let stream = self.compute_mut(actor);
        stream.backlog -= weight;
        if stream.fault.is_none() {
            stream.fault = unseen_failure.cloned();
        }
    }

    /// Whether a living actor's queued work has all succeeded so far.
    pub fn health(&self, actor: ActorId) -> Result<()> {
        match self.compute.get(&actor) {
            Some(ComputeStream { fault: Some(fault), is_dead: false, .. }) => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    pub fn last_of(&self, actor: ActorId) -> Option<WorkId> {
        self.compute[&actor].last
    }

    pub fn backlog(&self, actor: ActorId) -> u64 {
        self.compute[&actor].backlog
    }

    pub fn is_gated(&self, actor: ActorId) -> bool {
        !self.compute[&actor].gates.is_empty()
    }

    pub fn close_gate(&mut self, actor: ActorId, cx: &mut Context) -> GateId {
        let gate = GateId(cx.new_id());
        self.compute_mut(actor).gates.insert(gate);
        // So that there is something behind the gate for `synchronize` to wait for.
        self.queue(actor, Work::Busy { nanoseconds: 0 }, &[], None, cx);
        gate
    }

    /// Does nothing to a gate that is open.
    pub fn open_gate(&mut self, actor: ActorId, gate: GateId, cx: &mut Context) {
        let gates = &mut self.compute_mut(actor).gates;
        gates.remove(&gate);
        let next_closed = gates.first().map_or(u64::MAX, |gate| gate.0);
        while let Some((id, work)) = self.compute_mut(actor).gated_work.pop_front_if(|(id, _)| id.0 < next_closed) {
            self.start(StreamId::Compute(actor), id, work, cx);
        }
    }

    /// Whether the actor's fetches can wait for this work on the device. All its later fetches then wait too, for its
    /// whole compute stream, so that must be about to drain.
    pub fn can_follow(&self, actor: ActorId, work: WorkId) -> bool {
        let stream = &self.compute[&actor];
        self.work.get(&work).is_some_and(|pending| pending.actor == Some(actor))
            && stream.gates.is_empty()
            && stream.backlog <= SHORT_BACKLOG
            && stream.last_long.is_none_or(|long| !self.work.contains_key(&long))
    }

    /// Starts a reserved read behind the actor's queued work, with no trip through the worker in between.
    pub fn start_behind_compute(&mut self, actor: ActorId, id: WorkId, work: Work, cx: &mut Context) {
        self.mark_submitted(id);
        let work = work.into();
        cx.push(Action::SubmitBehind { leader: StreamId::Compute(actor), stream: StreamId::Transfer(actor), id, work });
    }
}
