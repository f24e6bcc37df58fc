//! One simulated run: take the next event, give it to a state machine, and carry out what that asks for.

mod arithmetic;
mod budget;
mod collectives;
mod device;
mod eager;
mod holds;
mod links;
mod membership;
mod messages;
mod node_faults;
mod panics;
mod process;
mod process_faults;
mod setup;
mod silence;
mod slow_ranks;
mod streams;
mod two_sided;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub(crate) use process::Processes;
use rdt_core::Error;
use rdt_core::Finding;
use rdt_core::coordinator::{self, Coordinator, Ending};
use rdt_core::id::{ActorId, WorkerId};
use rdt_core::report::Notice;
use rdt_core::trace::{Note, Probe};
use rdt_core::worker;
use rdt_recording::{Journal, Tag, Transcripts, Wanted, entries};

use crate::checks::{Checks, Violation};
use crate::chooser::Chooser;
use crate::config::{Observer, Outcome, RunMode, SimConfig};
use crate::event::Event;
use crate::event_queue::{EventQueue, EventSource, NEVER};
use crate::schedule::Site;
use crate::story::Story;

/// What a guest's turn takes, unless it is preempted.
const TURN_NS: u64 = 500;
const FUEL_PER_NS: u64 = 3;
/// The observer is asked once in this many steps.
const OBSERVER_INTERVAL: u64 = 64;

type StepResult = Result<(), Violation>;

struct World<'a> {
    config: &'a SimConfig,
    seed: u64,
    observer: &'a dyn Observer,
    setup: setup::Setup,
    events: EventQueue,
    coordinator: Coordinator,
    processes: Processes,
    pairs: two_sided::Pairs,
    links: links::Links,
    /// The bytes of the eager transfers that have been sent, and have not landed.
    eager_contents: slab::Slab<crate::memory::Content>,
    /// How many the workload has started.
    workers: u32,
    nodes: Vec<node_faults::Node>,
    cluster: membership::Cluster,
    silence: silence::Silence,
    holds: holds::Policy,
    slow_ranks: slow_ranks::SlowRanks,
    /// The workers to which something has happened since the last idle timeout.
    dirty: BTreeSet<WorkerId>,
    /// All processes share it. It bypasses their message queues, so that keeping it changes no schedule.
    journal: Option<Arc<Mutex<Journal>>>,
    transcripts: Transcripts,
    checks: Checks,
    story: Option<Story>,
    probes: [u64; Probe::ALL.len()],
    steps: u64,
    budget: budget::Budget,
    failed_fast: bool,
    done: bool,
}

