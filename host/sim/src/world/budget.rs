//! Which steps count towards `--max-steps`. Polling does not, for as long as there is something that it may wait for.

use super::World;
use crate::event_queue::NEVER;

/// For so many polls in a row, guests may still be setting the timers that will end them.
const FIRST_POLLS: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct Budget {
    pub spent: u64,
    /// The present step has started something: a message, a call or device work. Or a guest has computed.
    pub has_acted: bool,
    /// The steps since the last that was no poll.
    polls: u64,
    /// The time of the last event that was to come when the polling began.
    horizon: u64,
}

impl World<'_> {
    /// `may_be_poll` is for the events of clocks and guests.
    #[inline]
    pub(super) fn count_step(&mut self, may_be_poll: bool) {
        let budget = &mut self.budget;
        if std::mem::take(&mut budget.has_acted) || !may_be_poll {
            budget.polls = 0;
            budget.spent += 1;
            return;
        }
        budget.polls += 1;
        if budget.polls <= FIRST_POLLS {
            budget.horizon = self.events.last_time();
        } else if self.links.network.next_time() < NEVER {
            budget.polls = 0;
        } else if self.events.now() >= budget.horizon {
            budget.spent += 1;
        }
    }
}
