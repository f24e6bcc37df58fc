//! A futex in shared memory that a process sleeps on. Any thread or process that gives it work wakes it.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rdt_transport::mapping::Mapping;
use rustix::thread::futex;

const EMPTY: u32 = 0;
const NOTIFIED: u32 = 1;
const PARKED: u32 = 2;

/// How long a process polls for its next message before it sleeps. Waking from sleep takes about a tenth of this.
const POLL_TIME: Duration = Duration::from_micros(100);
/// The same on GPUs, whose work and whose switches between processes make a round take longer.
const LONG_POLL_TIME: Duration = Duration::from_millis(2);

/// The threads that poll: the worker's loop, an actor's two streams, and a transport's.
const THREADS_OF_A_GPU_WORKER: usize = 4;
/// The threads that relay a worker's messages. Each worker may have a node of its own.
const THREADS_OF_A_NODE: usize = 2;

/// How a process polls before it sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Polling {
    /// There is a core for every process.
    Spin,
    /// There is a core for every thread, and GPUs move the bytes.
    Long,
    /// The process that will send the message may be waiting for this very core.
    Yield,
    /// The cores have real work to do.
    Off,
}

impl Polling {
    /// `workers` is the number of workers on this host.
    pub fn choose(workers: usize, on_gpus: bool, in_cluster: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = THREADS_OF_A_GPU_WORKER + if in_cluster { THREADS_OF_A_NODE } else { 0 };
        if on_gpus && cores > threads * workers + 1 {
            Self::Long
        } else if !in_cluster && cores > workers + 1 {
            Self::Spin
        } else {
            Self::Yield
        }
    }
}

/// The first word of a shared mapping.
#[derive(Clone, Debug)]
pub(crate) struct Waker(Arc<Mapping>);

impl Waker {
    pub const BYTES: usize = 4096;

    pub fn new(mapping: Mapping) -> Self {
        Self(Arc::new(mapping))
    }

    fn state(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, mapped while `self` lives, and only ever accessed atomically.
        unsafe { AtomicU32::from_ptr(self.0.start().cast()) }
    }

    pub fn wake(&self) {
        if self.state().swap(NOTIFIED, Ordering::AcqRel) == PARKED {
            let _ = futex::wake(self.state(), futex::Flags::empty(), 1);
        }
    }

    /// Returns when [`Self::wake`] has been called since the last return, or at the latest after `timeout`.
    /// The owner must then look everywhere that work can come from.
    pub fn wait(&self, polling: Polling, timeout: Option<Duration>) {
        let state = self.state();
        let start = Instant::now();
        let longest = match polling {
            Polling::Off => Duration::ZERO,
            Polling::Spin | Polling::Yield => POLL_TIME,
            Polling::Long => LONG_POLL_TIME,
        };
        let awake = timeout.map_or(longest, |timeout| timeout.min(longest));
        while state.load(Ordering::Relaxed) == EMPTY && start.elapsed() < awake {
            if polling == Polling::Yield { std::thread::yield_now() } else { std::hint::spin_loop() }
        }
        if state.compare_exchange(EMPTY, PARKED, Ordering::AcqRel, Ordering::Acquire).is_ok() {
            let timeout = timeout.and_then(|timeout| timeout.saturating_sub(start.elapsed()).try_into().ok());
            // A signal, a timeout and a wake-up all mean the same to the caller.
            let _ = futex::wait(state, futex::Flags::empty(), PARKED, timeout.as_ref());
        }
        state.swap(EMPTY, Ordering::AcqRel);
    }
}
