//! Workers that are only an RPC endpoint, two pools and the transport, all in the test's process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::id::{TransferId, WorkerId};
use rdt_core::numeric::{Formulas, Scaling};
use rdt_core::pattern::Pattern;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, Transfer, TransportId};

use crate::devices::cpu::Cpu;
use crate::devices::{Device, Pinned, Slab, Stream, Window};
use crate::net::network::Network;
use crate::net::rpc::{self, RpcEndpoint, RpcRequest};
use crate::os::mapping::Mapping;
use crate::transports::tcp::Tcp;
use crate::transports::{Half, Side, Transport, TransportContext, TwoSided};

/// More than the kernel buffers for a connection.
pub const POOL: u64 = 64 << 20;
/// Reached only by a hang.
pub const TIMEOUT: Duration = Duration::from_secs(120);

type Hook = Arc<Mutex<Box<dyn FnMut(u64) -> Result<()> + Send>>>;

/// Host memory in the place of a GPU's. It calls a hook with the position of each read and write.
struct Card(Cpu, Hook);

struct Hooked(Box<dyn Stream>, Hook);

macro_rules! forward {
    ($(fn $name:ident($receiver:ty $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {
        $(fn $name(self: $receiver $(, $argument: $type)*) -> $output { self.0.$name($($argument),*) })*
    };
}

impl Device for Card {
    forward! {
        fn capacity(&Self) -> u64;
        fn backed(&Self) -> u64;
        fn grow(&Self, to: u64) -> Result<()>;
        fn export(&Self, offset: u64) -> Result<Slab>;
        fn window(&Self, capacity: u64) -> Result<Arc<dyn Window>>;
        fn pin(&Self, mapping: Arc<Mapping>) -> Result<Arc<dyn Pinned>>;
        fn sibling(&Self, capacity: u64) -> Result<Arc<dyn Device>>;
        fn card(&Self) -> Option<&str>;
    }

    fn address(&self) -> u64 {
        panic!("the host cannot touch a card's memory")
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Hooked(self.0.stream()?, self.1.clone())))
    }
}

impl Stream for Hooked {
    forward! {
        fn zero(&mut Self, gather: &CopyPlan) -> Result<()>;
        fn fill(&mut Self, gather: &CopyPlan, pattern: Pattern) -> Result<()>;
        fn matches(&mut Self, gather: &CopyPlan, pattern: Pattern) -> Result<bool>;
        fn checksum(&mut Self, gather: &CopyPlan) -> Result<u64>;
        fn copy(&mut Self, source: Option<&Arc<dyn Window>>, copy_plans: &[CopyPlan]) -> Result<()>;
        fn evaluate(&mut Self, formulas: &Arc<Formulas>, lenders: &[Arc<dyn Window>]) -> Result<()>;
        fn scale(&mut Self, scaling: &Arc<Scaling>) -> Result<()>;
        fn download(&mut Self, target: &Arc<dyn Pinned>, copy_plans: &[CopyPlan]) -> Result<()>;
        fn upload(&mut Self, source: &Arc<dyn Pinned>, copy_plans: &[CopyPlan]) -> Result<()>;
        fn busy(&mut Self, time: Duration) -> Result<()>;
        fn mark(&mut Self) -> Result<()>;
        fn passed(&mut Self) -> Result<bool>;
        fn drain(&mut Self) -> Result<()>;
    }

    fn read(&mut self, gather: &CopyPlan, at: u64, into: &mut [u8]) -> Result<()> {
        self.1.lock()(at).and_then(|()| self.0.read(gather, at, into))
    }

    fn write(&mut self, gather: &CopyPlan, at: u64, from: &[u8]) -> Result<()> {
        self.1.lock()(at).and_then(|()| self.0.write(gather, at, from))
    }
}

pub struct Worker {
    pub id: WorkerId,
    pub tcp: Arc<Tcp>,
    hook: Hook,
}

/// How a half ends.
pub struct Ending(mpsc::Receiver<Result<()>>);

impl Ending {
    pub fn wait(&self) -> Result<()> {
        self.0.recv_timeout(TIMEOUT).expect("the half ends")
    }

    pub fn is_pending(&self) -> bool {
        self.0.try_recv() == Err(mpsc::TryRecvError::Empty)
    }
}

/// Holds up a card's next read or write until it is dropped.
pub struct Gate {
    reached: mpsc::Receiver<()>,
    _closed: mpsc::Sender<()>,
}

impl Gate {
    pub fn wait_until_reached(&self) {
        self.reached.recv_timeout(TIMEOUT).expect("the card is used");
    }
}

impl Worker {
    /// Each pool holds the pattern of its worker's index.
    pub fn several<const N: usize>(size: u64) -> [Self; N] {
        let run = rand::random();
        let workers = std::array::from_fn(|index| Self::without_rpc(run, index as u32, size));
        workers.iter().for_each(Self::serve_rpc);
        workers
    }

    pub fn without_rpc(run: u128, index: u32, size: u64) -> Self {
        Self::in_network(run, index, size, None)
    }

    pub fn in_network(run: u128, index: u32, size: u64, network: Option<&'static Network>) -> Self {
        let (id, hook): (_, Hook) = (WorkerId::new(index), Arc::new(Mutex::new(Box::new(|_| Ok(())))));
        let [host, card] = [(); 2].map(|()| {
            let pool = Cpu::open(2 * size).unwrap();
            pool.grow(size).unwrap();
            pool.stream().unwrap().fill(&CopyPlan::contiguous(0, 0, size), Pattern::new(index.into(), 0)).unwrap();
            pool
        });
        let card: Arc<dyn Device> = Arc::new(Card(card, hook.clone()));
        let devices = [(Memory::Host, Arc::new(host) as _), (Memory::Cuda, card)].into();
        let context = TransportContext::for_tests(RpcEndpoint { run, worker: id, transport: "tcp", network }, devices);
        Self { id, tcp: Tcp::open(context), hook }
    }

    /// An RPC endpoint lasts as long as its process, and must not keep the pools for that long.
    pub fn serve_rpc(&self) {
        let tcp = Arc::downgrade(&self.tcp);
        let id = self.id;
        let handler = move |_: &str, request: &RpcRequest| {
            tcp.upgrade().ok_or(crate::transports::tcp::lost(id))?.respond(request)
        };
        rpc::serve(self.tcp.context.rpc.run, id, Arc::new(handler)).unwrap();
    }

    pub fn hook(&self, hook: impl FnMut(u64) -> Result<()> + Send + 'static) {
        *self.hook.lock() = Box::new(hook);
    }

    pub fn gate(&self) -> Gate {
        let (tell, reached) = mpsc::channel();
        let (closed, opened) = mpsc::channel();
        self.hook(move |_| {
            _ = tell.send(());
            _ = opened.recv();
            Ok(())
        });
        Gate { reached, _closed: closed }
    }

    pub fn post(&self, side: Side, peer: &Self, case: &Case) -> Ending {
        let Case { id, from, to, copy_plans } = case.clone();
        let transfer =
            Transfer { id, peer: peer.id, transport: TransportId(0), from, to, copy_plans: copy_plans.into() };
        let (end, ending) = mpsc::channel();
        self.tcp.post(Half { side, transfer, end: Box::new(move |outcome| drop(end.send(outcome))) });
        Ending(ending)
    }

    /// Gives the send's ending and the receive's.
    pub fn send(&self, receiver: &Self, case: &Case) -> [Ending; 2] {
        [self.post(Side::Send, receiver, case), receiver.post(Side::Receive, self, case)]
    }

    /// Requires both halves to succeed, and the targets to hold this worker's bytes.
    #[track_caller]
    pub fn delivers(&self, receiver: &Self, case: &Case) {
        self.has_delivered(receiver, case, &self.send(receiver, case));
    }

    #[track_caller]
    pub fn has_delivered(&self, receiver: &Self, case: &Case, endings: &[Ending; 2]) {
        endings.iter().for_each(|ending| ending.wait().unwrap());
        let pattern = Pattern::new(self.id.index().unwrap().into(), 0);
        let mut stream = receiver.tcp.context.devices[&case.to].stream().unwrap();
        for copy_plan in &case.copy_plans {
            copy_plan.for_each(0..copy_plan.bytes(), |offset, to, len| {
                let arrived = stream.matches(&CopyPlan::contiguous(to, 0, len), Pattern { offset, ..pattern });
                assert!(arrived.unwrap(), "{len} bytes from {offset} did not arrive at {to}");
            });
        }
    }
}

impl Drop for Worker {
    /// As its death would, this closes its connections.
    fn drop(&mut self) {
        let peers = Vec::from_iter(self.tcp.peers.lock().keys().copied());
        peers.into_iter().for_each(|peer| self.tcp.forget(peer));
    }
}

#[derive(Clone)]
pub struct Case {
    id: TransferId,
    from: Memory,
    to: Memory,
    pub copy_plans: Vec<CopyPlan>,
}

impl Case {
    pub fn of(copy_plans: impl IntoIterator<Item = CopyPlan>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = TransferId(IDS.fetch_add(1, Ordering::Relaxed));
        Self { id, from: Memory::Host, to: Memory::Host, copy_plans: Vec::from_iter(copy_plans) }
    }

    /// To the same place in the other pool.
    pub fn run(at: u64, len: u64) -> Self {
        Self::of([CopyPlan::contiguous(at, at, len)])
    }

    pub fn between(self, from: Memory, to: Memory) -> Self {
        Self { from, to, ..self }
    }
}
