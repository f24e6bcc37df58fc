//! One process's worker state machine, with its guests, device and clock, all on one thread.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rdt_core::id::WorkerId;
use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::peer::ToPeer;
use rdt_core::worker::{Action, Config, Worker};
use rdt_sandbox::{Environment, Guests, Host, Workload};
use rdt_transport::{Engine, News};

use crate::bell::Linger;
use crate::ticker::Ticker;

/// How long nothing must happen before a process says that it is idle, and so how long a deadlock goes unseen.
const LULL: Duration = Duration::from_millis(10);

/// Where a worker's messages go.
pub(crate) trait Post {
    fn send(&mut self, message: ToCoordinator);

    fn meet(&mut self, _peer: WorkerId) {}

    fn tell(&mut self, _peer: WorkerId, _message: &ToPeer) {}

    fn part(&mut self, _peer: WorkerId) {}
}

pub(crate) struct Node {
    host: Arc<Host>,
    guests: Guests,
    /// The driver's process has none.
    engine: Option<Engine>,
    ticker: Ticker,
    /// Something has happened since the last rest.
    stirred: bool,
    lull: Option<Instant>,
    pub exited: bool,
}

impl Node {
    pub fn new(
        config: Config,
        workload: Workload,
        environment: Environment,
        engine: Option<Engine>,
    ) -> io::Result<Self> {
        let start = Instant::now();
        let clock = Box::new(move || start.elapsed().as_nanos() as u64);
        let host = Arc::new(Host { worker: Mutex::new(Worker::new(config)), environment, clock, simulation: None });
        let ticker = Ticker::start(workload.clone())?;
        let guests = Guests::new(host.clone(), workload);
        Ok(Self { guests, host, engine, ticker, stirred: true, lull: None, exited: false })
    }

    pub fn core(&self) -> MutexGuard<'_, Worker> {
        self.host.worker.lock()
    }

    pub fn receive(&mut self, message: ToWorker) {
        self.stirred |= !matches!(message, ToWorker::Ping);
        self.core().handle_message(message);
    }

    pub fn hear(&mut self, peer: WorkerId, message: ToPeer) {
        self.stirred = true;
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
                (Some(Action::Send(message)), _) => post.send(message),
                (Some(Action::Meet(peer)), _) => post.meet(peer),
                (Some(Action::Tell(peer, message)), _) => post.tell(peer, &message),
                (Some(Action::Part(peer)), _) => post.part(peer),
                (Some(Action::Enter(actor, call)), _) => self.guests.enter(actor, call),
                (Some(Action::Wake(actor)), _) => self.guests.wake(actor),
                (Some(Action::Dismiss(actor)), _) => self.guests.dismiss(actor),
                (Some(Action::Close(stream)), engine) => engine.iter_mut().for_each(|engine| engine.close(stream)),
                (Some(Action::Abort(id)), engine) => engine.iter().for_each(|engine| engine.abort(id)),
                (Some(Action::Hurry), engine) => engine.iter().for_each(Engine::hurry),
                (Some(Action::Note(_)), _) => {}
                (Some(Action::Exit), _) => self.exited = true,
                (Some(Action::Submit(stream, id, work)), engine) => {
                    engine.as_mut().expect("only a worker with pools has work").submit(stream, id, work);
                }
                (None, engine) => match engine.as_mut().and_then(Engine::poll) {
                    Some(News::Path(transport, path)) => self.host.worker.lock().handle_path(transport, path),
                    Some(News::Ended(id, result)) => {
                        self.stirred = true;
                        self.host.worker.lock().handle_completion(id, result);
                    }
                    None => return,
                },
            }
        }
    }

    /// Runs a guest for at most one tick. Returns false if none could run.
    pub fn run_guest(&mut self) -> bool {
        let Some(actor) = self.guests.next_runnable() else { return false };
        self.stirred = true;
        self.ticker.during(|| _ = self.guests.run(actor));
        true
    }

    /// How to wait for the next message, given how an idle process does.
    pub fn linger(&self, idle: Linger) -> Linger {
        match self.engine.as_ref().filter(|engine| engine.is_busy()) {
            Some(engine) if engine.copies_with_cores() => Linger::No,
            Some(_) => Linger::Yield,
            None => idle,
        }
    }

    /// Calls `sleep` with the longest that the process may sleep.
    pub fn rest(&mut self, sleep: impl FnOnce(Option<Duration>)) {
        let now = Instant::now();
        if std::mem::take(&mut self.stirred) {
            self.lull = Some(now + LULL);
        }
        if self.lull.take_if(|lull| *lull <= now).is_some() {
            return self.core().handle_lull();
        }
        let timer = self.core().next_deadline().map(|at| Duration::from_nanos(at.saturating_sub((self.host.clock)())));
        sleep(timer.into_iter().chain(self.lull.map(|lull| lull - now)).min());
    }
}
