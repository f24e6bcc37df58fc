//! Whether a guest polls: it begins the same waits again and again after their timeouts, and does nothing else that
//! could tell it when to stop.

use alloc::collections::BTreeSet;

use super::OpList;
use crate::waits::Needs;

/// A shorter run of timeouts is not yet polling, however many they are.
const LEAST_NS: u64 = 1_000_000_000;
/// A guest that takes turns among more different waits is not taken to poll.
const MOST_WAITS: usize = 64;

/// The timeouts of one guest, since the last thing that showed it to do more than poll.
#[derive(Debug, Default)]
pub struct Polls {
    /// The number of the first wait that timed out.
    first: Option<u64>,
    /// The waits of the last full round, if the present round has had no other.
    repeated: BTreeSet<Needs>,
    round: Round,
    /// The ops of the last wait that timed out. A look at those tells the guest nothing new.
    pub last_ops: OpList,
}

/// Timeouts are judged in rounds, so that a wait which the guest has given up is forgotten.
#[derive(Debug, Default)]
struct Round {
    waits: BTreeSet<Needs>,
    timeouts: u64,
    start: u64,
}

impl Polls {
    /// A round is full once its waits have timed out `limit` times each, on average.
    pub fn add_timeout(&mut self, number: u64, needs: Needs, deadline: u64, limit: u64) {
        self.first.get_or_insert(number);
        if !self.repeated.contains(&needs) {
            self.repeated.clear();
        }
        let round = &mut self.round;
        if round.timeouts == 0 {
            round.start = deadline;
        }
        round.timeouts += 1;
        round.waits.insert(needs);
        if round.waits.len() > MOST_WAITS {
            *self = Self::default();
        } else if round.timeouts / round.waits.len() as u64 >= limit && deadline.saturating_sub(round.start) >= LEAST_NS
        {
            self.repeated = core::mem::take(round).waits;
        }
    }

    pub fn reset(&mut self) {
        if self.first.is_some() {
            *self = Self::default();
        }
    }

    /// If the guest polls, and its present wait is one of those or a sleep: the first wait's number, and the waits.
    pub fn repeated(&self, present: &Needs) -> Option<(u64, &BTreeSet<Needs>)> {
        let is_polling =
            if present.of.is_empty() { !self.repeated.is_empty() } else { self.repeated.contains(present) };
        if is_polling { Some((self.first?, &self.repeated)) } else { None }
    }
}
