//! The instances of one process, each of which runs for a while when it is asked to.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use rdt_core::id::ActorId;
use rdt_core::message::Channel;
use rdt_core::worker::Handle;
use rdt_core::{Error, Kind, Result};
use tracing::Instrument;
use wasmtime::component::ResourceTable;
use wasmtime::{Store, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use crate::state::{Host, State, handle, own};
use crate::wasi::Printer;
use crate::{Workload, bindings};

struct Instance {
    store: Store<State>,
    exports: Option<bindings::Workload>,
}

/// What the guest returned, or the trap that ended it.
type Ending = Result<Result<Handle>>;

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
        let mut instance = match self.guests.remove(&actor) {
            Some(Guest::Idle(instance)) => instance,
            Some(Guest::InCall { .. }) => unreachable!("an actor runs one call at a time"),
            None => self.instance(actor),
        };
        let workload = self.workload.clone();
        let span = tracing::trace_span!("actor", name = &*self.host.worker.lock().address(actor).name);
        let call = async move {
            let ending = instance.run(&workload, call).await;
            let state = instance.store.data_mut();
            state.printers.iter().for_each(Printer::finish_line);
            let ending = ending.or_else(|trap| explain(state, &trap).map(Ok));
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
        self.guests.remove(&actor);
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
        self.guests.insert(actor, Guest::Idle(instance));
        match ending {
            Ok(returned) => self.host.worker.lock().finish_call(actor, returned),
            Err(trap) => self.host.worker.lock().handle_trap(actor, trap),
        }
        false
    }

    fn instance(&self, actor: ActorId) -> Box<Instance> {
        let (address, limits) = {
            let worker = self.host.worker.lock();
            (worker.address(actor).clone(), *worker.limits())
        };
        let printers = [Channel::Stdout, Channel::Stderr].map(|channel| Printer::new(&self.host, &address, channel));
        let wasi = crate::wasi::context(&self.host, &printers);
        // Wasmtime's own bounds trap, so they stand beyond the limits that answer with an error.
        let most_handles = 2 * limits.handles as usize;
        let mut table = ResourceTable::new();
        table.set_max_capacity(most_handles);
        let transcript = self.host.simulation.as_ref().map(|simulation| simulation.transcripts.begin(actor));
        let host = self.host.clone();
        let state = State { host, actor, table, wasi, printers, last_words: None, transcript, random: None };
        let mut store = Store::new(self.workload.linked.engine(), state);
        store.set_max_component_handles(most_handles);
        store.set_hostcall_fuel(usize::MAX);
        if let Some(simulation) = &self.host.simulation {
            let fueled = store.set_fuel(u64::MAX).and_then(|()| store.fuel_async_yield_interval(Some(simulation.fuel)));
            fueled.expect("a simulated workload is paced by fuel");
        } else {
            store.set_epoch_deadline(1);
            store.epoch_deadline_async_yield_and_update(1);
        }
        Box::new(Instance { store, exports: None })
    }
}

impl Instance {
    async fn run(&mut self, workload: &Workload, call: Handle) -> wasmtime::Result<Result<Handle>> {
        let state = self.store.data();
        let (actor, returns) = (state.actor, state.core().call(state.actor, call).returns);
        let exports = match &mut self.exports {
            Some(exports) => exports,
            none => none.insert(workload.linked.instantiate_async(&mut self.store).await?),
        };
        let returned = exports.rdt_host_guest().call_run(&mut self.store, own(call)).await?;
        let state = self.store.data_mut();
        Ok(match returned {
            Ok(value) if returns.copy => {
                let copy = state.snapshot(handle(&value)).await;
                state.core().drop_handle(actor, handle(&value));
                copy
            }
            Ok(value) => Ok(handle(&value)),
            Err(error) => Err(state.table.delete(error)?),
        })
    }
}

/// The error for a trap. The driver's `exit(0)` is no failure, and stands for returning an empty value.
fn explain(state: &mut State, trap: &wasmtime::Error) -> Result<Handle, Error> {
    let mut message = match (state.last_words.take(), trap.downcast_ref::<I32Exit>(), trap.downcast_ref::<Trap>()) {
        (Some(words), ..) => words,
        (_, Some(I32Exit(0)), _) if state.actor == ActorId::DRIVER => {
            return state.core().pack(state.actor, Vec::new(), &[], &[], &[]);
        }
        (_, Some(I32Exit(status)), _) => format!("the guest exited with status {status}"),
        (.., Some(trap)) => trap.to_string(),
        _ => trap.root_cause().to_string(),
    };
    if let Some(backtrace) = trap.downcast_ref::<WasmBacktrace>() {
        message += "\nbacktrace:";
        for (depth, frame) in backtrace.frames().iter().enumerate() {
            let _ = write!(message, "\n{depth:>4}: ");
            let _ = match frame.func_name() {
                Some(name) => write!(message, "{:#}", rustc_demangle::demangle(name)),
                None => write!(message, "function {}", frame.func_index()),
            };
        }
    }
    Err(Kind::Trap.error(message))
}
