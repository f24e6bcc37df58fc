//! Where a member sends the same large views to several others over its one link, those pass them on to each other.
//!
//! That helps only if the member has more to send than they have to receive, as it has not in an even resharding. The
//! views go in blocks, as a broadcast's bytes do, so all receivers together take little longer than one.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;

use super::batches::{Batch, Contents};
use super::graph::{Graph, ViewId};
use super::pipeline::{Hop, MOST_BLOCKS, block_count, hops};
use crate::tensor::{Chunk, Layout};
use crate::work::Memory;

/// Where many members relay at once, each cuts its views into fewer blocks, so that a plan has about this many hops.
const MOST_HOPS: u64 = 1 << 16;

/// The source, or a receiver. It refers to batches by their numbers.
struct Member {
    rank: u32,
    memory: Memory,
    /// By block.
    views: Vec<Vec<ViewId>>,
    brought_by: Vec<Option<usize>>,
    last_sent: Option<usize>,
    last_received: Option<usize>,
}

/// Gives the source and the target of each batch that it has replaced. No step may write what a receive has written,
/// so the plan must have no collective.
pub fn relay(graph: &mut Graph<'_>, batches: &mut Vec<Batch>) -> Vec<(u32, u32)> {
    let is_far = |batch: &Batch| graph.host(batch.source) != graph.host(batch.target);
    // The bytes on each rank's links within its host, and on those to others.
    let mut sent = BTreeMap::<(u32, bool), u128>::new();
    let mut received = BTreeMap::<(u32, bool), u128>::new();
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (number, batch) in batches.iter().enumerate() {
        if let Contents::Copies(copies) = &batch.contents
            && let Some(bytes) = bytes_to_relay(graph, copies)
        {
            *sent.entry((batch.source, is_far(batch))).or_default() += u128::from(bytes);
            *received.entry((batch.target, is_far(batch))).or_default() += u128::from(bytes);
            let layouts = Vec::from_iter(copies.iter().map(|&(source, _)| graph.layout(source)));
            let key = (batch.source, is_far(batch), batch.from, batch.to, &batch.after, layouts);
            alike.entry(key).or_default().push(number);
        }
    }
    let mut broadcasts = Vec::new();
    for ((source, is_far, ..), numbers) in alike {
        let busiest = numbers.iter().map(|&number| received[&(batches[number].target, is_far)]).max().unwrap_or(0);
        // A relay itself takes up to a quarter longer than one transfer.
        if numbers.len() > 1 && sent[&(source, is_far)] > busiest + busiest / 4 {
            broadcasts.push(numbers);
        }
    }
    let receivers = broadcasts.iter().map(|numbers| numbers.len() as u64).sum::<u64>();
    let mut replaced = Vec::new();
    for numbers in broadcasts {
        replaced.extend(numbers.iter().map(|&number| (batches[number].source, batches[number].target)));
        pass_on(graph, batches, &numbers, (MOST_HOPS / receivers).clamp(1, MOST_BLOCKS));
    }
    replaced
}

/// Their size, if they are worth relaying.
fn bytes_to_relay(graph: &Graph<'_>, copies: &[(ViewId, ViewId)]) -> Option<u64> {
    let (from, to) = (graph.end(copies[0].0), graph.end(copies[0].1));
    if from.0 == to.0 || !graph.fabric.transport(graph.fabric.best(from, to)).relayed {
        return None;
    }
    let mut bytes = 0u64;
    for &(source, target) in copies {
        let source = graph.layout(source);
        if !source.fits(graph.layout(target)) {
            return None;
        }
        bytes = bytes.saturating_add(source.bytes());
    }
    (bytes >= graph.large_bytes).then_some(bytes)
}

fn copies_of(batch: &Batch) -> &[(ViewId, ViewId)] {
    let Contents::Copies(copies) = &batch.contents else { unreachable!("only copies are relayed") };
    copies
}

impl Member {
    fn new(graph: &mut Graph<'_>, whole: &[ViewId], chunks: &[Chunk]) -> Self {
        let rank = whole[0].rank;
        let memory = graph.view(whole[0]).0;
        let layouts = Vec::from_iter(whole.iter().map(|&view| graph.layout(view).clone()));
        let mut views = Vec::new();
        for chunk in chunks {
            views.push(chunk.of(layouts.iter()).map(|layout| graph.make_view(rank, memory, layout)).collect());
        }
        Self { rank, memory, views, brought_by: vec![None; chunks.len()], last_sent: None, last_received: None }
    }
}

/// Adds a batch for each hop. Those of `numbers` then only wait for their receivers' last blocks.
fn pass_on(graph: &mut Graph<'_>, batches: &mut Vec<Batch>, numbers: &[usize], most_blocks: u64) {
    let sources = Vec::from_iter(copies_of(&batches[numbers[0]]).iter().map(|views| views.0));
    let layouts = || sources.iter().map(|&view| graph.layout(view));
    let bytes = layouts().map(Layout::bytes).fold(0, u64::saturating_add);
    let chunks = Chunk::cut(layouts(), bytes.div_ceil(block_count(graph, bytes, most_blocks)));
    let mut members = vec![Member::new(graph, &sources, &chunks)];
    for &number in numbers {
        let targets = Vec::from_iter(copies_of(&batches[number]).iter().map(|views| views.1));
        members.push(Member::new(graph, &targets, &chunks));
    }

    let level = batches[numbers[0]].level;
    // The first hop is the source's, and its others follow that one.
    let mut before_first = batches[numbers[0]].after.clone();
    for Hop { sender, receiver, block } in hops(members.len(), chunks.len() as u64) {
        let block = block as usize;
        let [sender, receiver] = members.get_disjoint_mut([sender, receiver]).expect("a hop is between two members");
        let number = batches.len();
        let mut after = core::mem::take(&mut before_first);
        after.extend(sender.brought_by[block].map(|earlier| (sender.rank, earlier)));
        after.extend(sender.last_sent.replace(number).map(|earlier| (sender.rank, earlier)));
        after.extend(receiver.last_received.replace(number).map(|earlier| (receiver.rank, earlier)));
        receiver.brought_by[block] = Some(number);
        let copies = sender.views[block].iter().copied().zip(receiver.views[block].iter().copied());
        batches.push(Batch {
            source: sender.rank,
            target: receiver.rank,
            from: sender.memory,
            to: receiver.memory,
            contents: Contents::Copies(copies.collect()),
            level,
            after,
        });
    }
    for (&number, receiver) in numbers.iter().zip(&members[1..]) {
        let last = receiver.last_received.expect("every receiver gets every block");
        let batch = &mut batches[number];
        batch.source = batch.target;
        batch.contents = Contents::Signal;
        batch.after = BTreeSet::from([(batch.target, last)]);
    }
}
