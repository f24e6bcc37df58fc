//! Runs a worker's device work without ever blocking the worker (rule 10).
//!
//! Each stream gets a thread when it first needs one. Small work on host memory skips the thread if
//! the thread is idle, because waking a thread would take longer than the work. Two-sided transports have their own.
//! The streams of which there is one for each peer [share a few threads](thread_pool).

mod batch;
mod executor;
mod stream_thread;
mod thread_pool;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use batch::Batch;
use executor::Executor;
use rdt_core::id::{WorkId, WorkerId};
use rdt_core::path::Path;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{CommunicatorId, Memory, Output, Region, SLAB_GRAIN, StreamId, Transfer, TransportId, Work};
use rdt_core::{Error, Kind, Result};
use serde::{Deserialize, Serialize};
use stream_thread::{Job, StreamThread};
use thread_pool::{Runner, ThreadPool};

use crate::devices::cpu::Cpu;
use crate::devices::cuda::{Cuda, ordinal_of};
use crate::devices::{Device, Fence};
use crate::net::network::Network;
use crate::net::reactor::RPC;
use crate::net::rpc::{self, RpcEndpoint, RpcRequest};
use crate::os::ulimit;
use crate::run_failure::on_run_failure;
use crate::topology::placement::Placement;
use crate::transports::plugin::PluginTransport;
use crate::transports::{Collective, Half, OneSided, Open, Registration, Side, Transport, TransportContext, TwoSided};

/// Work up to this cost, in bytes, runs on the worker's own thread.
const INLINE_COST: u64 = (1 << 20) + RUN_COST;
/// What starting a run costs, in bytes.
const RUN_COST: u64 = 32;

/// A pool to open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub memory: Memory,
    /// For `cuda` memory, the card's UUID, which unlike its ordinal is the same in every process. `None` is the first.
    pub card: Option<String>,
    pub limit: u64,
}

impl Pool {
    pub(crate) fn open(&self) -> Result<Arc<dyn Device>> {
        let capacity = self.limit.max(1).next_multiple_of(SLAB_GRAIN);
        Ok(match self.memory {
            Memory::Host => Arc::new(Cpu::open(capacity)?),
            Memory::Cuda => Arc::new(Cuda::open(self.card.as_deref().map_or(Ok(0), ordinal_of)?, capacity)?),
        })
    }
}

#[derive(Debug)]
pub struct Setup<'a> {
    /// Random, and the same for every worker of the run.
    pub run: u128,
    pub worker: WorkerId,
    /// The device's own pool first.
    pub pools: &'a [Pool],
    /// In the order of their [`TransportId`]s.
    pub transports: &'a [&'static Registration],
    pub network: Option<&'static Network>,
    pub placement: Placement,
    /// Each of the worker's threads can have a core to itself.
    pub has_spare_cores: bool,
}

/// What all streams share.
struct Hardware {
    worker: WorkerId,
    /// The kind of the device's own pool.
    own: Memory,
    devices: BTreeMap<Memory, Arc<dyn Device>>,
    /// `None` for one that moves no memory of this worker's.
    transports: Vec<Option<Opened>>,
    /// The run is ending, so busy time is skipped.
    skips_busy_time: AtomicBool,
    has_spare_cores: bool,
}

#[derive(Clone)]
enum Opened {
    OneSided(Arc<dyn OneSided>),
    TwoSided(Arc<dyn TwoSided>),
}

impl Opened {
    fn either(&self) -> &dyn Transport {
        match self {
            Self::OneSided(transport) => &**transport,
            Self::TwoSided(transport) => &**transport,
        }
    }
}

impl Hardware {
    fn transport(&self, id: TransportId) -> &Opened {
        self.transports[usize::from(id.0)].as_ref().expect("a transfer goes by a transport that both its ends have")
    }

    fn two_sided(&self, id: TransportId) -> &dyn TwoSided {
        let Opened::TwoSided(transport) = self.transport(id) else {
            unreachable!("only a two-sided transport has halves");
        };
        &**transport
    }

