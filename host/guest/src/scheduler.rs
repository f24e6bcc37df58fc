//! The guests of one process, each of which runs for a while when it is asked to.
//!
//! It has no thread and no clock of its own: its owner decides when each one runs.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use rdt_core::id::ActorId;
use rdt_core::worker::Handle;

use crate::{CallEnd, Guest, Host, Program};

/// It gives its guest back at its end.
type Call = Pin<Box<dyn Future<Output = (Box<dyn Guest>, CallEnd)> + Send>>;

enum State {
    Idle(Box<dyn Guest>),
    /// `queued` says whether it is among the runnable.
    InCall {
        call: Call,
        queued: bool,
    },
}

/// Raised by a guest that gave way only because its time was up.
#[derive(Default)]
struct Preempted(AtomicBool);

impl Wake for Preempted {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub struct Guests {
    host: Arc<Host>,
    program: Arc<dyn Program>,
    guests: BTreeMap<ActorId, State>,
    runnable: VecDeque<ActorId>,
    preempted: Arc<Preempted>,
}

impl Guests {
    pub fn new(host: Arc<Host>, program: Arc<dyn Program>) -> Self {
        Self { host, program, guests: BTreeMap::new(), runnable: VecDeque::new(), preempted: Arc::default() }
    }

    /// Makes the actor's guest ready to run a call. Its first call also instantiates it.
    pub fn enter(&mut self, actor: ActorId, call: Handle) {
        let address = || self.host.worker.lock().address(actor).clone();
        let mut guest = match self.guests.remove(&actor) {
            Some(State::Idle(guest)) => guest,
            Some(State::InCall { .. }) => unreachable!("an actor runs one call at a time"),
            None => {
                let address = address();
                if let Some(journal) = &self.host.journal {
                    journal.lock().actor(&address);
                }
                self.program.instantiate(&self.host, &address)
            }
        };
        self.host.trace(|journal, now| {
            let address = address();
            journal.begin_call(now, &address, &self.host.worker.lock().call(actor, call).name);
        });
        let wants_copy = self.host.worker.lock().call(actor, call).returns.copy;
        let host = self.host.clone();
        let call = async move {
            let end = match guest.run(call).await {
                CallEnd::Returned(value) if wants_copy => {
                    host.copy_returned(actor, value).await.map_or_else(CallEnd::Failed, CallEnd::Returned)
                }
                end => end,
            };
            (guest, end)
        };
        self.guests.insert(actor, State::InCall { call: Box::pin(call), queued: false });
        self.wake(actor);
    }

    pub fn wake(&mut self, actor: ActorId) {
        if let Some(State::InCall { queued: queued @ false, .. }) = self.guests.get_mut(&actor) {
            *queued = true;
            self.runnable.push_back(actor);
        }
    }

    /// The guest's process has something to say, whether or not it is in a call.
    pub fn notify(&mut self, actor: ActorId) {
        match self.guests.get(&actor) {
            Some(State::Idle(_)) if !self.runnable.contains(&actor) => self.runnable.push_back(actor),
            _ => self.wake(actor),
        }
    }

    /// Drops the actor's guest without running it again.
    pub fn destroy(&mut self, actor: ActorId) {
        let Some(guest) = self.guests.remove(&actor) else { return };
        if let State::InCall { .. } = guest {
            self.host.trace(|journal, now| journal.finish(now, actor.0, false));
        }
        if let Some(journal) = &self.host.journal {
            journal.lock().leave(actor);
        }
    }

    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// The guest whose turn is next. It is not queued again until it has been [`run`](Self::run).
    pub fn next_runnable(&mut self) -> Option<ActorId> {
        self.runnable.pop_front()
    }

    /// Runs a guest until it waits, returns or is preempted. Returns whether it was preempted.
    pub fn run(&mut self, actor: ActorId) -> bool {
        let (call, queued) = match self.guests.get_mut(&actor) {
            Some(State::InCall { call, queued }) => (call, queued),
            Some(State::Idle(guest)) => {
                if let Err(cause) = guest.poll_process() {
                    self.host.worker.lock().crash_actor(actor, cause);
                }
                return false;
            }
            None => return false,
        };
        *queued = false;
        let waker = Waker::from(self.preempted.clone());
        let polled = call.as_mut().poll(&mut Context::from_waker(&waker));
        let preempted = self.preempted.0.swap(false, Ordering::Relaxed);
        let Poll::Ready((guest, end)) = polled else {
            if preempted {
                self.wake(actor);
            }
            return preempted;
        };
        self.host.trace(|journal, now| journal.finish(now, actor.0, matches!(end, CallEnd::Returned(_))));
        self.guests.insert(actor, State::Idle(guest));
        let mut worker = self.host.worker.lock();
        match end {
            CallEnd::Returned(value) => worker.finish_call(actor, Ok(value)),
            CallEnd::Failed(error) => worker.finish_call(actor, Err(error)),
            CallEnd::Trapped(error) => worker.handle_trap(actor, error),
        }
        false
    }
}
