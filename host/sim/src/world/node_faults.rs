//! The faults of nodes: deaths and partitions. Node 0 has the coordinator, and has neither.

use std::time::Duration;

use rdt_core::id::WorkerId;

use super::{StepResult, World};
use crate::event_queue::EventSource;
use crate::schedule::{Choice, Site};

/// Whom a node cannot reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Partition {
    FromAll,
    /// Another follower. Both still reach node 0.
    From(u32),
}

#[derive(Debug, Default)]
pub(super) struct Node {
    partition: Option<Partition>,
    /// The events that its partition or its death holds back.
    pub parked: Vec<EventSource>,
    /// Its processes have ended, and the coordinator will hear no more of them.
    pub dead: bool,
}

impl Node {
    fn is_partitioned_from(&self, other: u32) -> bool {
        self.partition == Some(Partition::FromAll) || self.partition == Some(Partition::From(other))
    }
}

impl World<'_> {
    pub(super) fn node_of(&self, worker: WorkerId) -> u32 {
        self.setup.fabric.node(worker)
    }

    pub(super) fn workers_on(&self, node: u32) -> Vec<WorkerId> {
        self.processes.iter().map(|process| process.id).filter(|&id| self.node_of(id) == node).collect()
    }

    pub(super) fn is_partitioned(&self, one: u32, other: u32) -> bool {
        self.nodes[one as usize].is_partitioned_from(other) || self.nodes[other as usize].is_partitioned_from(one)
    }

    /// Which of two nodes keeps them from reaching each other, by its partition or its death.
    fn obstacle(&self, one: u32, other: u32) -> Option<u32> {
        let blocks =
            |node: u32, peer| self.nodes[node as usize].dead || self.nodes[node as usize].is_partitioned_from(peer);
        if one == other {
            None
        } else if blocks(one, other) {
            Some(one)
        } else {
            blocks(other, one).then_some(other)
        }
    }

    pub(super) fn can_reach(&self, one: u32, other: u32) -> bool {
        self.obstacle(one, other).is_none()
    }

    /// The node that keeps these two workers from reaching each other, if one does.
    pub(super) fn blocking_node(&mut self, one: WorkerId, other: WorkerId) -> Option<&mut Node> {
        let node = self.obstacle(self.node_of(one), self.node_of(other))?;
        Some(&mut self.nodes[node as usize])
    }

    /// Holds an event back if it would cross a partition.
    pub(super) fn park_if_unreachable(&mut self, event_source: EventSource) -> bool {
        let (one, other) = match event_source {
            _ if self.nodes.len() == 1 => return false,
            EventSource::ToCoordinator(worker) | EventSource::ToWorker(worker) | EventSource::Reaper(worker) => {
                (worker, WorkerId::DRIVER)
            }
            EventSource::ToPeer(from, to) => (from, to),
            _ => return false,
        };
        let Some(node) = self.blocking_node(one, other) else { return false };
        node.parked.push(event_source);
        true
    }

    fn can_fail(&self, node: u32) -> bool {
        node != 0 && !self.nodes[node as usize].dead && self.spared().all(|index| index % self.config.nodes != node)
    }

    /// Gives the faults of nodes their chance, just before a worker's event.
    pub(super) fn inject_node_faults(&mut self, worker: WorkerId, site: Site) -> StepResult {
        let node = self.node_of(worker);
        if !self.can_fail(node) || self.nodes[node as usize].partition.is_some() {
            return Ok(());
        }
        let lengths = self.outage_lengths();
        if self.events.chooser.fault(Choice::NodeLoss, site, 1..=1).is_some() {
            self.log_fault(format_args!("node {node} dies"));
            self.end_node(node)?;
            self.schedule_in(EventSource::Outage(node), self.setup.link.latency_ns);
        } else if let Some(length) = self.events.chooser.fault(Choice::Partition, site, lengths) {
            self.partition(node, site, length)?;
        }
        Ok(())
    }

    /// The site chooses the form, so that a schedule needs only the length. Half are between two followers, if the run
    /// has another that may be evicted.
    fn partition(&mut self, node: u32, site: Site, length: u64) -> StepResult {
        let others = Vec::from_iter((0..self.config.nodes).filter(|&other| other != node));
        let followers = Vec::from_iter(others.iter().copied().filter(|&other| self.can_fail(other)));
        let time = Duration::from_nanos(length);
        if site.is_multiple_of(2) || followers.is_empty() {
            self.log_fault(format_args!("node {node} is cut off for {time:.1?}"));
            self.nodes[node as usize].partition = Some(Partition::FromAll);
            for other in others {
                self.start_leases(node, other);
            }
        } else {
            let other = followers[(site / 2) as usize % followers.len()];
            self.log_fault(format_args!("nodes {node} and {other} cannot reach each other for {time:.1?}"));
            self.nodes[node as usize].partition = Some(Partition::From(other));
            self.start_leases(node, other);
        }
        self.schedule_in(EventSource::Heal(node), length);
        self.update_silence();
        self.update_membership()
    }

    pub(super) fn end_node(&mut self, node: u32) -> StepResult {
        self.nodes[node as usize].dead = true;
        for worker in self.workers_on(node) {
            self.kill(worker, usize::MAX)?;
        }
        Ok(())
    }

    pub(super) fn heal(&mut self, node: u32) -> StepResult {
        self.nodes[node as usize].partition = None;
        // Its lease has expired meanwhile, and only now can the others see that its connections have closed.
        if self.nodes[node as usize].dead {
            self.schedule_in(EventSource::Outage(node), self.setup.link.latency_ns);
        }
        for event_source in std::mem::take(&mut self.nodes[node as usize].parked) {
            let waits = match event_source {
                EventSource::ToCoordinator(worker) => !self.processes[worker].to_coordinator.is_empty(),
                EventSource::ToWorker(worker) => !self.processes[worker].from_coordinator.is_empty(),
                EventSource::ToPeer(from, to) => self.processes[to].from_peers.contains_key(&from),
                EventSource::Stream(worker, stream) => self.processes[worker].streams.contains_key(&stream),
                _ => true,
            };
            if waits {
                self.schedule_in(event_source, 0);
            }
        }
        self.update_silence();
        self.update_membership()
    }
}
