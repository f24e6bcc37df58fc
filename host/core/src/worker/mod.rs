//! Everything that one process knows: its actors, their handles, its pools and the work on its device.
//!
//! The methods that take an [`ActorId`] are the guest's calls. They never block: one that cannot end at once
//! returns an op, and the guest is sent [`Action::Wake`] when the ops that it waits for have ended.
//! The `handle_*` methods take everything else that happens.

mod aborting;
mod allocation;
mod buffers;
mod calling;
mod cancelling;
mod deaths;
mod fetching;
mod handles;
mod idleness;
mod lifecycle;
mod mailbox;
mod making;
mod manual;
mod ops;
mod parking;
mod pool;
mod refs;
mod relaying;
mod reporting;
mod stranding;
mod streams;
mod targets;
mod temporaries;
mod tensors;
mod transfers;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use calling::{SpawnOptions, WorkerOptions};
pub use fetching::FetchOptions;
pub use handles::{Handle, Tensor, Value};
pub use mailbox::RunningCall;
pub use manual::Remote;

use crate::Error;
use crate::fabric::Fabric;
use crate::id::{ActorId, BufferId, IdSource, ObjectId, OpId, WorkId, WorkerId};
use crate::limits::{Limit, Limits, Queues};
use crate::message::peer::ToPeer;
use crate::message::{Address, ToCoordinator, ToWorker, WorkerSpec};
use crate::report::{Report, Usage};
use crate::trace::{Note, Probe};
use crate::work::{Memory, StreamId, TransportId, Work};

#[derive(Clone, Debug)]
pub struct Config {
    pub id: WorkerId,
    /// The driver has none until it starts the workers.
    pub spec: Option<WorkerSpec>,
    /// The number of workers that the user has fixed, whatever the driver asks for.
    pub fixed_workers: Option<u32>,
    /// Each pool's kind and ceiling. The first is the device's own. The driver has none.
    pub pools: Vec<(Memory, u64)>,
    pub fabric: Arc<Fabric>,
    pub limits: Limits,
    pub queues: Queues,
    /// Whether to hand out [`Action::Note`].
    pub traced: bool,
}

#[derive(Debug)]
pub enum Action {
    Send(ToCoordinator),
    /// Open a link to a peer, and give what comes over it to [`Worker::handle_peer_message`].
    OpenLink(WorkerId),
    SendToPeer(WorkerId, ToPeer),
    /// Close any link to a lost peer.
    CloseLink(WorkerId),
    /// Queue work on the device, and report its end to [`Worker::handle_completion`].
    Submit(StreamId, WorkId, Work),
    /// The same, but the device must first have run all that has been submitted on `leader`.
    SubmitBehind {
        leader: StreamId,
        stream: StreamId,
        id: WorkId,
        work: Work,
    },
    /// Run a call in the actor's guest, and report its end to [`Worker::finish_call`] or [`Worker::handle_trap`].
    Enter(ActorId, Handle),
    /// Let the actor's guest go on.
    Wake(ActorId),
    /// Destroy the actor's guest without running it again.
    Destroy(ActorId),
    /// The stream will have no more work than it has.
    Close(StreamId),
    /// The run is ending, so all busy time may be cut short.
    SkipBusyTime,
    /// Cut a transfer short if that can be done. It is still reported, once it touches no memory any more.
    /// A two-sided one is aborted only if its peer is lost, and that peer's `Unmap` follows.
    Abort(WorkId),
    Note(Note),
    Exit,
}

