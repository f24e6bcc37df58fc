//! Which way a receiver gets at one of a source's pools. It is chosen at their first transfer, and kept.

use rdt_core::path::{Path, Way};
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, Transfer};
use rdt_core::{Kind, Result, refuse};
use serde::{Deserialize, Serialize};

use super::agent::Area;
use super::agents::Agents;
use super::backend::{self, Backend};
use super::extent::Piece;
use super::gpu::FabricHandle;
use super::peer::{PeerGuard, PullContext};
use super::settings::Setup;
use super::{Method, wait_for};
use crate::devices::Stream;
use crate::devices::cuda;

/// How much of a transfer is read to find out whether the backend can.
const TRIAL_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// NIXL reads the pool.
    Direct,
    /// The same, and the pool is mapped too, for views that would take too many descriptors.
    DirectAndMapped,
    /// This worker's card copies from a mapping of the pool. UCX cannot: it would need a context on the source's card.
    Mapped,
    /// The source writes to a buffer here.
    Staged,
}

/// What a source tells before either end loads the library.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    backend: Backend,
    card: Option<String>,
    fabric: Option<FabricHandle>,
}

impl Description {
    pub fn of(setup: &Setup, memory: Memory) -> Result<Self> {
        let pool = &*setup.devices[&memory];
        let fabric = if memory == Memory::Cuda { FabricHandle::of(pool)? } else { None };
        Ok(Self { backend: setup.backend, card: pool.card().map(String::from), fabric })
    }
}

/// Also tells the path, unless the route is staged.
pub(super) fn choose(pull: &PullContext<'_>, turn: &mut PeerGuard<'_>, stream: &mut dyn Stream) -> Result<Route> {
    let setup = &pull.nixl.setup;
    if pull.transfer.to == Memory::Cuda {
        return choose_for_gpu(pull, turn, stream, describe(pull)?);
    }
    // A node's workers have one backend, which an earlier trial has shown to be this worker's.
    if !pull.nixl.readable_nodes.lock().contains_key(&node_key(pull)) {
        describe(pull)?;
    }
    if !can_read(pull, turn, stream)? {
        return Ok(Route::Staged);
    }
    let path = match (setup.backend, setup.rdma.is_some()) {
        (Backend::Libfabric, false) => setup.by_sockets(),
        (Backend::Ucx, false) => direct(Way::SharedMemory),
        // UCX has both `cma` and the network card for a peer on this host, and does not say which it took.
        (Backend::Ucx, true) if !pull.is_on_other_host() => direct(Way::Unknown),
        (_, true) => setup.by_rdma(Way::Rdma, "direct"),
    };
    pull.report_path(path);
    Ok(Route::Direct)
}

/// Refuses a source whose backend is another.
fn describe(pull: &PullContext<'_>) -> Result<Description> {
    let source: Description = pull.call(&Method::Describe(pull.transfer.to))?.read();
    let own = pull.nixl.setup.backend;
    if source.backend != own {
        let worker = pull.nixl.context.rpc.worker;
        let peer = pull.transfer.peer;
        let variable = backend::VARIABLE;
        let other = source.backend;
        refuse!(Device, "{worker} has NIXL's {own} backend and {peer} has {other}; give all nodes the same {variable}");
    }
    Ok(source)
}

/// The source's node and kind of memory.
fn node_key(pull: &PullContext<'_>) -> (u32, Memory) {
    let node = pull.nixl.context.rpc.network.map_or(0, |network| network.fabric.node(pull.transfer.peer));
    (node, pull.transfer.to)
}

