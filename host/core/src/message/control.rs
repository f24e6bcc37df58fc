//! What workers and the coordinator tell each other, one way, over ordered links.
//!
//! Counting works without increments from workers. The coordinator counts each *grant*: each mention of a ref
//! in a message to a worker. A worker that has no more use for the ref returns the number that it received.
//! A grant still on its way keeps the count above zero, and a worker passes a ref on before it releases it.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Call, Death, Outcome, RefStatus, Successor};
use crate::actor_state::ActorState;
use crate::id::{ActorId, GroupId, LaunchId, ObjectId, OpId, PlanId, TransferId, WorkerId};
use crate::plan::{Program, Scratch, Side};
use crate::report::{Notice, Report};
use crate::tensor::Layout;
use crate::waits::{Surveyed, Waits};
use crate::work::{CommunicatorId, Memory, Transfer};
use crate::{Error, Result};

/// What a transfer reads. The sender of a two-sided one holds it until its send has ended (rule 2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Object(ObjectId),
    /// The copy that this earlier transfer has left at a relay.
    Replica(TransferId),
    /// Manual memory that has been lent for this very transfer.
    Loan(TransferId),
    /// The views of this launch at the source, with the transfer's position in its program.
    Launch(LaunchId, u32),
}

/// What a fetch is to bring: these views of an object or, with none, all of it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectRequest {
    pub object: ObjectId,
    pub part: Vec<(Memory, Layout)>,
    /// The positions of the targets that are tied to earlier ones, and so are left out.
    pub tied: Vec<u32>,
}

/// A large fetch is cut into no more than this.
pub const MOST_CHUNKS: usize = 64;

/// One chunk of a fetch. All that ask for the same are cut alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChunkRequest {
    pub object: Arc<ObjectRequest>,
    pub fetch: OpId,
    pub chunk: usize,
}

/// A receiver's copy of a chunk, which others may read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replica {
    pub worker: WorkerId,
    /// The transfer that brought it.
    pub transfer: TransferId,
    pub memory: Memory,
    pub layouts: Vec<Layout>,
}

/// Whose side a member sends: a plan's, or that of a collective which it has called directly.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum CommitId {
    Plan(PlanId),
    Call(LaunchId),
}

/// What a member says of a collective that NCCL is to run.
#[derive(Debug, Serialize, Deserialize)]
pub enum NcclReport {
    Ready,
    /// Its launch has failed.
    Withdrawn,
    Ended(Result<()>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NcclOrder {
    Run { epoch: u64 },
    Verdict(Result<()>),
}

/// The scratch that a member must allocate for the commit of this number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScratchRequest {
    pub actor: ActorId,
    pub group: GroupId,
    pub number: u64,
    pub id: CommitId,
    pub sizes: Scratch,
}

/// What the driver asks of a run's workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerSpec {
    pub workers: u32,
    /// Of each worker.
    pub slots: u32,
}

/// How a new actor gets its name.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Naming {
    /// The name was made up, and only shows in messages.
    Nameless,
    Named,
    /// It takes the name and the spec of this actor, which is killed.
    Replacing(ActorId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    Kill,
    Freeze,
    Resume,
    Restart,
}