#[derive(Debug)]
pub struct Worker {
    config: Config,
    mint: IdSource,
    actions: VecDeque<Action>,
    stopping: bool,
    idleness: idleness::Idleness,
    actors: BTreeMap<ActorId, lifecycle::Actor>,
    /// Why each dead actor died, which is the answer to every later call.
    dead: BTreeMap<ActorId, Error>,
    /// Those of all workers.
    deaths: deaths::Deaths,
    /// How much device work each dead actor still has.
    draining: BTreeMap<ActorId, u64>,
    slots: lifecycle::Slots,
    calls: BTreeMap<mailbox::CallId, mailbox::Incoming>,
    ops: BTreeMap<OpId, ops::Op>,
    /// The `quiet` ops that wait for each op.
    quiets: BTreeMap<OpId, BTreeSet<OpId>>,
    timers: BTreeSet<(u64, ops::Timer)>,
    refs: BTreeMap<ObjectId, refs::Held>,
    made: BTreeMap<ObjectId, making::Made>,
    fetches: BTreeMap<OpId, fetching::Fetch>,
    parking: parking::Parking,
    relaying: relaying::Relaying,
    /// The workers that are lost or stalled, and the error that their transfers get.
    unreachable: BTreeMap<WorkerId, Error>,
    /// The transports that hold something of a peer.
    linked: BTreeSet<(WorkerId, TransportId)>,
    pools: BTreeMap<Memory, pool::Pool>,
    buffers: BTreeMap<BufferId, buffers::Buffer>,
    /// The buffers that have no uses, and can never return to their pools.
    stranded_buffer_bytes: u64,
    allocator: allocation::Allocator,
    works: BTreeMap<WorkId, streams::Queued>,
    barriers: VecDeque<(WorkId, streams::Barrier)>,
    /// Actors whose mailboxes may be able to move on.
    dirty: Vec<ActorId>,
    manual: manual::Manual,
    usage: Usage,
    usage_sent: Usage,
}

impl Worker {
    pub fn new(config: Config) -> Self {
        Self {
            mint: IdSource::new(config.id),
            actions: VecDeque::new(),
            stopping: false,
            idleness: Default::default(),
            actors: BTreeMap::new(),
            dead: BTreeMap::new(),
            deaths: Default::default(),
            draining: BTreeMap::new(),
            slots: Default::default(),
            calls: BTreeMap::new(),
            ops: BTreeMap::new(),
            quiets: BTreeMap::new(),
            timers: BTreeSet::new(),
            refs: BTreeMap::new(),
            made: BTreeMap::new(),
            fetches: BTreeMap::new(),
            parking: Default::default(),
            relaying: Default::default(),
            unreachable: BTreeMap::new(),
            linked: BTreeSet::new(),
            pools: config.pools.iter().map(|&(memory, limit)| (memory, pool::Pool::new(limit))).collect(),
            buffers: BTreeMap::new(),
            stranded_buffer_bytes: 0,
            allocator: Default::default(),
            works: BTreeMap::new(),
            barriers: VecDeque::new(),
            dirty: Vec::new(),
            manual: Default::default(),
            usage: Usage {
                traffic: alloc::vec![Default::default(); config.fabric.transports.len()],
                ..Usage::default()
            },
            usage_sent: Usage::default(),
            config,
        }
    }

    pub fn id(&self) -> WorkerId {
        self.config.id
    }

    pub fn limits(&self) -> &Limits {
        &self.config.limits
    }

    pub fn fabric(&self) -> &Fabric {
        &self.config.fabric
    }

    /// The worker that an index stands for in a spawn.
    pub fn worker_at(&self, index: u32) -> WorkerId {
        let workers = self.config.spec.map(|spec| spec.workers).or(self.config.fixed_workers);
        WorkerId::new(index % workers.unwrap_or(self.config.limits[Limit::Workers] as u32))
    }

    /// A transport has learnt which way its bytes go.
    pub fn handle_path(&mut self, transport: TransportId, peer: WorkerId, path: crate::path::Path) {
        self.send(ToCoordinator::Report(Report::Path(transport, peer, path)));
    }

    /// The next thing to do. Call it until it returns `None` after every input.
    ///
    /// Waiting calls and allocations move on here and not inside the input that let them, so no method of the
    /// worker is ever entered from within itself.
    pub fn poll_action(&mut self) -> Option<Action> {
        loop {
            match self.actions.pop_front() {
                Some(Action::Enter(actor, _) | Action::Wake(actor)) if !self.actors.contains_key(&actor) => {}
                Some(action) => return Some(action),
                None if let Some(actor) = self.dirty.pop() => self.advance_mailbox(actor),
                None if self.advance_manual() || self.serve_allocation() => {}
                None => return None,
            }
        }
    }

