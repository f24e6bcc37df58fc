//! Runs one process's `Worker` state machine, with its guests, device and clock, all on one thread.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rdt_core::id::WorkerId;
use rdt_core::message::peer::ToPeer;
use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::report::Notice;
use rdt_core::worker::{Action, Config, Worker};
use rdt_guest::{Environment, Guests, Host, World};
use rdt_recording::{Journal, Wanted};
use rdt_sandbox::Workload;
use rdt_transport::{Engine, EngineEvent};

use crate::clock::TraceClock;
use crate::ipc::polling::{Poller, Polling};
use crate::ipc::waker::Waker;
use crate::preemption::{Turn, Turns};

/// How long nothing must happen before a process says that it is idle, and so how long a deadlock goes unseen.
const IDLE_TIMEOUT: Duration = Duration::from_millis(10);

/// Where a worker's messages go.
pub(crate) trait Outbox {
    fn send(&mut self, message: ToCoordinator);

    fn open_peer(&mut self, _peer: WorkerId) {}

    fn send_to_peer(&mut self, _peer: WorkerId, _message: &ToPeer) {}

    fn close_peer(&mut self, _peer: WorkerId) {}
}

pub(crate) struct Executor {
    host: Arc<Host>,
    guests: Guests,
    /// The driver's process has none.
    engine: Option<Engine>,
    turns: Turns,
    poller: Poller,
    /// Something has happened since the process last parked.
    dirty: bool,
    /// A guest has been interrupted since the journal was last flushed.
    preempted: bool,
    idle_timeout: Option<Instant>,
    pub exited: bool,
}

impl Executor {
    pub fn new(
        config: Config,
        workload: Workload,
        environment: Environment,
        trace_clock: TraceClock,
        engine: Option<Engine>,
    ) -> io::Result<Self> {
        let id = config.id;
        let clock = Box::new(move || trace_clock.now());
        let journal =
            (trace_clock.wanted != Wanted::default()).then(|| Arc::new(Mutex::new(Journal::new(trace_clock.wanted))));
        let worker = Mutex::new(Worker::new(config));
        let host = Arc::new(Host { worker, environment, clock, world: World::Live, journal });
        host.trace(|journal, _| journal.process(id));
        let turns = Turns::new(workload.clone())?;
        let guests = Guests::new(host.clone(), Arc::new(workload));
        Ok(Self {
            guests,
            host,
            engine,
            turns,
            poller: Poller::default(),
            dirty: true,
            preempted: false,
            idle_timeout: None,
            exited: false,
        })
    }

