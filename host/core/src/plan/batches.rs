//! Merging a graph's nodes into as few transfers as their order allows.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::graph::{Graph, NodeId, Step, ViewId};
use crate::work::{Memory, NcclCollective};

pub enum Contents {
    /// Pairs of a source and a target.
    Copies(Vec<(ViewId, ViewId)>),
    /// They run at the target.
    Evaluations(Vec<NodeId>),
    Nccl(Arc<NcclCollective>),
    Signal,
}

/// Nodes that run together.
pub struct Batch {
    pub source: u32,
    pub target: u32,
    pub from: Memory,
    pub to: Memory,
    pub contents: Contents,
    /// That of its nodes.
    pub level: u32,
    /// The batches that must have ended first, each at a rank that has a part in both.
    pub after: BTreeSet<(u32, usize)>,
}

/// `levels` are those of [`levels`]. Nodes of one level cannot follow each other, so merging them makes no circle.
pub fn merge(graph: &Graph<'_>, levels: &[u32]) -> Vec<Batch> {
    let mut batches = Vec::<Batch>::new();
    let mut numbers = BTreeMap::new();
    let mut batch_of = Vec::with_capacity(graph.nodes.len());
    for ((id, node), &level) in (0..).zip(&graph.nodes).zip(levels) {
        let target = node.step.target_rank();
        let (kind, contents, source, from, to) = match node.step {
            Step::Copy { source, target } => {
                (0, Contents::Copies(Vec::new()), source.rank, graph.view(source).0, graph.view(target).0)
            }
            Step::Evaluate(ref evaluation) => {
                let memory = graph.view(evaluation.target).0;
                (1, Contents::Evaluations(Vec::new()), target, memory, memory)
            }
            Step::Nccl(ref collective) => (3, Contents::Nccl(collective.clone()), target, Memory::Cuda, Memory::Cuda),
            Step::Signal { source, .. } => (2, Contents::Signal, source, Memory::Host, Memory::Host),
        };
        // A device copies between two kinds of its own memory one view at a time.
        let alone = (source == target && from != to || matches!(contents, Contents::Nccl(_))).then_some(id);
        let number = *numbers.entry((source, target, level, node.wave, kind, from, to, alone)).or_insert(batches.len());
        if number == batches.len() {
            batches.push(Batch { source, target, from, to, contents, level, after: BTreeSet::new() });
        }
        match (&mut batches[number].contents, &node.step) {
            (Contents::Copies(copies), &Step::Copy { source, target }) => copies.push((source, target)),
            (Contents::Evaluations(nodes), _) => nodes.push(id),
            _ => {}
        }
        batch_of.push(number);
    }
    for edge in &graph.edges {
        batches[batch_of[edge.later as usize]].after.insert((edge.rank, batch_of[edge.earlier as usize]));
    }
    batches
}

/// For each node, the length of the longest chain before it. If there is a circle, the error has for each node whether
/// it waits for one. The edges must be sorted.
pub fn levels(graph: &Graph<'_>) -> Result<Vec<u32>, Vec<bool>> {
    let edges = &graph.edges;
    let mut levels = vec![0; graph.nodes.len()];
    if edges.is_empty() {
        return Ok(levels);
    }
    let mut waits = vec![0u32; levels.len()];
    for edge in edges {
        waits[edge.later as usize] += 1;
    }
    let mut ready = Vec::from_iter((0..levels.len() as NodeId).filter(|&node| waits[node as usize] == 0));
    while let Some(node) = ready.pop() {
        let first = edges.partition_point(|edge| edge.earlier < node);
        for edge in edges[first..].iter().take_while(|edge| edge.earlier == node) {
            let later = edge.later as usize;
            levels[later] = levels[later].max(levels[node as usize] + 1);
            waits[later] -= 1;
            if waits[later] == 0 {
                ready.push(edge.later);
            }
        }
    }
    if waits.iter().any(|&waits| waits > 0) { Err(waits.iter().map(|&waits| waits > 0).collect()) } else { Ok(levels) }
}
