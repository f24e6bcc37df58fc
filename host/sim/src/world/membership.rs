//! Runs the core's [`Lease`]s and its [`Membership`] over the simulated nodes.
//!
//! Heartbeats are not events. Two nodes that reach each other would renew their leases for ever, so a lease exists here
//! only while a partition keeps its heartbeats away.

use std::collections::BTreeMap;
use std::time::Duration;

use rdt_core::cluster::{Lease, Loss, Membership, Role};
use rdt_core::coordinator::Timeouts;
use rdt_core::id::WorkerId;

use super::{StepResult, World, nanoseconds};
use crate::event::Event;
use crate::event_queue::EventSource;

#[derive(Debug)]
pub(super) struct Cluster {
    membership: Membership,
    /// By the node that has the lease, and the node that it watches.
    leases: BTreeMap<(u32, u32), Lease>,
    /// Reports of an unreachable node that have yet to get to node 0, each with its sender first.
    reports: Vec<(u32, u32)>,
}

impl Cluster {
    pub fn new(nodes: u32, timeouts: Timeouts) -> Self {
        Self { membership: Membership::new(nodes, timeouts), leases: BTreeMap::new(), reports: Vec::new() }
    }

    /// The lease that expires first, and when.
    fn next_expiry(&self) -> Option<(Duration, (u32, u32))> {
        self.leases.iter().filter_map(|(&ends, lease)| Some((lease.expiry()?, ends))).min()
    }
}

impl World<'_> {
    /// A partition has begun to keep these two nodes apart, unless another did already.
    pub(super) fn start_leases(&mut self, one: u32, other: u32) {
        let (now, timeouts) = (self.time(), self.config.timeouts);
        for (watcher, watched) in [(one, other), (other, one)] {
            let lease = match (watcher, watched) {
                // The worst case: node 0 has just missed the follower's heartbeat, and the follower has just had one.
                (0, _) => {
                    let interval = Lease::new(Role::Follower, timeouts, now).heartbeat_interval();
                    Lease::new(Role::Leader, timeouts, now.saturating_sub(interval))
                }
                (_, 0) => Lease::new(Role::Follower, timeouts, now),
                _ => Lease::new(Role::Peer, timeouts, now),
            };
            self.cluster.leases.entry((watcher, watched)).or_insert(lease);
        }
    }

    /// Follows every change in which nodes reach each other, and every expiry.
    pub(super) fn update_membership(&mut self) -> StepResult {
        let now = self.time();
        for (reporter, other) in std::mem::take(&mut self.cluster.reports) {
            if self.can_reach(reporter, 0) {
                self.cluster.membership.handle_unreachable(reporter, other, now);
            } else {
                self.cluster.reports.push((reporter, other));
            }
        }
        self.cluster.membership.handle_time(now);
        while let Some((node, loss)) = self.cluster.membership.poll_loss() {
            self.observe(WorkerId::DRIVER, Event::NodeLost(node, loss))?;
            self.events.cancel(EventSource::Heal(node));
            self.report_loss(node)?;
        }
        for (watcher, watched) in Vec::from_iter(self.cluster.leases.keys().copied()) {
            let is_needed = self.is_partitioned(watcher, watched)
                && !self.nodes[watcher as usize].dead
                && self.cluster.membership.is_member(watched);
            if !is_needed {
                self.cluster.leases.remove(&(watcher, watched));
            }
        }
        let expiry = self.cluster.next_expiry().map(|(expiry, _)| expiry);
        match expiry.into_iter().chain(self.cluster.membership.next_deadline()).min() {
            Some(deadline) => self.schedule(EventSource::Leases, nanoseconds(deadline)),
            None => self.events.cancel(EventSource::Leases),
        }
        Ok(())
    }

    /// Replays the deadlines of the lease that expires first. Leases thus expire in their order, however late this is.
    pub(super) fn expire_lease(&mut self) -> StepResult {
        let now = self.time();
        if let Some((expiry, (watcher, watched))) = self.cluster.next_expiry()
            && expiry <= now
        {
            let lease = self.cluster.leases.get_mut(&(watcher, watched)).expect("it has just been found");
            while let Some(deadline) = lease.next_deadline().filter(|&deadline| deadline <= now) {
                lease.handle_time(deadline);
            }
            if lease.has_expired() {
                self.handle_expiry(watcher, watched)?;
            }
        }
        self.update_membership()
    }

    fn handle_expiry(&mut self, watcher: u32, watched: u32) -> StepResult {
        if watcher == 0 {
            self.cluster.membership.remove(watched, Loss::Silent);
        } else if watched == 0 {
            self.end_node(watcher)?;
        } else {
            self.observe(WorkerId::DRIVER, Event::LostTouch(watcher, watched))?;
            self.cluster.reports.push((watcher, watched));
        }
        Ok(())
    }

    /// The connections of a dead node close. In the worst case its peers report that before node 0 sees it.
    pub(super) fn notice_outage(&mut self, node: u32) -> StepResult {
        self.cluster.reports.extend((1..self.config.nodes).filter(|&peer| peer != node).map(|peer| (peer, node)));
        self.update_membership()?;
        self.cluster.membership.remove(node, Loss::Disconnected);
        self.update_membership()
    }

    /// Also follows each start of a worker, since a node that is gone starts none.
    pub(super) fn report_loss(&mut self, node: u32) -> StepResult {
        let loss = self.cluster.membership.loss(node);
        if self.nodes[node as usize].dead || loss.is_some() {
            self.end_node(node)?;
        }
        if let Some(loss) = loss {
            let workers = self.workers_on(node);
            for &worker in &workers {
                self.stop_monitoring(worker);
            }
            let cause = loss.describe(&format!("node {node}"), self.config.timeouts);
            self.coordinator.handle_node_loss(workers.into_iter().filter_map(WorkerId::index), &cause);
        }
        Ok(())
    }
}