/// Runs a workload to its end on this thread.
pub fn run(config: &SimConfig, seed: u64, mode: RunMode, observer: &dyn Observer) -> Outcome {
    let recorded = !matches!(mode, RunMode::Seeded | RunMode::Unhashed);
    let wanted = Wanted { steps: !matches!(mode, RunMode::Unhashed), timeline: observer.keeps_journal() };
    let story = matches!(mode, RunMode::Narrated(_)).then(|| Story::new(config.has_ranks));
    let mut chooser = match mode {
        RunMode::Seeded | RunMode::Unhashed | RunMode::Recorded | RunMode::Narrated(None) => {
            Chooser::seeded(seed, &config.faults)
        }
        RunMode::Scripted(schedule) | RunMode::Narrated(Some(schedule)) => Chooser::scripted(schedule),
    };
    let holds = holds::Policy::choose(config, &mut chooser);
    chooser.taken = recorded.then(Default::default);
    let setup = setup::Setup::choose(config, &mut chooser);
    let mut world = World {
        config,
        seed,
        observer,
        processes: Processes { all: Vec::new() },
        pairs: two_sided::Pairs::default(),
        links: links::Links::new(wanted.timeline),
        workers: 0,
        nodes: (0..config.nodes).map(|_| Default::default()).collect(),
        cluster: membership::Cluster::new(config.nodes, config.timeouts),
        silence: silence::Silence::new(config.timeouts),
        holds,
        slow_ranks: slow_ranks::SlowRanks::default(),
        coordinator: Coordinator::new(config.timeouts, config.limits, setup.fabric.clone(), setup.queues, true),
        setup,
        events: EventQueue::new(chooser),
        dirty: BTreeSet::new(),
        journal: (wanted != Wanted::default()).then(|| Arc::new(Mutex::new(Journal::new(wanted)))),
        transcripts: Transcripts::default(),
        checks: Checks::default(),
        story,
        eager_contents: slab::Slab::new(),
        probes: [0; _],
        steps: 0,
        budget: budget::Budget::default(),
        failed_fast: false,
        done: false,
    };
    let defect = match panics::catch(|| world.run_to_end()) {
        Ok(played) => played.err().map(Violation::into_error),
        Err(panic) => Some(Error::new("host-panic", format!("rdt-host {panic}"))),
    };
    world.finish(defect)
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Violation {
    fn into_error(self) -> Error {
        Error::new(format!("rule-{}", self.rule), self.message)
    }
}

impl World<'_> {
    fn run_to_end(&mut self) -> StepResult {
        self.log_setup();
        self.start(WorkerId::DRIVER, None);
        self.processes[WorkerId::DRIVER].core().start_driver();
        self.run_worker_actions(WorkerId::DRIVER)?;
        while !self.done {
            if self.steps.is_multiple_of(OBSERVER_INTERVAL) {
                if let Some(ending) = self.observer.cut_short() {
                    self.coordinator.stop(ending);
                }
                // A guest that spins fills no journal, and a kill must not lose the steps that led there.
                if self.observer.keeps_journal() {
                    self.flush_journal();
                }
            }
            if Some(self.budget.spent) == self.config.max_steps {
                self.hang(format!("the run did not end within --max-steps {}", self.budget.spent));
            }
            if self.config.fail_fast
                && self.coordinator.is_running()
                && let Some(finding) = self.coordinator.first_finding()
            {
                self.failed_fast = true;
                self.coordinator.stop(Ending::Failed(Error::new(&finding.kind, &finding.message)));
            }
            self.run_coordinator_actions()?;
            self.steps += 1;
            match self.next_event() {
                Some((event_source, site)) => {
                    self.step(event_source, site)?;
                    self.count_step(matches!(
                        event_source,
                        EventSource::Guest(..) | EventSource::Timers(_) | EventSource::IdleTimeout
                    ));
                }
                None if self.coordinator.is_running() && self.processes.iter().any(|it| self.waits_for_ever(it.id)) => {
                    self.hang("the run waits for a time that never comes".into());
                }
                None => self.observe(WorkerId::DRIVER, Event::Stuck)?,
            }
            self.run_coordinator_actions()?;
            if self.journal.as_ref().is_some_and(|journal| journal.lock().is_full()) {
                self.flush_journal();
            }
        }
        Ok(())
    }

    /// Moves the clock to the next event, and the network with it.
    fn next_event(&mut self) -> Option<(EventSource, Site)> {
        loop {
            let network_time = self.links.network.next_time();
            match self.events.peek() {
                Some(next) if next.time < network_time || network_time >= NEVER => {
                    if !self.hold(next) {
                        return Some(self.events.take(next));
                    }
                }
                None if network_time >= NEVER => return None,
                _ => {
                    self.events.move_clock(network_time);
                    self.advance_network();
                }
            }
        }
    }

    fn flush_journal(&mut self) {
        let Some(bytes) = self.journal.as_ref().and_then(|journal| journal.lock().take()) else { return };
        // An unchanged program prints dates and process ids.
        for entry in entries(&bytes).filter(|entry| !self.config.has_ranks || entry.tag != Tag::Print) {
            self.transcripts.add(entry);
        }
        if self.observer.keeps_journal() {
            self.observer.show(Notice::Journal(bytes.into()));
        }
    }

    fn hang(&mut self, message: String) {
        self.coordinator.stop(Ending::Hung(Error::new("hang", message)));
    }

    fn waits_for_ever(&self, worker: WorkerId) -> bool {
        let process = &self.processes[worker];
        let busy = process.streams.values().any(|jobs| jobs[0].phase == process::Phase::Running);
        !process.is_dead() && (busy || process.timer.is_some() || !process.wakeups.is_empty())
    }

    fn finish(mut self, mut defect: Option<Error>) -> Outcome {
        self.events.close();
        self.flush_journal();
        self.coordinator.stop(Ending::Passed);
        let (mut ending, mut tally) = self.coordinator.finish();
        if defect.is_none() {
            let checked = self.checks.observe(&mut self.processes, WorkerId::DRIVER, Event::Finished(&tally));
            defect = checked.err().map(Violation::into_error);
        }
        if let Some(error) = defect {
            tally.findings.push(Finding::of(&error));
            ending = Ending::Failed(error);
        } else if let Ending::Hung(error) = &ending {
            tally.findings.push(Finding::of(error));
        }
        let now = self.events.now();
        let chooser = self.events.chooser;
        Outcome {
            seed: self.seed,
            history: self.story.map(|story| story.close(now, &ending)),
            ending,
            tally,
            transport: self.setup.transport,
            fabric: self.setup.fabric.clone(),
            link: self.setup.link,
            node_link: self.setup.node_link,
            busiest_link: self.links.busiest(),
            style: chooser.style.name(),
            steps: self.steps,
            failed_fast: self.failed_fast,
            virtual_time: Duration::from_nanos(now),
            transcript: self.transcripts.digest(),
            probes: self.probes,
            faults: chooser.injected,
            schedule: chooser.taken.unwrap_or_default(),
        }
    }

    #[inline]
    fn observe(&mut self, at: WorkerId, event: Event<'_>) -> StepResult {
        if let Some(story) = &mut self.story {
            story.observe(self.events.now(), at, event);
        }
        self.checks.observe(&mut self.processes, at, event)
    }

    fn time(&self) -> Duration {
        Duration::from_nanos(self.events.now())
    }

    /// Adds a fault to the story, if the run has one.
    fn log_fault(&mut self, text: fmt::Arguments<'_>) {
        if let Some(story) = &mut self.story {
            story.fault(self.events.now(), text.to_string());
        }
    }

    /// Sets a source's next event.
    fn schedule(&mut self, event_source: EventSource, at: u64) {
        let delay = self.events.schedule(event_source, at);
        let Some(story) = self.story.as_mut().filter(|_| delay > 0) else { return };
        let subject = match event_source {
            _ if self.config.has_ranks => story.of_ranks_event(event_source),
            EventSource::ToCoordinator(worker) => story.of_sent(worker, &self.processes[worker].to_coordinator[0].1),
            EventSource::ToWorker(worker) => story.of_received(worker, &self.processes[worker].from_coordinator[0].1),
            EventSource::Stream(worker, stream) => {
                story.of_work(worker, stream, &self.processes[worker].streams[&stream][0].work)
            }
            EventSource::ToPeer(from, to) => {
                story.of_peer_message(from, to, &self.processes[to].from_peers[&from][0].1)
            }
            EventSource::Pair(worker, peer, _)
                if let Some(half) = self.processes[worker].halves.values().find(|it| it.transfer().peer == peer) =>
            {
                story.of_work(worker, half.stream, &half.work)
            }
            other => story.of_event_source(other),
        };
        story.delay(self.events.now(), subject, delay);
    }

    fn schedule_in(&mut self, event_source: EventSource, wait: u64) {
        self.schedule(event_source, self.events.now().saturating_add(wait));
    }

    fn step(&mut self, event_source: EventSource, site: Site) -> StepResult {
        self.replay_ticks();
        if self.park_if_unreachable(event_source) {
            return Ok(());
        }
        let worker = match event_source {
            EventSource::Outage(node) => return self.notice_outage(node),
            EventSource::Heal(node) => return self.heal(node),
            EventSource::Leases => return self.expire_lease(),
            EventSource::ToCoordinator(worker) => return self.deliver_to_coordinator(worker),
            EventSource::Reaper(worker) => return self.reap(worker),
            EventSource::Silence => {
                self.set_silence_timer();
                return Ok(());
            }
            EventSource::Thaw(worker) => {
                self.thaw(worker);
                return Ok(());
            }
            EventSource::IdleTimeout => return self.idle_timeout(),
            EventSource::ToPeer(_, worker)
            | EventSource::ToWorker(worker)
            | EventSource::Guest(worker, _)
            | EventSource::Stream(worker, _)
            | EventSource::Pair(worker, ..)
            | EventSource::Timers(worker) => worker,
        };
        self.inject_process_faults(worker, site)?;
        self.inject_node_faults(worker, site)?;
        let process = &mut self.processes[worker];
        match event_source {
            _ if process.is_dead() => return Ok(()),
            _ if process.frozen.is_some() => {
                process.parked.push(event_source);
                return Ok(());
            }
            EventSource::Guest(_, actor) => self.run_guest(worker, actor),
            EventSource::Stream(_, stream) => self.finish_job(worker, stream, site)?,
            EventSource::Pair(_, peer, transport) => self.step_pair(worker, peer, transport)?,
            EventSource::Timers(_) => {
                process.timer = None;
                process.core().handle_time(self.events.now());
                self.events.count_poll();
            }
            EventSource::ToPeer(from, _) => self.deliver_to_peer(from, worker),
            _ => self.deliver_to_worker(worker)?,
        }
        self.mark_dirty(worker);
        self.run_worker_actions(worker)
    }

    fn mark_dirty(&mut self, worker: WorkerId) {
        if self.dirty.insert(worker) && self.dirty.len() == 1 {
            self.schedule_in(EventSource::IdleTimeout, self.setup.idle_timeout);
        }
    }

    fn idle_timeout(&mut self) -> StepResult {
        for worker in std::mem::take(&mut self.dirty) {
            // A frozen worker is dirty again as it thaws.
            if !self.processes[worker].is_dead() && self.processes[worker].frozen.is_none() {
                self.processes[worker].core().handle_idle_timeout();
                if self.processes[worker].core().look_at_waits() {
                    self.mark_dirty(worker);
                }
                self.run_worker_actions(worker)?;
            }
        }
        Ok(())
    }

    fn run_guest(&mut self, worker: WorkerId, actor: ActorId) {
        let process = &mut self.processes[worker];
        process.runnable.remove(&actor);
        let guests = process.guests.as_mut().expect("the worker lives");
        if let Some(story) = &mut self.story {
            story.acting = Some(actor);
        }
        let was_preempted = guests.run(actor);
        let has_polled = process.core().take_polled();
        if has_polled {
            self.events.count_poll();
        }
        if was_preempted {
            self.budget.has_acted |= !has_polled;
            let pause = if has_polled { self.pause_of_a_spin() } else { 0 };
            self.queue_guests(worker, self.guest_time(self.setup.fuel / FUEL_PER_NS).max(pause));
        }
        self.spare_timeouts(worker);
    }

    fn guest_time(&self, time: u64) -> u64 {
        if self.config.hardware.has_instant_guests { 0 } else { time }
    }

    fn queue_guests(&mut self, worker: WorkerId, wait: u64) {
        while let Some(actor) = self.processes[worker].guests.as_mut().and_then(|guests| guests.next_runnable()) {
            self.processes[worker].runnable.insert(actor);
            self.schedule_in(EventSource::Guest(worker, actor), wait);
        }
    }

    /// Carries out the coordinator's actions.
    fn run_coordinator_actions(&mut self) -> StepResult {
        use coordinator::Action;
        while let Some(action) = self.coordinator.poll_action() {
            match action {
                Action::Start(worker, spec) => {
                    self.workers = spec.workers;
                    self.start(worker, Some(spec));
                    self.monitor(worker);
                    self.report_loss(self.setup.fabric.node(worker))?;
                }
                Action::Send(worker, message) => self.send_to_worker(worker, message),
                Action::Kill(worker) => self.kill(worker, 0)?,
                Action::Freeze(worker) => {
                    self.silence.monitor.frozen(worker);
                    self.freeze(worker, u64::MAX);
                }
                Action::Resume(worker) => self.thaw(worker),
                Action::Show(notice) => {
                    self.flush_journal();
                    self.observer.show(notice);
                }
                Action::Probe(probe) => self.probes[probe as usize] += 1,
                Action::Done => self.done = true,
            }
        }
        Ok(())
    }

    /// Carries out a worker's actions.
    fn run_worker_actions(&mut self, worker: WorkerId) -> StepResult {
        use worker::Action;
        loop {
            let process = &mut self.processes[worker];
            let Some(action) = process.core().poll_action() else { break };
            let guests = process.guests.as_mut().expect("the worker lives");
            self.budget.has_acted |= !matches!(action, Action::Wake(_) | Action::Note(_));
            match action {
                Action::Send(message) => self.send_to_coordinator(worker, message)?,
                Action::SendToPeer(peer, message) => self.send_to_peer(worker, peer, message),
                Action::SendEagerly { actor, peer, message, gathers } => {
                    self.send_eagerly((worker, actor), peer, message, &gathers)?;
                }
                Action::Land(stream, id, transfer, bytes) => {
                    self.land_eagerly(worker, (stream, id), transfer, bytes)?
                }
                Action::Submit(stream, id, work) => self.submit(worker, stream, id, *work, None)?,
                Action::SubmitBehind { leader, stream, id, work } => {
                    let last = self.processes[worker].streams.get(&leader).and_then(|jobs| jobs.back());
                    self.submit(worker, stream, id, *work, last.map(|job| job.id))?;
                }
                Action::Abort(id) => self.abort(worker, id)?,
                Action::CloseCommunicator(communicator) => self.close_communicator(worker, communicator),
                Action::SkipBusyTime => self.skip_busy_time(worker),
                Action::Enter(actor, call) => {
                    guests.enter(actor, call);
                    let object = process.core().call(actor, call).result;
                    self.observe(worker, Event::Entered(actor, object))?;
                }
                Action::Wake(actor) => guests.wake(actor),
                Action::Destroy(actor) => {
                    guests.destroy(actor);
                    self.queue_guests(worker, self.guest_time(TURN_NS));
                    self.processes[worker].runnable.remove(&actor);
                    self.events.cancel(EventSource::Guest(worker, actor));
                    self.observe(worker, Event::ActorDestroyed(actor))?;
                }
                Action::Note(Note::Probe(probe)) => self.probes[probe as usize] += 1,
                Action::Note(note) => {
                    self.observe(worker, Event::Traced(&note))?;
                    if let Note::Released { memory, range } | Note::Trimmed { memory, range } = note {
                        self.processes[worker].pool(memory).poison(range);
                    }
                }
                Action::OpenLink(_) | Action::CloseLink(_) | Action::Close(_) | Action::Exit => {}
            }
        }
        self.processes[worker].host.trace_memory();
        self.queue_guests(worker, self.guest_time(TURN_NS));
        let deadline = self.processes[worker].core().next_deadline();
        if self.processes[worker].timer != deadline {
            self.processes[worker].timer = deadline;
            self.schedule(EventSource::Timers(worker), deadline.unwrap_or(u64::MAX));
        }
        self.observe(worker, Event::ActionsDone)
    }
}
