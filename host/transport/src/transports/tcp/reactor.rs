//! The threads that serve each size class.

use std::sync::atomic::{AtomicUsize, Ordering};

use rdt_core::transports::tcp::Class;
use tokio::runtime::Handle;

use crate::net::reactor::Reactor;

/// A thread fills about one connection, and memory is the limit before there are more.
const MOST_BULK_THREADS: usize = 8;
/// For each reactor, the threads that stage a GPU's memory: enough for both directions at once.
const STAGERS: usize = 2;

static SMALL: Reactor = Reactor::new("tcp", STAGERS);
static BULK: [Reactor; MOST_BULK_THREADS] = [const { Reactor::new("tcp-bulk", STAGERS) }; _];

/// The reactor for a new connection, which starts at first use. Small transfers have one to themselves, which no long
/// copy keeps from its sockets. The other connections take the rest in turn.
///
/// Each is one thread, so a connection keeps to one core's caches instead of being stolen back and forth.
pub(super) fn reactor_for(class: Class) -> Handle {
    static TURNS: AtomicUsize = AtomicUsize::new(0);
    if class == Class::Small {
        return SMALL.handle();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    BULK[TURNS.fetch_add(1, Ordering::Relaxed) % cores.min(MOST_BULK_THREADS)].handle()
}
