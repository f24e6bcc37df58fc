//! Who moves what to whom.

use clap::{Args, ValueEnum, value_parser};
use rdt::{Dtype, Reduction};
use serde::{Deserialize, Serialize};

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Job {
    /// What moves the bytes
    #[arg(long, value_enum, default_value_t = Operation::Fetch)]
    pub operation: Operation,
    /// Makes each iteration of sends and receives one launch of a plan, at this level
    #[arg(long, value_enum, value_name = "LEVEL")]
    pub planned: Option<PlanLevel>,
    /// Which workers they go between
    #[arg(long, value_enum, default_value_t = Pattern::OneToOne)]
    pub pattern: Pattern,
    /// Times this among all the workers, in place of an operation and a pattern
    #[arg(long, value_enum, conflicts_with_all = ["operation", "pattern", "segment", "cast"])]
    pub collective: Option<Collective>,
    /// How it combines elements, if it does
    #[arg(long, value_enum, default_value_t = Reduce::Sum)]
    pub reduce: Reduce,
    /// The number of workers
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = value_parser!(u32).range(2..))]
    pub workers: u32,
    /// The one worker of one-to-many, many-to-one and broadcast
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub root: u32,
    /// The type of the elements
    #[arg(long, default_value = "U8", value_parser = dtype)]
    pub dtype: Dtype,
    /// The type of the targets, which a fetch or a plan casts to
    #[arg(long, value_name = "DTYPE", value_parser = dtype)]
    pub cast: Option<Dtype>,
    /// Makes each transfer a batch of scattered segments of this size
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub segment: Option<u64>,
    /// Measurements of latency, and iterations of each pipelined phase
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub iterations: u32,
    /// The transfers that one iteration makes on each link
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub aggregate: u32,
    /// Untimed iterations for each size; at least one goes to every target
    #[arg(long, default_value_t = 5, value_name = "N")]
    pub warmup: u32,
    /// The targets of each link, and so its pipelined iterations in flight
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub depth: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Operation {
    Fetch,
    Send,
    Read,
    Write,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum PlanLevel {
    Managed,
    Manual,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Pattern {
    OneToOne,
    BothWays,
    OneToMany,
    ManyToOne,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    AllToAll,
}

impl Collective {
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Reduce {
    Sum,
    Prod,
    Min,
    Max,
    Avg,
}

impl From<Reduce> for Reduction {
    fn from(reduce: Reduce) -> Self {
        match reduce {
            Reduce::Sum => Self::Sum,
            Reduce::Prod => Self::Prod,
            Reduce::Min => Self::Min,
            Reduce::Max => Self::Max,
            Reduce::Avg => Self::Avg,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Warmup,
    /// One iteration at a time, each of them timed.
    Latency,
    Pipelined,
    /// One iteration, so that none overwrites it before it is checked.
    Single,
}

/// The way from one worker's source to its targets on another.
#[derive(Clone, Copy)]
pub struct Link {
    pub from: u32,
    pub to: u32,
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    bytes.filter(|&bytes| bytes > 0).ok_or("give at least 1 byte, as in 4096 or 64K")
}

fn dtype(name: &str) -> Result<Dtype, String> {
    name.parse::<Dtype>().map_err(|error| error.to_string())
}

impl Job {
    pub fn is_managed(&self) -> bool {
        self.planned.map_or(self.operation == Operation::Fetch, |level| level == PlanLevel::Managed)
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        (0..self.workers).filter_map(|worker| match self.pattern {
            Pattern::OneToOne => (worker % 2 == 1).then(|| Link { from: worker - 1, to: worker }),
            Pattern::BothWays => (worker ^ 1 < self.workers).then_some(Link { from: worker ^ 1, to: worker }),
            Pattern::OneToMany => (worker != self.root).then_some(Link { from: self.root, to: worker }),
            Pattern::ManyToOne => (worker != self.root).then_some(Link { from: worker, to: self.root }),
        })
    }

    /// The workers that send to this one.
    pub fn senders(&self, worker: u32) -> impl Iterator<Item = u32> {
        self.links().filter(move |link| link.to == worker).map(|link| link.from)
    }

    /// The workers that this one sends to.
    pub fn receivers(&self, worker: u32) -> impl Iterator<Item = u32> {
        self.links().filter(move |link| link.from == worker).map(|link| link.to)
    }

    /// One that is both a sender and a receiver comes twice.
    pub fn peers(&self, worker: u32) -> impl Iterator<Item = u32> {
        self.senders(worker).chain(self.receivers(worker))
    }

    /// Whether this worker, and not its peers, says when a phase starts.
    pub fn leads(&self, worker: u32) -> bool {
        match self.pattern {
            Pattern::OneToOne | Pattern::BothWays => worker % 2 == 1,
            Pattern::OneToMany | Pattern::ManyToOne => worker == self.root,
        }
    }

    /// Whether workers that have work in a phase start it together with their peers. Where only one end of each
    /// link has work and those ends share no peer, there is nobody to wait for.
    pub fn meets(&self) -> bool {
        match self.pattern {
            Pattern::BothWays => true,
            Pattern::OneToOne => self.operation == Operation::Send,
            Pattern::OneToMany => self.operation != Operation::Write,
            Pattern::ManyToOne => matches!(self.operation, Operation::Send | Operation::Write),
        }
    }

    /// The workers whose guests take part in a phase.
    pub fn participants(&self) -> Vec<u32> {
        let doer = |link: Link| if self.operation == Operation::Write { link.from } else { link.to };
        let mut participants = Vec::from_iter(self.links().map(doer));
        if self.meets() {
            participants.extend(self.links().flat_map(|link| [link.from, link.to]));
        }
        participants.sort_unstable();
        participants.dedup();
        participants
    }

    /// Whether latency is taken from round trips, for which each link needs a way back.
    pub fn echoes(&self) -> bool {
        self.operation == Operation::Send && self.pattern != Pattern::BothWays
    }

    /// How many of each link's targets a phase writes, from the first on.
    pub fn targets_reached(&self, phase: Phase) -> usize {
        match phase {
            Phase::Warmup => self.depth as usize,
            Phase::Single => 1,
            Phase::Latency if self.echoes() => 1,
            Phase::Latency | Phase::Pipelined => self.depth.min(self.iterations) as usize,
        }
    }
}
