//! Simulated nodes die, and are cut off from the rest for a time or for good. Node 0 has the coordinator, and stays.

use std::time::Duration;

use rdt_core::id::WorkerId;

use super::{Flow, World, nanoseconds};
use crate::agenda::Agent;
use crate::schedule::{Choice, Site};

#[derive(Debug, Default)]
pub(super) struct Node {
    /// Since when nothing has gone in or out.
    cut: Option<u64>,
    /// The events that came due meanwhile.
    pub parked: Vec<Agent>,
    /// Its processes have ended, and the coordinator will hear no more of them.
    dead: bool,
    /// Once the coordinator knows, the cause that it was given.
    loss: Option<String>,
}

impl World<'_> {
    fn node_of(&self, worker: WorkerId) -> u32 {
        self.setup.fabric.node(worker)
    }

    fn workers_on(&self, node: u32) -> Vec<WorkerId> {
        self.machines.iter().map(|machine| machine.id).filter(|&id| self.node_of(id) == node).collect()
    }

    /// The node that keeps these two from reaching each other, if one does.
    pub(super) fn barrier(&mut self, one: WorkerId, other: WorkerId) -> Option<&mut Node> {
        let ends = [one, other].map(|worker| self.node_of(worker) as usize);
        let cut = ends.into_iter().find(|&node| self.nodes[node].cut.is_some() && ends[0] != ends[1])?;
        Some(&mut self.nodes[cut])
    }

    /// Holds an event back if it would cross a partition.
    pub(super) fn bars(&mut self, agent: Agent) -> bool {
        let (one, other) = match agent {
            _ if self.nodes.len() == 1 => return false,
            Agent::Up(worker) | Agent::Down(worker) | Agent::Reaper(worker) => (worker, WorkerId::DRIVER),
            Agent::Across(from, to) => (from, to),
            _ => return false,
        };
        self.barrier(one, other).map(|node| node.parked.push(agent)).is_some()
    }

    /// Gives the faults of nodes their chance, just before a worker's event.
    pub(super) fn strike_node(&mut self, worker: WorkerId, site: Site) -> Flow {
        let (node, now, timeouts) = (self.node_of(worker), self.agenda.now(), self.plan.timeouts);
        let is_spared = node == 0 || self.spared().any(|index| index % self.plan.nodes == node);
        if is_spared || self.nodes[node as usize].cut.is_some() {
            return Ok(());
        }
        let lengths = nanoseconds(timeouts.stall) / 8..=nanoseconds(timeouts.fence).saturating_mul(2);
        if self.agenda.chooser.fault(Choice::NodeLoss, site, 1..=1).is_some() {
            self.story.iter_mut().for_each(|story| story.fault(now, format!("node {node} dies")));
            self.nodes[node as usize].cut = Some(now);
            self.end_node(node)?;
            self.after(Agent::Outage(node), self.setup.link.latency_ns);
        } else if let Some(length) = self.agenda.chooser.fault(Choice::Partition, site, lengths) {
            let text = || format!("node {node} is cut off for {:.1?}", Duration::from_nanos(length));
            self.story.iter_mut().for_each(|story| story.fault(now, text()));
            self.nodes[node as usize].cut = Some(now);
            self.after(Agent::Heal(node), length);
            self.after(Agent::Outage(node), nanoseconds(timeouts.stall.min(timeouts.fence)));
        }
        Ok(())
    }

    fn end_node(&mut self, node: u32) -> Flow {
        self.nodes[node as usize].dead = true;
        self.workers_on(node).into_iter().try_for_each(|worker| self.kill(worker, usize::MAX))
    }

    /// The coordinator comes to notice: first the silence of the node's workers, and then its loss.
    pub(super) fn notice_outage(&mut self, node: u32) -> Flow {
        let Node { cut, dead, .. } = self.nodes[node as usize];
        let (since, fence) = (cut.expect("a node that heals has no outage"), self.plan.timeouts.fence);
        let silence = Duration::from_nanos(self.agenda.now() - since);
        if !dead && silence < fence {
            for worker in self.workers_on(node) {
                self.machines[worker].was_silent = true;
                self.coordinator.handle_silence(worker, silence);
            }
            self.plan(Agent::Outage(node), since.saturating_add(nanoseconds(fence)));
            return Ok(());
        }
        let how = if dead { "has ended".into() } else { format!("was silent past --fence-timeout {fence:?}") };
        self.nodes[node as usize].loss = Some(format!("node {node} {how}"));
        self.agenda.cancel(Agent::Heal(node));
        self.report_loss(node)
    }

    /// Also comes after each start of a worker, which a node that is gone never hears of.
    pub(super) fn report_loss(&mut self, node: u32) -> Flow {
        let Node { dead, loss, .. } = &self.nodes[node as usize];
        let loss = loss.clone();
        if *dead || loss.is_some() {
            self.end_node(node)?;
        }
        if let Some(cause) = loss {
            let indices = Vec::from_iter(self.workers_on(node).into_iter().filter_map(WorkerId::index));
            self.coordinator.handle_node_loss(indices.into_iter(), &cause);
        }
        Ok(())
    }

    pub(super) fn heal(&mut self, node: u32) {
        self.nodes[node as usize].cut = None;
        self.agenda.cancel(Agent::Outage(node));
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
        // The answer is the sign of life that a live worker would give.
        self.workers_on(node).into_iter().for_each(|worker| self.coordinator.ping(worker));
    }
}
