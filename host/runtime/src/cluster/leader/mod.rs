//! Node 0 during a run: it relays between the coordinator and the other nodes.

mod admission;
mod prepare;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use rdt_core::Error;
use rdt_core::cluster::{Loss, Membership};
use rdt_core::id::WorkerId;
use rdt_core::message::{ToCoordinator, ToWorker, WorkerSpec};
use rdt_transport::network::Network;
use rdt_transport::secure::Secret;

use super::ClusterConfig;
use super::connection::Connection;
use super::listener::{Event, Listener};
use super::protocol::{JobExit, JoinRequest, ToFollower, ToLeader};
use super::rendezvous::JoinFile;
use crate::clock::{TraceClock, monotonic};
use crate::ipc::waker::Waker;
use crate::supervisor::WorkerExit;

/// As long as a worker on this node gets to stop.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Member {
    pub name: String,
    pub process: u32,
    pub connection: Connection,
    pub listen_address: SocketAddr,
    /// The address at which it has reached node 0.
    pub near: IpAddr,
}

impl Member {
    /// How its connection has ended, if it has.
    pub fn loss(&self) -> Option<Loss> {
        let is_silent = self.connection.end.as_ref()?.kind() == io::ErrorKind::TimedOut;
        Some(if is_silent { Loss::Silent } else { Loss::Disconnected })
    }
}

/// Node 0 of a cluster.
pub struct Leader {
    pub(super) cluster: ClusterConfig,
    pub(super) own: JoinRequest,
    pub(super) listener: Listener,
    pub(super) address: SocketAddr,
    pub(super) secret: Secret,
    pub(super) join_file: Option<JoinFile>,
    /// The ranks and processes that have asked to join, or `None` once no more are waited for.
    pub(super) arrived: Option<BTreeSet<(u32, u32)>>,
    /// The nodes that are in the run, and the evicted ones that have yet to leave.
    pub(super) members: BTreeMap<u32, Member>,
    /// What messages call each node that has been admitted, even one that has left since.
    pub(super) names: BTreeMap<u32, String>,
    pub(super) membership: Membership,
    pub(super) events: VecDeque<ClusterEvent>,
    /// The node of each worker that has not been reaped.
    pub(super) workers: BTreeMap<WorkerId, u32>,
    pub(super) network: Option<Network>,
}

#[allow(clippy::large_enum_variant, reason = "the largest is the commonest")]
pub(crate) enum ClusterEvent {
    Message(WorkerId, ToCoordinator),
    NotStarted(WorkerId, Error),
    Ended(WorkerId, WorkerExit),
    NodeLost(u32, String),
    Interrupted,
    Failed(Error),
}

impl Leader {
    /// What this node's workers are to know.
    pub(crate) fn network(&mut self) -> Network {
        self.network.take().expect("the nodes have been prepared")
    }

    pub(crate) fn begin(&mut self, waker: Waker, trace_clock: TraceClock) {
        self.listener.waker.set(waker);
        let begin = ToFollower::Begin(trace_clock.wanted, trace_clock.elapsed());
        for member in self.members.values_mut() {
            member.connection.send_now(&begin);
        }
    }

    pub(crate) fn start(&mut self, node: u32, worker: WorkerId, spec: WorkerSpec) {
        match self.cause_of_loss(node) {
            Some(cause) => self.events.push_back(ClusterEvent::NodeLost(node, cause)),
            None => drop(self.workers.insert(worker, node)),
        }
        self.send_for_worker(worker, ToFollower::Start(worker, spec));
        self.listener.waker.wake();
    }

    fn send_for_worker(&mut self, worker: WorkerId, message: ToFollower) {
        if let Some(member) = self.workers.get(&worker).and_then(|node| self.members.get_mut(node)) {
            member.connection.send(&message);
        }
    }

    pub(crate) fn send(&mut self, worker: WorkerId, message: ToWorker) {
        self.send_for_worker(worker, ToFollower::Relay(worker, message));
    }

    pub(crate) fn kill(&mut self, worker: WorkerId) {
        self.send_for_worker(worker, ToFollower::Kill(worker));
    }

    pub(crate) fn resume(&mut self, worker: WorkerId) {
        self.send_for_worker(worker, ToFollower::Resume(worker));
    }

