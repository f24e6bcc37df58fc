//! Node 0's record of which nodes are in the run.
//!
//! Two nodes may lose touch while both still reach node 0. No worker is silent then, yet their transfers would wait for
//! ever. So node 0 evicts one of the two, which turns the case into a lost node.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;
use core::time::Duration;

use crate::coordinator::Timeouts;

/// Why a node is out of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Node 0's [lease](super::Lease) for it has expired.
    Silent,
    /// Its connection to node 0 has closed.
    Disconnected,
    /// It was evicted, because it and this other node cannot reach each other.
    Unreachable(u32),
    /// It was evicted, because it did not end its workers when the run was over.
    SlowToStop,
}

impl Loss {
    /// The cause that users see.
    pub fn describe(self, node: &str, timeouts: Timeouts) -> String {
        match self {
            Self::Silent => format!("{node} was silent past --fence-timeout {:?}", timeouts.fence),
            Self::Disconnected => format!("{node} has ended, or lost its connection"),
            Self::Unreachable(other) => format!("{node} and node {other} cannot reach each other"),
            Self::SlowToStop => format!("{node} did not end its workers in time"),
        }
    }
}

#[derive(Debug)]
pub struct Membership {
    nodes: u32,
    /// How long a report waits. A node that has died or is cut off from all shows as such within this time, and the
    /// peers that reported it then stay.
    grace: Duration,
    lost: BTreeMap<u32, Loss>,
    /// The pairs of members that cannot reach each other, the lower rank first, each with the end of its grace.
    unreachable: BTreeMap<[u32; 2], Duration>,
    losses: VecDeque<(u32, Loss)>,
}

impl Membership {
    pub fn new(nodes: u32, timeouts: Timeouts) -> Self {
        let grace = timeouts.stall.min(timeouts.fence);
        Self { nodes, grace, lost: BTreeMap::new(), unreachable: BTreeMap::new(), losses: VecDeque::new() }
    }

    /// Why this node is out of the run, if it is.
    pub fn loss(&self, node: u32) -> Option<Loss> {
        self.lost.get(&node).copied()
    }

    pub fn is_member(&self, node: u32) -> bool {
        node < self.nodes && !self.lost.contains_key(&node)
    }

    /// The next node to tell that it is out, and to report to the coordinator. Each comes once.
    pub fn poll_loss(&mut self) -> Option<(u32, Loss)> {
        self.losses.pop_front()
    }

    /// Takes a node out of the run for good.
    pub fn remove(&mut self, node: u32, loss: Loss) {
        if self.is_member(node) {
            self.lost.insert(node, loss);
            self.unreachable.retain(|pair, _| !pair.contains(&node));
            self.losses.push_back((node, loss));
        }
    }

    /// A node reports that its connection to another has failed or fallen silent.
    pub fn handle_unreachable(&mut self, reporter: u32, other: u32, now: Duration) {
        // `other` may be what a caller has said of itself, so it may be any number.
        let pair = [reporter.min(other), reporter.max(other)];
        if pair[1] != 0 && self.is_member(reporter) && self.is_member(other) {
            self.unreachable.entry(pair).or_insert(now.saturating_add(self.grace));
        }
    }

    /// When to call [`Self::handle_time`].
    pub fn next_deadline(&self) -> Option<Duration> {
        self.unreachable.values().min().copied()
    }

    /// Evicts one node of each pair whose grace has passed: the one in more such pairs, or else the higher rank.
    /// Node 0 always stays.
    pub fn handle_time(&mut self, now: Duration) {
        while let Some((&[lower, higher], _)) = self.unreachable.iter().find(|(_, due)| **due <= now) {
            if lower != 0 && self.pairs_with(lower) > self.pairs_with(higher) {
                self.remove(lower, Loss::Unreachable(higher));
            } else {
                self.remove(higher, Loss::Unreachable(lower));
            }
        }
    }

    fn pairs_with(&self, node: u32) -> usize {
        self.unreachable.keys().filter(|pair| pair.contains(&node)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(10);

    /// Four nodes, with these reports at time 0.
    fn reported(reports: &[(u32, u32)]) -> Membership {
        let mut membership = Membership::new(4, Timeouts { stall: GRACE, fence: 3 * GRACE });
        for &(reporter, other) in reports {
            membership.handle_unreachable(reporter, other, Duration::ZERO);
        }
        membership
    }

    fn losses_at(membership: &mut Membership, now: Duration) -> Vec<(u32, Loss)> {
        membership.handle_time(now);
        core::iter::from_fn(|| membership.poll_loss()).collect()
    }

    #[test]
    fn the_higher_rank_of_a_pair_is_evicted_one_grace_after_the_first_report() {
        let mut membership = reported(&[(2, 1)]);
        membership.handle_unreachable(1, 2, GRACE / 2);
        assert_eq!(losses_at(&mut membership, GRACE / 2), []);
        assert_eq!(membership.next_deadline(), Some(GRACE));
        assert_eq!(losses_at(&mut membership, GRACE), [(2, Loss::Unreachable(1))]);
        assert_eq!(membership.next_deadline(), None);
    }

    #[test]
    fn a_node_that_several_cannot_reach_goes_alone() {
        assert_eq!(losses_at(&mut reported(&[(2, 1), (3, 1)]), GRACE), [(1, Loss::Unreachable(2))]);
    }

    #[test]
    fn node_0_is_never_evicted() {
        let losses = losses_at(&mut reported(&[(1, 0), (0, 2), (0, 0)]), GRACE);
        assert_eq!(losses, [(1, Loss::Unreachable(0)), (2, Loss::Unreachable(0))]);
    }

    #[test]
    fn a_node_is_lost_once_and_those_that_reported_it_stay() {
        let mut membership = reported(&[(2, 1)]);
        membership.remove(1, Loss::Disconnected);
        membership.remove(1, Loss::Silent);
        membership.handle_unreachable(3, 1, Duration::ZERO);
        assert_eq!(losses_at(&mut membership, GRACE), [(1, Loss::Disconnected)]);
        assert_eq!((membership.loss(1), membership.loss(2)), (Some(Loss::Disconnected), None));
    }

    #[test]
    fn a_report_about_a_rank_outside_the_job_is_ignored() {
        assert_eq!(reported(&[(1, 4)]).next_deadline(), None);
    }
}
