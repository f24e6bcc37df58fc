//! The bounds on what a workload may ask for. `docs/reference/limits.md` has the same table.

use alloc::format;
use core::ops::Index;

use serde::{Deserialize, Serialize};

use crate::{Error, Kind, Result, refuse};

const K: u64 = 1 << 10;
const M: u64 = 1 << 20;
const G: u64 = 1 << 30;

macro_rules! limits {
    ($($(#[$doc:meta])* $limit:ident, $name:literal, $default:expr, $most:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Limit {
            $($(#[$doc])* $limit,)*
        }

        impl Limit {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$limit),*];

            /// As `--limit` and recordings spell it, for good.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// How far it can be raised.
            pub fn most(self) -> u64 {
                [$($most),*][self as usize]
            }
        }

        impl Default for Limits {
            fn default() -> Self {
                Self([$($default),*])
            }
        }
    };
}

limits! {
    /// A recording's entry holds no more than the most.
    ComponentBytes, "component-bytes", 512 * M, G;
    CompileSeconds, "compile-seconds", 600, M;
    /// All the Wasm memories and tables of one actor.
    GuestMemoryBytes, "guest-memory-bytes", 4 * G, 1024 * G;
    /// As on a native thread. Interpreters set their recursion limits by that.
    GuestStackBytes, "guest-stack-bytes", 8 * M, G;
    /// Their ids have 16 bits, and restarts take ids too.
    Workers, "workers", 4 * K, 32 * K;
    /// The living ones on one worker.
    Actors, "actors", 8 * K, M;
    Handles, "handles", 8 * M, 32 * M;
    /// The calls of a run, and the fetches, commits and launches of a worker, that have not ended. Nobody need hold their handles.
    PendingOps, "pending-ops", 2 * M, G;
    PayloadBytes, "payload-bytes", 256 * M, G;
    QueuedBytes, "queued-bytes", 256 * M, 1024 * G;
    /// The payloads that one caller has queued at one actor. Past it the caller waits.
    CallBytes, "call-bytes", 64 * M, 1024 * G;
    /// What is kept of finished calls, to make their objects again. Past it the oldest are forgotten.
    LineageBytes, "lineage-bytes", 256 * M, 1024 * G;
    /// The timeouts of one wait after which a guest is taken to poll for ever.
    Polls, "polls", 10, 1024 * G;
    /// JSON parsers refuse more than 128 levels, and a document or a recording adds a few of its own.
    Nesting, "nesting", 100, 120;
    NameBytes, "name-bytes", 4 * K, M;
    Rank, "rank", 32, 128;
    Indices, "indices", 16 * M, 64 * M;
    LogBytes, "log-bytes", G, 1024 * 1024 * G;
    Results, "results", M, G;
    /// All the results of one actor, with their keys.
    ResultBytes, "result-bytes", 256 * M, G;
    /// Each can take half a megabyte.
    Metrics, "metrics", 16 * K, G;
    /// The names that one worker's actors give to `sometimes`.
    SometimesNames, "sometimes-names", 16 * K, M;
    Streams, "streams", K, M;
    /// Separate runs of bytes in one manual view.
    Runs, "runs", M, 64 * M;
    Sites, "sites", M, G;
    Notifications, "notifications", M, G;
    /// Those that one actor has made and not freed.
    Signals, "signals", 64 * K, 16 * M;
    /// Those that one actor makes.
    Groups, "groups", 64 * K, 16 * M;
    Members, "members", 32 * K, M;
    /// On one member's side of one plan.
    PlanSteps, "plan-steps", 4 * M, 64 * M;
    /// What the shards of all members of one plan come to, or one all-to-all or reduce-scatter. Each takes about a kilobyte.
    ShardPieces, "shard-pieces", 8 * M, G;
}

/// Each is well above real use. Past one, a request is refused at once with a `limit` error, or waits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits([u64; Limit::ALL.len()]);

impl Index<Limit> for Limits {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        &self.0[limit as usize]
    }
}

impl Limit {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|limit| limit.name() == name)
    }
}

impl Limits {
    /// Each value is brought within its limit's range.
    pub fn with(mut self, changes: impl IntoIterator<Item = (Limit, u64)>) -> Self {
        for (limit, value) in changes {
            self.0[limit as usize] = value.clamp(1, limit.most());
        }
        self
    }

    /// Refuses `amount` of `what` if it is past `limit`.
    #[inline]
    pub fn check(&self, limit: Limit, what: &str, amount: impl TryInto<u64>) -> Result<()> {
        let amount = amount.try_into().unwrap_or(u64::MAX);
        if amount > self[limit] { Err(self.refusal(limit, what, amount)) } else { Ok(()) }
    }

    #[cold]
    fn refusal(&self, limit: Limit, what: &str, amount: u64) -> Error {
        Kind::Limit.error(format!("{amount} {what} are past the limit of {} (--limit {})", self[limit], limit.name()))
    }
}

/// When work is done, which changes no outcome.
#[derive(Clone, Copy, Debug)]
pub struct Queues {
    /// A guest that has queued this much weight waits for its stream, so that the queue's memory stays bounded.
    pub backlog_bytes: u64,
    /// How many calls at the head of the line have their arguments fetched while the actor is busy.
    pub fetch_ahead: usize,
    /// A fetch of this size or more takes its turn at a source's link, and may be passed on by other receivers.
    pub relay_bytes: u64,
    /// A planned transfer or a manual send over `shm` of up to this size is *eager*: its bytes go in the message that
    /// offers them.
    pub eager_bytes: u64,
}

impl Default for Queues {
    fn default() -> Self {
        Self { backlog_bytes: 8 << 20, fetch_ahead: 2, relay_bytes: 8 << 20, eager_bytes: 1 << 10 }
    }
}

/// As [`Limits::check`], for a bound that nobody can change.
#[inline]
pub fn check_fixed(what: &str, amount: impl TryInto<u64>, limit: u64) -> Result<()> {
    let amount = amount.try_into().unwrap_or(u64::MAX);
    if amount > limit {
        refuse!(Limit, "{amount} {what} are past the limit of {limit}");
    }
    Ok(())
}
