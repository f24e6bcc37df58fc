//! One process's worker state machine, with its guests, device and clock, all on one thread.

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
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::bell::Linger;
use crate::ticker::Ticker;

/// How long nothing must happen before a process says that it is idle, and so how long a deadlock goes unseen.
const IDLE_TIMEOUT: Duration = Duration::from_millis(10);

/// Where a worker's messages go.
pub(crate) trait Post {
    fn send(&mut self, message: ToCoordinator);

    fn meet(&mut self, _peer: WorkerId) {}

    fn tell(&mut self, _peer: WorkerId, _message: &ToPeer) {}

    fn part(&mut self, _peer: WorkerId) {}
}

/// What every process of a run writes down, and from when it counts its time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Minutes {
    pub wanted: Wanted,
    origin: u64,
}

impl Minutes {
    /// For a run that began this long ago, which may be before this machine did.
    pub fn since(wanted: Wanted, elapsed: Duration) -> Self {
        Self { wanted, origin: machine_time().wrapping_sub(elapsed.as_nanos() as u64) }
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(self.now())
    }

    fn now(self) -> u64 {
        machine_time().wrapping_sub(self.origin)
    }
}

/// In nanoseconds, and the same in every process of a machine.
fn machine_time() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) struct Node {
    host: Arc<Host>,
    guests: Guests,
    /// The driver's process has none.
    engine: Option<Engine>,
    ticker: Ticker,
    /// Something has happened since the last rest.
    dirty: bool,
    /// A guest has had a whole tick since the journal was last handed in.
    preempted: bool,
    idle_timeout: Option<Instant>,
    pub exited: bool,
}

impl Node {
    pub fn new(
        config: Config,
        workload: Workload,
        environment: Environment,
        minutes: Minutes,
        engine: Option<Engine>,
    ) -> io::Result<Self> {
        let (id, clock) = (config.id, Box::new(move || minutes.now()));
        let journal = (minutes.wanted != Wanted::default()).then(|| Arc::new(Mutex::new(Journal::new(minutes.wanted))));
        let worker = Mutex::new(Worker::new(config));
        let host = Arc::new(Host { worker, environment, clock, world: World::Live, journal });
        host.trace(|journal, _| journal.process(id));
        let ticker = Ticker::start(workload.clone())?;
        let guests = Guests::new(host.clone(), Arc::new(workload));
        Ok(Self { guests, host, engine, ticker, dirty: true, preempted: false, idle_timeout: None, exited: false })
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

    pub fn hear(&mut self, peer: WorkerId, message: ToPeer) {
        self.dirty = true;
        self.core().handle_peer_message(peer, message);
    }

    /// Feeds the worker the time and its completions, and carries out its actions until it has none.
    pub fn settle(&mut self, post: &mut impl Post) {
        if self.core().next_deadline().is_some() {
            self.core().handle_time((self.host.clock)());
        }
        loop {
            let action = self.core().poll_action();
            match (action, &mut self.engine) {
                (Some(Action::Send(message)), _) => {
                    flush_journal(&self.host, post, |_| true);
                    post.send(message);
                }
                (Some(Action::OpenLink(peer)), _) => post.meet(peer),
                (Some(Action::SendToPeer(peer, message)), _) => post.tell(peer, &message),
                (Some(Action::CloseLink(peer)), _) => post.part(peer),
                (Some(Action::Enter(actor, call)), _) => self.guests.enter(actor, call),
                (Some(Action::Wake(actor)), _) => self.guests.wake(actor),
                (Some(Action::Destroy(actor)), _) => self.guests.destroy(actor),
                (Some(Action::Close(stream)), engine) => engine.iter_mut().for_each(|engine| engine.close(stream)),
                (Some(Action::Abort(id)), engine) => engine.iter().for_each(|engine| engine.abort(id)),
                (Some(Action::SkipBusyTime), engine) => engine.iter().for_each(Engine::skip_busy_time),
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
                    Some(EngineEvent::Failed(error)) => post.send(ToCoordinator::Finished(Err(error))),
                    Some(EngineEvent::Ended(id, result)) => {
                        self.dirty = true;
                        self.host.trace(|journal, now| journal.finish(now, id.0, result.is_ok()));
                        self.host.worker.lock().handle_completion(id, result);
                    }
                    None => {
                        return flush_journal(&self.host, post, |it| {
                            std::mem::take(&mut self.preempted) || it.is_full()
                        });
                    }
                },
            }
        }
    }

    /// Runs a guest for at most one tick. Returns false if none could run.
    pub fn run_guest(&mut self) -> bool {
        let Some(actor) = self.guests.next_runnable() else { return false };
        self.dirty = true;
        self.ticker.during(|| self.preempted |= self.guests.run(actor));
        true
    }

    /// How to wait for the next message, given how an idle process does.
    pub fn linger(&self, idle: Linger) -> Linger {
        match self.engine.as_ref().filter(|engine| engine.is_busy()) {
            Some(engine) if engine.copies_with_cores() => Linger::No,
            Some(_) if idle == Linger::Long => idle,
            Some(_) => Linger::Yield,
            None => idle,
        }
    }

    /// Calls `sleep` with the longest that the process may sleep.
    pub fn rest(&mut self, sleep: impl FnOnce(Option<Duration>)) {
        let now = Instant::now();
        if std::mem::take(&mut self.dirty) {
            self.idle_timeout = Some(now + IDLE_TIMEOUT);
        }
        if self.idle_timeout.take_if(|idle_timeout| *idle_timeout <= now).is_some() {
            return self.core().handle_idle_timeout();
        }
        let timer = self.core().next_deadline().map(|at| Duration::from_nanos(at.saturating_sub((self.host.clock)())));
        sleep(timer.into_iter().chain(self.idle_timeout.map(|idle_timeout| idle_timeout - now)).min());
    }
}

/// A journal goes ahead of each message, so that a recording has the steps behind all that the coordinator has heard.
fn flush_journal(host: &Host, post: &mut impl Post, is_due: impl FnOnce(&Journal) -> bool) {
    host.trace_memory();
    let entries = host.journal.as_deref().map(Mutex::lock).filter(|it| is_due(it)).and_then(|mut it| it.take());
    entries.into_iter().for_each(|entries| post.send(ToCoordinator::Notice(Notice::Journal(entries.into()))));
}
