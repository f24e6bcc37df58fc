//! Node 0 before a run and after it: it admits the other nodes, and tells them how the job has ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rdt_core::cluster::{Lease, Membership, Role};
use rdt_core::{Kind, Result, refuse};
use rdt_transport::secure::{Channel, Secret};
use serde::de::DeserializeOwned;

use super::{Leader, Member};
use crate::clock::monotonic;
use crate::cluster::addresses;
use crate::cluster::connection::Connection;
use crate::cluster::listener::{Event, Listener};
use crate::cluster::protocol::{Admission, JobExit, JoinRequest, ToFollower, ToLeader};
use crate::cluster::rendezvous::{self, JoinInfo};
use crate::cluster::{ClusterConfig, Rendezvous, failed, interrupted};
use crate::stop::StopListener;

/// After this long, node 0 says whom it waits for.
const NOTE_AFTER: Duration = Duration::from_secs(10);
/// How long a job that has failed at its start waits for more nodes, to tell them why.
const LATE_NODE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long nodes get to disconnect.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAMED: usize = 20;

impl Leader {
    pub fn open(cluster: ClusterConfig) -> Result<Self> {
        let listener = Listener::new()?;
        let own = JoinRequest::of(&cluster).map_err(failed("read this binary"))?;
        let (secret, (loopback, port)) = match &cluster.rendezvous {
            Rendezvous::Shared(_) => (Secret::random(), (None, 0)),
            Rendezvous::Given { coordinator, secret_file } => {
                (rendezvous::secret_in(secret_file)?, rendezvous::parts(coordinator)?)
            }
        };
        let address = listener.open((addresses::own_address(&cluster, loopback)?, port).into(), secret, &cluster)?;
        let join_file = if let Rendezvous::Shared(path) = &cluster.rendezvous {
            let mut hosts = vec![address.ip()];
            if address.ip().is_unspecified() {
                hosts = addresses::interfaces()?.into_iter().map(|interface| interface.1).collect();
                hosts.truncate(hosts.iter().position(|host| host.is_loopback()).unwrap_or(usize::MAX).max(1));
            }
            let addresses = hosts.into_iter().map(|host| (host, address.port()).into()).collect();
            Some(JoinInfo { addresses, secret }.publish(path)?)
        } else {
            None
        };
        Ok(Self {
            membership: Membership::new(cluster.nodes, cluster.timeouts),
            cluster,
            own,
            listener,
            address,
            secret,
            join_file,
            arrived: Some(BTreeSet::new()),
            members: BTreeMap::new(),
            names: BTreeMap::new(),
            events: VecDeque::new(),
            workers: BTreeMap::new(),
            network: None,
        })
    }

    /// Waits for all the other nodes, and returns what each offers.
    pub fn wait_for_nodes<T: DeserializeOwned>(
        &mut self,
        stop: &StopListener<'_>,
        note: &dyn Fn(&str),
    ) -> Result<Vec<T>> {
        stop.wake_by(self.listener.waker.current());
        let start = Instant::now();
        let mut offers = BTreeMap::new();
        let mut refusals = 0u64;
        let mut noted = false;
        loop {
            while let Ok(event) = self.listener.events.try_recv() {
                match event {
                    Event::JoinRequested(request, channel) => {
                        offers.remove(&request.rank);
                        self.admit(request, channel)?;
                    }
                    Event::Refused => refusals += 1,
                    Event::Unreachable(_) => {}
                    Event::Failed(error) => return Err(error),
                }
            }
            for (&rank, Member { connection, listen_address, name, .. }) in &mut self.members {
                connection.fill();
                while let Some(message) = connection.receive() {
                    let (address, offer) = match message {
                        ToLeader::Offer(address, offer) => (address, offer),
                        ToLeader::Failed(error) => return Err(error),
                        _ => return Err(interrupted()),
                    };
                    listen_address.set_port(address.port());
                    if !address.ip().is_unspecified() && !address.ip().is_loopback() {
                        listen_address.set_ip(address.ip());
                    }
                    offers.insert(rank, offer.map_err(|error| error.about(&name))?);
                }
            }
            // A launcher may start it again.
            self.members.retain(|_, member| member.connection.end.is_none());
            offers.retain(|rank, _| self.members.contains_key(rank));

            let missing = BTreeSet::from_iter((1..self.cluster.nodes).filter(|rank| !offers.contains_key(rank)));
            if missing.is_empty() {
                self.join_file = None;
                let decoded = |offer: &Vec<u8>| postcard::from_bytes(offer).expect("both ends are the same binary");
                return Ok(offers.values().map(decoded).collect());
            }
            let waited = start.elapsed();
            let limit = self.cluster.join_timeout;
            if stop.requests() > 0 {
                return Err(interrupted());
            } else if waited >= limit {
                self.arrived = None;
                let hint = match refusals {
                    0 => "to run on this machine alone, give --nodes 1",
                    _ => "a caller was turned away because it had another secret",
                };
                refuse!(Device, "{} did not come within {limit:?} (--join-timeout); {hint}", self.listed(&missing));
            } else if waited >= NOTE_AFTER && !noted {
                noted = true;
                let advice = match self.cluster.rendezvous {
                    Rendezvous::Shared(_) => "; nodes that share no home need --coordinator and --secret-file",
                    Rendezvous::Given { .. } => "",
                };
                note(&format!("node 0 is waiting for {}{advice}", self.listed(&missing)));
            }
            self.listener.waker.wait(if noted { limit - waited } else { limit.min(NOTE_AFTER).saturating_sub(waited) });
        }
    }

