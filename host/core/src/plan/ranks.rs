//! Sets of ranks, for messages.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

const MOST_RANGES: usize = 8;
/// The members of a set this small are also named.
const MOST_NAMED: usize = 3;

/// Such as "rank 7 (Trainer-7)" or "ranks 0-6, 8-999". `ranks` are in order.
pub fn name_ranks<'a>(ranks: &[u32], name: impl Fn(u32) -> &'a str) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => format!("{}", run[0]),
    };
    let mut runs = ranks.chunk_by(|rank, next| rank + 1 == *next);
    let listed = Vec::from_iter(runs.by_ref().take(MOST_RANGES).map(range)).join(", ");
    let mut text = format!("rank{} {listed}", if ranks.len() == 1 { "" } else { "s" });
    let rest: usize = runs.map(<[u32]>::len).sum();
    if rest > 0 {
        text += &format!(" and {rest} more");
    }
    if ranks.len() <= MOST_NAMED {
        text += &format!(" ({})", Vec::from_iter(ranks.iter().map(|&rank| name(rank))).join(", "));
    }
    text
}
