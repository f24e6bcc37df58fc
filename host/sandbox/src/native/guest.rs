//! One native actor, and a call in it.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use rdt_core::limits::Limit;
use rdt_core::message::Address;
use rdt_core::worker::Handle;
use rdt_core::{Error, Kind};
use rdt_guest::{CallEnd, CallFuture, Guest, Host, World};
use rdt_recording::Tag;
use serde_json::json;
use wasmtime::component::ResourceType;
use wasmtime::{AsContextMut, Store};

use super::functions::{END_OF_CALL, OPEN};
use super::handles::encoded;
use super::process::{Death, Process, Request};
use super::{Script, pickle};
use crate::bindings::wit::actors::Call;
use crate::state::{State, most_handles};
use crate::wasi::Printer;

/// What a host call counts for in the simulator. A guest that only polls must give way at last.
const FUEL_PER_CALL: u64 = 500;
/// A live guest gives way after this many requests in a row.
const CALLS_PER_TURN: u64 = 1024;
/// How often a simulated run that waits for its guest asks whether it is being ended.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// For a process's exit handlers at the end of a run.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct NativeGuest {
    script: Script,
    store: Store<State>,
    /// Its first call starts it.
    process: Option<Process>,
    is_in_call: bool,
    calls_this_turn: u64,
    /// Some functions give a handle and cannot fail. Wasmtime has this bound for a Wasm guest.
    most_handles: usize,
}

pub(super) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs a host call. A live process can print or die meanwhile.
async fn watching<T>(process: &mut Process, is_live: bool, call: impl Future<Output = T>) -> Result<T, Death> {
    let mut call = pin!(call);
    let mut has_waited = false;
    poll_fn(|context| {
        if let Poll::Ready(answer) = call.as_mut().poll(context) {
            return Poll::Ready(Ok(answer));
        }
        if is_live && std::mem::replace(&mut has_waited, true) {
            process.poll(Duration::ZERO, false)?;
        }
        Poll::Pending
    })
    .await
}

fn misbehaved(error: wasmtime::Error) -> Death {
    format!("its process broke the rules of a host call: {error:#}")
}

impl NativeGuest {
    pub fn new(script: Script, host: &Arc<Host>, address: &Address) -> Self {
        host.worker.lock().keep_changes(address.id);
        let store = Store::new(&script.functions.engine, State::new(host, address));
        let most_handles = most_handles(host.worker.lock().limits());
        Self { script, store, process: None, is_in_call: false, calls_this_turn: 0, most_handles }
    }

    fn is_live(&self) -> bool {
        self.script.epoll.is_some()
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the first call has started it")
    }

    fn start(&mut self) -> Result<Process, Death> {
        let state = self.store.data_mut();
        let (seed,) = state.random_bytes(16).map_err(misbehaved)?;
        let settings = json!({"card": self.script.card, "seed": seed}).to_string();
        Process::start(&self.script, state.actor, state.printers.clone(), settings.as_bytes())
            .map_err(|error| format!("its process could not be started: {error}"))
    }

    async fn serve(&mut self, call: Handle) -> Result<CallEnd, Death> {
        if self.process.is_none() {
            self.process = Some(self.start()?);
        }
        let state = self.store.data_mut();
        state.step(Tag::Enter, |body| body.put(call.0));
        state.native.handles.add(ResourceType::host::<Call>(), call.0);
        self.calls_this_turn = 0;
        let mut request = Request { function: OPEN, wants_answer: true, arguments: encoded(&(call.0,)) };
        loop {
            self.carry_out(&request).await?;
            if request.function == END_OF_CALL {
                return self.store.data_mut().end_call().map_err(misbehaved);
            }
            request = self.next_request().await?;
        }
    }

