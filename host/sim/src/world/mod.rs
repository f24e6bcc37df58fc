//! One simulated run: take the next event, give it to a state machine, and carry out what that asks for.

mod device;
mod machine;
mod membership;
mod messages;
mod nodes;
mod panics;
mod processes;
mod setup;
mod silence;
mod streams;
mod two_sided;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use machine::Machines;
use parking_lot::Mutex;
use rdt_core::Error;
use rdt_core::Finding;
use rdt_core::coordinator::{self, Coordinator, Ending};
use rdt_core::id::{ActorId, WorkerId};
use rdt_core::report::Notice;
use rdt_core::trace::{Note, Probe};
use rdt_core::worker;
use rdt_recording::{Journal, Transcripts, Wanted, entries};

use crate::agenda::{Agenda, Agent};
use crate::checks::{Checks, Violation};
use crate::chooser::Chooser;
use crate::event::Event;
use crate::plan::{Course, Outcome, Plan, Watcher};
use crate::schedule::Site;
use crate::story::Story;

/// What a guest's turn takes, unless it is preempted.
const TURN_NS: u64 = 500;
const FUEL_PER_NS: u64 = 3;
/// The watcher is asked once in this many steps.
const WATCHER_INTERVAL: u64 = 64;

type Flow = Result<(), Violation>;

struct World<'a> {
    plan: &'a Plan,
    seed: u64,
    watcher: &'a dyn Watcher,
    setup: setup::Setup,
    agenda: Agenda,
    coordinator: Coordinator,
    machines: Machines,
    pairs: two_sided::Pairs,
    /// How many the workload has started.
    workers: u32,
    nodes: Vec<nodes::Node>,
    cluster: membership::Cluster,
    silence: silence::Silence,
    /// The workers to which something has happened since the last idle timeout.
    dirty: BTreeSet<WorkerId>,
    /// All processes share it. It bypasses their message queues, so that keeping it changes no schedule.
    journal: Arc<Mutex<Journal>>,
    transcripts: Transcripts,
    checks: Checks,
    story: Option<Story>,
    probes: [u64; Probe::ALL.len()],
    steps: u64,
    failed_fast: bool,
    done: bool,
}