    /// `None` for a pull that needs no transport.
    fn puller(&self, transfer: &Transfer) -> Option<&dyn OneSided> {
        match self.transport(transfer.transport) {
            Opened::OneSided(transport) if transfer.peer != self.worker && !transfer.copy_plans.is_empty() => {
                Some(&**transport)
            }
            _ => None,
        }
    }
}

#[derive(Debug)]
pub enum EngineEvent {
    Ended(WorkId, Result<Output>),
    /// The way that a transport has taken to a peer.
    Path(TransportId, WorkerId, Path),
    /// The run must end with this error, or a peer would wait for ever.
    Failed(Error),
}

/// How other threads report events, each with the stream of its thread if it has one.
#[derive(Clone)]
struct EventSender {
    sender: mpsc::Sender<(Option<StreamId>, EngineEvent)>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl EventSender {
    fn send(&self, thread: Option<StreamId>, event: EngineEvent) {
        if self.sender.send((thread, event)).is_ok() {
            (self.wake)();
        }
    }
}

fn no_thread(error: &std::io::Error) -> Error {
    Kind::Device.error(format!("cannot start a thread for a stream: {error}"))
}

fn thread_pool(name: &'static str, hardware: &Arc<Hardware>, events: &EventSender) -> Arc<ThreadPool> {
    let hardware = hardware.clone();
    let events = events.clone();
    let new_runner = move || -> Runner {
        let mut executor = Executor::new(hardware.clone());
        Box::new(move |work, stop| executor.run_to_end(work, stop))
    };
    ThreadPool::new(name, new_runner, move |id, result| events.send(None, EngineEvent::Ended(id, result)))
}

pub struct Engine {
    hardware: Arc<Hardware>,
    inline: Executor,
    /// It runs at the next poll.
    batch: Batch,
    threads: BTreeMap<StreamId, StreamThread>,
    /// For peers' one-sided writes.
    inbound: Arc<ThreadPool>,
    /// For letting go of dead peers, which may wait for the whole device.
    unmapping: Arc<ThreadPool>,
    /// The stream of each piece of work in those two, and how many pieces each stream has there.
    shared: HashMap<WorkId, StreamId>,
    shared_counts: BTreeMap<StreamId, usize>,
    /// The flag of each piece of work in a thread.
    aborted: HashMap<WorkId, Arc<AtomicBool>>,
    finished: VecDeque<(WorkId, Result<Output>)>,
    events: EventSender,
    receiver: mpsc::Receiver<(Option<StreamId>, EngineEvent)>,
    /// The halves that have been posted and have not ended.
    halves: usize,
    /// The sources whose paths have been told, with the transport and the source's kind of memory.
    reported: BTreeSet<(WorkerId, TransportId, Memory)>,
    server: tokio::task::AbortHandle,
}

/// The driver's process may go on to another run, and the server and the shared threads would keep the pools.
impl Drop for Engine {
    fn drop(&mut self) {
        self.server.abort();
        self.inbound.close();
        self.unmapping.close();
    }
}

impl Engine {
    /// `wake` is called, from any thread, when [`Self::poll`] has something new.
    pub fn open(setup: &Setup<'_>, wake: Arc<dyn Fn() + Send + Sync>) -> Result<Self> {
        let devices =
            setup.pools.iter().map(|pool| Ok((pool.memory, pool.open()?))).collect::<Result<BTreeMap<_, _>>>()?;
        let &Setup { run, worker, network, has_spare_cores, ref placement, .. } = setup;
        let own = setup.pools[0].memory;
        let (sender, receiver) = mpsc::channel();
        let events = EventSender { sender, wake };
        let no_socket = |error| ulimit::failed("cannot open a socket for its peers", &error);
        RPC.start().map_err(no_socket)?;
        let failures = events.clone();
        on_run_failure(move |error| failures.send(None, EngineEvent::Failed(error.about(worker))));
        let nics = if placement.fabric.spans_hosts() { &placement.site(worker).nics[..] } else { &[] };
        let open = |(id, it): (u8, &&Registration)| {
            let events = events.clone();
            let context = TransportContext {
                rpc: RpcEndpoint { run, worker, transport: it.name, network },
                devices: devices.clone(),
                placement: placement.clone(),
                nics: nics.into(),
                report_path: Arc::new(move |peer, path| {
                    events.send(None, EngineEvent::Path(TransportId(id), peer, path))
                }),
            };
            it.reach.suits(own).then(|| match it.open {
                Open::OneSided(open) => Opened::OneSided(open(context)),
                Open::TwoSided(open) => Opened::TwoSided(open(context)),
                Open::Plugin(plugin) if it.two_sided => Opened::TwoSided(PluginTransport::open(plugin, context)),
                Open::Plugin(plugin) => Opened::OneSided(PluginTransport::open(plugin, context)),
            })
        };
        let transports = Vec::from_iter((0..).zip(setup.transports).map(open));
        let by_name: HashMap<_, _> = setup.transports.iter().map(|it| it.name).zip(transports.clone()).collect();
        let handler = move |name: &str, request: &RpcRequest| {
            by_name[name].as_ref().expect("a peer asks about a transport that both have").either().respond(request)
        };
        let server = rpc::serve(run, worker, Arc::new(handler)).map_err(no_socket)?;
        let hardware =
            Arc::new(Hardware { worker, own, devices, transports, skips_busy_time: false.into(), has_spare_cores });
        Ok(Self {
            inline: Executor::new(hardware.clone()),
            batch: Batch::default(),
            inbound: thread_pool("inbound", &hardware, &events),
            unmapping: thread_pool("unmap", &hardware, &events),
            shared: HashMap::new(),
            shared_counts: BTreeMap::new(),
            hardware,
            threads: BTreeMap::new(),
            aborted: HashMap::new(),
            finished: VecDeque::new(),
            events,
            receiver,
            halves: 0,
            reported: BTreeSet::new(),
            server,
        })
    }

