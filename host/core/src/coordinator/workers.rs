//! The life of each worker: its start, its silences, its loss, and the faults that guests ask for.
//!
//! Silence is only a suspicion: a stalled worker may yet read or write. So its peers give up their transfers
//! and withhold the memory, and only a process that has been reaped counts as lost (rule 4). A lost node's processes
//! cannot be reaped, so their peers are told that they are cut off.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Action, Coordinator};
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::message::{Fault, ToWorker, WorkerSpec, run_over};
use crate::trace::Probe;
use crate::{Error, Kind, Result};

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// After this much silence, a worker's transfers fail.
    pub stall: Duration,
    /// After this much, it is killed.
    pub fence: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { stall: Duration::from_secs(10), fence: Duration::from_secs(30) }
    }
}

/// A worker that is being killed.
#[derive(Debug)]
struct PendingKill {
    cause: String,
    /// A guest asked for it, so it is no surprise.
    asked: bool,
    /// The commands that wait for its end.
    waiters: Vec<(ObjectId, Fault)>,
}

#[derive(Debug, Default)]
pub(super) struct Workers {
    spec: Option<WorkerSpec>,
    /// The latest worker of each index, and the error of its loss.
    places: Vec<(WorkerId, Option<Error>)>,
    started: u16,
    stalled: BTreeMap<WorkerId, Error>,
    frozen: BTreeSet<WorkerId>,
    /// The commands that wait for a worker to answer.
    resuming: BTreeMap<WorkerId, Vec<ObjectId>>,
    pending_kills: BTreeMap<WorkerId, PendingKill>,
    /// The indices whose nodes are lost, so that no worker can start there again.
    on_lost_nodes: BTreeSet<u32>,
}

impl Workers {
    /// Whether a signal or a timeout is still to have an effect.
    pub fn are_changing(&self) -> bool {
        !(self.frozen.is_empty() && self.resuming.is_empty() && self.pending_kills.is_empty())
    }
}

impl Coordinator {
    pub(super) fn start_workers(&mut self, spec: WorkerSpec) {
        if self.is_running() {
            self.workers.spec = Some(spec);
            self.tally.workers = spec.workers;
            for worker in (0..spec.workers).map(WorkerId::new) {
                self.workers.places.push((worker, None));
                self.start(worker);
            }
        }
    }

    fn start(&mut self, worker: WorkerId) {
        self.workers.started += 1;
        self.out.open(worker);
        self.out.actions.push_back(Action::Start(worker, self.workers.spec.expect("the workers have started")));
        for (&peer, error) in &self.workers.stalled {
            self.out.send(worker, ToWorker::Stalled(peer, error.clone()));
        }
    }

    /// The living worker of this index.
    pub(super) fn worker_at(&self, index: u32) -> Result<WorkerId> {
        let (worker, loss) = self.workers.places.get(index as usize).ok_or_else(run_over)?;
        loss.clone().map_or(Ok(*worker), Err)
    }

    /// Starts a worker in the place of one that was lost.
    pub(super) fn restart_worker(&mut self, index: u32) {
        let running = self.is_running() && !self.workers.on_lost_nodes.contains(&index);
        let Some((worker, loss @ Some(_))) = self.workers.places.get_mut(index as usize).filter(|_| running) else {
            return;
        };
        let Some(serial) = self.workers.started.checked_add(1).filter(|&serial| serial < u16::MAX) else {
            *loss = Some(Kind::Limit.error(format!("a run can start at most {} worker processes", u16::MAX - 1)));
            return;
        };
        (*worker, *loss) = (worker.successor(serial), None);
        let worker = *worker;
        self.out.probe(Probe::WorkerRestarted);
        self.start(worker);
    }

    /// The indices of the workers that live and are not about to be lost, in turn from `first` on.
    pub(super) fn usable_indices(&self, first: u32) -> impl Iterator<Item = u32> {
        let Workers { places, on_lost_nodes, pending_kills, .. } = &self.workers;
        let count = places.len() as u32;
        (0..count).map(move |step| (first + step) % count).filter(|index| {
            let (worker, loss) = &places[*index as usize];
            loss.is_none() && !on_lost_nodes.contains(index) && !pending_kills.contains_key(worker)
        })
    }

    /// The indices of the lost workers whose nodes live.
    pub(super) fn restartable_indices(&self) -> impl Iterator<Item = u32> {
        let Workers { places, on_lost_nodes, .. } = &self.workers;
        (0..places.len() as u32).filter(|index| places[*index as usize].1.is_some() && !on_lost_nodes.contains(index))
    }

    /// The worker of this index, which is started again if it was lost. If its node is lost, it is another.
    pub(super) fn worker_in_place_of(&mut self, mut index: u32) -> Result<WorkerId> {
        if self.workers.on_lost_nodes.contains(&index) {
            // Worker 0 is on the coordinator's node.
            index = self.usable_indices(index).next().unwrap_or(0);
        }
        self.restart_worker(index);
        self.worker_at(index)
    }

    pub(super) fn inject_fault(&mut self, by: ActorId, fault: Fault, index: u32, result: ObjectId) {
        match (fault, self.worker_at(index)) {
            (Fault::Kill | Fault::Restart, Ok(worker)) => {
                let cause = format!("{} killed it", self.actors.name(by));
                self.begin_kill(worker, cause, true).waiters.push((result, fault));
            }
            (Fault::Kill | Fault::Restart, Err(loss)) => self.answer_after_loss(index, result, fault, &loss),
            (Fault::Freeze, Ok(worker)) => {
                if self.is_running() && self.workers.frozen.insert(worker) {
                    self.out.actions.push_back(Action::Freeze(worker));
                }
                self.answer(result, Ok(Vec::new()));
            }
            (Fault::Resume, Ok(worker)) => {
                self.workers.frozen.remove(&worker);
                self.workers.resuming.entry(worker).or_default().push(result);
                self.out.actions.push_back(Action::Resume(worker));
                self.ping(worker);
            }
            (Fault::Freeze | Fault::Resume, Err(error)) => self.answer(result, Err(error)),
        }
    }

