//! Ranks that share a host, as with one task for each GPU: which they are, and which of their cards can be joined.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rdt_core::{Result, refuse};
use rdt_transport::cuda::Card;

use crate::machine::paths::UNHIDE_ADVICE;
use crate::machine::{Machine, Node, PEER_TO_PEER, distinct};

/// For each node, the first that is on its host.
pub fn of(nodes: &[Node]) -> Vec<u32> {
    let mut firsts = BTreeMap::new();
    (0..).zip(nodes).map(|(rank, node)| *firsts.entry(&node.host_id).or_insert(rank)).collect()
}

/// Decides which pairs of a job's cards go straight to each other, and which cards each worker is shown for that.
/// `ranks` are what the nodes have by themselves.
pub fn join_cards(job: &mut Machine, ranks: &[Machine], named: Option<&str>) -> Result<()> {
    let Machine { cards, hardware, nodes, .. } = job;
    let fabric = Arc::make_mut(&mut hardware.fabric);
    let sites = Arc::make_mut(&mut hardware.sites);
    let Ok(peer_to_peer) = fabric.named(PEER_TO_PEER) else { return Ok(()) };
    let mut hosts = BTreeMap::<u32, Vec<(usize, &Card)>>::new();
    for (slot, card) in cards.iter().enumerate() {
        hosts.entry(fabric.device_slots[slot].host).or_default().extend(card.iter().map(|card| (slot, card)));
    }
    for neighbours in hosts.values() {
        let mut any_hidden = false;
        for &(to, own) in neighbours {
            let rank = fabric.device_slots[to].node as usize;
            let reader = nodes[rank].card(&own.uuid).expect("a rank can reach its own cards");
            let mut shown = Vec::from_iter(distinct(ranks[rank].cards.iter()).into_iter().map(|card| &*card.uuid));
            let seen = shown.len();
            for &(from, source) in neighbours {
                let is_hidden = nodes[rank].card(&source.uuid).is_none();
                if !is_hidden && !shown.contains(&&*source.uuid) {
                    shown.push(&source.uuid);
                }
                if !is_hidden && reader.can_read(source) {
                    continue;
                }
                if named == Some(PEER_TO_PEER) {
                    let owner = fabric.device_slots[from].node;
                    let cause = if is_hidden {
                        format!("is hidden from it. {UNHIDE_ADVICE}")
                    } else {
                        "has no peer access".into()
                    };
                    refuse!(
                        Device,
                        "transport {PEER_TO_PEER} is not available on node {rank}: the card of node {owner} {cause}"
                    );
                }
                fabric.gaps.insert((peer_to_peer, from, to));
                any_hidden |= is_hidden;
                // NCCL would go through host memory too, and takes memory of the card for it.
                if is_hidden
                    && named != Some("nccl")
                    && let Ok(nccl) = fabric.named("nccl")
                {
                    fabric.gaps.insert((nccl, from, to));
                }
            }
            if let Some(gpu) = sites[to].gpu.as_mut().filter(|_| shown.len() > seen) {
                gpu.visible = Some(shown.join(","));
            }
        }
        for &(slot, _) in neighbours {
            if let Some(gpu) = &mut sites[slot].gpu {
                gpu.among_hidden = any_hidden;
            }
        }
        // One card has no link to spare.
        if BTreeSet::from_iter(neighbours.iter().map(|(_, card)| &card.uuid)).len() > 1 {
            fabric.transports[usize::from(peer_to_peer.0)].relayed = true;
        }
    }
    Ok(())
}