    pub fn submit(&mut self, stream: StreamId, id: WorkId, work: Work) {
        self.report_path(&work);
        let work = match work {
            Work::Send(transfer) => return self.post(id, Side::Send, transfer),
            Work::Receive(transfer) => return self.post(id, Side::Receive, transfer),
            Work::Collective(communicator, part) => {
                let end = self.end_of_half(id);
                return self.hardware.two_sided(part.transport).post_collective(Collective { communicator, part, end });
            }
            work => work,
        };
        let is_idle =
            self.threads.get(&stream).is_none_or(StreamThread::is_idle) && !self.shared_counts.contains_key(&stream);
        if is_idle && self.is_small(&work) {
            return self.run_small(stream, id, work);
        }
        if let Some(threads) = self.thread_pool(stream) {
            return self.share(&threads, stream, id, work);
        }
        self.push(stream, id, work, None);
    }

    fn run_small(&mut self, stream: StreamId, id: WorkId, work: Work) {
        match work {
            // No other work of these streams can touch a read's bytes while it is under way, so none must follow it.
            Work::Pull(read)
                if Batch::wants(&read) && matches!(stream, StreamId::Transfer(_) | StreamId::Manual(..)) =>
            {
                self.batch.push(id, read);
                if self.batch.is_full() {
                    self.finished.extend(self.batch.run(&self.hardware));
                }
            }
            work => self.finished.push_back((id, self.inline.run(work, &AtomicBool::new(false)))),
        }
    }

    /// Work on a GPU that the card itself holds back until it has run all that `leader` has been given.
    pub fn submit_behind(&mut self, leader: StreamId, stream: StreamId, id: WorkId, work: Work) {
        self.report_path(&work);
        let fence = self.threads.get(&leader).filter(|thread| !thread.is_idle()).map(StreamThread::fence);
        self.push(stream, id, work, fence);
    }

    /// The bytes that each of a few small copy plans gathers from host memory.
    pub fn gather(&mut self, gathers: &[CopyPlan]) -> Result<Box<[u8]>> {
        let stream = self.inline.stream(Memory::Host)?;
        let mut bytes = vec![0; gathers.iter().map(CopyPlan::bytes).sum::<u64>() as usize];
        let mut rest = &mut bytes[..];
        for gather in gathers {
            stream.read(gather, 0, rest.split_off_mut(..gather.bytes() as usize).expect("there is room for all"))?;
        }
        Ok(bytes.into())
    }

