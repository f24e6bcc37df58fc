//! The plans that the host writes: from the members' calls of a collective to nodes of the graph.
//!
//! Algorithms work on *spans*, which are runs of bytes. They say only what is copied or reduced to where, in an order
//! that would be right if it ran one step at a time. The [`Builder`] finds what must really wait for what.

mod agreement;
mod barrier;
mod broadcast;
mod builder;
mod gathering;
mod hazards;
mod nccl;
mod reducing;
mod topology;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use self::agreement::Call;
use self::builder::{Builder, Span};
use super::CollectiveKind;
use super::graph::{Graph, NodeId, ViewId};
use crate::Result;
use crate::limits::Limits;

/// A member's n-th collective in a plan meets every other member's n-th. This adds to `users` a first and a last node
/// for each view that other steps depend on.
pub fn add_all(graph: &mut Graph<'_>, users: &mut BTreeMap<ViewId, [NodeId; 2]>, limits: &Limits) -> Result<()> {
    let count = graph.sides.iter().map(|side| side.collectives.len()).max().unwrap_or(0);
    for number in 0..count {
        let call = Call::agree(graph, number, limits)?;
        let first = graph.nodes.len() as NodeId;
        if graph.sides[0].is_direct {
            add(graph, &call);
            hold_back(graph, first);
        } else {
            if call.kind == CollectiveKind::Barrier {
                barrier::add(graph);
            }
            add(graph, &call);
            enclose(graph, &call, first, users);
        }
    }
    Ok(())
}

fn add(graph: &mut Graph<'_>, call: &Call) {
    if call.kind == CollectiveKind::Barrier {
        return;
    }
    let mut builder = Builder::new(graph, call.memories.clone(), call.dtype);
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    for (rank, &[input, output]) in (0..).zip(&call.views) {
        let read = builder.open(rank, input, true);
        inputs.push(read);
        outputs.push(if output == input { read } else { builder.open(rank, output, false) });
    }
    let root = call.root as usize;
    match call.kind {
        _ if let Some(transport) = nccl::transport_for(&builder, call, &inputs, &outputs) => {
            nccl::add(&mut builder, call, transport, &inputs, &outputs);
        }
        CollectiveKind::AllReduce => reducing::all_reduce(&mut builder, call.reduction(), &inputs),
        CollectiveKind::Reduce => reducing::reduce(&mut builder, call.reduction(), &inputs, call.root),
        CollectiveKind::ReduceScatter => reducing::reduce_scatter(&mut builder, call.reduction(), &inputs, &outputs),
        CollectiveKind::Broadcast => broadcast::broadcast(&mut builder, inputs[root], &outputs),
        CollectiveKind::AllGather => gathering::all_gather(&mut builder, &inputs, &outputs),
        CollectiveKind::AllToAll => gathering::all_to_all(&mut builder, &inputs, &outputs, &call.amounts),
        CollectiveKind::Gather => {
            for (&input, part) in inputs.iter().zip(parts(outputs[root], &inputs)) {
                builder.copy(input, part);
            }
        }
        CollectiveKind::Scatter => {
            for (&output, part) in outputs.iter().zip(parts(inputs[root], &outputs)) {
                builder.copy(part, output);
            }
        }
        CollectiveKind::Barrier => {}
    }
    for (&[_, view], span) in call.views.iter().zip(outputs) {
        builder.close(view, span);
    }
}

/// Cuts a span into parts that are as long as these.
fn parts(whole: Span, like: &[Span]) -> Vec<Span> {
    let mut at = 0;
    let mut parts = Vec::with_capacity(like.len());
    for span in like {
        parts.push(whole.cut(at..at + span.len));
        at += span.len;
    }
    parts
}

/// A member may launch a direct call's program from memory, though the others have called something else. So nothing
/// is written until a barrier has shown that all have begun the same one.
fn hold_back(graph: &mut Graph<'_>, first: NodeId) {
    let nodes = first..graph.nodes.len() as NodeId;
    let mut is_later = alloc::vec![false; nodes.len()];
    for edge in &graph.edges {
        is_later[(edge.later - first) as usize] |= edge.rank == graph.nodes[edge.later as usize].step.target_rank()
            && edge.rank == graph.nodes[edge.earlier as usize].step.target_rank();
    }
    let passed = barrier::add(graph);
    for node in nodes.filter(|node| !is_later[(node - first) as usize]) {
        let rank = graph.nodes[node as usize].step.target_rank();
        graph.order(passed[rank as usize], node, rank);
    }
}

/// Puts a node before and one after each member's part in the nodes from `first` on, if its steps have an order.
fn enclose(graph: &mut Graph<'_>, call: &Call, first: NodeId, users: &mut BTreeMap<ViewId, [NodeId; 2]>) {
    let nodes = first..graph.nodes.len() as NodeId;
    let mut ends = BTreeMap::new();
    for view in call.views.iter().flatten().flatten() {
        if !graph.sides[view.rank as usize].dependencies.is_empty() {
            let &mut [before, after] = ends.entry(view.rank).or_insert_with(|| [(); 2].map(|()| graph.join(view.rank)));
            graph.order(before, after, view.rank);
            users.insert(*view, [before, after]);
        }
    }
    for node in nodes {
        for rank in graph.nodes[node as usize].step.ranks() {
            if let Some(&[before, after]) = ends.get(&rank) {
                graph.order(before, node, rank);
                graph.order(node, after, rank);
            }
        }
    }
}
