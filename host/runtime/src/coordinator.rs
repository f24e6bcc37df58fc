//! The main loop of the coordinator's process, which also hosts the driver.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::cluster::{SilenceAction, SilenceMonitor};
use rdt_core::coordinator::{Action, Coordinator, Ending, Tally};
use rdt_core::id::WorkerId;
use rdt_core::message::{ToCoordinator, WorkerSpec};
use rdt_core::report::Notice;
use rdt_core::worker::Config;
use rdt_core::{Error, Kind, Result};
use rdt_sandbox::Code;
use rustix::process::Signal;

use crate::clock::{TraceClock, monotonic};
use crate::cluster::{ClusterEvent, Leader};
use crate::config::RunConfig;
use crate::dispatcher::{Dispatcher, Outbox};
use crate::executor::Executor;
use crate::ipc::channel::ShmChannel;
use crate::ipc::polling::Polling;
use crate::stop::StopListener;
use crate::supervisor::{Supervisor, WorkerExit, environment_failed};
use crate::worker::{WorkerConfig, raise_descriptor_limit};

/// How long workers get to drain and exit before they are killed.
const GRACE: Duration = Duration::from_secs(5);
/// How long other nodes then get to say that they have been reaped.
const REAP_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs a workload to its end, and leaves no process behind. `show` gets each notice as it comes.
/// An error means that the run could not begin.
/// With a `leader`, call [`Leader::prepare`] first.
pub fn run(
    run_config: RunConfig,
    mut leader: Option<&mut Leader>,
    stop: &StopListener<'_>,
    show: &mut dyn FnMut(Notice),
) -> Result<(Ending, Tally)> {
    let RunConfig { code, environment, hardware, journal, workers, limits, timeout, timeouts, worker_command } =
        run_config;
    let driver_config = Config { fixed_workers: workers, ..hardware.config(WorkerId::DRIVER, limits) };
    let coordinator = Coordinator::new(timeouts, limits, driver_config.fabric.clone(), driver_config.queues, false);
    let trace_clock = TraceClock::since(journal, Duration::ZERO);
    let network = leader.as_mut().map(|leader| leader.network());
    let run_id = network.as_ref().map_or_else(rand::random, |network| network.run);
    let is_native = matches!(code, Code::Native(_));
    let config = WorkerConfig {
        run: run_id,
        is_native,
        environment: environment.clone(),
        hardware,
        limits,
        trace_clock,
        network,
    };
    let supervisor = Supervisor::new(worker_command, &code, config)?;
    let dispatcher = Arc::new(Mutex::new(driver_dispatcher(&supervisor)));
    let driver = Executor::new(driver_config, code, &supervisor.waker, environment, trace_clock, dispatcher, None)
        .map_err(environment_failed)?;
    stop.wake_by(supervisor.waker.clone());
    if let Some(leader) = &mut leader {
        leader.begin(supervisor.waker.clone(), trace_clock);
    }
    driver.core().start_driver();

    let mut run = Run {
        timeout,
        deadline: timeout.and_then(|timeout| monotonic().checked_add(timeout)),
        coordinator,
        silence: SilenceMonitor::new(timeouts, monotonic()),
        driver,
        supervisor,
        leader,
        spec: None,
        polling: Polling::Off,
        grace_begun: false,
        killed: false,
        done: false,
        crash: None,
        hang: None,
    };
    while !run.is_over() {
        run.step(stop, show);
    }
    let (mut ending, mut tally) = run.coordinator.finish();
    if let Some(hang) = run.hang {
        if ending == Ending::Passed {
            ending = Ending::Failed(hang);
        } else {
            tally.warn("hung-plugin", hang.message(), &[]);
        }
    }
    if let Some(crash) = run.crash.filter(|_| ending != Ending::Interrupted) {
        ending = Ending::Failed(crash);
    }
    Ok((ending, tally))
}

fn driver_dispatcher(supervisor: &Supervisor) -> Dispatcher {
    let config = supervisor.config.clone();
    let waker = supervisor.waker.clone();
    Dispatcher::of_driver(Box::new(move || {
        raise_descriptor_limit();
        let network = config.network.clone().map(|network| &*Box::leak(network.into()));
        // Only the libraries that the driver never loads ask for the number of workers.
        config.open_engine(WorkerId::DRIVER, config.hardware.placement(0), network, waker.clone(), false)
    }))
}