    /// The reverse, for a transfer whose bytes have come in a message.
    pub fn scatter(&mut self, transfer: &Transfer, mut bytes: &[u8]) -> Result<()> {
        self.report_path_of(transfer);
        let stream = self.inline.stream(Memory::Host)?;
        for gather in &transfer.copy_plans {
            stream.write(gather, 0, bytes.split_off(..gather.bytes() as usize).expect("both ends have one size"))?;
        }
        Ok(())
    }

    /// The pool's capacity, and the length and the descriptor of the slab that starts at `offset`.
    pub fn export(&self, memory: Memory, offset: u64) -> Result<(u64, u64, OwnedFd)> {
        let device = &self.hardware.devices[&memory];
        device.enter()?;
        device.export(offset).map(|slab| (device.capacity(), slab.len, slab.descriptor))
    }

    /// On this thread, and ahead of all queued work.
    pub fn checksum(&mut self, region: &Region) -> Result<u64> {
        self.hardware.devices[&region.memory].enter()?;
        self.inline.stream(region.memory)?.checksum(&region.gather)
    }

    fn report_path(&mut self, work: &Work) {
        if let Work::Borrow(transfer) | Work::Pull(transfer) | Work::Receive(transfer) = work {
            self.report_path_of(transfer);
        }
    }

    fn report_path_of(&mut self, transfer: &Transfer) {
        let &Transfer { peer, transport, from, .. } = transfer;
        if peer != self.hardware.worker
            && !transfer.copy_plans.is_empty()
            && self.reported.insert((peer, transport, from))
            && let Some(path) = self.hardware.transport(transport).either().path(transfer)
        {
            self.events.send(None, EngineEvent::Path(transport, peer, path));
        }
    }

    fn push(&mut self, stream: StreamId, id: WorkId, work: Work, behind: Option<mpsc::Receiver<Fence>>) {
        let thread = match self.threads.entry(stream) {
            Entry::Occupied(thread) => thread.into_mut(),
            Entry::Vacant(place) => match StreamThread::start(stream, self.hardware.clone(), self.events.clone()) {
                Ok(thread) => place.insert(thread),
                Err(error) => return self.finished.push_back((id, Err(error))),
            },
        };
        thread.push(Job { id, work, aborted: self.aborted.entry(id).or_default().clone(), behind });
    }

    fn thread_pool(&self, stream: StreamId) -> Option<Arc<ThreadPool>> {
        match stream {
            StreamId::Inbound(_) => Some(self.inbound.clone()),
            StreamId::Link(_, transport) if !self.hardware.transport(transport).either().forgets_in_parallel() => {
                Some(self.unmapping.clone())
            }
            _ => None,
        }
    }

    fn share(&mut self, threads: &Arc<ThreadPool>, stream: StreamId, id: WorkId, work: Work) {
        let aborted = Arc::<AtomicBool>::default();
        if let Err(error) = threads.push(stream, id, work, aborted.clone()) {
            return self.finished.push_back((id, Err(error)));
        }
        self.aborted.insert(id, aborted);
        self.shared.insert(id, stream);
        *self.shared_counts.entry(stream).or_default() += 1;
    }

    fn end_shared(&mut self, stream: StreamId, id: WorkId) {
        self.aborted.remove(&id);
        match self.shared_counts.get_mut(&stream) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.shared_counts.remove(&stream),
        }
    }

    fn post(&mut self, id: WorkId, side: Side, transfer: Transfer) {
        if transfer.copy_plans.is_empty() {
            return self.finished.push_back((id, Ok(Output::Nothing)));
        }
        let end = self.end_of_half(id);
        self.hardware.two_sided(transfer.transport).post(Half { side, transfer, end });
    }

    fn end_of_half(&mut self, id: WorkId) -> Box<dyn FnOnce(Result<()>) + Send> {
        self.halves += 1;
        let events = self.events.clone();
        Box::new(move |result| events.send(None, EngineEvent::Ended(id, result.map(|()| Output::Nothing))))
    }

