//! Node 0 during a run: it relays between the coordinator and the other nodes.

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

use super::Meeting;
use super::door::{Door, Event};
use super::line::Line;
use super::protocol::{Applicant, ToLeader, ToNode, Verdict};
use super::rendezvous::Posted;
use crate::bell::Bell;
use crate::clock::{Minutes, monotonic};

/// As long as a worker on this node gets to stop.
const FREEZING: Duration = Duration::from_secs(1);

pub(super) struct Member {
    pub name: String,
    pub process: u32,
    pub line: Line,
    pub listen_address: SocketAddr,
    /// The address at which it has reached node 0.
    pub near: IpAddr,
}

impl Member {
    /// How its connection has ended, if it has.
    pub fn loss(&self) -> Option<Loss> {
        let is_silent = self.line.end.as_ref()?.kind() == io::ErrorKind::TimedOut;
        Some(if is_silent { Loss::Silent } else { Loss::Disconnected })
    }
}

/// Node 0 of a cluster.
pub struct Leader {
    pub(super) meeting: Meeting,
    pub(super) own: Applicant,
    pub(super) door: Door,
    pub(super) address: SocketAddr,
    pub(super) secret: Secret,
    pub(super) posted: Option<Posted>,
    /// The ranks and processes that have asked to join, or `None` once no more are waited for.
    pub(super) come: Option<BTreeSet<(u32, u32)>>,
    /// The nodes that are in the run, and the evicted ones that have yet to leave.
    pub(super) members: BTreeMap<u32, Member>,
    /// What messages call each node that has been admitted, even one that has left since.
    pub(super) names: BTreeMap<u32, String>,
    pub(super) membership: Membership,
    pub(super) heard: VecDeque<News>,
    /// The node of each worker that has not been reaped.
    pub(super) workers: BTreeMap<WorkerId, u32>,
    pub(super) network: Option<Network>,
}

#[allow(clippy::large_enum_variant, reason = "the largest is the commonest")]
pub(crate) enum News {
    Said(WorkerId, ToCoordinator),
    NotStarted(WorkerId, Error),
    Ended(WorkerId, String),
    NodeLost(u32, String),
    Interrupted,
    Failed(Error),
}

impl Leader {
    /// What this node's workers are to know.
    pub(crate) fn network(&mut self) -> Network {
        self.network.take().expect("the nodes have been prepared")
    }

    pub(crate) fn begin(&mut self, bell: Bell, minutes: Minutes) {
        self.door.alarm.set(bell);
        let begin = ToNode::Begin(minutes.wanted, minutes.elapsed());
        for member in self.members.values_mut() {
            member.line.send_now(&begin);
        }
    }

    pub(crate) fn start(&mut self, node: u32, worker: WorkerId, spec: WorkerSpec) {
        match self.cause_of_loss(node) {
            Some(cause) => self.heard.push_back(News::NodeLost(node, cause)),
            None => drop(self.workers.insert(worker, node)),
        }
        self.order(worker, ToNode::Start(worker, spec));
        self.door.alarm.ring();
    }

    fn order(&mut self, worker: WorkerId, order: ToNode) {
        if let Some(member) = self.workers.get(&worker).and_then(|node| self.members.get_mut(node)) {
            member.line.send(&order);
        }
    }

    pub(crate) fn pass(&mut self, worker: WorkerId, message: ToWorker) {
        self.order(worker, ToNode::Pass(worker, message));
    }

    pub(crate) fn kill(&mut self, worker: WorkerId) {
        self.order(worker, ToNode::Kill(worker));
    }

    pub(crate) fn resume(&mut self, worker: WorkerId) {
        self.order(worker, ToNode::Resume(worker));
    }

    /// Returns once the worker has stopped, unless its node is slow to say so.
    pub(crate) fn freeze(&mut self, worker: WorkerId) {
        self.order(worker, ToNode::Freeze(worker));
        self.flush();
        let start = Instant::now();
        while self.workers.contains_key(&worker) && !self.fill() && start.elapsed() < FREEZING {
            self.door.alarm.wait(FREEZING.saturating_sub(start.elapsed()));
        }
        self.door.alarm.ring();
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
            member.line.flush();
        }
    }

    pub(crate) fn next(&mut self) -> Option<News> {
        self.heard.pop_front()
    }

    /// Takes in what has arrived. Returns whether a node has answered a `Freeze`.
    pub(crate) fn fill(&mut self) -> bool {
        let mut frozen = false;
        for (&node, member) in &mut self.members {
            if !self.membership.is_member(node) {
                continue;
            }
            member.line.fill();
            while let Some(message) = member.line.receive() {
                match message {
                    ToLeader::Pass(worker, message) => self.heard.push_back(News::Said(worker, message)),
                    ToLeader::NotStarted(worker, error) => {
                        self.workers.remove(&worker);
                        self.heard.push_back(News::NotStarted(worker, error.about(&member.name)));
                    }
                    ToLeader::Ended(worker, cause) => {
                        self.workers.remove(&worker);
                        self.heard.push_back(News::Ended(worker, cause));
                    }
                    ToLeader::Frozen => frozen = true,
                    ToLeader::Unreachable(other) => self.membership.handle_unreachable(node, other, monotonic()),
                    ToLeader::Interrupted => self.heard.push_back(News::Interrupted),
                    ToLeader::Failed(error) => self.heard.push_back(News::Failed(error)),
                    ToLeader::Offer(..) | ToLeader::Ready(_) | ToLeader::Hashes(_) => {}
                }
            }
            if let Some(loss) = member.loss() {
                self.membership.remove(node, loss);
            }
        }
        while let Ok(event) = self.door.events.1.try_recv() {
            match event {
                Event::Unreachable(other) => self.membership.handle_unreachable(0, other, monotonic()),
                Event::Applied(applicant, channel) => {
                    let message = format!("the run has begun, and {} cannot join it any more", applicant.name());
                    self.turn_away(channel, Verdict { code: 3, message: Some(message) });
                }
                Event::Failed(error) => self.heard.push_back(News::Failed(error)),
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
        Some(self.membership.loss(node)?.describe(&self.names[&node], self.meeting.timeouts))
    }

    /// Tells the coordinator of each node that is out of the run, and the node itself if it is still connected.
    fn carry_out_losses(&mut self) {
        while let Some((node, loss)) = self.membership.poll_loss() {
            let cause = loss.describe(&self.names[&node], self.meeting.timeouts);
            self.members.retain(|&rank, member| rank != node || member.line.end.is_none());
            if let Some(member) = self.members.get_mut(&node) {
                let message = Some(format!("this node was evicted: {cause}"));
                member.line.send_now(&ToNode::Destroy(Verdict { code: 3, message }));
            }
            self.workers.retain(|_, home| *home != node);
            self.heard.push_back(News::NodeLost(node, cause));
            self.door.alarm.ring();
        }
    }
}
