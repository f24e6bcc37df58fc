//! The main loop of every node but the first. It does as node 0 says, and ends its workers when its lease expires.

mod join;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rdt_core::cluster::{Lease, Role};
use rdt_core::limits::Limits;
use rdt_core::message::ToCoordinator;
use rdt_core::{Kind, Result, refuse};
use rdt_guest::storage::Input;
use rdt_sandbox::{Code, Pacing, Ranks, Script, Workload};
use rustix::process::Signal;
use serde::Serialize;

use super::addresses::{self, NodeAddresses};
use super::connection::Connection;
use super::listener::{Event, Listener};
use super::protocol::{Inventories, JobExit, RunSetup, ToFollower, ToLeader};
use super::{ClusterConfig, failed, inputs, interrupted};
use crate::clock::{TraceClock, monotonic};
use crate::event_loop::MAX_BACKLOG;
use crate::ipc::polling::{Poller, Polling};
use crate::stop::StopListener;
use crate::supervisor::Supervisor;
use crate::worker::WorkerConfig;

/// What a node has from its own command line. The rest of a run comes from node 0.
pub struct FollowerConfig {
    /// Where this node has an input, if not where node 0 has it.
    pub inputs: BTreeMap<String, PathBuf>,
    /// For compiled workloads.
    pub cache: Option<PathBuf>,
    pub worker_command: Vec<OsString>,
    pub start_script: StartScript,
}

/// Starts this node's copy of a native script. It is given node 0's path, ranks and text, the arguments and the limits.
pub type StartScript = Box<dyn Fn(&Path, Option<Ranks>, &[u8], &[String], &Limits) -> Result<Script>>;

/// Takes part in a job until its end, and leaves no process behind. Node 0 gets `offer`, even if it is an error.
pub fn follow(
    cluster: &ClusterConfig,
    own: FollowerConfig,
    offer: Result<impl Serialize>,
    stop: &StopListener<'_>,
) -> Result<JobExit> {
    let listener = Listener::new()?;
    stop.wake_by(listener.waker.current());
    let joined = join::join(cluster, &listener, stop)?;
    if let Some(exit) = joined.admission {
        return Ok(exit);
    }
    let secret = joined.join_info.secret;
    let ends = joined.channel.ends().map_err(failed("stay connected"))?;
    let address = addresses::own_address(cluster, joined.loopback(cluster))
        .and_then(|ip| listener.open((ip, 0).into(), secret, cluster));
    let mut connection =
        Connection::new(joined.channel, &listener, Lease::new(Role::Follower, cluster.timeouts, monotonic()));
    let offer = address.clone().and(offer).map(|it| postcard::to_stdvec(&it).expect("an offer can be encoded"));
    let address = address.unwrap_or((ends[0], 0).into());
    connection.send_now(&ToLeader::Offer(address, offer));
    let addresses = NodeAddresses { bind: address.ip(), ends, secret };
    Follower { cluster, own, stop, addresses, connection, listener, prepared: None, supervisor: None }.serve()
}

struct Follower<'a> {
    cluster: &'a ClusterConfig,
    own: FollowerConfig,
    stop: &'a StopListener<'a>,
    addresses: NodeAddresses,
    /// Dropped before the connection, whose end tells node 0 that the workers are gone.
    supervisor: Option<Supervisor>,
    connection: Connection,
    listener: Listener,
    prepared: Option<(Code, WorkerConfig)>,
}

