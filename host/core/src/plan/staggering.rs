//! A member's one-sided reads run one after another. If all took their senders in the same order, they would share one
//! sender's link while the others stood idle. So each starts at a sender of its own, and goes round.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::batches::{Batch, Contents};
use super::graph::Graph;

/// Smaller reads than this fraction of a large transfer, 2 MiB, are not worth the pause between two.
const READS_IN_LARGE: u64 = 4;

/// `batches` are those that `merge` has made, so each rank's of one level cannot follow each other.
pub fn stagger_reads(graph: &Graph<'_>, batches: &mut [Batch]) {
    let mut reads = BTreeMap::<(u32, u32), Vec<(u32, usize)>>::new();
    for (number, batch) in batches.iter().enumerate() {
        let Contents::Copies(copies) = &batch.contents else { continue };
        let (from, to) = (graph.end(copies[0].0), graph.end(copies[0].1));
        let transport = graph.fabric.transport(graph.fabric.best(from, to));
        let bytes = || copies.iter().map(|&(source, _)| graph.layout(source).bytes()).fold(0, u64::saturating_add);
        // The simulator gives each worker a link, on any transport.
        let shares_links = transport.relayed || graph.fabric.has_device_per_worker;
        if from.0 != to.0 && shares_links && !transport.two_sided && bytes() >= graph.large_bytes / READS_IN_LARGE {
            reads.entry((batch.target, batch.level)).or_default().push((batch.source, number));
        }
    }
    for ((target, _), mut reads) in reads {
        reads.sort_unstable();
        let count = reads.len();
        // A collective that reads one sender in several waves has an order of its own.
        if reads.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            continue;
        }
        reads.rotate_left(target as usize % count);
        for pair in reads.windows(2) {
            batches[pair[1].1].after.insert((target, pair[0].1));
        }
    }
}
