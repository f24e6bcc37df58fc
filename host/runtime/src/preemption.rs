//! Interrupts guests at intervals, so that a busy one cannot hold up its worker (rule 10).

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::Thread;
use std::time::Duration;

use rdt_sandbox::Workload;

const TICK: Duration = Duration::from_millis(2);

const RUNNING: u8 = 0;
/// A guest has run since the last tick, so another probably will, and waking the thread for each would cost more.
const RAN: u8 = 1;
/// The thread sleeps until it is needed, so an idle worker uses no CPU.
const PARKED: u8 = 2;
const ENDED: u8 = 3;

pub(crate) struct Ticker {
    state: Arc<AtomicU8>,
    thread: Thread,
}

impl Ticker {
    pub fn start(workload: Workload) -> io::Result<Self> {
        let state = Arc::new(AtomicU8::new(PARKED));
        let shared = state.clone();
        let thread = std::thread::Builder::new().name("ticker".into()).spawn(move || {
            loop {
                match shared.compare_exchange(RAN, PARKED, Ordering::AcqRel, Ordering::Acquire) {
                    Err(ENDED) => return,
                    Err(PARKED) => std::thread::park(),
                    _ => {
                        std::thread::sleep(TICK);
                        workload.interrupt();
                    }
                }
            }
        })?;
        Ok(Self { state, thread: thread.thread().clone() })
    }

    fn set(&self, state: u8) {
        if self.state.swap(state, Ordering::AcqRel) == PARKED {
            self.thread.unpark();
        }
    }

    /// Ticks for as long as `guest` runs.
    pub fn during(&self, guest: impl FnOnce()) {
        self.set(RUNNING);
        guest();
        self.set(RAN);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.set(ENDED);
    }
}