    pub fn handle_message(&mut self, message: ToWorker) {
        if !matches!(message, ToWorker::Ping) {
            self.idleness.note_message();
        }
        match message {
            ToWorker::Call(call, statuses) => self.receive_call(call, statuses),
            ToWorker::Answer { object, outcome, freed } => self.receive_outcome(object, outcome, freed),
            ToWorker::Revoke(object, cause) => self.revoke(object, cause),
            ToWorker::Send(object, passage) => self.send_half(object, passage),
            ToWorker::Receive(transfer) => self.receive_half(transfer),
            ToWorker::Source(transfer, replica) => self.sourced(transfer, replica.as_deref()),
            ToWorker::KeepReplica(transfer) => self.keep(transfer),
            ToWorker::DropReplica(transfer) => _ = self.count_replica_use(transfer, -1),
            ToWorker::Cancel { actor, object, force, cause } => self.cancel_call(actor, object, force, cause),
            ToWorker::Kill(actor, cause) => self.end_actor(actor, cause),
            ToWorker::Deaths(deaths) => deaths.into_iter().for_each(|death| self.deaths.announce(death)),
            ToWorker::Evict(object) => self.evict_object(object),
            ToWorker::OpenLink(peer) => self.actions.push_back(Action::OpenLink(peer)),
            ToWorker::Route { actor, peer, route } => self.routed(actor, peer, route),
            ToWorker::Discard(object) => self.discard(object),
            ToWorker::Flush(full) => self.after_all_work(streams::Barrier::Settled(full)),
            ToWorker::Reclaimed => self.after_all_work(streams::Barrier::Reclaimed),
            ToWorker::Lost(peer, cause) => self.lose_peer(peer, cause),
            ToWorker::CutOff(peer, cause) => {
                self.strand_targets(peer, &cause);
                self.lose_peer(peer, cause);
            }
            ToWorker::Stalled(peer, cause) => {
                self.stall_streams(peer, &cause);
                self.suspect_peer(peer, cause, Probe::PeerStalledInFlight);
            }
            ToWorker::Resumed(peer) => drop(self.unreachable.remove(&peer)),
            ToWorker::Ping => self.send(ToCoordinator::Pong),
            ToWorker::Stop { explain } => {
                self.take_stock(explain);
                self.stopping = true;
                self.actions.push_back(Action::SkipBusyTime);
                while let Some(&actor) = self.actors.keys().next() {
                    self.end_actor(actor, crate::message::run_over());
                }
                self.after_all_work(streams::Barrier::Stopped);
            }
            ToWorker::Exit => self.actions.push_back(Action::Exit),
        }
    }

    /// The tables that are not empty. After a run's end, none should be.
    pub fn leftovers(&self) -> impl Iterator<Item = (&'static str, usize)> + use<> {
        [
            ("calls", self.calls.len()),
            ("ops", self.ops.len() + self.quiets.len()),
            ("timers", self.timers.len()),
            ("refs", self.refs.len()),
            ("objects", self.made.len()),
            ("fetches", self.fetches.len() + self.parking.len() + self.relaying.leftovers()),
            ("buffers", self.buffers.len()),
            ("pieces of work", self.works.len()),
            ("draining actors", self.draining.len()),
            ("things of the manual level", self.manual.leftovers()),
        ]
        .into_iter()
        .filter(|table| table.1 > 0)
    }

    fn send(&mut self, message: ToCoordinator) {
        self.actions.push_back(Action::Send(message));
    }

    fn note(&mut self, note: impl FnOnce(&Self) -> Note) {
        if self.config.traced {
            self.actions.push_back(Action::Note(note(self)));
        }
    }

    fn probe(&mut self, probe: Probe) {
        self.note(|_| Note::Probe(probe));
    }

    fn actor(&self, actor: ActorId) -> &lifecycle::Actor {
        self.actors.get(&actor).expect("a dismissed guest does not run")
    }

    fn actor_mut(&mut self, actor: ActorId) -> &mut lifecycle::Actor {
        self.actors.get_mut(&actor).expect("a dismissed guest does not run")
    }

    pub fn address(&self, actor: ActorId) -> &Address {
        &self.actor(actor).address
    }
}
