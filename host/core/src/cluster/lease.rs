//! One end's timer on a connection between two nodes. Anything that arrives renews it.
//!
//! A follower's lease expires before node 0's does. So when a network fails, the follower has ended its workers by the
//! time that node 0 declares them lost.

use core::time::Duration;

use crate::coordinator::Timeouts;

/// Which end of a connection has the lease, and so what its expiry means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A follower watches node 0. On expiry it ends its workers.
    Follower,
    /// Node 0 watches a follower. On expiry the follower is lost.
    Leader,
    /// A node watches another that its workers talk to. On expiry it reports that node as unreachable.
    Peer,
}

#[derive(Clone, Debug)]
pub struct Lease {
    interval: Duration,
    /// The intervals that may still pass in silence.
    left: u32,
    deadline: Duration,
}

impl Lease {
    /// A lease lasts this many heartbeat intervals.
    pub const INTERVALS: u32 = 40;

    pub fn new(role: Role, timeouts: Timeouts, now: Duration) -> Self {
        let full = timeouts.fence / Self::INTERVALS;
        let interval = if role == Role::Follower { full * 9 / 10 } else { full };
        Self { interval, left: Self::INTERVALS, deadline: now.saturating_add(interval) }
    }

    /// How often this end sends a heartbeat when it has nothing else to send.
    pub fn heartbeat_interval(&self) -> Duration {
        self.interval
    }

    /// Something has arrived. An expired lease stays expired.
    pub fn renew(&mut self, now: Duration) {
        if !self.has_expired() {
            self.left = Self::INTERVALS;
            self.deadline = now.saturating_add(self.interval);
        }
    }

    /// When to call [`Self::handle_time`]. It is `None` once the lease has expired.
    pub fn next_deadline(&self) -> Option<Duration> {
        (!self.has_expired()).then_some(self.deadline)
    }

    /// When the lease expires if nothing arrives and every deadline is met.
    pub fn expiry(&self) -> Option<Duration> {
        Some(self.next_deadline()?.saturating_add(self.interval * (self.left - 1)))
    }

    /// A late call counts as one interval, so a pause of this process is not held against the other end.
    pub fn handle_time(&mut self, now: Duration) {
        if !self.has_expired() && now >= self.deadline {
            self.left -= 1;
            self.deadline = now.saturating_add(self.interval);
        }
    }

    pub fn has_expired(&self) -> bool {
        self.left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lease(role: Role) -> Lease {
        Lease::new(role, Timeouts { stall: 10 * SECOND, fence: 40 * SECOND }, Duration::ZERO)
    }

    /// Meets every deadline, and returns the last.
    fn run_out(lease: &mut Lease) -> Duration {
        let mut last = Duration::ZERO;
        while let Some(deadline) = lease.next_deadline() {
            lease.handle_time(deadline);
            last = deadline;
        }
        last
    }

    #[test]
    fn a_follower_gives_up_at_nine_tenths_of_the_fence_timeout_and_the_others_at_its_end() {
        for (role, seconds) in [(Role::Follower, 36), (Role::Leader, 40), (Role::Peer, 40)] {
            assert_eq!(lease(role).expiry(), Some(seconds * SECOND));
            assert_eq!(run_out(&mut lease(role)), seconds * SECOND);
        }
    }

    #[test]
    fn a_heartbeat_renews_a_lease_in_full_unless_it_has_expired() {
        let mut lease = lease(Role::Leader);
        for second in 1..40 {
            lease.handle_time(second * SECOND);
        }
        lease.renew(39 * SECOND);
        assert_eq!(run_out(&mut lease), 79 * SECOND);
        lease.renew(80 * SECOND);
        assert!(lease.has_expired());
    }

    #[test]
    fn a_pause_counts_as_one_interval_and_an_early_call_as_none() {
        let mut lease = lease(Role::Leader);
        lease.handle_time(SECOND / 2);
        lease.handle_time(1000 * SECOND);
        assert_eq!(run_out(&mut lease), 1039 * SECOND);
    }
}
