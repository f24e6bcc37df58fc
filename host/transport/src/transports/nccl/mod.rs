//! `nccl`: sends and receives on one non-blocking communicator for each pair of workers, and collectives on one
//! for each group.
//! `docs/reference/transports.md` has the design, and what it assumes of the library.

mod admission;
mod api;
mod baseline;
mod collectives;
mod communicator;
mod dispatcher;
mod driver;
mod environment;
mod groups;
mod launcher;
mod log;
mod mirror;
mod pair;
mod paths;
mod rounds;
mod sizing;
mod status;

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use admission::Admission;
use dispatcher::{Command, Dispatcher};
use environment::User;
pub use environment::{Environment, settings_against_rdma};
use groups::{Entries, Groups};
use pair::{Method, Pair};
use parking_lot::Mutex;
use paths::{Distance, Paths};
use rdt_core::Result;
use rdt_core::id::WorkerId;
use rdt_core::work::{CommunicatorId, Memory};
use sizing::Sizing;

use crate::devices::cuda::Cuda;
use crate::devices::cuda::device::Shared;
use crate::net::network::Service;
use crate::net::rpc::{RpcRequest, RpcResponse};
use crate::os::ulimit;
use crate::run_failure::fail_run;
use crate::transports::{Collective, Half, Open, Registration, Transport, TransportContext, TwoSided, lost};

pub(crate) const NCCL: Registration = Registration {
    spec: &rdt_core::transports::NCCL,
    survey: || api::load().map(|api| api.description.clone()),
    baseline: baseline::bare_loop,
    open: Open::TwoSided(Nccl::open),
};

struct Nccl {
    context: TransportContext,
    card: Arc<Shared>,
    /// `None` for a dead peer.
    pairs: Mutex<HashMap<WorkerId, Option<Arc<Pair>>>>,
    dispatcher: OnceLock<mpsc::Sender<Command>>,
    sizing: OnceLock<Sizing>,
    groups: Arc<Entries>,
}

impl Nccl {
    fn open(context: TransportContext) -> Arc<dyn TwoSided> {
        let device = (&*context.devices[&Memory::Cuda] as &dyn Any).downcast_ref::<Cuda>();
        let card = device.expect("cuda memory is on a card").shared.clone();
        let rpc = context.rpc;
        let nccl = Arc::new(Self {
            context,
            card,
            pairs: Mutex::default(),
            dispatcher: OnceLock::new(),
            sizing: OnceLock::new(),
            groups: Arc::default(),
        });
        if let Some(network) = rpc.network {
            let nccl = nccl.clone();
            let receive_snapshot = move |peer, bytes: Vec<u8>| {
                let snapshot = postcard::from_bytes(&bytes).expect("both ends are the same binary");
                if let Ok(pair) = nccl.pair(peer) {
                    pair.receive_snapshot(&snapshot);
                }
            };
            if let Err(error) = network.receive(rpc.worker, Service::NcclStatus, receive_snapshot) {
                fail_run(ulimit::failed("nccl cannot open a socket", &error));
            }
        }
        nccl
    }

    fn pair(&self, peer: WorkerId) -> Result<Arc<Pair>> {
        let new = || {
            let card = self.card.clone();
            let blocks = self.sizing().blocks;
            Some(Arc::new(Pair::new(self.context.rpc, peer, card, self.distance(peer), blocks)))
        };
        self.pairs.lock().entry(peer).or_insert_with(new).clone().ok_or_else(|| lost(peer))
    }

    fn sizing(&self) -> Sizing {
        *self.sizing.get_or_init(|| Sizing::of(&self.context.placement, &User::read()))
    }

    fn distance(&self, peer: WorkerId) -> Distance {
        let placement = &self.context.placement;
        let own = self.context.rpc.worker;
        if placement.fabric.host(peer) != placement.fabric.host(own) {
            Distance::OtherHost
        } else if placement.index_on_card(peer) != placement.index_on_card(own) {
            Distance::SharedCard
        } else {
            Distance::SameHost
        }
    }

    fn send(&self, command: Command) {
        let dispatcher = self.dispatcher.get_or_init(|| {
            let idle_timeout = environment::idle_timeout().expect("the worker's node has checked it");
            let admission = Admission::new(self.card.clone(), idle_timeout);
            let sizing = self.sizing();
            let blocks = sizing.blocks * sizing.collective_slots() as u32;
            let groups =
                Groups { rpc: self.context.rpc, card: self.card.clone(), entries: self.groups.clone(), blocks };
            let paths = Paths::new(self.context.report_path.clone());
            Dispatcher::start(admission, paths, sizing, groups, self.context.placement.fabric.clone())
        });
        dispatcher.send(command).expect("the dispatcher outlives its sender");
    }
}

impl TwoSided for Nccl {
    fn post(&self, half: Half) {
        match self.pair(half.transfer.peer) {
            Ok(pair) => self.send(Command::Half(pair, half)),
            Err(lost) => (half.end)(Err(lost)),
        }
    }

    fn post_collective(&self, collective: Collective) {
        self.send(Command::Collective(collective));
    }

    fn close_communicator(&self, communicator: CommunicatorId) {
        self.groups.get(communicator).is_closed.store(true, Ordering::SeqCst);
        self.send(Command::CloseCommunicator(communicator));
    }
}

impl Transport for Nccl {
    fn respond(&self, request: &RpcRequest) -> Result<RpcResponse> {
        match request.read() {
            Method::StatusPage => self.pair(request.caller)?.share_page(),
            Method::GroupId(communicator) => {
                Ok(RpcResponse::new(&&self.groups.get(communicator).id(&self.card)?[..], None))
            }
            Method::Evicted(epoch) => {
                self.send(Command::Evicted(request.caller, epoch));
                Ok(RpcResponse::new(&(), None))
            }
        }
    }

    fn release_idle_memory(&self) -> bool {
        if self.dispatcher.get().is_none() {
            return false;
        }
        let (answer, released) = mpsc::channel();
        self.send(Command::Release(answer));
        released.recv().unwrap_or(false)
    }

    fn forget(&self, peer: WorkerId) {
        let Some(pair) = self.pairs.lock().insert(peer, None).flatten() else { return };
        pair.lost.store(true, Ordering::SeqCst);
        self.send(Command::Loss);
        // The dispatcher would abort too, but it may be in a driver call that waits for this pair's kernel.
        pair.abort();
    }

    /// An abort may wait for the kernels of other pairs, which may need aborts of their own.
    fn forgets_in_parallel(&self) -> bool {
        true
    }
}

/// A worker that cannot start a thread ends, since it may have no other way to tell its peer.
fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("nccl cannot start a thread")
}