    pub fn close_communicator(&self, communicator: CommunicatorId) {
        for transport in self.hardware.transports.iter().flatten() {
            if let Opened::TwoSided(transport) = transport {
                transport.close_communicator(communicator);
            }
        }
    }

    /// A pull that has not begun, or waits for its peer, ends soon. Bytes that are moving go on to their end.
    pub fn abort(&self, id: WorkId) {
        if let Some(aborted) = self.aborted.get(&id) {
            aborted.store(true, Ordering::Relaxed);
        }
        if self.shared.contains_key(&id) {
            self.inbound.check_aborts();
        }
    }

    /// Each stream's work ends in order, apart from the halves of two-sided transfers and small reads.
    pub fn poll(&mut self) -> Option<EngineEvent> {
        if self.finished.is_empty() && !self.batch.is_empty() {
            self.finished.extend(self.batch.run(&self.hardware));
        }
        if let Some((id, result)) = self.finished.pop_front() {
            return Some(EngineEvent::Ended(id, result));
        }
        let (thread, event) = self.receiver.try_recv().ok()?;
        match (thread, &event) {
            (Some(stream), EngineEvent::Ended(id, _)) => {
                self.aborted.remove(id);
                if self.threads.get_mut(&stream).is_some_and(StreamThread::complete_one) {
                    self.threads.remove(&stream);
                }
            }
            (None, EngineEvent::Ended(id, _)) => match self.shared.remove(id) {
                Some(stream) => self.end_shared(stream, *id),
                None => self.halves -= 1,
            },
            (_, EngineEvent::Path(..) | EngineEvent::Failed(_)) => {}
        }
        Some(event)
    }

    /// Whether any other thread has work, and so wants a core.
    pub fn is_busy(&self) -> bool {
        self.halves > 0 || !self.shared.is_empty() || !self.threads.values().all(StreamThread::is_idle)
    }

    /// Whether the cores move the bytes. A GPU's threads only queue work and watch for its end.
    pub fn copies_with_cores(&self) -> bool {
        self.hardware.own == Memory::Host
    }

    pub fn skip_busy_time(&self) {
        self.hardware.skips_busy_time.store(true, Ordering::Relaxed);
    }

    /// Ends the thread of a stream that will have no more work, once it has drained.
    pub fn close(&mut self, stream: StreamId) {
        if self.threads.get_mut(&stream).is_some_and(StreamThread::close) {
            self.threads.remove(&stream);
        }
    }

    fn is_small(&self, work: &Work) -> bool {
        self.cost(work).is_some_and(|cost| cost <= INLINE_COST)
    }

    /// In bytes. `None` for work that may wait, or is not on host memory.
    fn cost(&self, work: &Work) -> Option<u64> {
        let cost = |bytes: u64, runs: u64| bytes.saturating_add(runs.saturating_mul(RUN_COST));
        let of_plan = |copy_plan: &CopyPlan| cost(copy_plan.bytes(), copy_plan.runs());
        match work {
            Work::Load(..) | Work::Save(..) => None,
            Work::Borrow(transfer) => self.is_linked(transfer).then_some(0),
            // A copy touches each of its bytes twice.
            Work::Evaluate(formulas) if formulas.memory == Memory::Host => {
                Some(cost(formulas.bytes_read / 2, formulas.runs))
            }
            Work::Copy(Memory::Host, copy_plans) => Some(copy_plans.iter().map(of_plan).fold(0, u64::saturating_add)),
            Work::Pull(transfer) if (transfer.from, transfer.to) == (Memory::Host, Memory::Host) => {
                self.is_linked(transfer).then(|| cost(transfer.bytes(), transfer.copy_plans.runs()))
            }
            Work::List(list) => list.iter().try_fold(0, |sum: u64, work| Some(sum.saturating_add(self.cost(work)?))),
            work => work.region().filter(|region| region.memory == Memory::Host).map(|region| of_plan(&region.gather)),
        }
    }

    fn is_linked(&self, transfer: &Transfer) -> bool {
        self.hardware.puller(transfer).is_none_or(|transport| transport.is_linked(transfer))
    }
}
