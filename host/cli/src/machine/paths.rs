//! The path of each pair of workers in the field's words, and warnings about those that are slower than they could be.

use std::collections::{BTreeMap, BTreeSet};

use rdt_core::coordinator::Tally;
use rdt_core::id::WorkerId;
use rdt_core::path::Way;
use rdt_core::work::Memory;
use serde::Serialize;

use crate::machine::{Machine, PEER_TO_PEER};
use crate::terminal::text::count;

/// The kind of the warnings.
pub const SLOW_PATH: &str = "slow-path";
pub const UNHIDE_ADVICE: &str = "Give srun --gres-flags=allow-task-sharing, or ask for GPUs with --gpus-per-node";
const SHARED_MEMORY: &str = "shared memory";
const THROUGH_HOST: &str = "PCIe through host memory";
/// A line names no more pairs or interfaces than this. All are in `--json`.
const MOST_NAMED: usize = 4;

/// Two workers' indices, the lower first.
type Pair = [u32; 2];

/// A path, and the pairs that took it.
#[derive(Debug, Serialize)]
pub struct UsedPath {
    transport: String,
    path: &'static str,
    /// Each end tells its own, so a pair can be listed with two.
    interface: Option<String>,
    pairs: BTreeSet<Pair>,
}

fn between_cards(machine: &Machine, one: WorkerId, other: WorkerId) -> &'static str {
    const UNSURE: &str = "NVLink or PCIe";
    let (Some(own), Some(peer)) = (machine.card_of(one), machine.card_of(other)) else { return UNSURE };
    if own.uuid == peer.uuid {
        return "within a card";
    }
    if machine.hardware.fabric.host(one) != machine.hardware.fabric.host(other) {
        return "NVLink";
    }
    let node = machine.node_of(one);
    match node.card(&own.uuid).and_then(|card| card.nvlinks.as_ref()).filter(|_| node.card(&peer.uuid).is_some()) {
        Some(neighbours) if neighbours.contains(&peer.uuid) => "NVLink",
        Some(_) => "PCIe",
        None => UNSURE,
    }
}

fn name(machine: &Machine, way: Way, pair: Pair) -> &'static str {
    match way {
        Way::SharedMemory => SHARED_MEMORY,
        Way::CardToCard => between_cards(machine, WorkerId::new(pair[0]), WorkerId::new(pair[1])),
        Way::ThroughHost => THROUGH_HOST,
        Way::Rdma => "RDMA",
        Way::DirectRdma => "GPUDirect RDMA",
        Way::StagedRdma => "staged RDMA",
        Way::Sockets => "sockets",
        Way::Unknown => "unknown",
    }
}

/// The path that two workers of one machine get for their devices' own memory, unless a transport is named.
pub fn expected(machine: &Machine, from: WorkerId, to: WorkerId) -> &'static str {
    let fabric = &machine.hardware.fabric;
    let [source, target] = [from, to].map(|worker| (worker, fabric.device(worker)));
    if (source.1, target.1) == (Memory::Host, Memory::Host) {
        SHARED_MEMORY
    } else if fabric.transport(fabric.best(source, target)).name == PEER_TO_PEER {
        between_cards(machine, from, to)
    } else {
        THROUGH_HOST
    }
}

pub fn taken(machine: &Machine, tally: &Tally) -> Vec<UsedPath> {
    let mut groups = BTreeMap::<_, BTreeSet<Pair>>::new();
    for ((transport, path), pairs) in &tally.paths {
        for &pair in pairs {
            groups.entry((*transport, name(machine, path.way, pair), &path.interface)).or_default().insert(pair);
        }
    }
    let mut taken = Vec::new();
    for ((transport, path, interface), pairs) in groups {
        let transport = machine.hardware.fabric.transport(transport).name.clone();
        taken.push(UsedPath { transport, path, interface: interface.clone(), pairs });
    }
    taken
}

fn first_few(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(MOST_NAMED);
    let named = Vec::from_iter(names.take(MOST_NAMED)).join(", ");
    if more > 0 { format!("{named} and {more} more") } else { named }
}

fn workers(pairs: &BTreeSet<Pair>) -> String {
    format!("workers {}", first_few(pairs.iter().map(|[one, other]| format!("{one}-{other}"))))
}

