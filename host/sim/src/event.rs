//! What the checkers and the story are shown of a run. Each event happens at a worker.

use rdt_core::cluster::Loss;
use rdt_core::coordinator::Tally;
use rdt_core::id::{ActorId, ObjectId, WorkId};
use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::tensor::CopyPlan;
use rdt_core::trace::Note;
use rdt_core::work::{Memory, StreamId, Work};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    /// The worker is about to handle a message.
    Received(&'a ToWorker),
    Sent(&'a ToCoordinator),
    Traced(&'a Note),
    Submitted(StreamId, WorkId, &'a Work),
    /// Work on a compute stream is about to write a view.
    Writes(Memory, &'a CopyPlan),
    /// An eager transfer is about to read or write a view of host memory.
    Touches(&'a CopyPlan),
    /// Work on a compute stream has read memory that was given back.
    ReadStale(StreamId),
    /// This half and the peer's have the same place in their pair's order, or a transport has matched them.
    Matched(&'a Work, &'a Work),
    Completed(WorkId),
    /// A call begins, to make this object.
    Entered(ActorId, Option<ObjectId>),
    ActorDestroyed(ActorId),
    /// The worker has done all that its last input led to.
    ActionsDone,
    /// The worker's process has ended.
    Died,
    /// The first node has heard nothing from the second for the fence timeout. Both are followers.
    LostTouch(u32, u32),
    /// Node 0 has declared this node lost.
    NodeLost(u32, Loss),
    /// The coordinator has declared that the whole run stands still.
    Deadlocked,
    /// The coordinator's survey has ended, and has found that the guests of these actors wait for ever.
    Surveyed(&'a [ActorId]),
    /// Nothing is left to happen, and the run is not over.
    Stuck,
    Finished(&'a Tally),
}
