//! Ending a run from another thread.

use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use crate::bell::Bell;

#[derive(Debug, Default)]
struct Run {
    /// What wakes it, if it ever sleeps.
    bell: Option<Bell>,
}

#[derive(Debug, Default)]
pub struct Stopper {
    requests: AtomicU32,
    run: Mutex<Option<Run>>,
}

/// A run's end of a [`Stopper`]. It receives requests until it is dropped.
#[derive(Debug)]
pub struct Listener<'a>(&'a Stopper);

impl Stopper {
    /// Asks the run to end in order or, if it has been asked before, to kill its workers.
    /// If there is no run, it calls `otherwise`, and no run begins until that returns.
    pub fn stop(&self, otherwise: impl FnOnce()) {
        self.requests.fetch_add(1, Ordering::AcqRel);
        match &*self.run.lock() {
            Some(Run { bell: Some(bell) }) => bell.ring(),
            Some(Run { bell: None }) => {}
            None => otherwise(),
        }
    }

    pub fn listen(&self) -> Listener<'_> {
        *self.run.lock() = Some(Run::default());
        Listener(self)
    }
}

impl Listener<'_> {
    pub fn requests(&self) -> u32 {
        self.0.requests.load(Ordering::Acquire)
    }

    pub(crate) fn wake_by(&self, bell: Bell) {
        *self.0.run.lock() = Some(Run { bell: Some(bell) });
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        *self.0.run.lock() = None;
    }
}