/// Something that the coordinator does for a guest, and answers with an object of its own.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Kill(ActorId),
    Lookup(String),
    /// Is answered once the asker's calls to this actor leave room for more.
    AwaitRoom(ActorId),
    /// For the worker of this index.
    Fault(Fault, u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToCoordinator {
    StartWorkers(WorkerSpec),
    /// The sender will make this object, and holds one grant of it.
    Promise(ObjectId),
    Made(ObjectId, Outcome),
    Spawn(Box<Call>, Naming),
    Call(Box<Call>),
    /// The sender holds one grant of `result` from the start.
    Command {
        by: ActorId,
        result: ObjectId,
        command: Command,
    },
    Cancel {
        by: ActorId,
        object: ObjectId,
        force: bool,
    },
    /// An actor's guest has ended, and so must these objects of its making.
    Died {
        actor: ActorId,
        cause: Error,
        objects: Vec<ObjectId>,
        has_trapped: bool,
    },
    /// This runner's task waits for an object, of which the sender has no outcome.
    Blocked(ActorId, ObjectId),
    /// This fetch has failed as it would if its object were lost.
    AskSuccessor(ObjectId, OpId),
    /// Refuses a `Retire`.
    Kept(ActorId),
    /// Answers `Confirm`.
    Confirmed,
    /// A peer has told the sender of this death.
    HeardOf(Death),
    /// A dead actor's device work has ended.
    Drained(ActorId),
    /// The sender's targets are ready for a two-sided transfer from the transfer's peer.
    Transfer(Source, Transfer),
    /// The sender's targets are ready for a large transfer, and it wants a source.
    RequestSource(TransferId, ChunkRequest),
    /// That transfer has ended.
    TransferEnded(TransferId, Option<Arc<Replica>>),
    /// Wants to be told where `peer` is, and when it dies.
    Connect {
        actor: ActorId,
        peer: ActorId,
    },
    /// A new group, with its members by rank.
    Group(GroupId, Vec<ActorId>),
    /// A member can take no more part in a group.
    LeaveGroup(GroupId, ActorId, Error),
    /// A member's next side on a group, or why it has none.
    Commit {
        group: GroupId,
        rank: u32,
        id: CommitId,
        side: Result<Arc<Side>>,
    },
    /// `step` is the collective's number in its plan.
    Nccl {
        launch: LaunchId,
        step: u32,
        rank: u32,
        report: NcclReport,
    },
    /// Answers `NeedScratch`.
    Scratch {
        group: GroupId,
        number: u64,
        rank: u32,
        starts: Result<Scratch>,
    },
    /// The sender can do nothing until it gets a message. It has handled `seen` from the coordinator, apart from
    /// pings, and has sent and handled these many for each peer.
    Idle {
        seen: u64,
        exchanged: Vec<(WorkerId, [u64; 2])>,
    },
    /// What these actors have been waiting for since the sender last looked. `None` takes such a report back.
    Waits(Vec<(ActorId, Option<Waits>)>),
    /// Answers `Survey`.
    Surveyed(Vec<Surveyed>),
    /// The same as the run ends, if any actor of the sender waits.
    LastWaits(Vec<Surveyed>),
    /// Answers `Ping`.
    Pong,
    Release {
        object: ObjectId,
        grants: u64,
    },
    /// Wants the outcome of a ref that was granted nested in another object.
    Ask(ObjectId),
    Free(ObjectId),
    /// The sender keeps a copy of this object without holding it, and wants `Evict` at its end.
    Cached(ObjectId),
    /// Answers `Revoke`: this worker reads the object no more.
    Revoked(ObjectId),
    /// The sender's pool is full. It wants every free that is under way to reach it.
    Reclaim,
    /// Answers `Flush`.
    Flushed(WorkerId),
    Notice(Notice),
    Report(Report),
    /// The driver has returned.
    Finished(Result<()>),
    /// Answers a `Stop` that asks to explain.
    ActorStates(Vec<ActorState>),
    /// Answers `Stop`, with the bytes that are still allocated.
    Stopped {
        held_bytes: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    /// Grants each ref in `needs`, then each in `passes`, with one status for each.
    Call(Box<Call>, Vec<RefStatus>),
    /// With `freed`, the outcome is only for the fetches that a `Revoke` is still waiting for.
    Answer {
        object: ObjectId,
        outcome: Outcome,
        freed: Option<Error>,
    },
    /// Answers `AskSuccessor`.
    Successor(ObjectId, OpId, Successor),
    /// End this idle runner of tasks, unless it has objects.
    Retire(ActorId),
    /// Show that you live, behind the news of any actor that has died.
    Confirm,
    /// The object was freed: give later fetches this error.
    Revoke(ObjectId, Error),
    /// Queue the sending half of a two-sided transfer from this source of yours.
    Send(Source, Transfer),
    /// Queue the receiving half of the transfer that you asked for.
    Receive(TransferId),
    /// Answers `RequestSource`, with `None` for the maker.
    Source(TransferId, Option<Arc<Replica>>),
    /// Others wait, so offer a replica when this transfer ends.
    KeepReplica(TransferId),
    /// Nobody can read this replica of yours any more.
    DropReplica(TransferId),
    /// Cancel the call that makes this object. With `force`, the cause is that of its actor's death.
    Cancel {
        actor: ActorId,
        object: ObjectId,
        force: bool,
        cause: Error,
    },
    Kill(ActorId, Error),
    /// The deaths since the last such message. It comes before any other that could tell of them.
    Deaths(Vec<Death>),
    /// Answers `Cached`: nobody can fetch the object any more.
    Evict(ObjectId),
    /// Open a link to this worker.
    OpenLink(WorkerId),
    /// Answers `Connect`, and comes again when the peer dies.
    Route {
        actor: ActorId,
        peer: ActorId,
        route: Result<WorkerId>,
    },
    /// From now on, the lesser of you and this worker orders your two-sided transfers.
    OrderDirectly(WorkerId),
    /// An actor of yours has this rank in a new group of this size.
    Joined {
        actor: ActorId,
        group: GroupId,
        rank: u32,
        size: u32,
    },
    /// Answers `Commit`.
    Committed(CommitId, Result<Arc<Program>>),
    /// Another member's launch of this number is a direct call, and waits for this one's `Commit`.
    AskForSide(LaunchId),
    NeedScratch(ScratchRequest),
    Nccl(LaunchId, u32, NcclOrder),
    CloseCommunicator(CommunicatorId),
    /// The member of this rank has died, or has given the group up.
    GroupFailed {
        actor: ActorId,
        group: GroupId,
        rank: u32,
        cause: Error,
    },
    /// Nobody can read this object of yours any more.
    Discard(ObjectId),
    /// Finish the transfers under way and release what they held, for the sake of this worker's full pool.
    Flush(WorkerId),
    /// Answers `Reclaim`.
    Reclaimed,
    /// A worker's process is gone for certain.
    Lost(WorkerId, Error),
    /// A worker's node is out of the run. Nothing more of it will be heard, but its process may live.
    CutOff(WorkerId, Error),
    /// A worker has been silent past the stall timeout, and may yet read or write.
    Stalled(WorkerId, Error),
    Resumed(WorkerId),
    Ping,
    /// Say what each actor waits for, since some seem to be in a deadlock.
    Survey,
    /// End every actor and drain the device. With `explain`, first say what each was doing.
    Stop {
        explain: bool,
    },
    Exit,
}
