//! Plans as plain data: work that a group checks once and launches many times.
//!
//! Each member writes a [`Side`]. The coordinator [compiles](compile) all sides into a [`Program`] for each member, which
//! lists whole transfers and what each must follow. A launch runs that, and never looks at a step again.
//!
//! `matching`, `resharding` and `collectives` turn the steps into one `graph`, `batches` merges its nodes, and `compile`
//! deals those out to the members.

mod batches;
mod collective;
mod collectives;
mod compile;
mod dependencies;
mod graph;
mod matching;
mod pipeline;
mod ranks;
mod relays;
mod resharding;
mod side;
mod staggering;

use alloc::sync::Arc;
use alloc::vec::Vec;

pub use collective::{Collective, CollectiveKind};
pub use compile::{Compiled, Scratch, compile};
pub(crate) use ranks::name_ranks;
use serde::{Deserialize, Serialize};
pub use side::{CollectiveStep, Role, Shard, Side, View};

use crate::id::{ActorId, WorkerId};
use crate::numeric::Formulas;
use crate::tensor::CopyPlans;
use crate::work::{Memory, NcclCollective, TransportId};

/// What one member does in each launch of a plan.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The plan's place among the commits of its group, from 0.
    pub number: u64,
    /// The other members with which it has steps or transfers, in the order of their ids.
    pub peers: Vec<Peer>,
    pub transfers: Vec<Planned>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Peer {
    pub actor: ActorId,
    pub worker: WorkerId,
    /// The transfers from it that follow nothing there, so that it offers them by beginning its launch.
    pub first: Vec<u32>,
    /// The transfer to it whose bytes go with the news that the launch has begun.
    pub eager: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Incoming(FarEnd),
    Outgoing(FarEnd),
    /// Within the member.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarEnd {
    /// A position in [`Program::peers`].
    pub peer: u32,
    /// The transfer's position in that peer's program.
    pub transfer: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    Copy,
    /// Its bytes go in a message, and its copy plans each gather some of them from this end's pool.
    Eager,
    /// The receiver only maps the source, which is taken once the formulas that read it have run.
    Borrow,
    /// It has no bytes, and only lets its followers go on.
    Signal,
    /// With the far end of each borrow that they read. It is local.
    Evaluate(Arc<Formulas>, Vec<FarEnd>),
    /// It is local too, since the coordinator brings the members together.
    Nccl(Arc<NcclCollective>),
}

/// One end of a transfer that carries any number of steps.
#[derive(Debug, Serialize, Deserialize)]
pub struct Planned {
    pub direction: Direction,
    pub task: Task,
    pub transport: TransportId,
    pub from: Memory,
    pub to: Memory,
    /// Empty at the source of a one-sided transfer, which has no use for them.
    pub copy_plans: CopyPlans,
    /// How many of the program's transfers must end before this end is ready, and those for which this is one.
    pub prerequisites: u32,
    pub followers: Vec<u32>,
}

impl Planned {
    /// The peers whose memory it reads.
    pub fn sources(&self) -> &[FarEnd] {
        match (&self.direction, &self.task) {
            (Direction::Incoming(far), _) => core::slice::from_ref(far),
            (_, Task::Evaluate(_, borrows)) => borrows,
            _ => &[],
        }
    }
}

impl Program {
    pub fn position_of(&self, peer: ActorId) -> Option<u32> {
        self.peers.binary_search_by_key(&peer, |peer| peer.actor).ok().map(|position| position as u32)
    }
}
