//! The main loop of a worker process. Its standard input is the shared segment, where it finds its start message.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use rdt_core::id::WorkerId;
use rdt_core::limits::Limits;
use rdt_core::message::peer::ToPeer;
use rdt_core::message::{ToCoordinator, WorkerSpec};
use rdt_core::worker::Config;
use rdt_core::{Kind, Result};
use rdt_guest::Environment;
use rdt_sandbox::Workload;
use rdt_transport::network::Network;
use rdt_transport::{Engine, Setup, numa};
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::bell::{Bell, Linger};
use crate::clock::Minutes;
use crate::link::Link;
use crate::mesh::Mesh;
use crate::node::{Node, Post};
use crate::peers::Peers;
use crate::plan::Hardware;

/// The variable that holds the worker's serial number.
pub(crate) const SERIAL_VARIABLE: &str = "RDT_WORKER_SERIAL";
/// The variable that holds the id of the node's process.
pub(crate) const PARENT_VARIABLE: &str = "RDT_COORDINATOR_PID";
/// Guests wait while this much has yet to reach the coordinator, so a flood costs bounded memory.
pub(crate) const MOST_BACKLOG: usize = 4 << 20;

/// What all the workers of a node are given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outfit {
    /// Random, so that runs on one machine do not meet.
    pub run: u128,
    pub environment: Environment,
    pub hardware: Hardware,
    pub limits: Limits,
    pub minutes: Minutes,
    /// `None` on one machine.
    pub network: Option<Network>,
}

impl Outfit {
    /// How the process of this worker, or the driver's, waits for its next message.
    pub fn linger(&self, own: WorkerId, spec: WorkerSpec) -> Linger {
        let fabric = &self.hardware.fabric;
        let on_gpus = self.hardware.sites.iter().all(|site| site.gpu.is_some());
        let neighbours = (0..spec.workers).filter(|&index| fabric.host(WorkerId::new(index)) == fabric.host(own));
        Linger::among(neighbours.count(), on_gpus, self.network.is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub id: WorkerId,
    pub spec: WorkerSpec,
    /// Inherited descriptors of the compiled workload.
    pub compiled: Vec<RawFd>,
    pub outfit: Outfit,
}

/// Transports take descriptors for each peer. If this is refused, the limit that there is may still be enough.
pub(crate) fn raise_descriptor_limit() {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

fn inherited(descriptor: RawFd) -> Result<File> {
    let file = File::open(format!("/proc/self/fd/{descriptor}"));
    file.map_err(|error| Kind::Device.error(format!("cannot open the compiled workload: {error}")))
}

/// Serves the coordinator that started this process, until it says to exit. The caller has asked for a signal at its
/// parent's death.
pub fn serve() -> io::Result<()> {
    // A panic on any thread ends the process, since work that never completed would be a hang.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    raise_descriptor_limit();
    // A launcher ends a job by signalling all its processes. It is for the coordinator to end them in order.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, Arc::default())?;
    }

    let variable = |name| std::env::var(name).map_err(|_| io::Error::other("only a run can start a worker"));
    // The coordinator may have died before the signal was asked for.
    if variable(PARENT_VARIABLE)? != std::os::unix::process::parent_id().to_string() {
        return Ok(());
    }
    let mesh = Mesh::join(io::stdin(), variable(SERIAL_VARIABLE)?.parse().map_err(io::Error::other)?)?;
    let mut link = mesh.link(WorkerId::DRIVER.serial())?;
    let bell = mesh.own_bell()?;
    let briefing: Briefing = loop {
        link.fill();
        match link.receive() {
            Some(briefing) => break briefing,
            None => bell.wait(Linger::No, None),
        }
    };
    let _span = tracing::info_span!("worker", index = briefing.id.index()).entered();

    let id = briefing.id;
    let linger = briefing.outfit.linger(id, briefing.spec);
    match open(briefing, mesh, &bell, linger) {
        Ok((node, peers)) => work(node, Links { coordinator: link, peers }, &bell, linger),
        Err(error) => {
            link.send(&ToCoordinator::Finished(Err(error.about(format_args!("{id} could not start")))));
            link.flush();
        }
    }
    Ok(())
}

fn open(briefing: Briefing, mesh: Mesh, bell: &Bell, linger: Linger) -> Result<(Node, Peers)> {
    let Briefing { id, spec, compiled, outfit: Outfit { run, environment, hardware, limits, minutes, network } } =
        briefing;
    let placement = hardware.placement(spec.workers);
    // Before the first thread starts, so that all inherit it.
    if let Some(numa_node) = placement.gpu(id).and_then(|gpu| gpu.numa_node) {
        numa::stay_on(numa_node);
    }
    let network = network.map(|network| &*Box::leak(network.into()));
    let compiled = compiled.into_iter().map(inherited).collect::<Result<_>>()?;
    #[allow(unsafe_code)]
    // SAFETY: the coordinator, which is this same binary, gave the files of its own workload.
    let workload = unsafe { Workload::load_compiled(compiled, &limits) }?;
    let bell = bell.clone();
    let setup = Setup {
        run,
        worker: id,
        pools: hardware.pools(id),
        transports: &hardware.registrations(),
        network,
        placement,
        has_spare_cores: linger == Linger::Long,
    };
    let engine =
        Engine::open(&setup, Arc::new(move || bell.ring())).map_err(|error| Kind::Device.error(error.message()))?;
    tracing::info!(pools = ?setup.pools, "ready");
    Node::new(Config { spec: Some(spec), ..hardware.config(id, limits) }, workload, environment, minutes, Some(engine))
        .and_then(|node| Ok((node, Peers::new(id, mesh, network)?)))
        .map_err(|error| Kind::Device.error(error.to_string()))
}

struct Links {
    coordinator: Link,
    peers: Peers,
}

impl Post for Links {
    fn send(&mut self, message: ToCoordinator) {
        self.coordinator.send(&message);
    }

    fn meet(&mut self, peer: WorkerId) {
        if let Err(error) = self.peers.meet(peer) {
            self.send(ToCoordinator::Finished(Err(Kind::Device.error(format!("cannot link to {peer}: {error}")))));
        }
    }

    fn tell(&mut self, peer: WorkerId, message: &ToPeer) {
        self.peers.tell(peer, message);
    }

    fn part(&mut self, peer: WorkerId) {
        self.peers.part(peer);
    }
}

fn work(mut node: Node, mut links: Links, bell: &Bell, linger: Linger) {
    // So that its start is known to be over, even if its first call computes for long.
    links.send(ToCoordinator::Pong);
    while !node.exited {
        links.coordinator.fill();
        while let Some(message) = links.coordinator.receive() {
            tracing::trace!(?message, "received");
            node.receive(message);
        }
        links.peers.hear(|peer, message| node.hear(peer, message));
        node.settle(&mut links);
        links.coordinator.flush();
        if !node.exited && (links.coordinator.backlog() > MOST_BACKLOG || !node.run_guest()) {
            let linger = node.linger(linger);
            node.rest(|longest| bell.wait(linger, longest));
        }
    }
    // The kernel takes the pools and mappings down faster than their destructors would.
    std::mem::forget(node);
}