    fn answer_after_loss(&mut self, index: u32, result: ObjectId, fault: Fault, loss: &Error) {
        if fault == Fault::Restart {
            self.restart_worker(index);
        }
        let failure = self.worker_at(index).err().filter(|_| fault == Fault::Restart);
        self.answer_after(result, failure.map_or(Ok(Vec::new()), Err), loss.clock().clone());
    }

    fn begin_kill(&mut self, worker: WorkerId, cause: String, asked: bool) -> &mut PendingKill {
        self.workers.pending_kills.entry(worker).or_insert_with(|| {
            self.out.actions.push_back(Action::Kill(worker));
            PendingKill { cause, asked, waiters: Vec::new() }
        })
    }

    /// Lets the workers that guests have frozen go on, so that they can drain.
    pub(super) fn resume_frozen(&mut self) {
        self.out.actions.extend(core::mem::take(&mut self.workers.frozen).into_iter().map(Action::Resume));
    }

    /// Asks a worker for a sign of life. It is not counted, because it cannot end the worker's idleness.
    pub fn ping(&mut self, worker: WorkerId) {
        self.out.actions.push_back(Action::Send(worker, ToWorker::Ping));
    }

    /// A worker has left a ping unanswered for this long.
    pub fn handle_silence(&mut self, worker: WorkerId, silence: Duration) {
        if !self.out.is_open(worker) || self.workers.pending_kills.contains_key(&worker) {
            return;
        }
        let Timeouts { stall, fence } = self.timeouts;
        if silence >= fence {
            self.out.probe(Probe::WorkerFenced);
            self.begin_kill(worker, format!("it was silent past --fence-timeout {fence:?}, and was killed"), false);
        } else if silence >= stall && !self.workers.stalled.contains_key(&worker) {
            let error = Kind::Stalled.error(format!("{worker} has been silent past --stall-timeout {stall:?}"));
            self.tally.warn(error.kind(), error.message(), &[]);
            self.out.broadcast(Some(worker), || ToWorker::Stalled(worker, error.clone()));
            self.workers.stalled.insert(worker, error);
            self.relays.stall(worker, &mut self.out);
        }
    }

    pub(super) fn heard_from(&mut self, worker: WorkerId) {
        if self.workers.stalled.remove(&worker).is_some() {
            self.out.probe(Probe::StalledWorkerResumed);
            self.relays.resume(worker);
            self.out.broadcast(Some(worker), || ToWorker::Resumed(worker));
        }
    }

    pub(super) fn ponged(&mut self, worker: WorkerId) {
        for result in self.workers.resuming.remove(&worker).unwrap_or_default() {
            self.answer(result, Ok(Vec::new()));
        }
    }

    /// A worker's process is gone for certain, so it reads and writes nothing more.
    pub fn handle_loss(&mut self, worker: WorkerId, cause: &str) {
        self.lose(worker, cause, ToWorker::Lost);
    }

    /// A node is out of the run, with the workers of these indices. Their processes may live.
    pub fn handle_node_loss(&mut self, indices: impl Iterator<Item = u32> + Clone, cause: &str) {
        self.workers.on_lost_nodes.extend(indices.clone());
        for index in indices {
            let Ok(worker) = self.worker_at(index) else { continue };
            if let Some(kill) = self.workers.pending_kills.get_mut(&worker) {
                kill.cause = cause.into();
            }
            self.lose(worker, cause, ToWorker::CutOff);
        }
    }

    fn lose(&mut self, worker: WorkerId, cause: &str, news: fn(WorkerId, Error) -> ToWorker) {
        if self.is_done() || !self.out.close(worker) {
            return;
        }
        let index = worker.index().expect("the driver is never lost");
        let kill = self.workers.pending_kills.remove(&worker);
        let error = Kind::PeerLost.error(format!("{worker} was lost: {}", kill.as_ref().map_or(cause, |it| &it.cause)));
        let actors = self.actors_on(worker);
        let error = error.after(&self.stop_clock(actors.iter().copied()));
        if kill.as_ref().is_none_or(|kill| !kill.asked) {
            self.tally.warn(error.kind(), error.message(), &[]);
        }
        if let Some(usage) = self.tally.usage.get_mut(&worker) {
            usage.withheld_bytes = 0;
            usage.stranded_bytes = 0;
        }
        self.workers.places[index as usize].1 = Some(error.clone());
        self.workers.stalled.remove(&worker);
        self.workers.frozen.remove(&worker);

        for &actor in &actors {
            self.mark_dying(actor, &error);
        }
        let mut retried = Vec::new();
        for &actor in &actors {
            retried.push((actor, self.take_back_calls(actor, true)));
            self.remove_runner(actor);
        }
        self.lineage.lose(worker);
        let unanswered = self.directory.lose(worker, &error, &mut self.out);
        self.out.broadcast(None, || news(worker, error.clone()));
        self.relays.lose(worker, &mut self.out);
        self.lose_actors(&actors);
        for (actor, calls) in retried {
            self.recover(actor, calls);
        }
        for object in unanswered {
            self.end_call(object);
        }
        self.answer_questions_about(worker);
        for result in self.workers.resuming.remove(&worker).unwrap_or_default() {
            self.answer(result, Err(error.clone()));
        }
        for (result, fault) in kill.into_iter().flat_map(|kill| kill.waiters) {
            self.answer_after_loss(index, result, fault, &error);
        }
        self.follow_directory();
        self.stop_awaiting(worker);
    }
}