    pub fn core(&self) -> MutexGuard<'_, Worker> {
        self.host.worker.lock()
    }

    pub fn trace_loss(&self, worker: WorkerId) {
        self.host.trace(|journal, now| journal.loss(now, worker));
    }

    pub fn receive(&mut self, message: ToWorker) {
        self.dirty |= !matches!(message, ToWorker::Ping);
        self.core().handle_message(message);
    }

    pub fn receive_from_peer(&mut self, peer: WorkerId, message: ToPeer) {
        self.dirty = true;
        self.core().handle_peer_message(peer, message);
    }

    /// Feeds the worker the time and its completions, and carries out its actions until it has none.
    pub fn run_actions(&mut self, outbox: &mut impl Outbox) {
        if self.core().next_deadline().is_some() {
            self.core().handle_time((self.host.clock)());
        }
        loop {
            let action = self.core().poll_action();
            match (action, &mut self.engine) {
                (Some(Action::Send(message)), _) => {
                    flush_journal(&self.host, outbox, true);
                    outbox.send(message);
                }
                (Some(Action::OpenLink(peer)), _) => outbox.open_peer(peer),
                (Some(Action::SendToPeer(peer, message)), _) => outbox.send_to_peer(peer, &message),
                (Some(Action::CloseLink(peer)), _) => outbox.close_peer(peer),
                (Some(Action::Enter(actor, call)), _) => self.guests.enter(actor, call),
                (Some(Action::Wake(actor)), _) => self.guests.wake(actor),
                (Some(Action::Destroy(actor)), _) => self.guests.destroy(actor),
                (Some(Action::Close(stream)), Some(engine)) => engine.close(stream),
                (Some(Action::Abort(id)), Some(engine)) => engine.abort(id),
                (Some(Action::SkipBusyTime), Some(engine)) => engine.skip_busy_time(),
                (Some(Action::Close(_) | Action::Abort(_) | Action::SkipBusyTime), None) => {}
                (Some(Action::Note(_)), _) => {}
                (Some(Action::Exit), _) => self.exited = true,
                (Some(Action::Submit(stream, id, work)), engine) => {
                    self.host.trace_work(stream, id, &work);
                    engine.as_mut().expect("only a worker with pools has work").submit(stream, id, work);
                }
                (Some(Action::SubmitBehind { leader, stream, id, work }), engine) => {
                    self.host.trace_work(stream, id, &work);
                    engine.as_mut().expect("only a worker with pools has work").submit_behind(leader, stream, id, work);
                }
                (None, engine) => match engine.as_mut().and_then(Engine::poll) {
                    Some(EngineEvent::Path(transport, peer, path)) => {
                        self.host.worker.lock().handle_path(transport, peer, path)
                    }
                    Some(EngineEvent::Failed(error)) => outbox.send(ToCoordinator::Finished(Err(error))),
                    Some(EngineEvent::Ended(id, result)) => {
                        self.dirty = true;
                        self.host.trace(|journal, now| journal.finish(now, id.0, result.is_ok()));
                        self.host.worker.lock().handle_completion(id, result);
                    }
                    None => return flush_journal(&self.host, outbox, std::mem::take(&mut self.preempted)),
                },
            }
        }
    }

    /// Runs a guest for at most one tick. Returns false if none could run.
    pub fn run_guest(&mut self, waker: &Waker) -> bool {
        match self.turns.run(&mut self.guests, waker) {
            Turn::NoGuest => return false,
            Turn::Ended => {}
            Turn::Interrupted => self.preempted = true,
        }
        self.dirty = true;
        true
    }

    /// How to wait for the next message, given how an idle process does.
    pub fn polling(&self, idle: Polling) -> Polling {
        match self.engine.as_ref().filter(|engine| engine.is_busy()) {
            Some(engine) if engine.copies_with_cores() => Polling::Off,
            Some(_) if idle == Polling::Long => idle,
            Some(_) => Polling::Yield,
            None => idle,
        }
    }

    /// Waits for a message, a timer or the idle timeout, and for no more than `longest`.
    pub fn park(&mut self, waker: &Waker, polling: Polling, longest: Option<Duration>) {
        let now = Instant::now();
        if self.dirty {
            self.dirty = false;
            self.idle_timeout = Some(now + IDLE_TIMEOUT);
        }
        if self.idle_timeout.is_some_and(|idle_timeout| idle_timeout <= now) {
            self.idle_timeout = None;
            return self.core().handle_idle_timeout();
        }
        let timer = self.core().next_deadline().map(|at| Duration::from_nanos(at.saturating_sub((self.host.clock)())));
        let idle_timeout = self.idle_timeout.map(|idle_timeout| idle_timeout - now);
        self.poller.wait(waker, polling, now, [timer, idle_timeout, longest].into_iter().flatten().min());
    }
}

/// Sends the journal if it is full, or if `force` is set. It goes ahead of each message, so that a recording has the
/// steps behind all that the coordinator has heard.
fn flush_journal(host: &Host, outbox: &mut impl Outbox, force: bool) {
    host.trace_memory();
    let Some(journal) = &host.journal else { return };
    let mut journal = journal.lock();
    let entries = if force || journal.is_full() { journal.take() } else { None };
    drop(journal);
    if let Some(entries) = entries {
        outbox.send(ToCoordinator::Notice(Notice::Journal(entries.into())));
    }
}
