//! Native guests: each is a Python process, which makes the calls of the WIT over a socket.
//!
//! `guests/python/rdt_native` is the other end.

mod followed;
mod fork_server;
mod functions;
mod guest;
mod handles;
mod holds;
mod pickle;
mod process;
mod ranks;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use fork_server::ForkServer;
pub use fork_server::{Ranks, ScriptSpec};
pub(crate) use handles::{HandleUse, read_arguments, read_dropped, write_answer};
use rdt_core::Result;
use rdt_core::limits::Limits;
use rdt_core::message::Address;
use rdt_guest::{CallEnd, Guest, Host, Program};
use wasmtime::component::{self, HasSelf};
use wasmtime::{Engine, StoreContextMut};

use crate::linker::Linker;
use crate::state::State;
use crate::workload::{Pacing, broken, engine};

pub(crate) type Answering<'a> = Pin<Box<dyn Future<Output = wasmtime::Result<Vec<u8>>> + Send + 'a>>;
/// From arguments to an answer, both in CBOR. An error is the guest's death.
pub(crate) type NativeFunction<T> =
    Box<dyn for<'a> Fn(StoreContextMut<'a, T>, &[u8]) -> wasmtime::Result<Answering<'a>> + Send + Sync>;
type IsCutShort = dyn Fn() -> bool + Send + Sync;

/// What only a native guest has.
#[derive(Default)]
pub(crate) struct Native {
    handles: handles::Handles,
    holds: holds::Holds,
    followed: followed::Followed,
    /// It goes with the next answer.
    descriptor: Option<OwnedFd>,
    /// That of the running call, once the guest has given it.
    outcome: Option<CallEnd>,
}

struct Functions {
    /// It runs no Wasm. The bindings find a guest's state in a store, which needs one.
    engine: Engine,
    names: Vec<String>,
    calls: Vec<NativeFunction<State>>,
}

impl Functions {
    fn link() -> Result<Self> {
        let engine = engine(Pacing::Epochs, &Limits::default())?;
        let real = component::Linker::new(&engine);
        let mut linker = Linker { real, functions: Vec::new(), replaying: false, native: Some(Vec::new()) };
        functions::add_to_linker(&mut linker).map_err(broken)?;
        ranks::add_to_linker(&mut linker).map_err(broken)?;
        crate::bindings::Workload::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state).map_err(broken)?;
        Ok(Self { engine, names: linker.functions, calls: linker.native.unwrap_or_default() })
    }
}

/// A script whose top-level code has run, in a process that forks each of its actors. It is cheap to clone.
#[derive(Clone)]
pub struct Script {
    functions: Arc<Functions>,
    server: Arc<ForkServer>,
    /// The UUID of the one GPU that its actors see.
    card: Option<String>,
    epoll: Option<Arc<OwnedFd>>,
    is_cut_short: Arc<IsCutShort>,
}

impl Script {
    /// Returns once the top-level code has run. `show` gets each line that this prints.
    pub fn start(spec: &ScriptSpec<'_>, show: impl Fn(&str) + Send + 'static) -> Result<Self> {
        let functions = Functions::link()?;
        let server = ForkServer::start(spec, &functions.names, show)?;
        Ok(Self::of(functions, server, None))
    }

    /// For a worker, which has inherited [`Self::control`].
    pub fn join(control: OwnedFd, card: Option<String>) -> Result<Self> {
        Ok(Self::of(Functions::link()?, ForkServer::join(control), card))
    }

    fn of(functions: Functions, server: ForkServer, card: Option<String>) -> Self {
        Self { functions: functions.into(), server: server.into(), card, epoll: None, is_cut_short: Arc::new(|| false) }
    }

    /// For a live run. Each guest adds its descriptors to the set, with its actor's id, and must be notified of them.
    pub fn heard_through(self, epoll: Arc<OwnedFd>) -> Self {
        Self { epoll: Some(epoll), ..self }
    }

    /// A simulated run waits while a guest computes, unless this says that the run is being ended.
    pub fn cut_short_by(self, is_cut_short: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_cut_short: Arc::new(is_cut_short), ..self }
    }

    /// `None` in a worker.
    pub fn entry(&self) -> Option<&Path> {
        self.server.entry()
    }

    /// `None` in a worker, and without `--nproc`.
    pub fn ranks(&self) -> Option<Ranks> {
        self.server.ranks()
    }

    pub(crate) fn control(&self) -> BorrowedFd<'_> {
        self.server.control.as_fd()
    }

    pub(crate) fn functions(&self) -> &[String] {
        &self.functions.names
    }
}

impl Program for Script {
    fn instantiate(&self, host: &Arc<Host>, actor: &Address) -> Box<dyn Guest> {
        Box::new(guest::NativeGuest::new(self.clone(), host, actor))
    }

    fn is_sandboxed(&self) -> bool {
        false
    }
}