fn choose_for_gpu(
    pull: &PullContext<'_>,
    turn: &mut PeerGuard<'_>,
    stream: &mut dyn Stream,
    source: Description,
) -> Result<Route> {
    let setup = &pull.nixl.setup;
    let shares_fabric = match source.fabric {
        Some(handle) if setup.backend == Backend::Ucx => handle.opens_on(&*setup.devices[&Memory::Cuda])?,
        _ => false,
    };
    let is_visible = !pull.is_on_other_host() && source.card.is_some_and(|card| cuda::ordinal_of(&card).is_ok());
    if !is_visible {
        if !(shares_fabric || setup.rdma.is_some()) || !can_read(pull, turn, stream)? {
            return Ok(Route::Staged);
        }
        pull.report_path(if shares_fabric {
            direct(Way::CardToCard)
        } else {
            setup.by_rdma(Way::DirectRdma, "direct")
        });
        return Ok(Route::Direct);
    }

    // This maps the first slab, after a test that the card reads right from the other. UCX makes no such test.
    match pull.nixl.mapped().pull(stream, &Transfer { copy_plans: Default::default(), ..*pull.transfer }, pull.aborted)
    {
        Err(error) if error.is(Kind::Device) => return pull.give_up_route(&error).map(|()| Route::Staged),
        outcome => outcome?,
    }
    // Some builds of UCX can share a slab with no fabric handle. Others would go round by the network card.
    let stays_on_host = setup.backend == Backend::Ucx && (shares_fabric || setup.rdma.is_none());
    if stays_on_host && can_read(pull, turn, stream)? {
        pull.report_path(direct(Way::CardToCard));
        return Ok(Route::DirectAndMapped);
    }
    pull.report_path(Path { method: Some("mapped".into()), ..Way::CardToCard.into() });
    Ok(Route::Mapped)
}

fn direct(way: Way) -> Path {
    Path { method: Some("direct".into()), ..way.into() }
}

/// Reads the transfer's first bytes into their place. A failure costs an agent, so it counts for the source's node.
fn can_read(pull: &PullContext<'_>, turn: &mut PeerGuard<'_>, stream: &mut dyn Stream) -> Result<bool> {
    let nixl = pull.nixl;
    let &Transfer { to: memory, ref copy_plans, .. } = pull.transfer;
    let key = node_key(pull);
    if nixl.readable_nodes.lock().get(&key) == Some(&false) {
        return Ok(false);
    }
    let copy_plan: &CopyPlan =
        copy_plans.iter().find(|copy_plan| copy_plan.bytes() > 0).expect("an empty transfer takes no route");
    let mut pieces = Vec::new();
    copy_plan
        .for_each(0..copy_plan.run.min(TRIAL_BYTES), |remote, local, len| pieces.push(Piece { remote, local, len }));
    wait_for(stream, memory)?;
    let area = Area::Pool(memory);
    let is_readable = try_read(pull, turn, &nixl.readers, [area, area], &pieces)?;
    nixl.readable_nodes.lock().entry(key).or_insert(is_readable);
    Ok(is_readable)
}

/// `areas` are the source's and this worker's.
fn try_read(
    pull: &PullContext<'_>,
    turn: &mut PeerGuard<'_>,
    agents: &Agents,
    areas: [Area; 2],
    pieces: &[Piece],
) -> Result<bool> {
    let read = match turn.start_reading(pull, agents, areas) {
        Ok(mut pipeline) => pipeline.post(pieces.into(), pull.aborted).and_then(|()| pipeline.finish(pull.aborted)),
        // A network card may refuse a GPU's memory and still take the host's.
        Err(error) if areas[0] == Area::Pool(Memory::Cuda) => Err(error),
        Err(error) => return Err(error),
    };
    match read.map_err(|error| pull.explain(error)) {
        Ok(lease) => {
            agents.give_back(lease);
            Ok(true)
        }
        Err(error) if error.is(Kind::Device) => pull.give_up_route(&error).map(|()| false),
        Err(error) => Err(error),
    }
}

/// The way that the source's writes to a buffer take.
pub(super) fn staged_path(pull: &PullContext<'_>, turn: &mut PeerGuard<'_>) -> Result<Path> {
    let nixl = pull.nixl;
    let memory = pull.transfer.to;
    // Host memory is staged only where it cannot be read. For a GPU's, a read of the source's buffer over the network
    // alone tells RDMA from TCP.
    let one_byte = [Piece { remote: 0, local: 0, len: 1 }];
    if memory == Memory::Cuda
        && nixl.setup.rdma.is_some()
        && try_read(pull, turn, &nixl.network_readers, [Area::Stage; 2], &one_byte)?
    {
        return Ok(nixl.setup.by_rdma(Way::StagedRdma, "staged"));
    }
    Ok(nixl.setup.by_sockets())
}