    /// Returns once the worker has stopped, unless its node is slow to say so.
    pub(crate) fn freeze(&mut self, worker: WorkerId) {
        self.send_for_worker(worker, ToFollower::Freeze(worker));
        self.flush();
        let start = Instant::now();
        while self.workers.contains_key(&worker) && !self.fill() && start.elapsed() < FREEZE_TIMEOUT {
            self.listener.waker.wait(FREEZE_TIMEOUT.saturating_sub(start.elapsed()));
        }
        self.listener.waker.wake();
    }

    pub(crate) fn kill_all(&mut self) {
        for worker in Vec::from_iter(self.workers.keys().copied()) {
            self.kill(worker);
        }
    }

    /// Gives up on the nodes that still have workers.
    pub(crate) fn abandon_all(&mut self) {
        for node in BTreeSet::from_iter(self.workers.values().copied()) {
            self.membership.remove(node, Loss::SlowToStop);
        }
        self.carry_out_losses();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub(crate) fn flush(&mut self) {
        for member in self.members.values_mut() {
            member.connection.flush();
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<ClusterEvent> {
        self.events.pop_front()
    }

    /// Takes in what has arrived. Returns whether a node has answered a `Freeze`.
    pub(crate) fn fill(&mut self) -> bool {
        let mut frozen = false;
        for (&node, member) in &mut self.members {
            if !self.membership.is_member(node) {
                continue;
            }
            member.connection.fill();
            while let Some(message) = member.connection.receive() {
                match message {
                    ToLeader::Relay(worker, message) => self.events.push_back(ClusterEvent::Message(worker, message)),
                    ToLeader::NotStarted(worker, error) => {
                        self.workers.remove(&worker);
                        self.events.push_back(ClusterEvent::NotStarted(worker, error.about(&member.name)));
                    }
                    ToLeader::Ended(worker, cause) => {
                        self.workers.remove(&worker);
                        self.events.push_back(ClusterEvent::Ended(worker, cause));
                    }
                    ToLeader::Frozen => frozen = true,
                    ToLeader::Unreachable(other) => self.membership.handle_unreachable(node, other, monotonic()),
                    ToLeader::Interrupted => self.events.push_back(ClusterEvent::Interrupted),
                    ToLeader::Failed(error) => self.events.push_back(ClusterEvent::Failed(error)),
                    ToLeader::Offer(..) | ToLeader::Ready(_) | ToLeader::Hashes(_) => {}
                }
            }
            if let Some(loss) = member.loss() {
                self.membership.remove(node, loss);
            }
        }
        while let Ok(event) = self.listener.events.try_recv() {
            match event {
                Event::Unreachable(other) => self.membership.handle_unreachable(0, other, monotonic()),
                Event::JoinRequested(request, channel) => {
                    let message = format!("the run has begun, and {} cannot join it any more", request.name());
                    self.reject(channel, JobExit::excluded(message));
                }
                Event::Failed(error) => self.events.push_back(ClusterEvent::Failed(error)),
                Event::Refused => {}
            }
        }
        self.membership.handle_time(monotonic());
        self.carry_out_losses();
        frozen
    }

    /// When a node may next be evicted.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.membership.next_deadline()
    }

    pub(super) fn cause_of_loss(&self, node: u32) -> Option<String> {
        Some(self.membership.loss(node)?.describe(&self.names[&node], self.cluster.timeouts))
    }

    /// Tells the coordinator of each node that is out of the run, and the node itself if it is still connected.
    fn carry_out_losses(&mut self) {
        while let Some((node, loss)) = self.membership.poll_loss() {
            let cause = loss.describe(&self.names[&node], self.cluster.timeouts);
            self.members.retain(|&rank, member| rank != node || member.connection.end.is_none());
            if let Some(member) = self.members.get_mut(&node) {
                let message = format!("this node was evicted: {cause}");
                member.connection.send_now(&ToFollower::Exit(JobExit::excluded(message)));
            }
            self.workers.retain(|_, home| *home != node);
            self.events.push_back(ClusterEvent::NodeLost(node, cause));
            self.listener.waker.wake();
        }
    }
}
