//! The start of a worker process. Its standard input is the shared segment, where it finds its start message.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::limits::Limits;
use rdt_core::message::{ToCoordinator, WorkerSpec};
use rdt_core::worker::Config;
use rdt_core::{Error, Kind, Result};
use rdt_guest::Environment;
use rdt_sandbox::{Code, Script, Workload};
use rdt_transport::network::Network;
use rdt_transport::placement::Placement;
use rdt_transport::{Engine, Setup, numa};
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::clock::TraceClock;
use crate::config::Hardware;
use crate::dispatcher::Dispatcher;
use crate::event_loop::{Channels, WorkerLoop};
use crate::executor::Executor;
use crate::ipc::channel::ShmChannel;
use crate::ipc::polling::Polling;
use crate::ipc::segment::Segment;
use crate::ipc::waker::Waker;
use crate::peers::Peers;

/// The variable that holds the worker's serial number.
pub(crate) const SERIAL_VARIABLE: &str = "RDT_WORKER_SERIAL";
/// The variable that holds the id of the node's process.
pub(crate) const PARENT_VARIABLE: &str = "RDT_COORDINATOR_PID";

/// What all the workers of a node are given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WorkerConfig {
    /// Random, so that runs on one machine do not meet.
    pub run: u128,
    pub is_native: bool,
    pub environment: Environment,
    pub hardware: Hardware,
    pub limits: Limits,
    pub trace_clock: TraceClock,
    /// `None` on one machine.
    pub network: Option<Network>,
}

impl WorkerConfig {
    /// The engine wakes `waker` whenever it has an event.
    pub fn open_engine(
        &self,
        worker: WorkerId,
        placement: Placement,
        network: Option<&'static Network>,
        waker: Waker,
        has_spare_cores: bool,
    ) -> Result<Engine> {
        let pools = self.hardware.pools(worker);
        let transports = &self.hardware.registrations();
        let setup = Setup { run: self.run, worker, pools, transports, network, placement, has_spare_cores };
        Engine::open(&setup, Arc::new(move || waker.wake())).map_err(|error| Kind::Device.error(error.message()))
    }

    /// How the process of this worker, or the driver's, waits for its next message.
    pub fn polling(&self, own: WorkerId, spec: WorkerSpec) -> Polling {
        let fabric = &self.hardware.fabric;
        let on_gpus = self.hardware.sites.iter().all(|site| site.gpu.is_some());
        let neighbours = (0..spec.workers).filter(|&index| fabric.host(WorkerId::new(index)) == fabric.host(own));
        // Each native actor and the driver have processes of their own.
        let processes = if self.is_native { 2 * neighbours.count() + 1 } else { neighbours.count() };
        Polling::choose(processes, on_gpus, self.network.is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StartMessage {
    pub id: WorkerId,
    pub spec: WorkerSpec,
    /// Inherited descriptors of the workload's code.
    pub code: Vec<RawFd>,
    pub config: WorkerConfig,
}

/// Transports take descriptors for each peer. If this is refused, the limit that there is may still be enough.
pub(crate) fn raise_descriptor_limit() {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

#[allow(unsafe_code)]
fn inherited_code(start: &StartMessage, card: Option<String>) -> Result<Code> {
    // SAFETY: the node left these open for this process, in which nothing else knows of them.
    let mut descriptors = start.code.iter().map(|&descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) });
    if start.config.is_native {
        return Script::join(descriptors.next().expect("a script has one descriptor"), card).map(Code::Native);
    }
    // SAFETY: the coordinator, which is this same binary, gave the files of its own workload.
    unsafe { Workload::load_compiled(descriptors.map(File::from).collect(), &start.config.limits) }.map(Code::Wasm)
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
            None => waker.wait(&|| false, None),
        }
    };
    let _span = tracing::info_span!("worker", index = start.id.index()).entered();

    let polling = start.config.polling(start.id, start.spec);
    let (code, engine, peers) = match open(&start, segment, &waker, polling) {
        Ok(opened) => opened,
        Err(error) => {
            report_failure(&mut channel, start.id, error);
            return Ok(());
        }
    };
    let dispatcher = Arc::new(Mutex::new(Dispatcher::new(engine)));
    let channels = Mutex::new(Channels { coordinator: channel, peers });
    let event_loop = Arc::new(WorkerLoop { channels, dispatcher: dispatcher.clone(), waker, polling });
    let WorkerConfig { environment, hardware, limits, trace_clock, .. } = start.config;
    let config = Config { spec: Some(start.spec), ..hardware.config(start.id, limits) };
    match Executor::new(config, code, &event_loop.waker, environment, trace_clock, dispatcher, Some(event_loop.clone()))
    {
        Ok(mut executor) => {
            event_loop.run(&mut executor);
            // The kernel takes the pools and mappings down faster than their destructors would.
            std::mem::forget(executor);
        }
        Err(error) => {
            report_failure(&mut event_loop.channels.lock().coordinator, start.id, Kind::Device.error(error.to_string()))
        }
    }
    Ok(())
}

fn report_failure(channel: &mut ShmChannel, id: WorkerId, error: Error) {
    channel.send(&ToCoordinator::Finished(Err(error.about(format_args!("{id} could not start")))));
    channel.flush();
}

fn open(start: &StartMessage, segment: Segment, waker: &Waker, polling: Polling) -> Result<(Code, Engine, Peers)> {
    let WorkerConfig { hardware, network, .. } = &start.config;
    let placement = hardware.placement(start.spec.workers);
    // Before the first thread starts, so that all inherit it.
    if let Some(numa_node) = placement.gpu(start.id).and_then(|gpu| gpu.numa_node) {
        numa::stay_on(numa_node);
    }
    let network = network.clone().map(|network| &*Box::leak(network.into()));
    let code = inherited_code(start, placement.gpu(start.id).map(|gpu| gpu.uuid.clone()))?;
    let engine = start.config.open_engine(start.id, placement, network, waker.clone(), polling == Polling::Long)?;
    tracing::info!(pools = ?hardware.pools(start.id), "ready");
    let peers = Peers::new(start.id, segment, network).map_err(|error| Kind::Device.error(error.to_string()))?;
    Ok((code, engine, peers))
}
