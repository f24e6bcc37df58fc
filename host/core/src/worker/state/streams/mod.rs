//! Work for the device, and what waits for it.
//!
//! The worker holds work back until what it depends on has completed (rule 3). The exception is a read into a GPU
//! that waits only for a little short work: the device orders those two itself.

mod compute;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use compute::weight_of;
use smallvec::SmallVec;

use super::pools::Placed;
use crate::id::{ActorId, BufferId, LaunchId, ObjectId, OpId, StreamKey, TransferId, WorkId, WorkerId};
use crate::message::Object;
use crate::work::{Memory, StreamId, Work};
use crate::worker::Action;
use crate::worker::context::Context;
use crate::worker::value::Value;

/// What a piece of work is for, and so who is told of its end.
#[derive(Debug)]
pub enum Purpose {
    /// On an actor's compute stream.
    Compute {
        buffers: SmallVec<[BufferId; 2]>,
        weight: u64,
        op: Option<OpId>,
    },
    /// A stage of a transfer to this worker.
    Transfer(TransferId),
    /// The sending half of a two-sided transfer.
    Send,
    /// A launch's formulas, or its copy between two kinds of memory, with its position in the program.
    Local(LaunchId, u32),
    /// A launch's collective that NCCL runs, with its number in the plan.
    Nccl(LaunchId, u32),
    /// On this manual stream.
    Step(StreamKey),
    /// No work of this device's, but a peer's read of exposed memory, which a barrier must wait for all the same.
    RemoteRead,
    /// The clearing of a manual allocation, which then ends this op.
    Clear(OpId, Arc<Value>),
    Grow(Memory, u64),
    Unmap(WorkerId),
}

/// Something to do once a piece of work has ended.
#[derive(Debug)]
pub enum Next {
    BeginTransfer(TransferId),
    BeginLaunch(LaunchId),
    Deliver(Placed),
    /// It owns a mention of each ref inside the object.
    Publish(ObjectId, Arc<Object>),
    Synchronized(ActorId, OpId),
    Trim(BufferId, WorkId),
}

/// Something to do once all the work known so far has ended.
#[derive(Debug)]
pub enum Barrier {
    Reclaim,
    Reclaimed,
    Flushed(WorkerId),
    /// It also waits for all later work.
    Stopped,
}

#[derive(Debug)]
pub struct Pending {
    pub purpose: Purpose,
    /// The actor whose resources it holds up (rule 5).
    pub actor: Option<ActorId>,
    pub then: Vec<Next>,
    /// The barriers after this wait for it: its own id, or that of the work which it goes on with.
    pub place: WorkId,
    is_submitted: bool,
}

#[derive(Debug, Default)]
pub struct Streams {
    work: BTreeMap<WorkId, Pending>,
    /// The places of the work that goes on with earlier work.
    continued: BTreeSet<WorkId>,
    barriers: VecDeque<(WorkId, Barrier)>,
    /// Of each actor, until it is dead and its work has ended.
    compute: BTreeMap<ActorId, compute::ComputeStream>,
}

impl Streams {
    pub fn work_count(&self) -> usize {
        self.work.len()
    }

    pub fn is_device_busy(&self) -> bool {
        self.work.values().any(|pending| pending.is_submitted)
    }

    /// The objects that wait for work before they are announced, each with its maker.
    pub fn unpublished(&self) -> impl Iterator<Item = (ActorId, ObjectId)> {
        self.work.values().flat_map(|pending| &pending.then).filter_map(|next| match next {
            Next::Publish(id, object) => Some((object.maker.id, *id)),
            _ => None,
        })
    }

    /// Names work that is to be started later. Barriers wait for it from now on.
    pub fn reserve(&mut self, purpose: Purpose, actor: Option<ActorId>, cx: &mut Context) -> WorkId {
        let id = WorkId(cx.new_id());
        if let Some(actor) = actor {
            self.hold_actor(actor);
        }
        self.work.insert(id, Pending { purpose, actor, then: Vec::new(), place: id, is_submitted: false });
        id
    }

    /// Makes the barriers that waited for work at `place` wait for this reserved work too.
    pub fn continue_at(&mut self, place: WorkId, id: WorkId) {
        self.work.get_mut(&id).expect("the work has been reserved").place = place;
        self.continued.insert(place);
    }

    /// Hands reserved work to the device.
    pub fn start(&mut self, stream: StreamId, id: WorkId, work: Work, cx: &mut Context) {
        self.mark_submitted(id);
        cx.push(Action::Submit(stream, id, work.into()));
    }

    fn mark_submitted(&mut self, id: WorkId) {
        self.work.get_mut(&id).expect("work is reserved before it starts").is_submitted = true;
    }

    /// Hands the device work that belongs to no actor.
    pub fn submit(&mut self, stream: StreamId, work: Work, purpose: Purpose, cx: &mut Context) -> WorkId {
        let id = self.reserve(purpose, None, cx);
        self.start(stream, id, work, cx);
        id
    }

    /// The caller takes over its hold on its actor.
    pub fn complete(&mut self, id: WorkId) -> Pending {
        let pending = self.work.remove(&id).expect("work completes once");
        self.continued.remove(&pending.place);
        pending
    }

    /// Keeps `next` until the work has ended, or gives it back if that is so already.
    pub fn after(&mut self, work: Option<WorkId>, next: Next, is_held: impl Fn(OpId) -> bool) -> Option<Next> {
        let Some(pending) = work.and_then(|work| self.work.get_mut(&work)) else { return Some(next) };
        // A guest that polls its stream leaves an op behind each time.
        while pending.then.pop_if(|next| matches!(*next, Next::Synchronized(_, op) if !is_held(op))).is_some() {}
        pending.then.push(next);
        None
    }

    pub fn add_barrier(&mut self, barrier: Barrier, cx: &mut Context) {
        self.barriers.push_back((WorkId(cx.new_id()), barrier));
    }

    /// The first barrier, if it has been reached. `may_stop` says that nothing else is under way.
    pub fn next_barrier(&mut self, may_stop: bool) -> Option<Barrier> {
        let (place, barrier) = self.barriers.front()?;
        let is_reached = match barrier {
            Barrier::Stopped => may_stop && self.work.is_empty(),
            _ => [self.work.keys().next(), self.continued.first()].into_iter().flatten().all(|oldest| oldest > place),
        };
        if !is_reached {
            return None;
        }
        self.barriers.pop_front().map(|(_, barrier)| barrier)
    }
}
