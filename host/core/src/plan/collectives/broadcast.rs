//! One span to many members, in blocks that they pass on while they receive the next.

use alloc::vec;
use alloc::vec::Vec;

use super::builder::{Builder, Span, share};
use crate::plan::pipeline::{Hop, MOST_BLOCKS, block_count, hops};

/// Up to this many members all read the root, if the span is small or they do not share its link.
const MOST_DIRECT: usize = 8;

/// The bytes go to each other host once, and then to the members there.
pub fn broadcast(builder: &mut Builder<'_, '_>, source: Span, targets: &[Span]) {
    let mut hosts = Vec::new();
    for ranks in builder.hosts() {
        let is_home = ranks.contains(&source.rank);
        let others = ranks.into_iter().filter(|&rank| rank != source.rank).map(|rank| targets[rank as usize]);
        if is_home {
            hosts.insert(0, Vec::from_iter([source].into_iter().chain(others)));
        } else {
            hosts.push(others.collect());
        }
    }
    let blocks = block_count(builder.graph, source.len, MOST_BLOCKS);
    spread(builder, &Vec::from_iter(hosts.iter().map(|spans| spans[0])), blocks, hosts.len() < targets.len());
    for spans in &hosts {
        spread(builder, spans, blocks, hosts.len() > 1);
    }
}

/// Copies the first span to all the others. With `has_other_level`, one comes before it or after it, and the two
/// overlap only if this one keeps its blocks apart.
pub fn spread(builder: &mut Builder<'_, '_>, spans: &[Span], blocks: u64, has_other_level: bool) {
    let [source, targets @ ..] = spans else { return };
    let Some(first) = targets.first() else { return };
    let is_cheap = blocks == 1 || targets.len() == 1 || !builder.shares_a_link(source.rank, first.rank);
    if spans.len() > MOST_DIRECT || !is_cheap {
        return pipeline(builder, spans, blocks);
    }
    let blocks = if has_other_level { blocks } else { 1 };
    for block in 0..blocks {
        builder.graph.wave += u32::from(blocks > 1);
        let range = share(0..source.len, block, blocks);
        for target in targets {
            builder.copy(source.cut(range.clone()), target.cut(range.clone()));
        }
    }
}

fn pipeline(builder: &mut Builder<'_, '_>, spans: &[Span], blocks: u64) {
    let mut last_sent = vec![None; spans.len()];
    let mut last_received = vec![None; spans.len()];
    for Hop { sender, receiver, block } in hops(spans.len(), blocks) {
        let range = share(0..spans[0].len, block, blocks);
        let Some(node) = builder.copy(spans[sender].cut(range.clone()), spans[receiver].cut(range)) else {
            continue;
        };
        if blocks == 1 {
            continue;
        }
        for (member, last) in [(sender, &mut last_sent[sender]), (receiver, &mut last_received[receiver])] {
            if let Some(earlier) = last.replace(node) {
                builder.graph.order(earlier, node, spans[member].rank);
            }
        }
    }
}
