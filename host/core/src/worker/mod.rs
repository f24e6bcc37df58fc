//! Everything that one process knows: its actors, their handles, its pools and the work on its device.
//!
//! The methods that take an [`ActorId`] are the guest's calls. They never block: one that cannot end at once
//! returns an op, and the guest is sent [`Action::Wake`] when the ops that it waits for have ended.
//! The `handle_*` methods take everything else that happens.
//!
//! - `state` has the parts of a worker. Each owns its tables, and knows neither the worker nor the other parts.
//! - `flows` takes each call, message and completion through the parts that it concerns.
//! - `manual` is the manual level, with both its state and its flows.
//!
//! `docs/internals/architecture.md` follows one transfer through them, and lists the rules that comments cite by number.

mod action;
mod context;
mod flows;
mod manual;
mod sometimes;
mod state;
mod value;

use alloc::sync::Arc;
use alloc::vec::Vec;

pub use action::Action;
use context::Context;
pub use flows::{CallOptions, Callee, CollectiveCall, FetchOptions, LaunchedView, SpawnOptions, WorkerOptions};
use manual::Manual;
pub use manual::Remote;
use state::actors::Actors;
use state::call_queues::Calls;
use state::deaths::Deaths;
use state::fetches::Fetches;
use state::groups::{Failure, Groups};
use state::idleness::Idleness;
use state::launches::Launches;
use state::ops::Ops;
pub use state::ops::{OpList, Positions};
use state::parking::Parking;
use state::peers::Peers;
use state::plans::Plans;
use state::pools::Pools;
pub use state::pools::{Change, ClaimKey};
use state::store::Store;
use state::streams::{Barrier, Streams};
use state::transfers::Transfers;
use state::wait_reports::WaitReports;
pub use value::{Handle, OpenedCall, RunningCall, Tensor, Value};

use crate::fabric::Fabric;
use crate::id::{ActorId, WorkerId};
use crate::limits::{Limit, Limits, Queues};
use crate::message::{Address, CommitId, ToCoordinator, ToWorker, WorkerSpec};
use crate::trace::Probe;
use crate::work::Memory;

#[derive(Clone, Debug)]
pub struct Config {
    pub id: WorkerId,
    /// The driver has none until it starts the workers.
    pub spec: Option<WorkerSpec>,
    /// The number of workers that the user has fixed, whatever the driver asks for.
    pub fixed_workers: Option<u32>,
    /// Each pool's kind and ceiling. The first is the device's own. The driver has only host memory.
    pub pools: Vec<(Memory, u64)>,
    pub fabric: Arc<Fabric>,
    pub limits: Limits,
    pub queues: Queues,
    /// The simulator's fault: each actor's manual sends, receives and launches run one at a time, as on a full GPU.
    pub has_full_device: bool,
    /// Whether to hand out [`Action::Note`].
    pub traced: bool,
}

#[derive(Debug)]
pub struct Worker {
    config: Config,
    cx: Context,
    actors: Actors,
    calls: Calls,
    ops: Ops,
    store: Store,
    fetches: Fetches,
    parking: Parking,
    groups: Groups,
    plans: Plans,
    launches: Launches,
    transfers: Transfers,
    pools: Pools,
    streams: Streams,
    deaths: Deaths,
    peers: Peers,
    idleness: Idleness,
    wait_reports: WaitReports,
    manual: Manual,
}

