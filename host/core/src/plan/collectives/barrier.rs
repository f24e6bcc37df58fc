//! Signals by which every member learns that all have begun.

use alloc::vec::Vec;

use crate::plan::graph::{Graph, NodeId, Step};

/// Up to this many members each signal all the others, which takes one hop and no message but their beginnings.
const MOST_DIRECT: u32 = 16;

/// Gives for each rank a node that ends once it knows. In a larger group, each round doubles the members of which each
/// has heard.
pub fn add(graph: &mut Graph<'_>) -> Vec<NodeId> {
    let size = graph.size();
    if size <= MOST_DIRECT {
        return round(graph, 1..size, &[]);
    }
    let mut heard = Vec::new();
    for power in 0..=(size - 1).ilog2() {
        heard = round(graph, 1 << power..(1 << power) + 1, &heard);
    }
    heard
}

/// Each member signals those at these distances, after its node in `before` if there is one.
fn round(graph: &mut Graph<'_>, distances: core::ops::Range<u32>, before: &[NodeId]) -> Vec<NodeId> {
    let size = graph.size();
    let heard = Vec::from_iter((0..size).map(|rank| graph.join(rank)));
    for source in 0..size {
        for distance in distances.clone() {
            let target = (source + distance) % size;
            let signal = graph.add(Step::Signal { source, target });
            graph.order(signal, heard[target as usize], target);
            if let Some(&earlier) = before.get(source as usize) {
                graph.order(earlier, signal, source);
                graph.order(earlier, heard[source as usize], source);
            }
        }
    }
    heard
}
