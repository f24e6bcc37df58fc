//! From the sides of all members to the program of each.

mod programs;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use self::programs::Programs;
use super::batches::{levels, merge};
use super::graph::{Graph, NodeId, ViewId};
use super::matching::{Casts, add_transfers};
use super::relays::relay;
use super::staggering::stagger_reads;
use super::{Program, Side, collectives, resharding};
use crate::fabric::Fabric;
use crate::id::{ActorId, WorkerId};
use crate::limits::{Limits, Queues};
use crate::work::Memory;
use crate::{Result, refuse};

/// The size, or the offset, of a member's scratch in each kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scratch([u64; 2]);

impl Index<Memory> for Scratch {
    type Output = u64;

    fn index(&self, memory: Memory) -> &u64 {
        &self.0[memory as usize]
    }
}

impl IndexMut<Memory> for Scratch {
    fn index_mut(&mut self, memory: Memory) -> &mut u64 {
        &mut self.0[memory as usize]
    }
}

/// Each list is by rank.
pub enum Compiled {
    Programs(Vec<Program>),
    /// The members must allocate this much, and then the sides must be compiled again.
    NeedsScratch(Vec<Scratch>),
}

/// `actors`, `sides` and the offsets of the `scratch` are by rank.
pub fn compile(
    number: u64,
    actors: &[(ActorId, WorkerId)],
    sides: &[Arc<Side>],
    scratch: Option<&[Scratch]>,
    fabric: &Fabric,
    queues: Queues,
    limits: &Limits,
) -> Result<Compiled> {
    let mut graph =
        Graph::new(sides, actors.iter().map(|actor| actor.1).collect(), fabric, queues.relay_bytes, scratch);
    let mut casts = Casts::new();
    let mut users = add_transfers(&mut graph, &mut casts)?;
    users.extend(resharding::add_shards(&mut graph, &mut casts, limits)?);
    let mut users = BTreeMap::from_iter(users.into_iter().map(|(view, node)| (view, [node; 2])));
    collectives::add_all(&mut graph, &mut users, limits)?;
    let levels = order_steps(&mut graph, &users)?;
    if scratch.is_none() && graph.scratch_sizes.iter().any(|size| *size != Scratch::default()) {
        return Ok(Compiled::NeedsScratch(graph.scratch_sizes));
    }

    let mut batches = merge(&graph, &levels);
    let merged = batches.len();
    let relayed = if sides[0].collectives.is_empty() { relay(&mut graph, &mut batches) } else { Vec::new() };
    if !sides[0].is_direct {
        stagger_reads(&graph, &mut batches[..merged]);
    }
    let mut programs = Programs::new(&graph, actors, queues.eager_bytes);
    programs.add_peers(&batches);
    // The two ends of a step stay peers even if a third member passes the bytes on.
    for (source, target) in relayed {
        programs.add_pair(source, target);
    }
    Ok(Compiled::Programs(programs.finish(number, &batches)))
}

/// Makes each step follow those that write what it reads, and gives the levels of all nodes. `users` has the first and
/// the last node of each view's step.
fn order_steps(graph: &mut Graph<'_>, users: &BTreeMap<ViewId, [NodeId; 2]>) -> Result<Vec<u32>> {
    let mut pairs = Vec::new();
    for (rank, side) in (0u32..).zip(graph.sides) {
        for &(reader, writer) in &side.dependencies {
            let (reader, writer) = (ViewId { rank, position: reader }, ViewId { rank, position: writer });
            graph.order(users[&writer][1], users[&reader][0], rank);
            pairs.push((reader, writer));
        }
    }
    graph.edges.sort_unstable();
    graph.edges.dedup();
    let is_stuck = match levels(graph) {
        Ok(levels) => return Ok(levels),
        Err(is_stuck) => is_stuck,
    };
    let stuck = pairs.into_iter().find(|(_, writer)| is_stuck[users[writer][1] as usize]);
    let (reader, writer) = stuck.expect("only the members' own order can make a circle");
    refuse!(
        Mismatch,
        "{} passes on what {} gets, and those bytes never come: members pass them round in a circle",
        graph.step(reader),
        graph.step(writer)
    );
}
