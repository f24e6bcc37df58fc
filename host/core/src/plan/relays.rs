//! Where a member sends the same large views to several others over its one link, those pass them on to each other.
//!
//! In each wave, every member that has the bytes gives them to one more. So the time grows with the logarithm of the
//! receivers, as it does when they fetch one object.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;

use super::batches::{Batch, Cargo};
use super::graph::{Graph, ViewId};

/// A member that has the bytes.
struct Holder {
    rank: u32,
    /// Where it has them.
    views: Vec<ViewId>,
    memory: crate::work::Memory,
    /// The batch that brought them, or that it sent last.
    last: Option<usize>,
}

/// No step may write what a receive has written, so the plan must have no collective.
pub fn relay(graph: &Graph<'_>, batches: &mut [Batch]) {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (number, batch) in batches.iter().enumerate() {
        if let Cargo::Copies(copies) = &batch.cargo
            && is_worth_relaying(graph, copies)
        {
            let layouts = Vec::from_iter(copies.iter().map(|&(source, _)| graph.layout(source)));
            alike.entry((batch.source, batch.from, batch.to, batch.after.clone(), layouts)).or_default().push(number);
        }
    }
    for numbers in alike.into_values() {
        grow_tree(batches, &numbers);
    }
}

fn is_worth_relaying(graph: &Graph<'_>, copies: &[(ViewId, ViewId)]) -> bool {
    let (from, to) = (graph.end(copies[0].0), graph.end(copies[0].1));
    if from.0 == to.0 || !graph.fabric.transport(graph.fabric.best(from, to)).relayed {
        return false;
    }
    let mut bytes = 0u64;
    for &(source, target) in copies {
        let source = graph.layout(source);
        if !source.fits(graph.layout(target)) {
            return false;
        }
        bytes = bytes.saturating_add(source.bytes());
    }
    bytes >= graph.large_bytes
}

fn copies_of(batch: &mut Batch) -> &mut [(ViewId, ViewId)] {
    let Cargo::Copies(copies) = &mut batch.cargo else { unreachable!("only copies are relayed") };
    copies
}

fn grow_tree(batches: &mut [Batch], numbers: &[usize]) {
    let first = &mut batches[numbers[0]];
    let views = copies_of(first).iter().map(|views| views.0).collect();
    let mut holders = vec![Holder { rank: first.source, views, memory: first.from, last: None }];
    for &number in numbers {
        // The receivers of a wave are as many as those before it.
        let turn = holders.len() - (1 << holders.len().ilog2());
        let holder = &mut holders[turn];
        let batch = &mut batches[number];
        batch.source = holder.rank;
        batch.from = holder.memory;
        if let Some(last) = holder.last.replace(number) {
            batch.after = BTreeSet::from([(holder.rank, last)]);
        }
        for (views, &source) in copies_of(batch).iter_mut().zip(&holder.views) {
            views.0 = source;
        }
        let views = copies_of(batch).iter().map(|views| views.1).collect();
        holders.push(Holder { rank: batch.target, views, memory: batch.to, last: Some(number) });
    }
}
