//! One span to many members, in blocks that they pass on while they receive the next.

use alloc::vec;
use alloc::vec::Vec;

use super::builder::{Builder, Span, share};
use crate::plan::graph::ALIGNMENT;

/// So that its messages cost little beside its bytes, a block is at least this fraction of a large transfer: 2 MiB.
const BLOCKS_IN_LARGE: u64 = 4;
/// A set of blocks is one word. With this many, the last member ends within 1.15 times one transfer among 1,024.
pub const MOST_BLOCKS: u64 = 64;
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
    let blocks = blocks(builder, source.len, MOST_BLOCKS);
    spread(builder, &Vec::from_iter(hosts.iter().map(|spans| spans[0])), blocks, hosts.len() < targets.len());
    for spans in &hosts {
        spread(builder, spans, blocks, hosts.len() > 1);
    }
}

pub fn blocks(builder: &Builder<'_, '_>, bytes: u64, most: u64) -> u64 {
    (bytes / (builder.graph.large_bytes / BLOCKS_IN_LARGE).max(ALIGNMENT)).clamp(1, most)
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

/// In each round every member sends at most one block and receives at most one, so every link is kept full. It looks
/// back by a distance that halves from round to round, and takes the newest block there that it lacks. For a power of
/// two that needs the fewest rounds that there can be: the blocks plus the logarithm of the members, less one.
fn pipeline(builder: &mut Builder<'_, '_>, spans: &[Span], blocks: u64) {
    let count = spans.len();
    let halve = |&distance: &usize| (distance > 1).then(|| distance.div_ceil(2));
    let distances = Vec::from_iter(core::iter::successors(Some(count.div_ceil(2)), halve));
    let first_blocks = |number: u64| u64::MAX >> (64 - number.min(blocks));
    let mut held = vec![0; count];
    let mut last_sent = vec![None; count];
    let mut last_received = vec![None; count];
    for (round, distance) in (1..).zip(distances.iter().cycle()) {
        if held[1..].iter().all(|&set| set == first_blocks(blocks)) {
            return;
        }
        held[0] = first_blocks(round);
        let before = held.clone();
        for receiver in 1..count {
            let sender = (receiver + count - distance) % count;
            let Some(block) = (before[sender] & !before[receiver]).checked_ilog2() else { continue };
            held[receiver] |= 1 << block;
            let range = share(0..spans[0].len, block.into(), blocks);
            let Some(node) = builder.copy(spans[sender].cut(range.clone()), spans[receiver].cut(range)) else {
                continue;
            };
            if blocks == 1 {
                continue;
            }
            // Each link keeps the order of the rounds, or a block would wait behind one that is needed later.
            for (member, last) in [(sender, &mut last_sent[sender]), (receiver, &mut last_received[receiver])] {
                if let Some(earlier) = last.replace(node) {
                    builder.graph.order(earlier, node, spans[member].rank);
                }
            }
        }
    }
}
