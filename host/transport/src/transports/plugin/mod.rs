//! Transports that are loaded at run time, behind the same traits as the rest. `docs/reference/plugins.md` explains
//! them, and `plugin/rdt_transport.h` is their interface.

mod api;
mod batches;
mod dispatcher;
mod link;

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use rdt_core::coordinator::Timeouts;
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::transports::plugin::PluginSpec;
use rdt_core::work::Transfer;
use rdt_core::{Error, Kind, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::api::{Api, CurrentCall, Operation};
use self::dispatcher::Command;
use self::link::Job;
use crate::baseline::Trial;
use crate::devices::Stream;
use crate::net::rpc::{self, POLL_INTERVAL, RpcRequest, RpcResponse};
use crate::run_failure::fail_run;
use crate::transports::{Half, OneSided, Open, Registration, Side, Transport, TransportContext, TwoSided};

/// The header and an example of each kind, by the names of their files.
pub const STARTER_FILES: [(&str, &str); 3] = [
    ("rdt_transport.h", include_str!("../../../plugin/rdt_transport.h")),
    ("one_sided.c", include_str!("../../../plugin/one_sided.c")),
    ("two_sided.c", include_str!("../../../plugin/two_sided.c")),
];

/// Loading a library takes a moment on any machine.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

/// A library that has been looked at, and that workers can load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plugin {
    pub spec: PluginSpec,
    /// Where each node has it, as the user wrote that.
    pub files: Vec<String>,
    pub sha256: String,
    /// How long a call may take, and a transfer with a living peer.
    timeout: Duration,
}

impl Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transport plugin {} ({})", self.spec.name, self.files[0])
    }
}

fn sha256_of(file: &str) -> Result<String, String> {
    let hash = || {
        // Opening a pipe would wait for a writer.
        if !fs::metadata(file)?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let mut hasher = Sha256::new();
        io::copy(&mut File::open(file)?, &mut hasher)?;
        Ok(format!("{:x}", hasher.finalize()))
    };
    hash().map_err(|error| error.to_string())
}

fn load_file(file: &str, current: CurrentCall) -> Result<Api, String> {
    // The loader would search for a name with no slash.
    Api::load(&std::path::Path::new(".").join(file), current)
}

impl Plugin {
    /// Loads the library into this process, which it may crash or hang. An error says what is wrong with it.
    pub fn inspect(file: &str) -> Result<Self, String> {
        let sha256 = sha256_of(file)?;
        let spec = load_file(file, CurrentCall::default())?.spec;
        Ok(Self { spec, files: vec![file.into()], sha256, timeout: Timeouts::default().fence })
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout.max(SHORTEST_TIMEOUT);
    }

    /// It lasts as long as the process, and loads nothing until a transfer needs it.
    pub fn register(&self) -> &'static Registration {
        Box::leak(Box::new(Registration {
            spec: self.spec.leak(),
            survey: || Ok("a plugin".into()),
            baseline: Trial::plain_copy,
            open: Open::Plugin(Box::leak(Box::new(self.clone()))),
        }))
    }

    fn load(&self, node: u32, current: CurrentCall) -> Result<Api, String> {
        let file = &self.files[node as usize];
        if sha256_of(file)? != self.sha256 {
            return Err("its file has changed since the run began".into());
        }
        let api = load_file(file, current)?;
        if api.spec != self.spec {
            return Err("it describes itself differently than when the run began".into());
        }
        Ok(api)
    }

    fn error(&self, what: impl Display) -> Error {
        Kind::Device.error(format!("{self} {what}"))
    }
}

/// A plugin on one worker.
pub(crate) struct PluginTransport {
    plugin: &'static Plugin,
    context: TransportContext,
    dispatcher: OnceLock<Result<mpsc::Sender<Command>>>,
    jobs: AtomicU64,
}

const ALWAYS_THERE: &str = "the plugin's thread lasts as long as the process";

impl PluginTransport {
    pub fn open(plugin: &'static Plugin, context: TransportContext) -> Arc<Self> {
        Arc::new(Self { plugin, context, dispatcher: OnceLock::new(), jobs: AtomicU64::new(0) })
    }

    fn dispatcher(&self) -> Result<&mpsc::Sender<Command>> {
        let start =
            || dispatcher::start(self.plugin, self.context.clone()).inspect_err(|error| fail_run(error.clone()));
        self.dispatcher.get_or_init(start).as_ref().map_err(Error::clone)
    }

    fn next_key(&self) -> u64 {
        self.jobs.fetch_add(1, Ordering::Relaxed)
    }
}

impl OneSided for PluginTransport {
    fn pull(&self, _stream: &mut dyn Stream, transfer: &Transfer, aborted: &AtomicBool) -> Result<()> {
        let dispatcher = self.dispatcher()?;
        let key = self.next_key();
        let (ended, end) = mpsc::channel();
        let job =
            Job::new(Operation::Read, transfer.copy_plans.clone(), Box::new(move |result| _ = ended.send(result)));
        dispatcher.send(Command::Run(transfer.peer, key, job)).expect(ALWAYS_THERE);
        rpc::until(aborted, || end.recv_timeout(POLL_INTERVAL).ok()).unwrap_or_else(|_| {
            dispatcher.send(Command::Cancel(transfer.peer, key)).expect(ALWAYS_THERE);
            end.recv().expect(ALWAYS_THERE)
        })
    }
}

impl TwoSided for PluginTransport {
    fn post(&self, Half { side, transfer, end }: Half) {
        let operation = if side == Side::Send { Operation::Send } else { Operation::Receive };
        match self.dispatcher() {
            Ok(dispatcher) => {
                let job = Job::new(operation, transfer.copy_plans, end);
                dispatcher.send(Command::Run(transfer.peer, self.next_key(), job)).expect(ALWAYS_THERE);
            }
            Err(error) => end(Err(error)),
        }
    }
}

impl Transport for PluginTransport {
    fn respond(&self, request: &RpcRequest) -> Result<RpcResponse> {
        let (reply, status) = mpsc::channel();
        self.dispatcher()?.send(Command::Question(request.caller, reply)).expect(ALWAYS_THERE);
        Ok(RpcResponse::new(&status.recv().expect(ALWAYS_THERE)?, None))
    }

    fn forget(&self, peer: WorkerId) {
        if let Ok(dispatcher) = self.dispatcher() {
            dispatcher.send(Command::Forget(peer)).expect(ALWAYS_THERE);
        }
    }

    fn path(&self, _transfer: &Transfer) -> Option<Path> {
        Some(Way::Unknown.into())
    }
}
