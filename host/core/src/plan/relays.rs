//! Where a member sends the same large views to several others over its one link, those pass them on to each other.
//!
//! In each wave, every member that has the bytes gives them to one more. So the time grows with the logarithm of the
//! receivers, as it does when they fetch one object.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use super::matching::{Batch, Members};

/// A member that has the bytes.
struct Holder {
    rank: u32,
    /// Where it has them, as positions in its side.
    views: Vec<u32>,
    memory: crate::work::Memory,
    /// The batch that brought them, or that it sent last.
    last: Option<usize>,
}

pub fn relay(members: Members<'_>, batches: &mut [Batch], least_bytes: u64) {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (number, batch) in batches.iter().enumerate() {
        if is_worth_relaying(members, batch, least_bytes) {
            let layouts = Vec::from_iter(batch.views.iter().map(|views| &members.view(batch.source, views.0).layout));
            alike.entry((batch.source, batch.from, batch.to, layouts)).or_default().push(number);
        }
    }
    for numbers in alike.into_values() {
        grow_tree(batches, &numbers);
    }
}

fn is_worth_relaying(members: Members<'_>, batch: &Batch, least_bytes: u64) -> bool {
    let (from, to) = (members.end(batch.source, batch.from), members.end(batch.target, batch.to));
    if !batch.after.is_empty() || from.0 == to.0 || !members.fabric.transport(members.fabric.best(from, to)).relayed {
        return false;
    }
    let mut bytes = 0u64;
    for &(source, target) in &batch.views {
        let source = &members.view(batch.source, source).layout;
        if !source.fits(&members.view(batch.target, target).layout) {
            return false;
        }
        bytes = bytes.saturating_add(source.bytes());
    }
    bytes >= least_bytes
}

fn grow_tree(batches: &mut [Batch], numbers: &[usize]) {
    let first = &batches[numbers[0]];
    let views = first.views.iter().map(|views| views.0).collect();
    let mut holders = vec![Holder { rank: first.source, views, memory: first.from, last: None }];
    for &number in numbers {
        // The receivers of a wave are as many as those before it.
        let turn = holders.len() - (1 << holders.len().ilog2());
        let holder = &mut holders[turn];
        let batch = &mut batches[number];
        batch.source = holder.rank;
        batch.from = holder.memory;
        batch.after.extend(holder.last.replace(number));
        for (views, &source) in batch.views.iter_mut().zip(&holder.views) {
            views.0 = source;
        }
        let views = batch.views.iter().map(|views| views.1).collect();
        holders.push(Holder { rank: batch.target, views, memory: batch.to, last: Some(number) });
    }
}
