//! Making every node ready for a run: it gets the workload, learns where the others are, and has the same inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::{Kind, Result, refuse};
use rdt_transport::network::Network;
use rdt_transport::secure::Secret;

use super::door::{self, Door};
use super::gateway::Gateway;
use super::inputs::{self, File, Inputs};
use super::leader::Leader;
use super::protocol::{Brief, Inventories, ToLeader, ToNode};
use super::{Meeting, failed, interrupted};
use crate::plan::Plan;
use crate::stopper::Listener;
use rdt_transport::framing::Buffer;

const GLANCE: Duration = Duration::from_millis(200);

/// What ends a briefing from outside.
struct Watch<'a> {
    listener: &'a Listener<'a>,
    start: Instant,
    timeout: Option<Duration>,
}

/// How one node is joined to the rest.
pub(super) struct Standpoint {
    /// Where its door is.
    pub bind: IpAddr,
    /// Its own address, and node 0's, on the line between them.
    pub ends: [IpAddr; 2],
    pub secret: Secret,
}

impl Standpoint {
    /// Opens the node's gateway.
    pub fn connect(&self, brief: &Brief, door: &Door, meeting: &Meeting) -> Result<Network> {
        let ([own, leader], timeouts) = (self.ends, meeting.timeouts.fence);
        let resolved =
            |door: &SocketAddr| if door.ip().is_unspecified() { (leader, door.port()).into() } else { *door };
        let doors = Vec::from_iter(brief.doors.iter().map(resolved));
        let hosts = Vec::from_iter(doors.iter().map(SocketAddr::ip));
        // A node on node 0's machine may have come by loopback, while others are elsewhere.
        let all = door::interfaces()?;
        let leads_out = |(_, address): &&(String, IpAddr)| match own.is_loopback() {
            true => address.is_loopback() == hosts.iter().all(IpAddr::is_loopback),
            false => *address == if self.bind.is_unspecified() { own } else { self.bind },
        };
        let interface = all.iter().find(leads_out).map_or_else(|| "lo".into(), |interface| interface.0.clone());
        Gateway::open(door, brief.run, meeting.rank, doors, self.secret, timeouts).map_err(failed("open a socket"))?;
        let fabric = brief.hardware.fabric.clone();
        Ok(Network {
            run: brief.run,
            node: meeting.rank,
            fabric,
            hosts,
            bind: self.bind,
            interface,
            fence_timeout: timeouts,
            plaintext: meeting.plaintext,
        })
    }
}

impl Leader {
    /// Comes before each run. `stage` is told what takes the time.
    pub fn brief(
        &mut self,
        plan: &Plan,
        component: &[u8],
        listener: &Listener<'_>,
        stage: &dyn Fn(&str),
    ) -> Result<()> {
        listener.wake_by(self.door.alarm.bell());
        stage("sending the workload");
        let watch = Watch { listener, start: Instant::now(), timeout: plan.timeout };
        let inventories = inputs::inventories(&plan.environment.inputs);
        let own = (Ipv4Addr::UNSPECIFIED, self.address.port()).into();
        let brief = Brief {
            run: rand::random(),
            doors: [own].into_iter().chain(self.members.values().map(|member| member.door)).collect(),
            component: component.into(),
            environment: plan.environment.clone(),
            hardware: plan.hardware.clone(),
            limits: plan.limits,
            inventories: inventories.clone(),
        };
        if let Some(cause) = self.lost.values().next() {
            return Err(Kind::Device.error(cause));
        }
        let near = self.members.values().map(|member| member.near).min_by_key(IpAddr::is_loopback);
        let standpoint = Standpoint {
            bind: self.address.ip(),
            ends: [near.expect("a cluster has two nodes"); 2],
            secret: self.secret,
        };
        self.network = Some(standpoint.connect(&brief, &self.door, &self.meeting)?);
        let mut message = Buffer::default();
        message.push(&ToNode::Brief(brief.into()));
        let message = Arc::new(message.bytes);
        self.members.values().for_each(|member| member.line.send_shared(message.clone()));
        self.compare(&plan.environment.inputs, &inventories, &watch, stage)
    }

    fn compare(&mut self, inputs: &Inputs, ours: &Inventories, watch: &Watch<'_>, stage: &dyn Fn(&str)) -> Result<()> {
        let (mut doubts, mut readiness) = (BTreeMap::new(), BTreeMap::new());
        let ready = |message| if let ToLeader::Ready(ready) = message { Some(ready) } else { None };
        self.await_answers(watch, &mut readiness, ready)?;
        for (rank, theirs) in readiness {
            let member = self.members.get_mut(&rank).expect("it has answered");
            let doubtful =
                theirs.map_or(Ok(Vec::new()), |theirs| inputs::doubtful(inputs, ours, &theirs, &member.name))?;
            member.line.send_now(&ToNode::Hash(doubtful.clone()));
            doubts.insert(rank, doubtful);
        }
        stage("comparing the inputs");
        let hashes = |message| if let ToLeader::Hashes(hashes) = message { Some(hashes) } else { None };
        let mut answers = BTreeMap::new();
        let mut go_on = || self.take_answers(watch, &mut answers, hashes);
        let files = BTreeSet::<&File>::from_iter(doubts.values().flatten());
        let hashed = files.into_iter().map(|file| Ok((file, inputs[&file.0].hash(&file.1, &mut go_on)?)));
        let ours = hashed.collect::<Result<BTreeMap<_, _>>>()?;
        self.await_answers(watch, &mut answers, hashes)?;
        for (rank, theirs) in answers {
            if let Some((file, _)) = doubts[&rank].iter().zip(theirs).find(|(file, hash)| ours[file] != *hash) {
                let how = format!("has other bytes on {} than on node 0", self.members[&rank].name);
                return Err(inputs::difference(inputs, file, &how));
            }
        }
        Ok(())
    }

    /// Waits for one answer from each node. A node's line shows that it lives, so only `--timeout` limits this.
    fn await_answers<T>(
        &mut self,
        watch: &Watch<'_>,
        answers: &mut BTreeMap<u32, T>,
        answer: impl Fn(ToLeader) -> Option<Result<T>>,
    ) -> Result<()> {
        self.take_answers(watch, answers, &answer)?;
        while answers.len() < self.members.len() {
            self.door.alarm.wait(GLANCE);
            self.take_answers(watch, answers, &answer)?;
        }
        Ok(())
    }

    /// Takes those that have come, and fails if the job cannot go on.
    fn take_answers<T>(
        &mut self,
        watch: &Watch<'_>,
        answers: &mut BTreeMap<u32, T>,
        answer: impl Fn(ToLeader) -> Option<Result<T>>,
    ) -> Result<()> {
        for (&rank, member) in &mut self.members {
            member.line.fill();
            while let Some(message) = member.line.receive() {
                if let ToLeader::Failed(error) = message {
                    return Err(error);
                }
                if let ToLeader::Interrupted = message {
                    return Err(interrupted());
                }
                match answer(message) {
                    Some(Err(error)) if error.kind() == super::INTERRUPTED => return Err(error),
                    Some(given) => drop(answers.insert(rank, given.map_err(|error| error.about(&member.name))?)),
                    None => {}
                }
            }
            if let Some(cause) = member.loss(&self.meeting) {
                return Err(Kind::Device.error(format!("{cause} before the run began")));
            }
        }
        if watch.listener.requests() > 0 {
            return Err(interrupted());
        } else if let Some(limit) = watch.timeout.filter(|&limit| watch.start.elapsed() > limit) {
            refuse!(Device, "the nodes did not load the workload and compare their inputs within --timeout {limit:?}");
        }
        Ok(())
    }
}
