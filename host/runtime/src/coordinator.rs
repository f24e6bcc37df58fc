//! The life of the coordinator's process, which also hosts the driver.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use rdt_core::coordinator::{Action, Coordinator, Ending, Tally};
use rdt_core::id::WorkerId;
use rdt_core::message::{Crew, Notice, ToCoordinator};
use rdt_core::worker::Config;
use rdt_core::{Error, Kind, Result};
use rustix::process::Signal;

use crate::bell::Linger;
use crate::link::Link;
use crate::node::{Minutes, Node, Post};
use crate::plan::Plan;
use crate::processes::Processes;
use crate::stopper::Listener;
use crate::watch::Watch;
use crate::worker::Briefing;

/// How long workers get to drain and exit before they are killed.
const GRACE: Duration = Duration::from_secs(5);

fn environment_failed(error: io::Error) -> Error {
    Kind::Device.error(format!("cannot start the run's processes: {error}"))
}

/// Runs a workload to its end, and leaves no process behind. `show` gets each notice as it comes.
/// An error means that the run could not begin.
pub fn run(plan: Plan, listener: &Listener<'_>, show: &mut dyn FnMut(Notice)) -> Result<(Ending, Tally)> {
    let processes = Processes::new(plan.worker_command.clone()).map_err(environment_failed)?;
    listener.wake_by(processes.bell.clone());
    let config = Config { fixed_workers: plan.workers, ..plan.hardware.config(WorkerId::DRIVER, plan.limits) };
    let minutes = Minutes::from_now(plan.journal);
    let driver = Node::new(config, plan.workload.clone(), plan.environment.clone(), minutes, None)
        .map_err(environment_failed)?;
    driver.core().start_driver();

    let random = || u128::from(RandomState::new().hash_one(0));
    let mut run = Run {
        deadline: plan.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
        coordinator: Coordinator::new(plan.patience, false),
        watch: Watch::new(plan.patience),
        plan,
        name: random() << 64 | random(),
        minutes,
        compiled: None,
        driver,
        processes,
        linger: Linger::No,
        grace_begun: false,
        done: false,
    };
    while !(run.done && run.processes.is_empty()) {
        run.step(listener, show);
    }
    Ok(run.coordinator.finish())
}

struct Run {
    plan: Plan,
    /// Random, so that runs on one machine do not meet.
    name: u128,
    minutes: Minutes,
    /// Descriptors that workers inherit, made for the first.
    compiled: Option<Vec<OwnedFd>>,
    coordinator: Coordinator,
    driver: Node,
    processes: Processes,
    watch: Watch,
    linger: Linger,
    /// The end of `--timeout` and, once the run is stopping, of the grace.
    deadline: Option<Instant>,
    grace_begun: bool,
    done: bool,
}

impl Run {
    fn step(&mut self, listener: &Listener<'_>, show: &mut dyn FnMut(Notice)) {
        for (from, link) in self.processes.links() {
            link.fill();
            if deliver(from, link, &mut self.coordinator) {
                self.watch.heard(from);
            }
        }
        while let Some((worker, mut link, cause)) = self.processes.reap() {
            deliver(worker, &mut link, &mut self.coordinator);
            self.watch.remove(worker);
            if self.coordinator.is_running() {
                self.driver.chart_loss(worker);
            }
            self.coordinator.handle_loss(worker, &cause);
        }
        self.watch_the_clock(listener.requests());
        loop {
            self.driver.settle(&mut self.coordinator);
            if !self.carry_out(show) {
                break;
            }
        }
        self.processes.links().for_each(|(_, link)| link.flush());

        let over = self.done && self.processes.is_empty();
        let unarmed = !self.coordinator.is_running() && !self.grace_begun;
        if !over && !unarmed && !self.driver.run_guest() {
            let next = self.deadline.map_or(self.watch.next_tick, |deadline| deadline.min(self.watch.next_tick));
            let left = next.saturating_duration_since(Instant::now());
            self.driver.rest(|longest| self.processes.bell.wait(self.linger, Some(left.min(longest.unwrap_or(left)))));
        }
    }

    fn watch_the_clock(&mut self, interrupts: u32) {
        let now = Instant::now();
        self.watch.look(now, &mut self.coordinator);
        let late = self.deadline.is_some_and(|deadline| deadline <= now);
        if late || interrupts > 0 {
            self.coordinator.stop(self.plan.timeout.filter(|_| late).map_or(Ending::Interrupted, Ending::TimedOut));
        }
        if !self.coordinator.is_running() && !std::mem::replace(&mut self.grace_begun, true) {
            self.deadline = Some(now + GRACE);
        } else if late || interrupts > 1 {
            self.deadline = None;
            self.processes.kill_all();
        }
    }

    /// Returns whether the coordinator had any action.
    fn carry_out(&mut self, show: &mut dyn FnMut(Notice)) -> bool {
        let mut any = false;
        while let Some(action) = self.coordinator.poll_action() {
            tracing::trace!(?action);
            any = true;
            match action {
                Action::Start(worker, crew) => {
                    if let Err(error) = self.start(worker, crew) {
                        self.coordinator.stop(Ending::Failed(error));
                        self.coordinator.handle_loss(worker, "it could not start");
                    }
                }
                Action::Send(WorkerId::DRIVER, message) => self.driver.receive(message),
                Action::Send(worker, message) => {
                    self.processes.link(worker).into_iter().for_each(|link| link.send(&message))
                }
                Action::Kill(worker) => _ = self.processes.signal(worker, Signal::KILL),
                Action::Freeze(worker) => {
                    self.watch.frozen(worker);
                    self.processes.freeze(worker);
                }
                Action::Resume(worker) => _ = self.processes.signal(worker, Signal::CONT),
                Action::Show(notice) => show(notice),
                Action::Probe(_) => {}
                Action::Done => self.done = true,
            }
        }
        any
    }

    fn start(&mut self, id: WorkerId, crew: Crew) -> Result<()> {
        let compiled = match &mut self.compiled {
            Some(compiled) => compiled,
            none => {
                self.linger = Linger::among(crew.workers);
                let inheritable = self.plan.workload.compiled().iter().map(|file| Ok(rustix::io::dup(file)?));
                none.insert(inheritable.collect::<io::Result<_>>().map_err(environment_failed)?)
            }
        };
        let briefing = Briefing {
            id,
            crew,
            run: self.name,
            compiled: compiled.iter().map(AsRawFd::as_raw_fd).collect(),
            environment: self.plan.environment.clone(),
            hardware: self.plan.hardware.clone(),
            limits: self.plan.limits,
            minutes: self.minutes,
        };
        self.processes.start(&briefing).map_err(environment_failed).inspect(|()| self.watch.add(id))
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
    std::iter::from_fn(|| link.receive()).map(|message| coordinator.handle_message(from, message)).count() > 0
}
