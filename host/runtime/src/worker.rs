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

use crate::clock::TraceClock;
use crate::config::Hardware;
use crate::executor::{Executor, Outbox};
use crate::ipc::channel::ShmChannel;
use crate::ipc::polling::Polling;
use crate::ipc::segment::Segment;
use crate::ipc::waker::Waker;
use crate::peers::Peers;

/// The variable that holds the worker's serial number.
pub(crate) const SERIAL_VARIABLE: &str = "RDT_WORKER_SERIAL";
/// The variable that holds the id of the node's process.
pub(crate) const PARENT_VARIABLE: &str = "RDT_COORDINATOR_PID";
/// Guests wait while this much has yet to reach the coordinator, so a flood costs bounded memory.
pub(crate) const MAX_BACKLOG: usize = 4 << 20;

/// What all the workers of a node are given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WorkerConfig {
    /// Random, so that runs on one machine do not meet.
    pub run: u128,
    pub environment: Environment,
    pub hardware: Hardware,
    pub limits: Limits,
    pub trace_clock: TraceClock,
    /// `None` on one machine.
    pub network: Option<Network>,
}

impl WorkerConfig {
    /// How the process of this worker, or the driver's, waits for its next message.
    pub fn polling(&self, own: WorkerId, spec: WorkerSpec) -> Polling {
        let fabric = &self.hardware.fabric;
        let on_gpus = self.hardware.sites.iter().all(|site| site.gpu.is_some());
        let neighbours = (0..spec.workers).filter(|&index| fabric.host(WorkerId::new(index)) == fabric.host(own));
        Polling::choose(neighbours.count(), on_gpus, self.network.is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StartMessage {
    pub id: WorkerId,
    pub spec: WorkerSpec,
    /// Inherited descriptors of the compiled workload.
    pub compiled: Vec<RawFd>,
    pub config: WorkerConfig,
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
    let segment = Segment::join(io::stdin(), variable(SERIAL_VARIABLE)?.parse().map_err(io::Error::other)?)?;
    let mut channel = segment.channel(WorkerId::DRIVER.serial())?;
    let waker = segment.own_waker()?;
    let start: StartMessage = loop {
        channel.fill();
        match channel.receive() {
            Some(start) => break start,
            None => waker.wait(None),
        }
    };
    let _span = tracing::info_span!("worker", index = start.id.index()).entered();

    let id = start.id;
    let polling = start.config.polling(id, start.spec);
    match open(start, segment, &waker, polling) {
        Ok((executor, peers)) => main_loop(executor, Channels { coordinator: channel, peers }, &waker, polling),
        Err(error) => {
            channel.send(&ToCoordinator::Finished(Err(error.about(format_args!("{id} could not start")))));
            channel.flush();
        }
    }
    Ok(())
}

fn open(start: StartMessage, segment: Segment, waker: &Waker, polling: Polling) -> Result<(Executor, Peers)> {
    let StartMessage {
        id,
        spec,
        compiled,
        config: WorkerConfig { run, environment, hardware, limits, trace_clock, network },
    } = start;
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
    let waker = waker.clone();
    let setup = Setup {
        run,
        worker: id,
        pools: hardware.pools(id),
        transports: &hardware.registrations(),
        network,
        placement,
        has_spare_cores: polling == Polling::Long,
    };
    let engine =
        Engine::open(&setup, Arc::new(move || waker.wake())).map_err(|error| Kind::Device.error(error.message()))?;
    tracing::info!(pools = ?setup.pools, "ready");
    Executor::new(
        Config { spec: Some(spec), ..hardware.config(id, limits) },
        workload,
        environment,
        trace_clock,
        Some(engine),
    )
    .and_then(|executor| Ok((executor, Peers::new(id, segment, network)?)))
    .map_err(|error| Kind::Device.error(error.to_string()))
}

struct Channels {
    coordinator: ShmChannel,
    peers: Peers,
}

impl Outbox for Channels {
    fn send(&mut self, message: ToCoordinator) {
        self.coordinator.send(&message);
    }

    fn open_peer(&mut self, peer: WorkerId) {
        if let Err(error) = self.peers.open_peer(peer) {
            self.send(ToCoordinator::Finished(Err(Kind::Device.error(format!("cannot link to {peer}: {error}")))));
        }
    }

    fn send_to_peer(&mut self, peer: WorkerId, message: &ToPeer) {
        self.peers.send_to_peer(peer, message);
    }

    fn close_peer(&mut self, peer: WorkerId) {
        self.peers.close_peer(peer);
    }
}

fn main_loop(mut executor: Executor, mut channels: Channels, waker: &Waker, polling: Polling) {
    // So that its start is known to be over, even if its first call computes for long.
    channels.send(ToCoordinator::Pong);
    while !executor.exited {
        channels.coordinator.fill();
        while let Some(message) = channels.coordinator.receive() {
            tracing::trace!(?message, "received");
            executor.receive(message);
        }
        channels.peers.receive_from_peers(|peer, message| executor.receive_from_peer(peer, message));
        executor.run_actions(&mut channels);
        channels.coordinator.flush();
        if !executor.exited && (channels.coordinator.backlog() > MAX_BACKLOG || !executor.run_guest(waker)) {
            let polling = executor.polling(polling);
            executor.park(waker, polling, None);
        }
    }
    // The kernel takes the pools and mappings down faster than their destructors would.
    std::mem::forget(executor);
}
