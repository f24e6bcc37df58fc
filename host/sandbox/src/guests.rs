//! The instances of one process, each of which runs for a while when it is asked to.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use rdt_core::id::ActorId;
use rdt_core::worker::Handle;
use tracing::Instrument;

use crate::Workload;
use crate::instance::{Ending, Instance};
use crate::state::Host;

enum Guest {
    Idle(Box<Instance>),
    /// `queued` says whether it is among the runnable.
    InCall {
        call: Pin<Box<dyn Future<Output = (Box<Instance>, Ending)> + Send>>,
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
    workload: Workload,
    guests: BTreeMap<ActorId, Guest>,
    runnable: VecDeque<ActorId>,
    preempted: Arc<Preempted>,
}

impl Guests {
    pub fn new(host: Arc<Host>, workload: Workload) -> Self {
        Self { host, workload, guests: BTreeMap::new(), runnable: VecDeque::new(), preempted: Arc::default() }
    }

    /// Makes the actor's guest ready to run a call. Its first call also instantiates it.
    pub fn enter(&mut self, actor: ActorId, call: Handle) {
        let address = self.host.worker.lock().address(actor).clone();
        let mut instance = match self.guests.remove(&actor) {
            Some(Guest::Idle(instance)) => instance,
            Some(Guest::InCall { .. }) => unreachable!("an actor runs one call at a time"),
            None => {
                self.host.journal.iter().for_each(|journal| journal.lock().actor(&address));
                Instance::new(&self.host, &self.workload, &address)
            }
        };
        self.host.trace(|journal, now| {
            journal.begin_call(now, &address, &self.host.worker.lock().call(actor, call).name);
        });
        let (workload, span) = (self.workload.clone(), tracing::trace_span!("actor", name = &*address.name));
        let call = async move {
            let ending = instance.run(&workload, call).await;
            (instance, ending)
        };
        self.guests.insert(actor, Guest::InCall { call: Box::pin(call.instrument(span)), queued: false });
        self.wake(actor);
    }

    pub fn wake(&mut self, actor: ActorId) {
        if let Some(Guest::InCall { queued: queued @ false, .. }) = self.guests.get_mut(&actor) {
            *queued = true;
            self.runnable.push_back(actor);
        }
    }

    pub fn dismiss(&mut self, actor: ActorId) {
        let Some(guest) = self.guests.remove(&actor) else { return };
        if let Guest::InCall { .. } = guest {
            self.host.trace(|journal, now| journal.finish(now, actor.0, false));
        }
        self.host.journal.iter().for_each(|journal| journal.lock().leave(actor));
    }

    /// The guest whose turn is next. It is not queued again until it has been [`run`](Self::run).
    pub fn next_runnable(&mut self) -> Option<ActorId> {
        self.runnable.pop_front()
    }

    /// Runs a guest until it waits, returns or is preempted. Returns whether it was preempted.
    pub fn run(&mut self, actor: ActorId) -> bool {
        let Some(Guest::InCall { call, queued }) = self.guests.get_mut(&actor) else { return false };
        *queued = false;
        let waker = Waker::from(self.preempted.clone());
        let polled = call.as_mut().poll(&mut Context::from_waker(&waker));
        let preempted = self.preempted.0.swap(false, Ordering::Relaxed);
        let Poll::Ready((instance, ending)) = polled else {
            preempted.then(|| self.wake(actor));
            return preempted;
        };
        self.host.trace(|journal, now| journal.finish(now, actor.0, matches!(ending, Ok(Ok(_)))));
        self.guests.insert(actor, Guest::Idle(instance));
        match ending {
            Ok(returned) => self.host.worker.lock().finish_call(actor, returned),
            Err(trap) => self.host.worker.lock().handle_trap(actor, trap),
        }
        false
    }
}
