//! `nccl`: sends and receives on one non-blocking communicator for each pair of workers.
//! `docs/transports/nccl.md` has the design, and what it assumes of the library.

mod admission;
mod api;
mod baseline;
mod board;
mod communicator;
mod dispatcher;
mod environment;
mod link;
mod log;
mod mirror;
mod pair;
mod paths;
mod plan;
mod sizing;
mod wire;

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use admission::Admission;
use dispatcher::{Dispatcher, Note};
use environment::User;
pub use environment::{Environment, settings_against_rdma};
use pair::{Pair, Request};
use parking_lot::Mutex;
use paths::{Distance, Paths};
use rdt_core::Result;
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use sizing::Sizing;

use super::Cuda;
use super::device::Shared;
use crate::desk::{Answer, Question};
use crate::network::Service;
use crate::shortage;
use crate::transport::{Half, Kit, Open, Registration, Transport, TwoSided, lost};

pub(crate) const NCCL: Registration = Registration {
    name: "nccl",
    reach: Reach::Only(Memory::Cuda),
    crossing: Crossing::Pushed,
    relayed: true,
    survey: || api::load().map(|api| api.description.clone()),
    baseline: baseline::bare_loop,
    open: Open::TwoSided(Nccl::open),
};

struct Nccl {
    kit: Kit,
    card: Arc<Shared>,
    /// `None` for a dead peer.
    pairs: Mutex<HashMap<WorkerId, Option<Arc<Pair>>>>,
    dispatcher: OnceLock<mpsc::Sender<Note>>,
    sizing: OnceLock<Sizing>,
}

impl Nccl {
    fn open(kit: Kit) -> Arc<dyn TwoSided> {
        let device = (&*kit.devices[&Memory::Cuda] as &dyn Any).downcast_ref::<Cuda>();
        let card = device.expect("cuda memory is on a card").shared.clone();
        let desk = kit.desk;
        let nccl =
            Arc::new(Self { kit, card, pairs: Mutex::default(), dispatcher: OnceLock::new(), sizing: OnceLock::new() });
        if let Some(network) = desk.network {
            let nccl = nccl.clone();
            let reflect = move |peer, bytes: Vec<u8>| {
                let snapshot = postcard::from_bytes(&bytes).expect("both ends are the same binary");
                nccl.pair(peer).iter().for_each(|pair| pair.reflect(&snapshot));
            };
            if let Err(error) = network.receive(desk.worker, Service::NcclBoard, reflect) {
                shortage::fail_run(shortage::failed("nccl cannot open a socket", &error));
            }
        }
        nccl
    }

    fn pair(&self, peer: WorkerId) -> Result<Arc<Pair>> {
        let new = || {
            let (card, blocks) = (self.card.clone(), self.sizing().blocks);
            Some(Arc::new(Pair::new(self.kit.desk, peer, card, self.distance(peer), blocks)))
        };
        self.pairs.lock().entry(peer).or_insert_with(new).clone().ok_or_else(|| lost(peer))
    }

    fn sizing(&self) -> Sizing {
        *self.sizing.get_or_init(|| Sizing::of(&self.kit.placement, &User::read()))
    }

    fn distance(&self, peer: WorkerId) -> Distance {
        let (placement, own) = (&self.kit.placement, self.kit.desk.worker);
        if placement.fabric.host(peer) != placement.fabric.host(own) {
            Distance::OtherHost
        } else if placement.seat(peer) != placement.seat(own) {
            Distance::SharedCard
        } else {
            Distance::SameHost
        }
    }

    fn tell(&self, note: Note) {
        let dispatcher = self.dispatcher.get_or_init(|| {
            let idle_timeout = environment::idle_timeout().expect("the worker's node has checked it");
            let admission = Admission::new(self.card.clone(), idle_timeout);
            Dispatcher::start(admission, Paths::new(self.kit.tell_path.clone()), self.sizing().slots)
        });
        dispatcher.send(note).expect("the dispatcher outlives its sender");
    }
}

impl TwoSided for Nccl {
    fn post(&self, half: Half) {
        match self.pair(half.transfer.peer) {
            Ok(pair) => self.tell(Note::Half(pair, half)),
            Err(lost) => (half.end)(Err(lost)),
        }
    }
}

impl Transport for Nccl {
    fn answer(&self, question: &Question) -> Result<Answer> {
        match question.read() {
            Request::Board => self.pair(question.asker)?.share_board(),
            Request::Evicted(epoch) => {
                self.tell(Note::Evicted(question.asker, epoch));
                Ok(Answer::new(&(), None))
            }
        }
    }

    fn release_idle_memory(&self) -> bool {
        if self.dispatcher.get().is_none() {
            return false;
        }
        let (answer, released) = mpsc::channel();
        self.tell(Note::Release(answer));
        released.recv().unwrap_or(false)
    }

    fn forget(&self, peer: WorkerId) {
        let Some(pair) = self.pairs.lock().insert(peer, None).flatten() else { return };
        pair.lost.store(true, Ordering::SeqCst);
        self.tell(Note::Loss);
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