impl Worker {
    pub fn new(config: Config) -> Self {
        Self {
            cx: Context::new(&config),
            actors: Actors::default(),
            calls: Calls::default(),
            ops: Ops::default(),
            store: Store::default(),
            fetches: Fetches::default(),
            parking: Parking::default(),
            groups: Groups::default(),
            plans: Plans::default(),
            launches: Launches::default(),
            transfers: Transfers::new(config.id, config.fabric.clone()),
            pools: Pools::new(config.id, &config.pools),
            streams: Streams::default(),
            deaths: Deaths::default(),
            peers: Peers::default(),
            idleness: Idleness::default(),
            wait_reports: WaitReports::default(),
            manual: Manual::default(),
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

    pub fn address(&self, actor: ActorId) -> &Address {
        self.actors.address(actor)
    }

    pub fn is_alive(&self, actor: ActorId) -> bool {
        self.actors.is_alive(actor)
    }

    /// The worker that an index stands for in a spawn.
    pub fn worker_at(&self, index: u32) -> WorkerId {
        let workers = self.config.spec.map(|spec| spec.workers).or(self.config.fixed_workers);
        WorkerId::new(index % workers.unwrap_or(self.config.limits[Limit::Workers] as u32))
    }

    /// The next thing to do. Call it until it returns `None` after every input.
    ///
    /// Waiting calls and allocations move on here and not inside the input that let them, so no method of the
    /// worker is ever entered from within itself.
    pub fn poll_action(&mut self) -> Option<Action> {
        loop {
            if let Some(action) = self.cx.pop() {
                let is_for_the_dead =
                    matches!(action, Action::Enter(actor, _) | Action::Wake(actor) if !self.actors.is_alive(actor));
                if !is_for_the_dead {
                    return Some(action);
                }
            } else if let Some(actor) = self.calls.next_dirty() {
                self.advance_mailbox(actor);
            } else if !self.resume_launch() && !self.advance_manual() && !self.serve_allocation() {
                return None;
            }
        }
    }

    pub fn handle_message(&mut self, message: ToWorker) {
        if !matches!(message, ToWorker::Ping) {
            self.idleness.note_message();
        }
        match message {
            ToWorker::Call(call, statuses) => self.receive_call(call, statuses),
            ToWorker::Cancel { actor, object, force, cause } => self.cancel_call(actor, object, force, cause),
            ToWorker::Kill(actor, cause) => self.end_actor(actor, cause),
            ToWorker::Deaths(deaths) => self.deaths.announce(deaths),

            ToWorker::Answer { object, outcome, freed } => self.receive_outcome(object, outcome, freed),
            ToWorker::Successor(object, fetch, successor) => self.take_successor(object, fetch, successor),
            ToWorker::Retire(runner) => self.retire_runner(runner),
            ToWorker::Confirm => self.cx.send(ToCoordinator::Confirmed),
            ToWorker::Revoke(object, cause) => self.store.revoke(object, cause, &mut self.cx),
            ToWorker::Discard(object) => self.discard(object),
            ToWorker::Evict(object) => self.evict_object(object),

            ToWorker::Send(source, transfer) => self.start_send(source, transfer),
            ToWorker::Receive(transfer) => self.start_receive(transfer),
            ToWorker::Source(transfer, replica) => self.take_source(transfer, replica.as_deref()),
            ToWorker::KeepReplica(transfer) => self.transfers.keep_replica(transfer),
            ToWorker::DropReplica(transfer) => self.release_replica(transfer),

            ToWorker::Joined { actor, group, rank, size } => self.join_group(actor, group, rank, size),
            ToWorker::Committed(CommitId::Plan(plan), outcome) => self.end_commit(plan, outcome),
            ToWorker::Committed(CommitId::Call(launch), outcome) => self.end_compiling(launch, outcome),
            ToWorker::AskForSide(launch) => self.ask_for_side(launch),
            ToWorker::Nccl(launch, step, order) => self.follow_nccl_order(launch, step, order),
            ToWorker::CloseCommunicator(communicator) => self.cx.push(Action::CloseCommunicator(communicator)),
            ToWorker::NeedScratch(request) => self.request_scratch(request),
            ToWorker::GroupFailed { actor, group, rank, cause } => {
                self.fail_group(actor, group, Failure { rank: Some(rank), cause });
            }
            ToWorker::OrderDirectly(peer) => self.transfers.order_directly(peer),

            ToWorker::Flush(full) => self.after_all_work(Barrier::Flushed(full)),
            ToWorker::Reclaimed => self.after_all_work(Barrier::Reclaimed),

            ToWorker::OpenLink(peer) => self.cx.push(Action::OpenLink(peer)),
            ToWorker::Route { actor, peer, route } => self.receive_route(actor, peer, route),
            ToWorker::Lost(peer, cause) => self.lose_peer(peer, cause),
            ToWorker::CutOff(peer, cause) => {
                self.strand_targets(peer, &cause);
                self.lose_peer(peer, cause);
            }
            ToWorker::Stalled(peer, cause) => {
                self.stall_streams(peer, &cause);
                self.suspect_peer(peer, cause, Probe::PeerStalledInFlight);
            }
            ToWorker::Resumed(peer) => self.peers.resume(peer),

            ToWorker::Ping => self.cx.send(ToCoordinator::Pong),
            ToWorker::Survey => self.answer_survey(),
            ToWorker::Stop { explain } => self.stop(explain),
            ToWorker::Exit => self.cx.push(Action::Exit),
        }
    }

    /// The tables that are not empty. After a run's end, none should be.
    pub fn leftovers(&self) -> impl Iterator<Item = (&'static str, usize)> + use<> {
        [
            ("calls", self.calls.len()),
            ("ops", self.ops.len()),
            ("timers", self.ops.timer_count()),
            ("refs", self.store.ref_count()),
            ("objects", self.store.object_count()),
            ("fetches", self.fetches.len() + self.parking.len()),
            ("groups", self.groups.len()),
            ("plans", self.plans.len()),
            ("launches", self.launches.len()),
            ("transfers", self.transfers.len()),
            ("buffers", self.pools.buffer_count()),
            ("pieces of work", self.streams.work_count()),
            ("draining actors", self.streams.draining_count()),
            ("things of the manual level", self.manual.leftovers()),
        ]
        .into_iter()
        .filter(|table| table.1 > 0)
    }
}
