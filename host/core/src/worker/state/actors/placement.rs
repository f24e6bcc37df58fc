//! Where an actor's spawns go, and what they are called, unless it says.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::fabric::Fabric;
use crate::id::{ActorId, WorkerId};
use crate::message::Address;
use crate::{Result, refuse};

/// A made-up name begins with its spawner's, or past this length with its spawner's id, so that no chain grows it.
const LONGEST_PREFIX: usize = 200;

#[derive(Debug)]
pub struct Placement {
    /// The worker that the next unplaced spawn goes to.
    next_worker: u32,
    /// The same among the workers of each node.
    next_on_node: BTreeMap<u32, u32>,
    spawned: u64,
}

impl Placement {
    /// For an actor on this worker.
    pub(super) fn beside(worker: WorkerId) -> Self {
        Self { next_worker: worker.index().map_or(0, |index| index + 1), next_on_node: BTreeMap::new(), spawned: 0 }
    }

    /// The index of a new actor's worker, among `workers`.
    pub fn choose(&mut self, node: Option<u32>, named: Option<u32>, workers: u32, fabric: &Fabric) -> Result<u32> {
        let Some(node) = node.map(|node| node % fabric.nodes()) else {
            return Ok(in_turn(&mut self.next_worker, named, workers));
        };
        let there = Vec::from_iter((0..workers).filter(|&index| fabric.node(WorkerId::new(index)) == node));
        if there.is_empty() {
            refuse!(Invalid, "node {node} has no worker, because the run has only {workers}");
        }
        let place = in_turn(self.next_on_node.entry(node).or_default(), named, there.len() as u32);
        Ok(there[place as usize])
    }

    /// Counts a spawn, and gives its name.
    pub fn name(&mut self, given: Option<String>, class: &str, spawner: &Address) -> String {
        let number = self.spawned;
        self.spawned += 1;
        match given {
            Some(name) => name,
            None if spawner.id == ActorId::DRIVER => format!("{class}-{number}"),
            None if spawner.name.len() > LONGEST_PREFIX => format!("{}/{class}-{number}", spawner.id.0),
            None => format!("{}/{class}-{number}", spawner.name),
        }
    }
}

/// One of `count` places: the named one, or else the next.
fn in_turn(next: &mut u32, named: Option<u32>, count: u32) -> u32 {
    let place = named.unwrap_or(*next) % count;
    if named.is_none() {
        *next = place + 1;
    }
    place
}
