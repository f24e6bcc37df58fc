//! Workers that are only a desk, two pools and the transport, all in the test's process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::id::{WorkId, WorkerId};
use rdt_core::pattern::Pattern;
use rdt_core::tensor::Walk;
use rdt_core::work::{Memory, Passage, TransportId};

use crate::cpu::Cpu;
use crate::desk::{self, Desk, Question};
use crate::device::{Device, Pinned, Slab, Stream, Window};
use crate::mapping::Mapping;
use crate::network::Network;
use crate::tcp::Tcp;
use crate::transport::{Half, Kit, Side, Transport, TwoSided};

/// More than the kernel buffers for a connection.
pub const POOL: u64 = 64 << 20;
/// Reached only by a hang.
pub const PATIENCE: Duration = Duration::from_secs(120);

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
        fn zero(&mut Self, gather: &Walk) -> Result<()>;
        fn fill(&mut Self, gather: &Walk, pattern: Pattern) -> Result<()>;
        fn matches(&mut Self, gather: &Walk, pattern: Pattern) -> Result<bool>;
        fn checksum(&mut Self, gather: &Walk) -> Result<u64>;
        fn copy(&mut Self, source: Option<&Arc<dyn Window>>, walks: &[Walk]) -> Result<()>;
        fn download(&mut Self, target: &Arc<dyn Pinned>, walks: &[Walk]) -> Result<()>;
        fn upload(&mut Self, source: &Arc<dyn Pinned>, walks: &[Walk]) -> Result<()>;
        fn busy(&mut Self, time: Duration) -> Result<()>;
        fn mark(&mut Self) -> Result<()>;
        fn passed(&mut Self) -> Result<bool>;
        fn drain(&mut Self) -> Result<()>;
    }

    fn read(&mut self, gather: &Walk, at: u64, into: &mut [u8]) -> Result<()> {
        self.1.lock()(at).and_then(|()| self.0.read(gather, at, into))
    }

    fn write(&mut self, gather: &Walk, at: u64, from: &[u8]) -> Result<()> {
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
        self.0.recv_timeout(PATIENCE).expect("the half ends")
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
        self.reached.recv_timeout(PATIENCE).expect("the card is used");
    }
}

impl Worker {
    /// Each pool holds the pattern of its worker's index.
    pub fn several<const N: usize>(size: u64) -> [Self; N] {
        let run = rand::random();
        let workers = std::array::from_fn(|index| Self::without_desk(run, index as u32, size));
        workers.iter().for_each(Self::open_desk);
        workers
    }

    pub fn without_desk(run: u128, index: u32, size: u64) -> Self {
        Self::in_network(run, index, size, None)
    }

    pub fn in_network(run: u128, index: u32, size: u64, network: Option<&'static Network>) -> Self {
        let (id, hook): (_, Hook) = (WorkerId::new(index), Arc::new(Mutex::new(Box::new(|_| Ok(())))));
        let [host, card] = [(); 2].map(|()| {
            let pool = Cpu::open(2 * size).unwrap();
            pool.grow(size).unwrap();
            pool.stream()
                .unwrap()
                .fill(&Walk::contiguous(0, 0, size), Pattern { seed: index.into(), offset: 0 })
                .unwrap();
            pool
        });
        let card: Arc<dyn Device> = Arc::new(Card(card, hook.clone()));
        let devices = [(Memory::Host, Arc::new(host) as _), (Memory::Cuda, card)].into();
        let kit = Kit::for_tests(Desk { run, worker: id, transport: "tcp", network }, devices);
        Self { id, tcp: Tcp::open(kit), hook }
    }

    /// A desk lasts as long as its process, and must not keep the pools for that long.
    pub fn open_desk(&self) {
        let (tcp, id) = (Arc::downgrade(&self.tcp), self.id);
        let clerk = move |_: &str, question: &Question| tcp.upgrade().ok_or(crate::tcp::lost(id))?.answer(question);
        desk::serve(self.tcp.kit.desk.run, id, Arc::new(clerk)).unwrap();
    }

    pub fn hook(&self, hook: impl FnMut(u64) -> Result<()> + Send + 'static) {
        *self.hook.lock() = Box::new(hook);
    }

    pub fn gate(&self) -> Gate {
        let ((tell, reached), (closed, opened)) = (mpsc::channel(), mpsc::channel());
        self.hook(move |_| {
            _ = tell.send(());
            _ = opened.recv();
            Ok(())
        });
        Gate { reached, _closed: closed }
    }

    pub fn post(&self, side: Side, peer: &Self, transfer: &Transfer) -> Ending {
        let Transfer { id, from, to, walks } = transfer.clone();
        let passage = Passage { transfer: id, peer: peer.id, transport: TransportId(0), from, to, walks };
        let (end, ending) = mpsc::channel();
        self.tcp.post(Half { side, passage, end: Box::new(move |outcome| drop(end.send(outcome))) });
        Ending(ending)
    }

    /// Gives the send's ending and the receive's.
    pub fn send(&self, receiver: &Self, transfer: &Transfer) -> [Ending; 2] {
        [self.post(Side::Send, receiver, transfer), receiver.post(Side::Receive, self, transfer)]
    }

    /// Requires both halves to succeed, and the targets to hold this worker's bytes.
    #[track_caller]
    pub fn delivers(&self, receiver: &Self, transfer: &Transfer) {
        self.has_delivered(receiver, transfer, &self.send(receiver, transfer));
    }

    #[track_caller]
    pub fn has_delivered(&self, receiver: &Self, transfer: &Transfer, endings: &[Ending; 2]) {
        endings.iter().for_each(|ending| ending.wait().unwrap());
        let pattern = Pattern { seed: self.id.index().unwrap().into(), offset: 0 };
        let mut stream = receiver.tcp.kit.devices[&transfer.to].stream().unwrap();
        for walk in &transfer.walks {
            walk.for_each(0..walk.bytes(), |offset, to, len| {
                let arrived = stream.matches(&Walk::contiguous(to, 0, len), Pattern { offset, ..pattern });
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
pub struct Transfer {
    id: WorkId,
    from: Memory,
    to: Memory,
    pub walks: Vec<Walk>,
}

impl Transfer {
    pub fn of(walks: impl IntoIterator<Item = Walk>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = WorkId(IDS.fetch_add(1, Ordering::Relaxed));
        Self { id, from: Memory::Host, to: Memory::Host, walks: Vec::from_iter(walks) }
    }

    /// To the same place in the other pool.
    pub fn run(at: u64, len: u64) -> Self {
        Self::of([Walk::contiguous(at, at, len)])
    }

    pub fn between(self, from: Memory, to: Memory) -> Self {
        Self { from, to, ..self }
    }
}
