//! Node 0 before a run and after it: it admits the other nodes, and tells them how the job has ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rdt_core::cluster::{Lease, Membership, Role};
use rdt_core::{Kind, Result, refuse};
use rdt_transport::secure::{Channel, Secret};
use serde::de::DeserializeOwned;

use super::addresses;
use super::door::{Door, Event};
use super::leader::{Leader, Member};
use super::line::Line;
use super::protocol::{Admission, Applicant, ToLeader, ToNode, Verdict};
use super::rendezvous::{self, Invitation};
use super::{Meeting, Place, failed, interrupted};
use crate::clock::monotonic;
use crate::stopper::Listener;

/// After this long, node 0 says whom it waits for.
const NOTE_AFTER: Duration = Duration::from_secs(10);
/// How long a job that has failed at its start waits for more nodes, to tell them why.
const STRAGGLERS: Duration = Duration::from_secs(10);
/// How long nodes get to disconnect.
const PARTING: Duration = Duration::from_secs(2);
const MOST_NAMED: usize = 20;

impl Leader {
    pub fn open(meeting: Meeting) -> Result<Self> {
        let door = Door::new()?;
        let own = Applicant::of(&meeting).map_err(failed("read this binary"))?;
        let (secret, (loopback, port)) = match &meeting.place {
            Place::Shared(_) => (Secret::random(), (None, 0)),
            Place::Given { coordinator, secret_file } => {
                (rendezvous::secret_in(secret_file)?, rendezvous::parts(coordinator)?)
            }
        };
        let address = door.open((addresses::own_address(&meeting, loopback)?, port).into(), secret, &meeting)?;
        let posted = if let Place::Shared(path) = &meeting.place {
            let mut hosts = vec![address.ip()];
            if address.ip().is_unspecified() {
                hosts = addresses::interfaces()?.into_iter().map(|interface| interface.1).collect();
                hosts.truncate(hosts.iter().position(|host| host.is_loopback()).unwrap_or(usize::MAX).max(1));
            }
            let addresses = hosts.into_iter().map(|host| (host, address.port()).into()).collect();
            Some(Invitation { addresses, secret }.post(path)?)
        } else {
            None
        };
        Ok(Self {
            membership: Membership::new(meeting.nodes, meeting.timeouts),
            meeting,
            own,
            door,
            address,
            secret,
            posted,
            come: Some(BTreeSet::new()),
            members: BTreeMap::new(),
            names: BTreeMap::new(),
            heard: VecDeque::new(),
            workers: BTreeMap::new(),
            network: None,
        })
    }