impl Follower<'_> {
    fn serve(mut self) -> Result<JobExit> {
        let mut signals = 0;
        let mut poller = Poller::default();
        loop {
            self.connection.fill();
            while let Some(message) = self.connection.receive() {
                if let Some(exit) = self.handle_message(message)? {
                    return Ok(exit);
                }
            }
            match (self.stop.requests(), &self.connection.end) {
                (2.., _) | (1, Some(_)) => return Err(interrupted()),
                (_, Some(end)) if end.kind() == io::ErrorKind::TimedOut => {
                    let fence = self.cluster.timeouts.fence;
                    refuse!(Device, "node 0 was silent for most of --fence-timeout {fence:?}, so this node has ended")
                }
                (_, Some(_)) => refuse!(Device, "node 0 has ended, or has evicted this node"),
                (now, None) if now > signals => {
                    signals = now;
                    self.connection.send(&ToLeader::Interrupted);
                }
                _ => {}
            }
            for event in self.listener.events.try_iter() {
                match event {
                    Event::Unreachable(node) => self.connection.send(&ToLeader::Unreachable(node)),
                    Event::Failed(error) => self.connection.send(&ToLeader::Failed(error)),
                    Event::JoinRequested(..) | Event::Refused => {}
                }
            }
            self.relay();
            self.connection.flush();
            poller.wait(&self.listener.waker.current(), &|| false, Polling::Yield, None);
        }
    }

    /// With a backlog it leaves the workers' messages where they are, and so their guests wait.
    fn relay(&mut self) {
        let Some(supervisor) = &mut self.supervisor else { return };
        let connection = &mut self.connection;
        for (worker, channel) in supervisor.channels() {
            channel.flush();
            if connection.backlog() <= MAX_BACKLOG {
                channel.fill();
                while let Some(message) = channel.receive() {
                    connection.send(&ToLeader::Relay(worker, message));
                }
            }
        }
        while let Some((worker, mut channel, cause)) = supervisor.reap() {
            while let Some(message) = channel.receive() {
                connection.send(&ToLeader::Relay(worker, message));
            }
            connection.send(&ToLeader::Ended(worker, cause));
        }
    }

    fn handle_message(&mut self, message: ToFollower) -> Result<Option<JobExit>> {
        let answer = match (message, &mut self.supervisor, &self.prepared) {
            (ToFollower::Exit(exit), ..) => return Ok(Some(exit)),
            (ToFollower::Prepare(setup), ..) => Some(ToLeader::Ready(self.prepare(*setup))),
            (ToFollower::Hash(files), _, Some((_, config))) => {
                // All that node 0 can say meanwhile is that the job has ended.
                let mut go_on = || {
                    if self.stop.requests() > 0 || self.connection.has_input() { Err(interrupted()) } else { Ok(()) }
                };
                let inputs = &config.environment.inputs;
                let hashes = files.iter().map(|(name, member)| inputs[name].hash(member, &mut go_on));
                Some(ToLeader::Hashes(hashes.collect()))
            }
            (ToFollower::Begin(wanted, elapsed), supervisor, Some((code, config))) => {
                let config = WorkerConfig { trace_clock: TraceClock::since(wanted, elapsed), ..config.clone() };
                let waker = &supervisor.insert(Supervisor::new(self.own.worker_command.clone(), code, config)?).waker;
                self.stop.wake_by(waker.clone());
                self.listener.waker.set(waker.clone());
                None
            }
            (ToFollower::Start(worker, spec), Some(supervisor), _) => {
                supervisor.start(worker, spec).err().map(|error| ToLeader::NotStarted(worker, error))
            }
            (ToFollower::Relay(worker, message), Some(supervisor), _) => {
                if supervisor.answers_for(worker, &message) {
                    Some(ToLeader::Relay(worker, ToCoordinator::Pong))
                } else {
                    supervisor.send(worker, &message);
                    None
                }
            }
            (ToFollower::Kill(worker), Some(supervisor), _) => {
                supervisor.signal(worker, Signal::KILL);
                None
            }
            (ToFollower::Resume(worker), Some(supervisor), _) => {
                supervisor.signal(worker, Signal::CONT);
                None
            }
            (ToFollower::Freeze(worker), Some(supervisor), _) => {
                supervisor.freeze(worker);
                Some(ToLeader::Frozen)
            }
            (message, ..) => unreachable!("node 0 sent {message:?} out of turn"),
        };
        if let Some(answer) = answer {
            self.connection.send(&answer);
        }
        Ok(None)
    }

    fn prepare(&mut self, mut setup: RunSetup) -> Result<Option<Inventories>> {
        if let Some(name) = self.own.inputs.keys().find(|name| !setup.environment.inputs.contains_key(*name)) {
            refuse!(Usage, "it has --input {name}, and node 0 has not");
        }
        for (name, input) in &mut setup.environment.inputs {
            *input = Input::open(self.own.inputs.get(name).map_or(input.path(), PathBuf::as_path))?;
        }
        if let Some((name, _)) = setup.environment.outputs.iter().find(|(_, output)| !output.is_within_reach()) {
            return Err(Kind::BadInput.error(format!("--output {name} must be on a file system that all nodes share")));
        }
        let RunSetup { component, environment, limits, .. } = &setup;
        let code = match &setup.script {
            Some(path) => {
                Code::Native((self.own.start_script)(path, setup.ranks, component, &environment.arguments, limits)?)
            }
            None => Code::Wasm(Workload::compile(component, self.own.cache.as_deref(), Pacing::Epochs, limits)?),
        };
        let is_native = setup.script.is_some();
        let network = Some(self.addresses.connect(&setup, &self.listener, self.cluster)?);
        let RunSetup { run, environment, hardware, limits, inventories, .. } = setup;
        let inventories = Some(inputs::inventories(&environment.inputs)).filter(|own| *own != inventories);
        let trace_clock = TraceClock::since(Default::default(), Duration::ZERO);
        self.prepared =
            Some((code, WorkerConfig { run, is_native, environment, hardware, limits, trace_clock, network }));
        Ok(inventories)
    }
}
