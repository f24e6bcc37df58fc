//! The faults of nodes: deaths and partitions. Node 0 has the coordinator, and has neither.

use std::time::Duration;

use rdt_core::id::WorkerId;

use super::{Flow, World};
use crate::agenda::Agent;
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
    pub parked: Vec<Agent>,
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
        self.machines.iter().map(|machine| machine.id).filter(|&id| self.node_of(id) == node).collect()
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
    pub(super) fn barrier(&mut self, one: WorkerId, other: WorkerId) -> Option<&mut Node> {
        let node = self.obstacle(self.node_of(one), self.node_of(other))?;
        Some(&mut self.nodes[node as usize])
    }

    /// Holds an event back if it would cross a partition.
    pub(super) fn bars(&mut self, agent: Agent) -> bool {
        let (one, other) = match agent {
            _ if self.nodes.len() == 1 => return false,
            Agent::Up(worker) | Agent::Down(worker) | Agent::Reaper(worker) => (worker, WorkerId::DRIVER),
            Agent::Across(from, to) => (from, to),
            _ => return false,
        };
        let Some(node) = self.barrier(one, other) else { return false };
        node.parked.push(agent);
        true
    }

    fn can_fail(&self, node: u32) -> bool {
        node != 0 && !self.nodes[node as usize].dead && self.spared().all(|index| index % self.plan.nodes != node)
    }

    /// Gives the faults of nodes their chance, just before a worker's event.
    pub(super) fn strike_node(&mut self, worker: WorkerId, site: Site) -> Flow {
        let node = self.node_of(worker);
        if !self.can_fail(node) || self.nodes[node as usize].partition.is_some() {
            return Ok(());
        }
        let lengths = self.outage_lengths();
        if self.agenda.chooser.fault(Choice::NodeLoss, site, 1..=1).is_some() {
            self.log_fault(format_args!("node {node} dies"));
            self.end_node(node)?;
            self.after(Agent::Outage(node), self.setup.link.latency_ns);
        } else if let Some(length) = self.agenda.chooser.fault(Choice::Partition, site, lengths) {
            self.partition(node, site, length)?;
        }
        Ok(())
    }

    /// The site chooses the form, so that a schedule needs only the length. Half are between two followers, if the run
    /// has another that may be evicted.
    fn partition(&mut self, node: u32, site: Site, length: u64) -> Flow {
        let others = Vec::from_iter((0..self.plan.nodes).filter(|&other| other != node));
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
        self.after(Agent::Heal(node), length);
        self.update_silence();
        self.update_membership()
    }

    pub(super) fn end_node(&mut self, node: u32) -> Flow {
        self.nodes[node as usize].dead = true;
        for worker in self.workers_on(node) {
            self.kill(worker, usize::MAX)?;
        }
        Ok(())
    }

    pub(super) fn heal(&mut self, node: u32) -> Flow {
        self.nodes[node as usize].partition = None;
        // Its lease has expired meanwhile, and only now can the others see that its connections have closed.
        if self.nodes[node as usize].dead {
            self.after(Agent::Outage(node), self.setup.link.latency_ns);
        }
        for agent in std::mem::take(&mut self.nodes[node as usize].parked) {
            let waits = match agent {
                Agent::Up(worker) => !self.machines[worker].up.is_empty(),
                Agent::Down(worker) => !self.machines[worker].down.is_empty(),
                Agent::Across(from, to) => self.machines[to].across.contains_key(&from),
                Agent::Stream(worker, stream) => self.machines[worker].streams.contains_key(&stream),
                _ => true,
            };
            if waits {
                self.after(agent, 0);
            }
        }
        self.update_silence();
        self.update_membership()
    }
}
