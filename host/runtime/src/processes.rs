//! A node's hold on its worker processes: it starts, watches, kills and reaps them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rdt_core::id::WorkerId;
use rdt_core::message::{ToWorker, WorkerSpec};
use rdt_core::{Error, Kind, Result};
use rdt_sandbox::Workload;
use rdt_transport::nccl;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::bell::Bell;
use crate::link::Link;
use crate::mesh::Mesh;
use crate::worker::{Briefing, Outfit, PARENT_VARIABLE, SERIAL_VARIABLE};

pub(crate) fn environment_failed(error: io::Error) -> Error {
    Kind::Device.error(format!("cannot start the run's processes: {error}"))
}

/// A child that is killed and reaped when it is dropped (rule 11).
struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Process {
    child: Reaped,
    link: Link,
}

pub(crate) struct Processes {
    command: Vec<OsString>,
    pub outfit: Outfit,
    /// Descriptors of the workload's machine code, for workers to inherit.
    compiled: Vec<OwnedFd>,
    pub bell: Bell,
    mesh: Mesh,
    /// Until each is reaped.
    workers: BTreeMap<WorkerId, Process>,
    exits: (mpsc::Sender<WorkerId>, mpsc::Receiver<WorkerId>),
}

impl Processes {
    pub fn new(command: Vec<OsString>, workload: &Workload, outfit: Outfit) -> Result<Self> {
        let make = || {
            let compiled = workload.compiled().iter().map(rustix::io::dup).collect::<Result<_, _>>()?;
            let (mesh, workers, exits) = (Mesh::create()?, BTreeMap::new(), mpsc::channel());
            Ok(Self { command, outfit, compiled, bell: mesh.own_bell()?, mesh, workers, exits })
        };
        make().map_err(environment_failed)
    }

    /// Starts a worker. The calling thread must outlive it, because that thread's end kills it.
    pub fn start(&mut self, id: WorkerId, spec: WorkerSpec) -> Result<()> {
        let compiled = self.compiled.iter().map(AsRawFd::as_raw_fd).collect();
        self.spawn(&Briefing { id, spec, compiled, outfit: self.outfit.clone() }).map_err(environment_failed)
    }

    fn spawn(&mut self, briefing: &Briefing) -> io::Result<()> {
        self.mesh.make_room(briefing.id.serial())?;
        let mut link = self.mesh.link(briefing.id.serial())?;
        link.send(briefing);
        link.flush();
        let Briefing { id, spec, outfit: Outfit { hardware, network, .. }, .. } = briefing;
        let placement = hardware.placement(spec.workers);
        let nccl = nccl::Environment::of(*id, &placement, network.as_ref())?;
        let visible_cards = placement.gpu(*id).and_then(|gpu| gpu.visible.as_ref());
        let child = Command::new(&self.command[0])
            .arg0("rdt-host")
            .args(&self.command[1..])
            .envs(visible_cards.map(|cards| ("CUDA_VISIBLE_DEVICES", cards)))
            .envs(nccl.variables.iter().cloned())
            .env(SERIAL_VARIABLE, briefing.id.serial().to_string())
            .env(PARENT_VARIABLE, std::process::id().to_string())
            .stdin(self.mesh.file().try_clone_to_owned()?)
            // Only the coordinator may write to the run's standard output.
            .stdout(io::stderr().as_fd().try_clone_to_owned().map_or(Stdio::null(), Stdio::from))
            // A terminal's Ctrl-C goes to the coordinator alone, which ends the run in order.
            .process_group(0)
            .spawn()?;
        tracing::info!(pid = child.id(), "started {}", briefing.id);
        let (id, pid, exits, bell) = (briefing.id, Pid::from_child(&child), self.exits.0.clone(), self.bell.clone());
        let watcher = std::thread::Builder::new().name("watcher".into()).stack_size(64 << 10).spawn(move || {
            // It stays unreaped, so its id cannot pass to a stranger while the coordinator may still kill it.
            let _ = rustix::io::retry_on_intr(|| {
                rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
            });
            let _ = exits.send(id);
            bell.ring();
        });
        let process = Process { child: Reaped(child), link };
        watcher?;
        self.workers.insert(id, process);
        Ok(())
    }

    pub fn send(&mut self, worker: WorkerId, message: &ToWorker) {
        self.workers.get_mut(&worker).into_iter().for_each(|process| process.link.send(message));
    }

    /// Whether the node is to answer this message itself: it is a ping, and the worker's own thread is running or waits
    /// only for a core. So a guest's call to the host, however long it computes, does not make its worker silent.
    pub fn answers_for(&self, worker: WorkerId, message: &ToWorker) -> bool {
        let (ToWorker::Ping, Some(process)) = (message, self.workers.get(&worker)) else { return false };
        // One that is starting has its own allowance of time, which a sign of life would end.
        if !process.link.has_received() {
            return false;
        }
        let status = std::fs::read_to_string(format!("/proc/{0}/task/{0}/stat", process.child.0.id()));
        // The state follows the program's name, which is in brackets.
        status.is_ok_and(|status| status.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('R')))
    }

    pub fn links(&mut self) -> impl Iterator<Item = (WorkerId, &mut Link)> {
        self.workers.iter_mut().map(|(&id, process)| (id, &mut process.link))
    }

    /// Reaps a worker that has ended. Returns its link, which has taken in its last words, and how it ended.
    pub fn reap(&mut self) -> Option<(WorkerId, Link, String)> {
        let id = self.exits.1.try_recv().ok()?;
        let Process { mut child, mut link } = self.workers.remove(&id)?;
        link.fill();
        self.mesh.erase(id.serial());
        let cause = match child.0.wait() {
            Ok(status) => match status.signal() {
                Some(signal) => {
                    format!("it was killed by {}", signal_hook::low_level::signal_name(signal).unwrap_or("a signal"))
                }
                None => format!("it ended with {status}"),
            },
            Err(error) => format!("it ended, and its status is unknown ({error})"),
        };
        Some((id, link, cause))
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    /// Signals a worker unless it has been reaped. Returns the process that got it.
    pub fn signal(&self, worker: WorkerId, signal: Signal) -> Option<Pid> {
        let pid = Pid::from_child(&self.workers.get(&worker)?.child.0);
        rustix::process::kill_process(pid, signal).ok().map(|()| pid)
    }

    /// Returns once the worker has stopped or ended. One that is held up in the kernel stops as it leaves it.
    pub fn freeze(&self, worker: WorkerId) {
        let Some(pid) = self.signal(worker, Signal::STOP) else { return };
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let start = Instant::now();
        while matches!(rustix::process::waitid(WaitId::Pid(pid), options), Ok(None)) && start.elapsed().as_secs() < 1 {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn kill_all(&self) {
        self.workers.keys().for_each(|&worker| _ = self.signal(worker, Signal::KILL));
    }
}
