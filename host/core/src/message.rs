//! What workers and the coordinator tell each other, one way, over ordered links.
//!
//! Counting works without increments from workers. The coordinator counts each *grant*: each mention of a ref
//! in a message to a worker. A worker that has no more use for the ref returns the number that it received.
//! A grant still on its way keeps the count above zero, and a worker passes a ref on before it releases it.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Finding;
use crate::actor_state::ActorState;
use crate::id::{ActorId, ObjectId, WorkId, WorkerId};
use crate::order::Clock;
use crate::path::Path;
use crate::tensor::Layout;
use crate::work::{Memory, Transfer, TransportId};
use crate::{Error, Kind, Result};

/// An actor's address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub id: ActorId,
    pub worker: WorkerId,
    pub name: Arc<str>,
    pub class: Arc<str>,
}

impl Address {
    pub fn driver() -> Self {
        Self { id: ActorId::DRIVER, worker: WorkerId::DRIVER, name: "driver".into(), class: Arc::default() }
    }
}

/// All of an object but its tensors' bytes, which stay in the maker's pool.
#[derive(Debug, Serialize, Deserialize)]
pub struct Object {
    pub maker: Address,
    pub transport: Option<TransportId>,
    #[serde(with = "payload")]
    pub payload: Arc<[u8]>,
    pub tensors: Vec<(Memory, Layout)>,
    pub refs: Vec<ObjectId>,
    pub actors: Vec<Address>,
    /// What its maker knew to have ended.
    pub clock: Clock,
}

/// What became of a ref. Sending one to a worker grants it each ref nested in the object.
pub type Outcome = Result<Arc<Object>>;

/// The error for a use of an object that came after its `free`.
pub fn freed_error() -> Error {
    Kind::Freed.error("the object was freed")
}

/// The error of all that is still under way when the run ends.
pub(crate) fn run_over() -> Error {
    Kind::Killed.error("the run is over")
}

/// News that an actor is dead, or certain to die.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Death {
    pub actor: ActorId,
    pub cause: Error,
}

/// What a worker is told of a ref along with its grant, so that it can fetch without asking.
#[derive(Debug, Serialize, Deserialize)]
pub enum RefStatus {
    /// An `Answer` will follow.
    Pending,
    Known(Outcome),
    /// With the error that fetches get from now on.
    Freed(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallKind {
    Main,
    Construct,
    Method,
    /// Answered by the worker once the constructor has returned. The guest never sees it.
    Ready,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PutOptions {
    pub copy: bool,
    pub transport: Option<TransportId>,
}

/// Arguments with no tensors.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inline {
    #[serde(with = "payload")]
    pub payload: Arc<[u8]>,
    pub refs: Vec<ObjectId>,
    pub actors: Vec<Address>,
}

/// A payload as one run of bytes. Serde's own way takes them one at a time.
mod payload {
    use alloc::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<[u8]>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Arc::from)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Arguments {
    Inline(Inline),
    /// Arguments with tensors travel as an object of their own.
    Stored(ObjectId),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub caller: ActorId,
    pub target: Address,
    pub kind: CallKind,
    pub name: String,
    pub arguments: Arguments,
    pub fetch: Vec<ObjectId>,
    /// The object that the call makes. The caller holds one grant of it from the start.
    pub result: Option<ObjectId>,
    pub returns: PutOptions,
    /// The slots that a constructor waits for.
    pub slots: u32,
    /// The payload bytes that it keeps in memory while it is queued, or 0 if they are too few to count.
    pub weight: u64,
    /// How many deaths come before it in the coordinator's order. A restart comes before the death that it causes.
    pub deaths: usize,
    /// What its caller knew to have ended.
    pub clock: Clock,
}

impl Call {
    /// The call's name in the origin of an error.
    pub fn label(&self) -> &str {
        if self.kind == CallKind::Construct { "new" } else { &self.name }
    }

    /// The objects that must be fetched before the call starts.
    pub fn needs(&self) -> impl Iterator<Item = ObjectId> {
        let stored = match self.arguments {
            Arguments::Stored(object) => Some(object),
            Arguments::Inline(_) => None,
        };
        stored.into_iter().chain(self.fetch.iter().copied())
    }

    /// The refs that are only passed on.
    pub fn passes(&self) -> &[ObjectId] {
        match &self.arguments {
            Arguments::Inline(object) => &object.refs,
            Arguments::Stored(_) => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub completed: u64,
    pub bytes: u64,
}

/// A worker's totals so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// By [`TransportId`].
    pub traffic: Vec<Traffic>,
    /// Between its own actors, which needs no transport.
    pub local: Traffic,
    pub failed_transfers: u64,
    pub peak_bytes: u64,
    /// The targets of transfers that were given up, and may still be written.
    pub withheld_bytes: u64,
    pub peak_withheld_bytes: u64,
    /// Those that are withheld for good, since a worker on a lost node may write them.
    pub stranded_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    pub fn descriptor(self) -> u8 {
        match self {
            Self::Stdout => 1,
            Self::Stderr => 2,
        }
    }
}

/// Something for the person who started the run, to be shown as it happens.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Line {
        actor: Address,
        channel: Channel,
        text: String,
    },
    Progress {
        done: u64,
        total: u64,
    },
    /// The message of the run's first finding, which will be its error.
    Finding(String),
    /// Entries for the run's recording or trace, which the core does not read.
    Journal(#[serde(with = "payload")] Arc<[u8]>),
}

/// One actor's sends to another and receives from it, in that order, at the end of a run.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelCounts {
    pub actor: ActorId,
    pub peer: ActorId,
    pub counts: [u64; 2],
    /// The finding that the last of each is, if it has not ended and the peer has fewer.
    pub last: [Option<Finding>; 2],
}

/// Something for the run's result.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Result {
        actor: Arc<str>,
        key: String,
        json: String,
    },
    Observation {
        actor: Arc<str>,
        metric: String,
        unit: String,
        amount: f64,
    },
    Finding(Finding),
    ChannelCounts(Vec<ChannelCounts>),
    Warning {
        kind: String,
        message: String,
    },
    /// A guest asked for the input or output of this flag, such as `--input model`.
    Opened(String),
    Usage(Usage),
    /// The way that a transport has taken between this worker and that one.
    Path(TransportId, WorkerId, Path),
}

