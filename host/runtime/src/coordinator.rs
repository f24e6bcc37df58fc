//! The main loop of the coordinator's process, which also hosts the driver.

use std::time::Duration;

use rdt_core::cluster::{SilenceAction, SilenceMonitor};
use rdt_core::coordinator::{Action, Coordinator, Ending, Tally};
use rdt_core::id::WorkerId;
use rdt_core::message::{ToCoordinator, WorkerSpec};
use rdt_core::report::Notice;
use rdt_core::worker::Config;
use rdt_core::{Error, Result};
use rustix::process::Signal;

use crate::bell::Linger;
use crate::clock::{Minutes, monotonic};
use crate::cluster::{Leader, News};
use crate::link::Link;
use crate::node::{Node, Post};
use crate::plan::Plan;
use crate::processes::{Processes, environment_failed};
use crate::stopper::Listener;
use crate::worker::Outfit;

/// How long workers get to drain and exit before they are killed.
const GRACE: Duration = Duration::from_secs(5);
/// How long other nodes then get to say that they have been reaped.
const REAPING: Duration = Duration::from_secs(2);

/// Runs a workload to its end, and leaves no process behind. `show` gets each notice as it comes.
/// An error means that the run could not begin.
/// With a `leader`, call [`Leader::prepare`] first.
pub fn run(
    plan: Plan,
    mut leader: Option<&mut Leader>,
    listener: &Listener<'_>,
    show: &mut dyn FnMut(Notice),
) -> Result<(Ending, Tally)> {
    let Plan { workload, environment, hardware, journal, workers, limits, timeout, timeouts, worker_command } = plan;
    let config = Config { fixed_workers: workers, ..hardware.config(WorkerId::DRIVER, limits) };
    let minutes = Minutes::since(journal, Duration::ZERO);
    let network = leader.as_mut().map(|leader| leader.network());
    let driver = Node::new(config, workload.clone(), environment.clone(), minutes, None).map_err(environment_failed)?;
    let name = network.as_ref().map_or_else(rand::random, |network| network.run);
    let outfit = Outfit { run: name, environment, hardware, limits, minutes, network };
    let processes = Processes::new(worker_command, &workload, outfit)?;
    listener.wake_by(processes.bell.clone());
    if let Some(leader) = &mut leader {
        leader.begin(processes.bell.clone(), minutes);
    }
    driver.core().start_driver();

    let mut run = Run {
        timeout,
        deadline: timeout.and_then(|timeout| monotonic().checked_add(timeout)),
        coordinator: Coordinator::new(timeouts, limits, false),
        watch: SilenceMonitor::new(timeouts, monotonic()),
        driver,
        processes,
        leader,
        spec: None,
        linger: Linger::No,
        grace_begun: false,
        killed: false,
        done: false,
    };
    while !run.is_over() {
        run.step(listener, show);
    }
    Ok(run.coordinator.finish())
}

struct Run<'a> {
    timeout: Option<Duration>,
    coordinator: Coordinator,
    driver: Node,
    processes: Processes,
    leader: Option<&'a mut Leader>,
    spec: Option<WorkerSpec>,
    watch: SilenceMonitor,
    linger: Linger,
    /// The end of `--timeout` and, once the run is stopping, of the grace.
    deadline: Option<Duration>,
    grace_begun: bool,
    killed: bool,
    done: bool,
}