    async fn carry_out(&mut self, request: &Request) -> Result<(), Death> {
        let is_live = self.is_live();
        let Some(function) = self.script.functions.calls.get(request.function) else {
            return Err(format!("its process called function {}, which the host does not have", request.function));
        };
        let process = self.process.as_mut().expect("the first call has started it");
        // Before the request can give the host a reason to write bytes that were held until now.
        self.store.data_mut().follow_changes().map_err(misbehaved)?;
        let answering = function(self.store.as_context_mut(), &request.arguments).map_err(misbehaved)?;
        let answer = watching(process, is_live, answering).await?.map_err(misbehaved)?;
        if self.store.data().native.handles.count() > self.most_handles {
            let name = Limit::Handles.name();
            return Err(format!("its process holds more than {} handles (--limit {name})", self.most_handles));
        }
        if request.wants_answer {
            let news = watching(process, is_live, self.store.data_mut().hand_over()).await?.map_err(misbehaved)?;
            self.answer(&answer, &news).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, answer: &[u8], news: &[u8]) -> Result<(), Death> {
        let mut message = vec![0; 4];
        pickle::write_list(&[answer, news], &mut message);
        let len = u32::try_from(message.len() - 4).map_err(|_| "an answer was longer than 4 GiB")?;
        message[..4].copy_from_slice(&len.to_le_bytes());
        let descriptor = self.store.data_mut().native.descriptor.take();
        let mut descriptors = Vec::from_iter(descriptor.as_ref().map(AsFd::as_fd));
        let mut sent = 0;
        loop {
            sent += self.process().send(&message[sent..], &descriptors);
            if sent == message.len() {
                return Ok(());
            }
            if sent > 0 {
                descriptors.clear();
            }
            let timeout = if self.is_live() { Duration::from_millis(1) } else { POLL_INTERVAL };
            self.process().poll(timeout, true)?;
            if self.is_live() || (self.script.is_cut_short)() {
                yield_now().await;
            }
        }
    }

    async fn next_request(&mut self) -> Result<Request, Death> {
        let most_calls = match &self.store.data().host.world {
            World::Simulated(simulation) => simulation.fuel / FUEL_PER_CALL,
            _ => CALLS_PER_TURN,
        };
        loop {
            if let Some(request) = self.process().next_request()? {
                // A timeline must not change the run that a seed gives.
                let name = self.script.functions.names.get(request.function);
                if name.is_none_or(|name| !super::ranks::FOR_TIMELINES.contains(&name.as_str())) {
                    self.calls_this_turn += 1;
                }
                if self.calls_this_turn > most_calls {
                    self.calls_this_turn = 0;
                    yield_now().await;
                }
                return Ok(request);
            }
            if self.is_live() {
                self.calls_this_turn = 0;
                let mut is_notified = false;
                poll_fn(|_| if std::mem::replace(&mut is_notified, true) { Poll::Ready(()) } else { Poll::Pending })
                    .await;
                self.process().poll(Duration::ZERO, false)?;
            } else if (self.script.is_cut_short)() {
                yield_now().await;
            } else {
                self.process().poll(POLL_INTERVAL, false)?;
            }
        }
    }

    fn died(&mut self, death: Death) -> Error {
        let state = self.store.data_mut();
        state.printers.iter().for_each(Printer::finish_line);
        Kind::Trap.error(state.trap_message.take().unwrap_or(death))
    }
}

impl Guest for NativeGuest {
    fn run(&mut self, call: Handle) -> CallFuture<'_> {
        Box::pin(async move {
            self.is_in_call = true;
            match self.serve(call).await {
                Ok(end) => {
                    self.is_in_call = false;
                    self.store.data().printers.iter().for_each(Printer::finish_line);
                    end
                }
                Err(death) => CallEnd::Trapped(self.died(death)),
            }
        })
    }

    fn poll_process(&mut self) -> Result<(), Error> {
        let Some(process) = &mut self.process else { return Ok(()) };
        process.poll(Duration::ZERO, false).map_err(|death| self.died(death))
    }
}

impl Drop for NativeGuest {
    fn drop(&mut self) {
        let is_run_over = self.store.data().core().is_stopping();
        let may_exit = is_run_over && !self.is_in_call;
        if let Some(process) = self.process.as_mut().filter(|_| may_exit) {
            process.let_exit(EXIT_TIMEOUT);
        }
    }
}
