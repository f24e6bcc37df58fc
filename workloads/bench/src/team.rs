//! The actors of a job, as the driver sees them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rdt::{Actor, Group, Ref, Result, SpawnOptions};
use serde::de::DeserializeOwned;

use crate::job::{Collective, Job, Phase};
use crate::member::{Member, MemberHandle};
use crate::node::{Node, NodeHandle};

/// Each step has ended on every worker when it returns.
pub trait Team {
    fn prepare(&self, bytes: u64, seed: u32) -> Result<()>;
    fn spoil(&self, phase: Phase) -> Result<()>;
    /// Returns when each worker's part started and ended.
    fn run(&self, phase: Phase) -> Result<Vec<Range<Duration>>>;
    fn count_wrong(&self, phase: Phase) -> Result<Vec<u64>>;
    fn release(&self) -> Result<()>;
}

fn on(worker: u32) -> SpawnOptions {
    SpawnOptions::new().worker(worker).name(format!("node-{worker}"))
}

/// The ends of links, by worker.
pub struct Nodes {
    participants: Vec<u32>,
    nodes: Vec<NodeHandle>,
}

impl Nodes {
    pub fn spawn(job: &Job, is_checked: bool) -> Result<Self> {
        let spawn = |worker| Node::spawn_with(on(worker), job, worker, is_checked);
        let nodes: Vec<_> = (0..job.workers).map(spawn).collect::<Result<_>>()?;
        rdt::ready(&nodes)?;
        let address = |worker: u32| Actor::clone(&nodes[worker as usize]);
        let group = if job.planned.is_some() { Some(Group::new((0..job.workers).map(address))?) } else { None };
        answers((0..).zip(&nodes).map(|(worker, node)| {
            node.introduce(BTreeMap::from_iter(job.peers(worker).map(|peer| (peer, address(peer)))), group)
        }))?;
        Ok(Self { participants: job.participants(), nodes })
    }
}

impl Team for Nodes {
    fn prepare(&self, bytes: u64, seed: u32) -> Result<()> {
        let mut offers = Vec::from_iter(self.nodes.iter().map(|_| BTreeMap::new()));
        for (maker, made) in (0u32..).zip(answers(self.nodes.iter().map(|node| node.allocate(bytes, seed)))?) {
            for (taker, offer) in made {
                offers[taker as usize].insert(maker, offer);
            }
        }
        answers(self.nodes.iter().zip(offers).map(|(node, offers)| node.connect(offers))).map(drop)
    }

    fn spoil(&self, phase: Phase) -> Result<()> {
        answers(self.nodes.iter().map(|node| node.spoil(phase))).map(drop)
    }

    fn run(&self, phase: Phase) -> Result<Vec<Range<Duration>>> {
        answers(self.participants.iter().map(|&worker| self.nodes[worker as usize].run(phase)))
    }

    fn count_wrong(&self, phase: Phase) -> Result<Vec<u64>> {
        answers(self.nodes.iter().map(|node| node.count_wrong(phase)))
    }

    fn release(&self) -> Result<()> {
        answers(self.nodes.iter().map(|node| node.release())).map(drop)
    }
}

/// One group, whose ranks are its workers.
pub struct Members {
    is_checked: bool,
    members: Vec<MemberHandle>,
}

impl Members {
    pub fn spawn(job: &Job, collective: Collective, is_checked: bool) -> Result<Self> {
        let spawn = |worker| Member::spawn_with(on(worker), job, collective, worker);
        let members: Vec<_> = (0..job.workers).map(spawn).collect::<Result<_>>()?;
        rdt::ready(&members)?;
        let group = Group::new(members.iter().map(|member| Actor::clone(member)))?;
        answers(members.iter().map(|member| member.join(group)))?;
        Ok(Self { is_checked, members })
    }
}

impl Team for Members {
    fn prepare(&self, bytes: u64, seed: u32) -> Result<()> {
        answers(self.members.iter().map(|member| member.prepare(bytes, seed, self.is_checked))).map(drop)
    }

    fn spoil(&self, phase: Phase) -> Result<()> {
        answers(self.members.iter().map(|member| member.spoil(phase))).map(drop)
    }

    fn run(&self, phase: Phase) -> Result<Vec<Range<Duration>>> {
        answers(self.members.iter().map(|member| member.run(phase)))
    }

    fn count_wrong(&self, phase: Phase) -> Result<Vec<u64>> {
        answers(self.members.iter().map(|member| member.count_wrong(phase)))
    }

    fn release(&self) -> Result<()> {
        answers(self.members.iter().map(|member| member.release())).map(drop)
    }
}

/// Fails as soon as one call does, since that leaves its peers waiting for it.
fn answers<T: DeserializeOwned>(calls: impl Iterator<Item = Result<Ref<T>>>) -> Result<Vec<T>> {
    let calls: Vec<_> = calls.collect::<Result<_>>()?;
    let ops: Vec<_> = calls.iter().map(Ref::fetch).collect::<Result<_>>()?;
    let mut pending = Vec::from_iter(&ops);
    while !pending.is_empty() {
        pending.swap_remove(rdt::wait_any(pending.iter().copied())?).status()?;
    }
    ops.into_iter().map(rdt::Op::get).collect()
}
