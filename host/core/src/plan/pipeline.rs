//! The order in which members pass blocks on to each other, while they receive the next ones.

use alloc::vec;
use alloc::vec::Vec;

use super::graph::{ALIGNMENT, Graph};

/// So that its messages cost little beside its bytes, a block is at least this fraction of a large transfer: 2 MiB.
const BLOCKS_IN_LARGE: u64 = 4;
/// A set of blocks is one word. With this many, the last member ends within 1.15 times one transfer among 1,024.
pub const MOST_BLOCKS: u64 = 64;

/// One block's move between two members. Member 0 has all blocks at the start.
pub struct Hop {
    pub sender: usize,
    pub receiver: usize,
    pub block: u64,
}

pub fn block_count(graph: &Graph<'_>, bytes: u64, most: u64) -> u64 {
    (bytes / (graph.large_bytes / BLOCKS_IN_LARGE).max(ALIGNMENT)).clamp(1, most)
}

/// In each round every member sends at most one block and receives at most one, so every link is kept full. It looks
/// back by a distance that halves from round to round, and takes the newest block there that it lacks. For a power of
/// two that needs the fewest rounds that there can be: the blocks plus the logarithm of the members, less one.
///
/// Each member must keep this order among its sends, and among its receives. Otherwise a block would wait behind one
/// that is needed later.
pub fn hops(members: usize, blocks: u64) -> Vec<Hop> {
    let halve = |&distance: &usize| (distance > 1).then(|| distance.div_ceil(2));
    let distances = Vec::from_iter(core::iter::successors(Some(members.div_ceil(2)), halve));
    let first_blocks = |number: u64| u64::MAX >> (64 - number.min(blocks));
    let mut held = vec![0; members];
    let mut hops = Vec::new();
    for (round, distance) in (1..).zip(distances.iter().cycle()) {
        if held[1..].iter().all(|&set| set == first_blocks(blocks)) {
            break;
        }
        held[0] = first_blocks(round);
        let before = held.clone();
        for receiver in 1..members {
            let sender = (receiver + members - distance) % members;
            if let Some(block) = (before[sender] & !before[receiver]).checked_ilog2() {
                held[receiver] |= 1 << block;
                hops.push(Hop { sender, receiver, block: block.into() });
            }
        }
    }
    hops
}