    /// Waits for all the other nodes, and returns what each offers.
    pub fn gather<T: DeserializeOwned>(&mut self, listener: &Listener<'_>, note: &dyn Fn(&str)) -> Result<Vec<T>> {
        listener.wake_by(self.door.alarm.bell());
        let start = Instant::now();
        let mut offers = BTreeMap::new();
        let mut refusals = 0u64;
        let mut noted = false;
        loop {
            while let Ok(event) = self.door.events.1.try_recv() {
                match event {
                    Event::Applied(applicant, channel) => {
                        offers.remove(&applicant.rank);
                        self.admit(applicant, channel)?;
                    }
                    Event::Refused => refusals += 1,
                    Event::Unreachable(_) => {}
                    Event::Failed(error) => return Err(error),
                }
            }
            for (&rank, Member { line, listen_address, name, .. }) in &mut self.members {
                line.fill();
                while let Some(message) = line.receive() {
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
            self.members.retain(|_, member| member.line.end.is_none());
            offers.retain(|rank, _| self.members.contains_key(rank));

            let missing = BTreeSet::from_iter((1..self.meeting.nodes).filter(|rank| !offers.contains_key(rank)));
            if missing.is_empty() {
                self.posted = None;
                let decoded = |offer: &Vec<u8>| postcard::from_bytes(offer).expect("both ends are the same binary");
                return Ok(offers.values().map(decoded).collect());
            }
            let waited = start.elapsed();
            let limit = self.meeting.join_timeout;
            if listener.requests() > 0 {
                return Err(interrupted());
            } else if waited >= limit {
                self.come = None;
                let hint = match refusals {
                    0 => "to run on this machine alone, give --nodes 1",
                    _ => "a caller was turned away because it had another secret",
                };
                refuse!(Device, "{} did not come within {limit:?} (--join-timeout); {hint}", self.listed(&missing));
            } else if waited >= NOTE_AFTER && !noted {
                noted = true;
                let advice = match self.meeting.place {
                    Place::Shared(_) => "; nodes that share no home need --coordinator and --secret-file",
                    Place::Given { .. } => "",
                };
                note(&format!("node 0 is waiting for {}{advice}", self.listed(&missing)));
            }
            self.door.alarm.wait(if noted { limit - waited } else { limit.min(NOTE_AFTER).saturating_sub(waited) });
        }
    }

    fn listed(&self, ranks: &BTreeSet<u32>) -> String {
        let mut names = Vec::from_iter(ranks.iter().take(MOST_NAMED).map(u32::to_string));
        if ranks.len() > MOST_NAMED {
            names.push(format!("and {} more", ranks.len() - MOST_NAMED));
        }
        format!("node{} {} of {}", if ranks.len() > 1 { "s" } else { "" }, names.join(", "), self.meeting.nodes)
    }

    /// A node that does not fit ends the job, since the job cannot begin without it.
    fn admit(&mut self, applicant: Applicant, mut channel: Channel) -> Result<()> {
        let Applicant { rank, process, .. } = applicant;
        let name = applicant.name();
        if let Some(come) = &mut self.come {
            come.insert((rank, process));
        }
        for member in self.members.values_mut() {
            member.line.fill();
        }
        let twin = self.members.get(&rank).filter(|twin| twin.line.end.is_none() && twin.process != process);
        let differing = self.own.terms.iter().find(|(term, value)| applicant.terms.get(*term) != Some(value));
        let objection = match (differing, twin) {
            (Some((term, ours)), _) => {
                let theirs = applicant.terms.get(term).map_or("unknown", String::as_str);
                format!("{name} has {term} {theirs}, and {} has {ours}; all nodes need the same", self.own.name())
            }
            (None, Some(twin)) => format!("two nodes have one rank: {} and {name}", twin.name),
            (None, None) => {
                // A node that has gone again is no error.
                let Ok([near, far]) = channel.ends() else { return Ok(()) };
                let _ = self.door.reactor().block_on(answer(&mut channel, None));
                let host = if near == far || far.is_loopback() { std::net::Ipv4Addr::UNSPECIFIED.into() } else { far };
                let line = Line::new(channel, &self.door, Lease::new(Role::Leader, self.meeting.timeouts, monotonic()));
                self.names.insert(rank, name.clone());
                self.members.insert(rank, Member { name, process, line, listen_address: (host, 0).into(), near });
                return Ok(());
            }
        };
        self.turn_away(channel, Verdict { code: 3, message: Some(objection.clone()) });
        Err(Kind::Device.error(objection))
    }

    pub(super) fn turn_away(&self, mut channel: Channel, verdict: Verdict) {
        let _ = self.door.reactor().block_on(answer(&mut channel, Some(verdict)));
    }

    /// Ends the job on every node. Launchers kill the other ranks when one fails, so this comes after all output.
    pub fn dismiss(mut self, verdict: &Verdict, listener: &Listener<'_>) {
        listener.wake_by(self.door.alarm.bell());
        let start = Instant::now();
        let signals = listener.requests();
        let limit = STRAGGLERS.min(self.meeting.join_timeout);
        let others = self.meeting.nodes as usize - 1;
        let mut come = self.come.take();
        while let Some(come) = come.as_mut().filter(|come| come.len() < others)
            && start.elapsed() < limit
            && listener.requests() == 0
        {
            match self.door.events.1.try_recv() {
                Ok(Event::Applied(applicant, channel)) => {
                    come.insert((applicant.rank, applicant.process));
                    self.turn_away(channel, verdict.clone());
                }
                Ok(_) => {}
                Err(_) => self.door.alarm.wait(limit.saturating_sub(start.elapsed())),
            }
        }
        self.part(verdict, &|| listener.requests() > signals);
    }

    /// Tells the nodes that have come, and gives them a moment to leave.
    pub fn part(mut self, verdict: &Verdict, is_interrupted: &dyn Fn() -> bool) {
        for member in self.members.values_mut() {
            member.line.send_now(&ToNode::Destroy(verdict.clone()));
        }
        let start = Instant::now();
        loop {
            for member in self.members.values_mut() {
                member.line.fill();
            }
            self.members.retain(|_, member| member.line.end.is_none());
            if self.members.is_empty() || start.elapsed() >= PARTING || is_interrupted() {
                return;
            }
            self.door.alarm.wait(PARTING.saturating_sub(start.elapsed()));
        }
    }
}

/// This does not block, since a new socket has room for the answer.
async fn answer(channel: &mut Channel, admission: Admission) -> std::io::Result<()> {
    channel.writer.send(&serde_json::to_vec(&admission)?).await
}
