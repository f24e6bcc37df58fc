//! Parts that go from many members to many.

use alloc::vec;
use alloc::vec::Vec;

use super::broadcast::spread;
use super::builder::{Builder, Span};
use crate::plan::pipeline::block_count;

/// Bytes that one member has, and their offset in every member's whole.
#[derive(Clone, Copy)]
pub struct Part {
    pub source: Span,
    pub offset: u64,
}

impl Part {
    fn within(self, whole: Span) -> Span {
        whole.cut(self.offset..self.offset + self.source.len)
    }
}

pub fn all_gather(builder: &mut Builder<'_, '_>, inputs: &[Span], outputs: &[Span]) {
    let mut parts = Vec::new();
    let mut offset = 0;
    for &source in inputs {
        parts.push(Part { source, offset });
        offset += source.len;
    }
    deliver(builder, &parts, outputs, 1);
    for part in parts {
        builder.copy(part.source, part.within(outputs[part.source.rank as usize]));
    }
}

/// Gives each part, in the order of their offsets, to all the members but its own. It goes to each other cluster once,
/// to the member that has the place there that its own has at home, and that passes it on.
pub fn deliver(builder: &mut Builder<'_, '_>, parts: &[Part], wholes: &[Span], most_blocks: u64) {
    let clusters = builder.clusters();
    let mut places = vec![(0, 0); wholes.len()];
    for (cluster, ranks) in clusters.iter().enumerate() {
        for (lane, &rank) in ranks.iter().enumerate() {
            places[rank as usize] = (cluster, lane);
        }
    }
    let mut held = vec![Vec::<Part>::new(); wholes.len()];
    for &part in parts.iter().filter(|part| part.source.len > 0) {
        let (home, lane) = places[part.source.rank as usize];
        let mut spans = vec![part.source];
        for ranks in clusters[home + 1..].iter().chain(&clusters[..home]) {
            spans.push(part.within(wholes[ranks[lane % ranks.len()] as usize]));
        }
        if 2 * parts.len() > wholes.len() {
            for &target in &spans[1..] {
                builder.copy(part.source, target);
            }
        } else {
            // Most members have no part, and their links would be idle.
            let blocks = block_count(builder.graph, part.source.len, most_blocks);
            spread(builder, &spans, blocks, false);
        }
        for source in spans {
            hold(&mut held[source.rank as usize], Part { source, offset: part.offset });
        }
    }
    for ranks in &clusters {
        // Each member begins with a different one, so that no link is wanted by all at once.
        for distance in 1..ranks.len() {
            for (lane, &rank) in ranks.iter().enumerate() {
                let whole = wholes[ranks[(lane + distance) % ranks.len()] as usize];
                for part in &held[rank as usize] {
                    builder.copy(part.source, part.within(whole));
                }
            }
        }
    }
}

fn hold(parts: &mut Vec<Part>, part: Part) {
    match parts.last_mut() {
        Some(last)
            if last.offset + last.source.len == part.offset
                && last.source.start + last.source.len == part.source.start =>
        {
            last.source.len += part.source.len;
        }
        _ => parts.push(part),
    }
}

/// `amounts` has the bytes that each rank sends to each.
pub fn all_to_all(builder: &mut Builder<'_, '_>, inputs: &[Span], outputs: &[Span], amounts: &[Vec<u64>]) {
    let size = inputs.len();
    let mut pairs = vec![Vec::new(); size];
    let mut received = vec![0; size];
    for (sender, amounts) in amounts.iter().enumerate() {
        let mut sent = 0;
        for (receiver, &bytes) in amounts.iter().enumerate().filter(|(_, bytes)| **bytes > 0) {
            let target = outputs[receiver].cut(received[receiver]..received[receiver] + bytes);
            pairs[(receiver + size - sender) % size].push((inputs[sender].cut(sent..sent + bytes), target));
            sent += bytes;
            received[receiver] += bytes;
        }
    }
    // By distance, so that no link is wanted by all at once.
    for (source, target) in pairs.into_iter().flatten() {
        builder.copy(source, target);
    }
}