/// A line for each transport and path. There is none where `shm` was all, since its name says it.
pub fn rows(taken: &[UsedPath]) -> Vec<String> {
    if taken.iter().all(|it| it.transport == "shm") {
        return Vec::new();
    }
    let row = |alike: &[UsedPath]| {
        let interfaces = Vec::from_iter(alike.iter().filter_map(|it| it.interface.clone()));
        let on =
            if interfaces.is_empty() { String::new() } else { format!(" on {}", first_few(interfaces.into_iter())) };
        let pairs = alike.iter().flat_map(|it| &it.pairs).copied().collect();
        format!("{}{on}, over {}: {}", alike[0].path, alike[0].transport, workers(&pairs))
    };
    taken.chunk_by(|one, other| (&one.transport, one.path) == (&other.transport, other.path)).map(row).collect()
}

/// One for each cause, with the pairs that it has slowed.
pub fn warnings(machine: &Machine, tally: &Tally) -> Vec<String> {
    let fabric = &machine.hardware.fabric;
    let mut on_sockets = BTreeMap::<String, BTreeSet<Pair>>::new();
    let mut hidden = BTreeSet::new();
    let mut perhaps_on_sockets = BTreeMap::<String, BTreeSet<Pair>>::new();
    for ((transport, path), pairs) in &tally.paths {
        let transport = &fabric.transport(*transport).name;
        for &pair in pairs {
            let ends @ [one, other] = pair.map(WorkerId::new);
            if fabric.host(one) == fabric.host(other) {
                if path.way != Way::SharedMemory && (is_hidden(machine, one, other) || is_hidden(machine, other, one)) {
                    hidden.insert(pair);
                }
            } else if ends.iter().any(|&end| machine.node_of(end).rdma.nics.is_empty()) {
                continue;
            } else if path.way == Way::Sockets {
                on_sockets.entry(why_sockets(machine, transport, ends)).or_default().insert(pair);
            } else if path.way == Way::Unknown
                && let Some(cause) = obstacle(machine, transport, ends)
            {
                perhaps_on_sockets.entry(cause).or_default().insert(pair);
            }
        }
    }
    let mut warnings = Vec::new();
    for (went, causes) in [("went", on_sockets), ("may have gone", perhaps_on_sockets)] {
        for (cause, pairs) in causes {
            let number = count(pairs.len(), "pair");
            let workers = workers(&pairs);
            warnings.push(format!(
                "{number} {went} by sockets between nodes that have RDMA devices ({workers}). The likely cause: {cause}"
            ));
        }
    }
    if !hidden.is_empty() {
        let number = count(hidden.len(), "pair");
        let workers = workers(&hidden);
        warnings.push(format!(
            "{number} on one host could not go from card to card ({workers}), because each rank's control group hides \
             the other's card. {UNHIDE_ADVICE}"
        ));
    }
    warnings
}

fn is_hidden(machine: &Machine, from: WorkerId, reader: WorkerId) -> bool {
    let cards = machine.card_of(from).zip(machine.card_of(reader));
    cards.is_some_and(|(source, _)| machine.node_of(reader).card(&source.uuid).is_none())
}

fn why_sockets(machine: &Machine, transport: &str, ends: [WorkerId; 2]) -> String {
    let fabric = &machine.hardware.fabric;
    if transport == "tcp" {
        let on_gpus = ends.iter().all(|&end| fabric.device(end) == Memory::Cuda);
        return if fabric.transports[0].name == "tcp" {
            "--transport tcp was given".into()
        } else if on_gpus && fabric.named("nccl").is_err() {
            "some node has no NCCL that it can use; `rdt-host doctor` there says why".into()
        } else if fabric.transports[0].name == "nixl" {
            "the workload named tcp, or the ends are a CPU and a GPU, which nixl does not join".into()
        } else {
            "the workload named tcp, or the tensors are in host memory, which needs --transport nixl for RDMA".into()
        };
    }
    match obstacle(machine, transport, ends) {
        Some(cause) => cause,
        None if transport == "nccl" => "NCCL found no device that it could open; NCCL_DEBUG=INFO shows why".into(),
        None => "NIXL found no device that it could open; UCX_LOG_LEVEL=info shows why".into(),
    }
}

/// The surest of the things at either end that keep a transport from RDMA.
fn obstacle(machine: &Machine, transport: &str, ends: [WorkerId; 2]) -> Option<String> {
    let surest_at = |end: WorkerId| {
        let mut obstacles = machine.node_of(end).rdma.obstacles.iter().enumerate();
        let (place, found) = obstacles.find(|(_, it)| it.transport.as_ref().is_none_or(|only| only == transport))?;
        Some((place, format!("on node {}, {}", machine.hardware.fabric.node(end), found.cause)))
    };
    ends.into_iter().filter_map(surest_at).min().map(|(_, cause)| cause)
}
