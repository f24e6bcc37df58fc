//! What a worker says only for a story: the waits of its guests, and the bytes that their manual steps use.

use alloc::vec::Vec;
use core::ops::Range;

use crate::id::{ActorId, BufferId, ObjectId, OpId, StreamKey};
use crate::message::peer::SignalChange;
use crate::order::Operation;
use crate::{Error, Result};

#[derive(Debug)]
pub enum Detail {
    /// This op of a guest is for that object.
    Fetching { op: OpId, object: ObjectId },
    /// A guest begins to wait for `count` of these ops.
    Waits { actor: ActorId, ops: Vec<(OpId, OpKind)>, count: usize },
    /// A guest sleeps by its own means. This may come several times for one sleep.
    Sleeps { actor: ActorId, deadline: u64 },
    /// A guest looks at an op that has ended, with the verdict if that was a check.
    Saw { actor: ActorId, op: OpId, end: Result<Option<bool>> },
    /// A guest asks for an operation of the manual level. `op` ends with it.
    Requested { operation: Operation, views: Vec<View>, operand: Operand, op: Option<OpId> },
    /// A remote read or write has come to the bytes of their owner.
    Served { operation: Operation, owner: ActorId, view: View },
    /// A change has come to a signal, which now has this value.
    Signalled { operation: Operation, owner: ActorId, key: u64, value: u64 },
    /// A guest reads a signal of its own.
    Polled { actor: ActorId, key: u64, value: u64 },
    /// A step that has a peer has ended.
    Ended { operation: Operation, error: Option<Error> },
}

/// What ends an op.
#[derive(Clone, Copy, Debug)]
pub enum OpKind {
    Fetch,
    /// With its deadline.
    Timer(u64),
    ComputeStream,
    ManualStream(StreamKey),
    Commit,
    Launch,
    Gate,
    Notification,
    Signal {
        key: u64,
        value: u64,
    },
    Freed,
    Quiet,
    Other,
}

/// One use of some bytes of a manual allocation.
#[derive(Clone, Debug)]
pub struct View {
    pub buffer: BufferId,
    /// From the first to the last, counted from the allocation's start.
    pub bytes: Range<u64>,
    pub is_whole: bool,
    pub is_written: bool,
}

/// What an operation has besides its views.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    None,
    /// The seed of a pattern.
    Pattern(u64),
    Nanoseconds(u64),
    /// With the message's number among those between the two actors, from 0.
    Message(ActorId, u64),
    Owner(ActorId),
    Signal {
        owner: ActorId,
        key: u64,
        change: SignalChange,
    },
    Awaited(OpId, OpKind),
}