impl Run<'_> {
    fn step(&mut self, listener: &Listener<'_>, show: &mut dyn FnMut(Notice)) {
        for (from, link) in self.processes.links() {
            link.fill();
            if deliver(from, link, &mut self.coordinator) {
                self.watch.heard(from);
            }
        }
        while let Some((worker, mut link, cause)) = self.processes.reap() {
            deliver(worker, &mut link, &mut self.coordinator);
            self.ended(worker, &cause);
        }
        self.hear_the_nodes();
        self.watch_the_clock(listener.requests());
        loop {
            self.driver.settle(&mut self.coordinator);
            if !self.carry_out(show) {
                break;
            }
        }
        for (_, link) in self.processes.links() {
            link.flush();
        }
        if let Some(leader) = &mut self.leader {
            leader.flush();
        }

        // A run that has just begun to stop has no deadline for that until the next step.
        let needs_grace = !self.coordinator.is_running() && !self.grace_begun;
        if !self.is_over() && !needs_grace && !self.driver.run_guest() {
            let left = self.next_deadline().saturating_sub(monotonic());
            self.driver.rest(|longest| self.processes.bell.wait(self.linger, Some(left.min(longest.unwrap_or(left)))));
        }
    }

    fn next_deadline(&self) -> Duration {
        let eviction = self.leader.as_ref().and_then(|leader| leader.next_deadline());
        [self.deadline, eviction].into_iter().flatten().fold(self.watch.next_deadline(), Duration::min)
    }

    fn watch_the_clock(&mut self, interrupts: u32) {
        let now = monotonic();
        self.watch.handle_time(now);
        while let Some(action) = self.watch.poll_action() {
            match action {
                SilenceAction::Ping(worker) => self.coordinator.ping(worker),
                SilenceAction::Report(worker, silence) => self.coordinator.handle_silence(worker, silence),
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
            self.deadline = Some(now + REAPING);
            self.processes.kill_all();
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
                Action::Send(worker, message) if self.processes.answers_for(worker, &message) => {
                    self.watch.heard(worker);
                    self.coordinator.handle_message(worker, ToCoordinator::Pong);
                }
                Action::Send(worker, message) => match self.leader_of(worker) {
                    Some(leader) => leader.pass(worker, message),
                    None => self.processes.send(worker, &message),
                },
                Action::Kill(worker) => match self.leader_of(worker) {
                    Some(leader) => leader.kill(worker),
                    None => _ = self.processes.signal(worker, Signal::KILL),
                },
                Action::Freeze(worker) => {
                    self.watch.frozen(worker);
                    match self.leader_of(worker) {
                        Some(leader) => leader.freeze(worker),
                        None => self.processes.freeze(worker),
                    }
                }
                Action::Resume(worker) => match self.leader_of(worker) {
                    Some(leader) => leader.resume(worker),
                    None => _ = self.processes.signal(worker, Signal::CONT),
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
        self.linger = self.processes.outfit.linger(WorkerId::DRIVER, spec);
        self.watch.add(worker);
        let node = self.processes.outfit.hardware.fabric.node(worker);
        if let Some(leader) = self.leader_of(worker) {
            leader.start(node, worker, spec);
        } else if let Err(error) = self.processes.start(worker, spec) {
            self.not_started(worker, error);
        }
    }

    fn not_started(&mut self, worker: WorkerId, error: Error) {
        self.coordinator.stop(Ending::Failed(error));
        self.ended(worker, "it could not start");
    }

    fn ended(&mut self, worker: WorkerId, cause: &str) {
        self.watch.remove(worker);
        if self.coordinator.is_running() {
            self.driver.trace_loss(worker);
        }
        self.coordinator.handle_loss(worker, cause);
    }

    /// `None` for a worker of this node.
    fn leader_of(&mut self, worker: WorkerId) -> Option<&mut Leader> {
        self.leader.as_deref_mut().filter(|_| self.processes.outfit.hardware.fabric.node(worker) != 0)
    }

    fn hear_the_nodes(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.fill();
        }
        while let Some(news) = self.leader.as_mut().and_then(|leader| leader.next()) {
            match news {
                News::Said(worker, message) => {
                    self.watch.heard(worker);
                    self.coordinator.handle_message(worker, message);
                }
                News::NotStarted(worker, error) => self.not_started(worker, error),
                News::Ended(worker, cause) => self.ended(worker, &cause),
                News::NodeLost(node, cause) => self.node_lost(node, &cause),
                News::Interrupted => self.coordinator.stop(Ending::Interrupted),
                News::Failed(error) => self.coordinator.stop(Ending::Failed(error)),
            }
        }
    }

    fn node_lost(&mut self, node: u32, cause: &str) {
        let fabric = &self.processes.outfit.hardware.fabric;
        for worker in Vec::from_iter(self.watch.workers().filter(|&worker| fabric.node(worker) == node)) {
            self.watch.remove(worker);
            if self.coordinator.is_running() {
                self.driver.trace_loss(worker);
            }
        }
        let workers = self.spec.map_or(0, |spec| spec.workers);
        let indices = (0..workers).filter(|&index| fabric.node(WorkerId::new(index)) == node);
        self.coordinator.handle_node_loss(indices, cause);
    }

    fn is_over(&self) -> bool {
        self.done && self.processes.is_empty() && self.leader.as_ref().is_none_or(|leader| leader.is_empty())
    }
}

/// The driver shares the coordinator's process, and has no device and so no peers.
impl Post for Coordinator {
    fn send(&mut self, message: ToCoordinator) {
        self.handle_message(WorkerId::DRIVER, message);
    }
}

/// Returns whether anything came.
fn deliver(from: WorkerId, link: &mut Link, coordinator: &mut Coordinator) -> bool {
    let mut any = false;
    while let Some(message) = link.receive() {
        coordinator.handle_message(from, message);
        any = true;
    }
    any
}