/// Runs a workload to its end on this thread.
pub fn run(plan: &Plan, seed: u64, course: Course, watcher: &dyn Watcher) -> Outcome {
    let recorded = !matches!(course, Course::Seeded);
    let story = matches!(course, Course::Narrated(_)).then(Story::default);
    let mut chooser = match course {
        Course::Seeded | Course::Recorded => Chooser::seeded(seed, &plan.faults),
        Course::Scripted(schedule) | Course::Narrated(schedule) => Chooser::scripted(schedule),
    };
    chooser.taken = recorded.then(Default::default);
    let setup = setup::Setup::choose(plan, &mut chooser);
    let mut world = World {
        plan,
        seed,
        watcher,
        machines: Machines { all: Vec::new() },
        pairs: two_sided::Pairs::default(),
        workers: 0,
        nodes: (0..plan.nodes).map(|_| Default::default()).collect(),
        cluster: membership::Cluster::new(plan.nodes, plan.timeouts),
        silence: silence::Silence::new(plan.timeouts),
        setup,
        agenda: Agenda::new(chooser, nanoseconds(plan.timeouts.stall) / 2),
        coordinator: Coordinator::new(plan.timeouts, plan.limits, true),
        dirty: BTreeSet::new(),
        journal: Arc::new(Mutex::new(Journal::new(Wanted { steps: true, timeline: watcher.keeps_journal() }))),
        transcripts: Transcripts::default(),
        checks: Checks::default(),
        story,
        probes: [0; _],
        steps: 0,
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
    fn run_to_end(&mut self) -> Flow {
        self.log_setup();
        self.start(WorkerId::DRIVER, None);
        self.machines[WorkerId::DRIVER].core().start_driver();
        self.settle(WorkerId::DRIVER)?;
        while !self.done {
            if self.steps.is_multiple_of(WATCHER_INTERVAL) {
                if let Some(ending) = self.watcher.cut_short() {
                    self.coordinator.stop(ending);
                }
                // A guest that spins fills no journal, and a kill must not lose the steps that led there.
                if self.watcher.keeps_journal() {
                    self.flush_journal();
                }
            }
            if Some(self.steps) == self.plan.max_steps {
                self.hang(format!("the run did not end within --max-steps {}", self.steps));
            }
            if self.plan.fail_fast
                && self.coordinator.is_running()
                && let Some(finding) = self.coordinator.first_finding()
            {
                self.failed_fast = true;
                self.coordinator.stop(Ending::Failed(Error::new(&finding.kind, &finding.message)));
            }
            self.coordinate()?;
            self.steps += 1;
            match self.agenda.next() {
                Some((agent, site)) => self.step(agent, site)?,
                None if self.coordinator.is_running() && self.machines.iter().any(|it| self.waits_for_ever(it.id)) => {
                    self.hang("the run waits for a time that never comes".into());
                }
                None => self.see(WorkerId::DRIVER, Event::Stuck)?,
            }
            self.coordinate()?;
            if self.journal.lock().is_full() {
                self.flush_journal();
            }
        }
        Ok(())
    }

    fn flush_journal(&mut self) {
        let Some(bytes) = self.journal.lock().take() else { return };
        for entry in entries(&bytes) {
            self.transcripts.add(entry);
        }
        if self.watcher.keeps_journal() {
            self.watcher.show(Notice::Journal(bytes.into()));
        }
    }

    fn hang(&mut self, message: String) {
        self.coordinator.stop(Ending::Hung(Error::new("hang", message)));
    }

    fn waits_for_ever(&self, worker: WorkerId) -> bool {
        let machine = &self.machines[worker];
        let busy = machine.streams.values().any(|jobs| jobs[0].phase == machine::Phase::Running);
        !machine.is_dead() && (busy || machine.alarm.is_some() || !machine.wakeups.is_empty())
    }

    fn finish(mut self, mut defect: Option<Error>) -> Outcome {
        self.agenda.close();
        self.flush_journal();
        self.coordinator.stop(Ending::Passed);
        let (mut ending, mut tally) = self.coordinator.finish();
        if defect.is_none() {
            let checked = self.checks.see(&mut self.machines, WorkerId::DRIVER, Event::Finished(&tally));
            defect = checked.err().map(Violation::into_error);
        }
        if let Some(error) = defect {
            tally.findings.push(Finding::of(&error));
            ending = Ending::Failed(error);
        } else if let Ending::Hung(error) = &ending {
            tally.findings.push(Finding::of(error));
        }
        let now = self.agenda.now();
        let chooser = self.agenda.chooser;
        Outcome {
            seed: self.seed,
            story: self.story.map(|story| story.tell(now, &ending)).unwrap_or_default(),
            ending,
            tally,
            transport: self.setup.transport,
            fabric: self.setup.fabric.clone(),
            link: self.setup.link,
            style: chooser.style.name(),
            steps: self.steps,
            failed_fast: self.failed_fast,
            virtual_time: Duration::from_nanos(now),
            transcript: self.transcripts.digest(),
            probes: self.probes,
            faults: chooser.struck,
            schedule: chooser.taken.unwrap_or_default(),
        }
    }

    #[inline]
    fn see(&mut self, at: WorkerId, event: Event<'_>) -> Flow {
        if let Some(story) = &mut self.story {
            story.see(self.agenda.now(), at, event);
        }
        self.checks.see(&mut self.machines, at, event)
    }

    fn time(&self) -> Duration {
        Duration::from_nanos(self.agenda.now())
    }

    /// Adds a fault to the story, if the run has one.
    fn log_fault(&mut self, text: fmt::Arguments<'_>) {
        if let Some(story) = &mut self.story {
            story.fault(self.agenda.now(), text.to_string());
        }
    }

    /// Sets an agent's next event.
    fn plan(&mut self, agent: Agent, at: u64) {
        let delay = self.agenda.plan(agent, at);
        let Some(story) = self.story.as_mut().filter(|_| delay > 0) else { return };
        let subject = match agent {
            Agent::Up(worker) => story.of_said(worker, &self.machines[worker].up[0].1),
            Agent::Down(worker) => story.of_told(worker, &self.machines[worker].down[0].1),
            Agent::Stream(worker, stream) => {
                story.of_work(worker, stream, &self.machines[worker].streams[&stream][0].work)
            }
            Agent::Across(from, to) => story.of_across(from, to, &self.machines[to].across[&from][0].1),
            Agent::Pair(worker, peer, _)
                if let Some(half) = self.machines[worker].halves.values().find(|it| it.transfer().peer == peer) =>
            {
                story.of_work(worker, half.stream, &half.work)
            }
            other => story.of_agent(other),
        };
        story.delay(self.agenda.now(), subject, delay);
    }

    fn after(&mut self, agent: Agent, wait: u64) {
        self.plan(agent, self.agenda.now().saturating_add(wait));
    }

    fn step(&mut self, agent: Agent, site: Site) -> Flow {
        self.replay_ticks();
        if self.bars(agent) {
            return Ok(());
        }
        let worker = match agent {
            Agent::Outage(node) => return self.notice_outage(node),
            Agent::Heal(node) => return self.heal(node),
            Agent::Leases => return self.expire_lease(),
            Agent::Up(worker) => return self.deliver_up(worker),
            Agent::Reaper(worker) => return self.reap(worker),
            Agent::Silence => {
                self.set_silence_timer();
                return Ok(());
            }
            Agent::Thaw(worker) => {
                self.thaw(worker);
                return Ok(());
            }
            Agent::IdleTimeout => return self.idle_timeout(),
            Agent::Across(_, worker)
            | Agent::Down(worker)
            | Agent::Guest(worker, _)
            | Agent::Stream(worker, _)
            | Agent::Pair(worker, ..)
            | Agent::Timers(worker) => worker,
        };
        self.strike(worker, site)?;
        self.strike_node(worker, site)?;
        let machine = &mut self.machines[worker];
        match agent {
            _ if machine.is_dead() => return Ok(()),
            _ if machine.frozen.is_some() => {
                machine.parked.push(agent);
                return Ok(());
            }
            Agent::Guest(_, actor) => self.run_guest(worker, actor),
            Agent::Stream(_, stream) => self.finish_job(worker, stream, site)?,
            Agent::Pair(_, peer, transport) => self.step_pair(worker, peer, transport)?,
            Agent::Timers(_) => {
                machine.alarm = None;
                machine.core().handle_time(self.agenda.now());
            }
            Agent::Across(from, _) => self.deliver_across(from, worker),
            _ => self.deliver_down(worker)?,
        }
        self.mark_dirty(worker);
        self.settle(worker)
    }

    fn mark_dirty(&mut self, worker: WorkerId) {
        if self.dirty.insert(worker) && self.dirty.len() == 1 {
            self.after(Agent::IdleTimeout, self.setup.idle_timeout);
        }
    }

    fn idle_timeout(&mut self) -> Flow {
        for worker in std::mem::take(&mut self.dirty) {
            // A frozen worker is dirty again as it thaws.
            if !self.machines[worker].is_dead() && self.machines[worker].frozen.is_none() {
                self.machines[worker].core().handle_idle_timeout();
                self.settle(worker)?;
            }
        }
        Ok(())
    }

    fn run_guest(&mut self, worker: WorkerId, actor: ActorId) {
        let machine = &mut self.machines[worker];
        machine.runnable.remove(&actor);
        let guests = machine.guests.as_mut().expect("the worker lives");
        if let Some(story) = &mut self.story {
            story.acting = Some(actor);
        }
        if guests.run(actor) {
            self.queue_guests(worker, self.setup.fuel / FUEL_PER_NS);
        }
    }

    fn queue_guests(&mut self, worker: WorkerId, wait: u64) {
        while let Some(actor) = self.machines[worker].guests.as_mut().and_then(|guests| guests.next_runnable()) {
            self.machines[worker].runnable.insert(actor);
            self.after(Agent::Guest(worker, actor), wait);
        }
    }

    /// Carries out the coordinator's actions.
    fn coordinate(&mut self) -> Flow {
        use coordinator::Action;
        while let Some(action) = self.coordinator.poll_action() {
            match action {
                Action::Start(worker, spec) => {
                    self.workers = spec.workers;
                    self.start(worker, Some(spec));
                    self.monitor(worker);
                    self.report_loss(self.setup.fabric.node(worker))?;
                }
                Action::Send(worker, message) => self.send_down(worker, message),
                Action::Kill(worker) => self.kill(worker, 0)?,
                Action::Freeze(worker) => {
                    self.silence.monitor.frozen(worker);
                    self.freeze(worker, u64::MAX);
                }
                Action::Resume(worker) => self.thaw(worker),
                Action::Show(notice) => {
                    self.flush_journal();
                    self.watcher.show(notice);
                }
                Action::Probe(probe) => self.probes[probe as usize] += 1,
                Action::Done => self.done = true,
            }
        }
        Ok(())
    }

    /// Carries out a worker's actions.
    fn settle(&mut self, worker: WorkerId) -> Flow {
        use worker::Action;
        loop {
            let machine = &mut self.machines[worker];
            let Some(action) = machine.core().poll_action() else { break };
            let guests = machine.guests.as_mut().expect("the worker lives");
            match action {
                Action::Send(message) => self.send_up(worker, message)?,
                Action::SendToPeer(peer, message) => self.send_across(worker, peer, message),
                Action::Submit(stream, id, work) => self.submit(worker, stream, id, work, None)?,
                Action::SubmitBehind { leader, stream, id, work } => {
                    let last = self.machines[worker].streams.get(&leader).and_then(|jobs| jobs.back());
                    self.submit(worker, stream, id, work, last.map(|job| job.id))?;
                }
                Action::Abort(id) => self.abort(worker, id)?,
                Action::SkipBusyTime => self.skip_busy_time(worker),
                Action::Enter(actor, call) => {
                    guests.enter(actor, call);
                    let object = machine.core().call(actor, call).result;
                    self.see(worker, Event::Entered(actor, object))?;
                }
                Action::Wake(actor) => guests.wake(actor),
                Action::Destroy(actor) => {
                    guests.destroy(actor);
                    self.queue_guests(worker, TURN_NS);
                    self.machines[worker].runnable.remove(&actor);
                    self.agenda.cancel(Agent::Guest(worker, actor));
                    self.see(worker, Event::Dismissed(actor))?;
                }
                Action::Note(Note::Probe(probe)) => self.probes[probe as usize] += 1,
                Action::Note(note) => {
                    self.see(worker, Event::Noted(&note))?;
                    if let Note::Released { memory, range } | Note::Trimmed { memory, range } = note {
                        self.spoil(worker, memory, range);
                    }
                }
                Action::OpenLink(_) | Action::CloseLink(_) | Action::Close(_) | Action::Exit => {}
            }
        }
        self.machines[worker].host.trace_memory();
        self.queue_guests(worker, TURN_NS);
        let deadline = self.machines[worker].core().next_deadline();
        if self.machines[worker].alarm != deadline {
            self.machines[worker].alarm = deadline;
            self.plan(Agent::Timers(worker), deadline.unwrap_or(u64::MAX));
        }
        self.see(worker, Event::Settled)
    }
}
