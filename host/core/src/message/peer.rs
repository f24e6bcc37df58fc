//! What workers tell each other directly, over ordered links, for launches and for the manual level.
//!
//! The source of each manual transfer is a *loan*: its worker holds the memory and says where it lies, the target's
//! worker runs the transfer, and then returns the loan. So only a pool's own worker ever writes to it, and no mistake
//! of a guest can make a transfer outlive its memory.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::id::{ActorId, LaunchId, StreamKey, TransferId};
use crate::message::{Address, Death, payload};
use crate::order::{Clock, Operation, StepId};
use crate::tensor::Layout;
use crate::work::Memory;
use crate::{Error, Result};

/// The bytes of an eager transfer. Whoever runs the worker puts them in and takes them out, and the core never looks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EagerBytes(#[serde(with = "payload")] pub Box<[u8]>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub id: TransferId,
    pub memory: Memory,
    pub layout: Layout,
    /// A copy of a small view, which spares the borrower the transfer.
    pub bytes: Option<EagerBytes>,
}

/// The n-th message from one actor to another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub from: ActorId,
    pub to: ActorId,
    pub number: u64,
}

/// A one-sided use of exposed memory.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoteAccess {
    pub owner: ActorId,
    pub key: u64,
    pub offset: u64,
    pub operation: Operation,
    pub clock: Clock,
    /// The view at the asking end. For a read, only its shape and kind of memory matter.
    pub memory: Memory,
    pub layout: Layout,
    /// For a write, the loan of that view.
    pub write: Option<TransferId>,
    /// With the writer.
    pub notification: Option<(Arc<[u8]>, Address)>,
}

/// What has become of the bytes that a speculative read brought.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpeculationNews {
    pub read: StepId,
    /// An operation that uses some of them, counted from the start of the read.
    pub used: Option<(Operation, Vec<Range<u64>>)>,
    /// Each of them has now been used, overwritten or freed.
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SignalChange {
    Set(u64),
    Add(u64),
}

/// A stream's change to a signal of the manual level.
#[derive(Debug, Serialize, Deserialize)]
pub struct SignalRequest {
    pub owner: ActorId,
    pub key: u64,
    pub change: SignalChange,
    pub operation: Operation,
    pub clock: Clock,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Failed(Error),
    /// The receive that the send met, with its view in words and its size. The sender reports the finding.
    Mismatch(Box<(Operation, String, u64)>),
}

/// What one member's launch tells another's. A transfer goes by its position in the program of the one that is told.
#[derive(Debug, Serialize, Deserialize)]
pub enum Signal {
    /// It has begun the plan of this number, knowing this much, and offers the transfers that follow nothing.
    Begun(u64, Clock, Option<EagerBytes>),
    /// The source of a later transfer is ready. A barrier's has what its sender knows.
    Offer(u32, Clock),
    /// It has every byte of a transfer.
    Taken(u32),
    /// It has failed. It offers nothing more, and reads nothing more.
    Failed(Error),
    /// The same, because it is of another plan than the launch that is told.
    Mismatched(Error),
    /// It is a direct call that has given up the program which it remembered. It offers and reads nothing of that.
    Withdrawn,
    /// It is ready to receive a two-sided transfer, and asks the pair's leader for its turn.
    AskTurn(u32, TransferId),
    /// The pair's leader has posted its half of a two-sided transfer.
    Turn(u32, TransferId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToPeer {
    Signal {
        from: ActorId,
        to: LaunchId,
        signal: Signal,
    },
    /// The pair's leader has posted its half of the next transfer that the coordinator gave them.
    Turn,
    /// A send has come to the head of its stream, or has failed.
    Offer(Envelope, Result<Box<Loan>>, Clock),
    /// The sender has died. Return its offer, unless the bytes are moving.
    Withdraw(Envelope, Error),
    RemoteAccess(Box<RemoteAccess>),
    /// Answers the `RemoteAccess` of a read.
    Lend(StreamKey, Result<Box<Loan>>),
    Return {
        loan: TransferId,
        /// With the clock of the receive that took it, if one did.
        outcome: Result<Clock, Refusal>,
        /// Whether the coordinator has ordered a send of it.
        two_sided: bool,
    },
    Speculation(Box<SpeculationNews>),
    /// Answers a `Speculation`, whose finding has been reported if it has one.
    SpeculationJudged,
    ChangeSignal(Box<SignalRequest>),
    /// Answers a `ChangeSignal`, with the speculative reads that the signal's polls have come after.
    SignalChanged(StreamKey, Result<Clock>),
    /// Those that the sender has learnt of since its last message.
    Deaths(Vec<Death>),
    /// The run is ending, as the coordinator will say. Take stock now, because what follows ends your transfers.
    Stop {
        explain: bool,
    },
}

impl ToPeer {
    /// For [`Action::SendEagerly`](crate::worker::Action::SendEagerly).
    pub fn attach(&mut self, eager: EagerBytes) {
        match self {
            Self::Signal { signal: Signal::Begun(_, _, bytes), .. } => *bytes = Some(eager),
            Self::Offer(_, Ok(loan), _) => loan.bytes = Some(eager),
            _ => unreachable!("only an offer carries bytes"),
        }
    }

    /// Returns a loan that was never pulled.
    pub(crate) fn refusal(loan: TransferId, refusal: Refusal) -> Self {
        Self::Return { loan, outcome: Err(refusal), two_sided: false }
    }
}
