//! The size classes, and the threads that serve each.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::runtime::Handle;

use crate::net::reactor::Reactor;

/// A thread fills about one connection, and memory is the limit before there are more.
const MOST_BULK_THREADS: usize = 8;
/// For each reactor, the threads that stage a GPU's memory: enough for both directions at once.
const STAGERS: usize = 2;

static SMALL: Reactor = Reactor::new("tcp", STAGERS);
static BULK: [Reactor; MOST_BULK_THREADS] = [const { Reactor::new("tcp-bulk", STAGERS) }; _];

/// Both ends know a transfer's size, so they agree on its class. A transfer waits only behind those of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Small,
    Medium,
    Large,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];
    pub const MOST_SMALL: u64 = 128 << 10;
    pub const MOST_MEDIUM: u64 = 8 << 20;

    pub fn of(bytes: u64) -> Self {
        match bytes {
            0..=Self::MOST_SMALL => Self::Small,
            _ if bytes <= Self::MOST_MEDIUM => Self::Medium,
            _ => Self::Large,
        }
    }

    /// The reactor for a new connection, which starts at first use. Small transfers have one to themselves, which no
    /// long copy keeps from its sockets. The other connections take the rest in turn.
    ///
    /// Each is one thread, so a connection keeps to one core's caches instead of being stolen back and forth.
    pub fn reactor(self) -> Handle {
        static TURNS: AtomicUsize = AtomicUsize::new(0);
        if self == Self::Small {
            return SMALL.handle();
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        BULK[TURNS.fetch_add(1, Ordering::Relaxed) % cores.min(MOST_BULK_THREADS)].handle()
    }
}