struct Run<'a> {
    timeout: Option<Duration>,
    coordinator: Coordinator,
    driver: Executor,
    supervisor: Supervisor,
    leader: Option<&'a mut Leader>,
    spec: Option<WorkerSpec>,
    silence: SilenceMonitor,
    polling: Polling,
    /// The end of `--timeout` and, once the run is stopping, of the grace.
    deadline: Option<Duration>,
    grace_begun: bool,
    killed: bool,
    done: bool,
    /// A plugin's. It is the run's error even if a guest has met the worker's loss first.
    crash: Option<Error>,
    /// A plugin's, if the run ended before a worker could be sure of it.
    hang: Option<Error>,
}

impl Run<'_> {
    fn step(&mut self, stop: &StopListener<'_>, show: &mut dyn FnMut(Notice)) {
        for (from, channel) in self.supervisor.channels() {
            channel.fill();
            if deliver(from, channel, &mut self.coordinator) {
                self.silence.heard(from);
            }
        }
        while let Some((worker, mut channel, exit)) = self.supervisor.reap() {
            deliver(worker, &mut channel, &mut self.coordinator);
            self.exited(worker, &exit);
        }
        self.receive_from_nodes();
        self.handle_time(stop.requests());
        loop {
            self.driver.run_actions(&mut self.coordinator);
            if !self.carry_out(show) {
                break;
            }
        }
        for (_, channel) in self.supervisor.channels() {
            channel.flush();
        }
        if let Some(leader) = &mut self.leader {
            leader.flush();
        }

        // A run that has just begun to stop has no deadline for that until the next step.
        let needs_grace = !self.coordinator.is_running() && !self.grace_begun;
        if self.is_over() || needs_grace {
            return;
        }
        let has_run = self.driver.run_guest(&self.supervisor.waker, &|| false);
        if !has_run {
            let left = self.next_deadline().saturating_sub(monotonic());
            self.driver.park(&self.supervisor.waker, &|| false, self.polling, Some(left));
        }
    }

    fn next_deadline(&self) -> Duration {
        let eviction = self.leader.as_ref().and_then(|leader| leader.next_deadline());
        [self.deadline, eviction].into_iter().flatten().fold(self.silence.next_deadline(), Duration::min)
    }

    fn handle_time(&mut self, interrupts: u32) {
        let now = monotonic();
        self.silence.handle_time(now);
        while let Some(action) = self.silence.poll_action() {
            match action {
                SilenceAction::Ping(worker) => self.coordinator.ping(worker),
                SilenceAction::Report(worker, length) => self.coordinator.handle_silence(worker, length),
            }
        }
        let late = self.deadline.is_some_and(|deadline| deadline <= now);
        if late || interrupts > 0 {
            self.coordinator.stop(self.timeout.filter(|_| late).map_or(Ending::Interrupted, Ending::TimedOut));
        }
        if !self.coordinator.is_running() && !self.grace_begun {
            self.grace_begun = true;
            self.deadline = Some(now + GRACE);
        } else if (late || interrupts > 1) && !self.killed {
            self.killed = true;
            if let Some(plugins) = self.plugins().filter(|_| late && !self.done) {
                let message =
                    format!("a worker was still busy {GRACE:?} after the run's end, most likely in {plugins}");
                self.hang = Some(Kind::Device.error(message));
            }
            self.deadline = Some(now + REAP_TIMEOUT);
            self.supervisor.kill_all();
            if let Some(leader) = &mut self.leader {
                leader.kill_all();
            }
        } else if late {
            self.deadline = None;
            if let Some(leader) = &mut self.leader {
                leader.abandon_all();
            }
        }
    }

    /// Returns whether the coordinator had any action.
    fn carry_out(&mut self, show: &mut dyn FnMut(Notice)) -> bool {
        let mut any = false;
        while let Some(action) = self.coordinator.poll_action() {
            tracing::trace!(?action);
            any = true;
            match action {
                Action::Start(worker, spec) => self.start(worker, spec),
                Action::Send(WorkerId::DRIVER, message) => self.driver.receive(message),
                Action::Send(worker, message) if self.supervisor.answers_for(worker, &message) => {
                    self.silence.heard(worker);
                    self.coordinator.handle_message(worker, ToCoordinator::Pong);
                }
                Action::Send(worker, message) => match self.leader_of(worker) {
                    Some(leader) => leader.send(worker, message),
                    None => self.supervisor.send(worker, &message),
                },
                Action::Kill(worker) => match self.leader_of(worker) {
                    Some(leader) => leader.kill(worker),
                    None => _ = self.supervisor.signal(worker, Signal::KILL),
                },
                Action::Freeze(worker) => {
                    self.silence.frozen(worker);
                    match self.leader_of(worker) {
                        Some(leader) => leader.freeze(worker),
                        None => self.supervisor.freeze(worker),
                    }
                }
                Action::Resume(worker) => match self.leader_of(worker) {
                    Some(leader) => leader.resume(worker),
                    None => _ = self.supervisor.signal(worker, Signal::CONT),
                },
                Action::Show(notice) => show(notice),
                Action::Probe(_) => {}
                Action::Done => self.done = true,
            }
        }
        any
    }

    fn start(&mut self, worker: WorkerId, spec: WorkerSpec) {
        self.spec = Some(spec);
        self.polling = self.supervisor.config.polling(WorkerId::DRIVER, spec);
        self.silence.add(worker);
        let node = self.supervisor.config.hardware.fabric.node(worker);
        if let Some(leader) = self.leader_of(worker) {
            leader.start(node, worker, spec);
        } else if let Err(error) = self.supervisor.start(worker, spec) {
            self.not_started(worker, error);
        }
    }

    fn not_started(&mut self, worker: WorkerId, error: Error) {
        self.coordinator.stop(Ending::Failed(error));
        self.ended(worker, "it could not start");
    }

    /// The run's plugins, as the suspects of an error.
    fn plugins(&self) -> Option<String> {
        let plugins = &self.supervisor.config.hardware.plugins;
        (!plugins.is_empty()).then(|| Vec::from_iter(plugins.iter().map(ToString::to_string)).join(" or "))
    }

    /// A workload may outlive the loss of a worker, and must not hide a plugin's crash by that.
    fn exited(&mut self, worker: WorkerId, exit: &WorkerExit) {
        let has_crashed = match *exit {
            WorkerExit::Signal(signal) => signal != Signal::KILL.as_raw(),
            WorkerExit::Code(code) => code != 0 || self.coordinator.is_running(),
            WorkerExit::Other(_) => false,
        };
        if let Some(plugins) = self.plugins().filter(|_| has_crashed && self.crash.is_none()) {
            let error = Kind::Device.error(format!("{worker} crashed, most likely in {plugins}: {exit}"));
            self.coordinator.stop(Ending::Failed(error.clone()));
            self.crash = Some(error);
        }
        self.ended(worker, &exit.to_string());
    }

    fn ended(&mut self, worker: WorkerId, cause: &str) {
        self.silence.remove(worker);
        if self.coordinator.is_running() {
            self.driver.trace_loss(worker);
        }
        self.coordinator.handle_loss(worker, cause);
    }

    /// `None` for a worker of this node.
    fn leader_of(&mut self, worker: WorkerId) -> Option<&mut Leader> {
        self.leader.as_deref_mut().filter(|_| self.supervisor.config.hardware.fabric.node(worker) != 0)
    }

    fn receive_from_nodes(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.fill();
        }
        while let Some(event) = self.leader.as_mut().and_then(|leader| leader.poll_event()) {
            match event {
                ClusterEvent::Message(worker, message) => {
                    self.silence.heard(worker);
                    self.coordinator.handle_message(worker, message);
                }
                ClusterEvent::NotStarted(worker, error) => self.not_started(worker, error),
                ClusterEvent::Ended(worker, exit) => self.exited(worker, &exit),
                ClusterEvent::NodeLost(node, cause) => self.node_lost(node, &cause),
                ClusterEvent::Interrupted => self.coordinator.stop(Ending::Interrupted),
                ClusterEvent::Failed(error) => self.coordinator.stop(Ending::Failed(error)),
            }
        }
    }

    fn node_lost(&mut self, node: u32, cause: &str) {
        let fabric = &self.supervisor.config.hardware.fabric;
        for worker in Vec::from_iter(self.silence.workers().filter(|&worker| fabric.node(worker) == node)) {
            self.silence.remove(worker);
            if self.coordinator.is_running() {
                self.driver.trace_loss(worker);
            }
        }
        let workers = self.spec.map_or(0, |spec| spec.workers);
        let indices = (0..workers).filter(|&index| fabric.node(WorkerId::new(index)) == node);
        self.coordinator.handle_node_loss(indices, cause);
    }

    fn is_over(&self) -> bool {
        self.done && self.supervisor.is_empty() && self.leader.as_ref().is_none_or(|leader| leader.is_empty())
    }
}

/// The driver shares the coordinator's process, and talks to no peer, since it takes no part in plans or manual
/// transfers.
impl Outbox for Coordinator {
    fn send(&mut self, message: ToCoordinator) {
        self.handle_message(WorkerId::DRIVER, message);
    }
}

/// Returns whether anything came.
fn deliver(from: WorkerId, channel: &mut ShmChannel, coordinator: &mut Coordinator) -> bool {
    let mut any = false;
    while let Some(message) = channel.receive() {
        coordinator.handle_message(from, message);
        any = true;
    }
    any
}