    fn listed(&self, ranks: &BTreeSet<u32>) -> String {
        let mut names = Vec::from_iter(ranks.iter().take(MAX_NAMED).map(u32::to_string));
        if ranks.len() > MAX_NAMED {
            names.push(format!("and {} more", ranks.len() - MAX_NAMED));
        }
        format!("node{} {} of {}", if ranks.len() > 1 { "s" } else { "" }, names.join(", "), self.cluster.nodes)
    }

    /// A node that does not fit ends the job, since the job cannot begin without it.
    fn admit(&mut self, request: JoinRequest, mut channel: Channel) -> Result<()> {
        let JoinRequest { rank, process, .. } = request;
        let name = request.name();
        if let Some(arrived) = &mut self.arrived {
            arrived.insert((rank, process));
        }
        for member in self.members.values_mut() {
            member.connection.fill();
        }
        let duplicate = self
            .members
            .get(&rank)
            .filter(|duplicate| duplicate.connection.end.is_none() && duplicate.process != process);
        let differing = self.own.terms.iter().find(|(term, value)| request.terms.get(*term) != Some(value));
        let mismatch = match (differing, duplicate) {
            (Some((term, ours)), _) => {
                let theirs = request.terms.get(term).map_or("unknown", String::as_str);
                format!("{name} has {term} {theirs}, and {} has {ours}; all nodes need the same", self.own.name())
            }
            (None, Some(duplicate)) => format!("two nodes have one rank: {} and {name}", duplicate.name),
            (None, None) => {
                // A node that has gone again is no error.
                let Ok([near, far]) = channel.ends() else { return Ok(()) };
                let _ = self.listener.reactor().block_on(answer(&mut channel, None));
                let host = if near == far || far.is_loopback() { std::net::Ipv4Addr::UNSPECIFIED.into() } else { far };
                let connection = Connection::new(
                    channel,
                    &self.listener,
                    Lease::new(Role::Leader, self.cluster.timeouts, monotonic()),
                );
                self.names.insert(rank, name.clone());
                self.members.insert(rank, Member { name, process, connection, listen_address: (host, 0).into(), near });
                return Ok(());
            }
        };
        self.reject(channel, JobExit::excluded(mismatch.clone()));
        Err(Kind::Device.error(mismatch))
    }

    pub(super) fn reject(&self, mut channel: Channel, exit: JobExit) {
        let _ = self.listener.reactor().block_on(answer(&mut channel, Some(exit)));
    }

    /// Ends the job on every node. Launchers kill the other ranks when one fails, so this comes after all output.
    pub fn shut_down(mut self, exit: &JobExit, stop: &StopListener<'_>) {
        stop.wake_by(self.listener.waker.current());
        let start = Instant::now();
        let signals = stop.requests();
        let limit = LATE_NODE_TIMEOUT.min(self.cluster.join_timeout);
        let others = self.cluster.nodes as usize - 1;
        let mut arrived = self.arrived.take();
        while let Some(arrived) = arrived.as_mut().filter(|arrived| arrived.len() < others)
            && start.elapsed() < limit
            && stop.requests() == 0
        {
            match self.listener.events.try_recv() {
                Ok(Event::JoinRequested(request, channel)) => {
                    arrived.insert((request.rank, request.process));
                    self.reject(channel, exit.clone());
                }
                Ok(_) => {}
                Err(_) => self.listener.waker.wait(limit.saturating_sub(start.elapsed())),
            }
        }
        self.disconnect(exit, &|| stop.requests() > signals);
    }

    /// Tells the nodes that have come, and gives them a moment to leave.
    pub fn disconnect(mut self, exit: &JobExit, is_interrupted: &dyn Fn() -> bool) {
        for member in self.members.values_mut() {
            member.connection.send_now(&ToFollower::Exit(exit.clone()));
        }
        let start = Instant::now();
        loop {
            for member in self.members.values_mut() {
                member.connection.fill();
            }
            self.members.retain(|_, member| member.connection.end.is_none());
            if self.members.is_empty() || start.elapsed() >= DISCONNECT_TIMEOUT || is_interrupted() {
                return;
            }
            self.listener.waker.wait(DISCONNECT_TIMEOUT.saturating_sub(start.elapsed()));
        }
    }
}

/// This does not block, since a new socket has room for the answer.
async fn answer(channel: &mut Channel, admission: Admission) -> std::io::Result<()> {
    channel.writer.send(&serde_json::to_vec(&admission)?).await
}