/// What a transfer is to bring: these views of an object or, with none, all of it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectRequest {
    pub object: ObjectId,
    pub part: Vec<(Memory, Layout)>,
}

/// A receiver's copy of what it wished for, which others may read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replica {
    pub worker: WorkerId,
    /// The transfer that brought it. Its number stands for an object's in a `Transfer`.
    pub transfer: WorkId,
    pub memory: Memory,
    pub layouts: Vec<Layout>,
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
    /// It takes the name and slots of this actor, which is killed.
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
    Spawn(Call, Naming),
    Call(Call),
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
    },
    /// A peer has told the sender of this death.
    HeardOf(Death),
    /// A dead actor's device work has ended.
    Drained(ActorId),
    /// The sender's targets are ready for a two-sided transfer from the transfer's peer.
    Transfer(ObjectId, Transfer),
    /// The sender's targets are ready for a large transfer, and it wants a source.
    RequestSource(WorkId, ObjectRequest),
    /// That transfer has ended.
    TransferEnded(WorkId, Option<Arc<Replica>>),
    /// Wants to be told where `peer` is, and when it dies.
    Connect {
        actor: ActorId,
        peer: ActorId,
    },
    /// The sender can do nothing until it gets a message. It has handled `seen` from the coordinator, apart from
    /// pings, and has sent and handled these many for each peer.
    Idle {
        seen: u64,
        exchanged: Vec<(WorkerId, [u64; 2])>,
    },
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
#[allow(clippy::large_enum_variant, reason = "the largest is the commonest")]
pub enum ToWorker {
    /// Grants each ref in `needs`, then each in `passes`, with one status for each.
    Call(Call, Vec<RefStatus>),
    /// With `freed`, the outcome is only for the fetches that a `Revoke` is still waiting for.
    Answer {
        object: ObjectId,
        outcome: Outcome,
        freed: Option<Error>,
    },
    /// The object was freed: give later fetches this error.
    Revoke(ObjectId, Error),
    /// Queue the sending half of a two-sided transfer of this object of yours.
    Send(ObjectId, Transfer),
    /// Queue the receiving half of the transfer that you asked for.
    Receive(WorkId),
    /// Answers `RequestSource`, with `None` for the maker.
    Source(WorkId, Option<Arc<Replica>>),
    /// Others wait, so offer a replica when this transfer ends.
    KeepReplica(WorkId),
    /// Nobody can read this replica of yours any more.
    DropReplica(WorkId),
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
    /// End every actor and drain the device. With `explain`, first say what each was doing.
    Stop {
        explain: bool,
    },
    Exit,
}
