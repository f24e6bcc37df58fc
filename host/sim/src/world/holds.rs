//! Holds events past the sleeps of guests, so that a sleep cannot stand in for a wait, however long it is.

use rdt_core::id::WorkerId;

use super::World;
use crate::chooser::{Chooser, spread};
use crate::config::SimConfig;
use crate::event_queue::{NEVER, Next};

/// A hold takes at most one part in so many of the time that any timeout has left.
const PARTS_OF_A_TIMEOUT: u64 = 16;

/// Which events a run may hold.
#[derive(Clone, Copy, Debug)]
pub(super) enum Policy {
    Nothing,
    AnyEvent,
    /// See [`slow_ranks`](super::slow_ranks).
    TurnsOfRanks,
}

impl Policy {
    pub fn choose(config: &SimConfig, chooser: &mut Chooser) -> Self {
        if !config.holds_past_sleeps {
            Self::Nothing
        } else if config.has_ranks {
            chooser.favour_slow_ranks();
            Self::TurnsOfRanks
        } else {
            Self::AnyEvent
        }
    }
}

impl World<'_> {
    /// Whether the event has been put off.
    #[inline]
    pub(super) fn hold(&mut self, next: Next) -> bool {
        match self.holds {
            Policy::Nothing => false,
            Policy::AnyEvent => self.hold_past_a_sleep(next),
            Policy::TurnsOfRanks => self.hold_a_rank(next),
        }
    }

    /// A guest has had its turn, and may have begun a wait with a timeout.
    #[inline]
    pub(super) fn spare_timeouts(&mut self, worker: WorkerId) {
        match self.holds {
            Policy::Nothing => {}
            Policy::AnyEvent => self.spare_timeouts_of_actors(worker),
            Policy::TurnsOfRanks => self.spare_timeouts_of_ranks(worker),
        }
    }

    /// Whether the event has been put off until just after the next sleep ends.
    #[inline]
    fn hold_past_a_sleep(&mut self, next: Next) -> bool {
        if !self.events.wants_hold(next) {
            return false;
        }
        let mut sleep = NEVER;
        let mut timeout = NEVER;
        for process in self.processes.iter().filter(|process| process.timer.is_some() && !process.is_dead()) {
            let deadlines = process.core().deadlines();
            sleep = sleep.min(deadlines.sleep);
            timeout = timeout.min(deadlines.timeout);
        }
        let until = sleep.saturating_add(spread(&mut self.events.chooser.random, 1_000..=2_000_000));
        if sleep < next.time || until >= NEVER || !spares(timeout, self.events.held_since(next), until) {
            return false;
        }
        self.events.hold(next, until);
        true
    }

    #[inline]
    fn spare_timeouts_of_actors(&mut self, worker: WorkerId) {
        let Some(until) = self.events.end_of_holds() else { return };
        let timeout = self.processes[worker].core().deadlines().timeout;
        if !spares(timeout, self.events.now(), until) {
            self.events.end_holds();
        }
    }
}

fn spares(timeout: u64, since: u64, until: u64) -> bool {
    timeout >= NEVER || until.saturating_sub(since) <= timeout.saturating_sub(since) / PARTS_OF_A_TIMEOUT
}
