//! Which steps count towards `--max-steps`. Polling does not, for as long as there is something that it may wait for.

use super::World;
use crate::event_queue::NEVER;

/// For so many polls in a row, guests may still be setting the timers that will end them.
const FIRST_POLLS: u64 = 256;
/// Even so, this many count as a step, so that a timeout of years cannot make a run endless.
const POLLS_IN_A_STEP: u64 = 1024;
/// After so many polls in a row, a guest that spins gets its turns less and less often.
const POLLS_AT_FULL_SPEED: u64 = 10_000;
/// It is then late by at most one part in so many of the time for which it has spun.
const PARTS_OF_A_SPIN: u64 = 256;
/// Guests that keep each other busy end a hold as polls do, though more slowly.
const STEPS_IN_A_POLL: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Budget {
    pub spent: u64,
    /// The present step has started something: a message, a call or device work. Or a guest has computed.
    pub has_acted: bool,
    /// The steps since the last that was no poll, and its time.
    polls: u64,
    since: u64,
    /// The time of the last event or timer that was to come when the polling began.
    horizon: u64,
}

impl World<'_> {
    /// `may_be_poll` is for the events of clocks and guests.
    #[inline]
    pub(super) fn count_step(&mut self, may_be_poll: bool) {
        if std::mem::take(&mut self.budget.has_acted) || !may_be_poll {
            self.budget = Budget { spent: self.budget.spent + 1, since: self.events.now(), ..Budget::default() };
            if self.budget.spent.is_multiple_of(STEPS_IN_A_POLL) {
                self.events.count_poll();
            }
            return;
        }
        self.budget.polls += 1;
        if self.budget.polls == FIRST_POLLS {
            let timed = self.processes.iter().filter(|process| process.timer.is_some() && !process.is_dead());
            let timers = timed.map(|process| process.core().deadlines().last).filter(|&time| time < NEVER);
            self.budget.horizon = timers.fold(self.events.last_time(), u64::max);
        }
        if self.budget.polls.is_multiple_of(POLLS_IN_A_STEP) || !self.is_more_to_come() {
            self.budget.spent += 1;
        }
    }

    fn is_more_to_come(&self) -> bool {
        self.budget.polls < FIRST_POLLS
            || self.events.now() < self.budget.horizon
            || self.links.network.next_time() < NEVER
    }

    /// The least wait for the next turn of a guest that was preempted as it polled. It lets an hour's spin pass in
    /// thousands of turns, and not in hundreds of millions.
    pub(super) fn pause_of_a_spin(&self) -> u64 {
        if self.budget.polls < POLLS_AT_FULL_SPEED || !self.is_more_to_come() {
            return 0;
        }
        (self.events.now() - self.budget.since) / PARTS_OF_A_SPIN
    }
}
