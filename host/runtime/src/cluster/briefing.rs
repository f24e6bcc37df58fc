//! Making every node ready for a run: it gets the workload, learns where the others are, and has the same inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rdt_core::{Kind, Result};
use rdt_transport::network::Network;
use rdt_transport::secure::Secret;

use super::door::{self, Door};
use super::gateway::Gateway;
use super::inputs::{self, File, Inputs};
use super::leader::Leader;
use super::protocol::{Brief, ToLeader, ToNode};
use super::{Meeting, failed, interrupted};
use crate::framing::Buffer;
use crate::plan::Plan;
use crate::stopper::Listener;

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
        let ([own, leader], patience) = (self.ends, meeting.patience.fence);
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
        Gateway::open(door, brief.run, meeting.rank, doors, self.secret, patience).map_err(failed("open a socket"))?;
        let fabric = brief.hardware.fabric.clone();
        Ok(Network { run: brief.run, node: meeting.rank, fabric, hosts, bind: self.bind, interface, patience })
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
        let own = (Ipv4Addr::UNSPECIFIED, self.address.port()).into();
        let brief = Brief {
            run: crate::plan::fresh_name(),
            doors: [own].into_iter().chain(self.members.values().map(|member| member.door)).collect(),
            component: component.into(),
            environment: plan.environment.clone(),
            hardware: plan.hardware.clone(),
            limits: plan.limits,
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
        self.compare(&plan.environment.inputs, listener, stage)
    }

    fn compare(&mut self, inputs: &Inputs, listener: &Listener<'_>, stage: &dyn Fn(&str)) -> Result<()> {
        let (ours, mut doubts) = (inputs::inventories(inputs), BTreeMap::new());
        let ready = |message| if let ToLeader::Ready(ready) = message { Some(ready) } else { None };
        for (rank, theirs) in self.answers(listener, ready)? {
            let member = self.members.get_mut(&rank).expect("it has answered");
            let doubtful = inputs::doubtful(inputs, &ours, &theirs, &member.name)?;
            member.line.send_now(&ToNode::Hash(doubtful.clone()));
            doubts.insert(rank, doubtful);
        }
        stage("comparing the inputs");
        let go_on = || if listener.requests() > 0 { Err(interrupted()) } else { Ok(()) };
        let files = BTreeSet::<&File>::from_iter(doubts.values().flatten());
        let hashed = files.into_iter().map(|file| Ok((file, inputs[&file.0].hash(&file.1, &go_on)?)));
        let ours = hashed.collect::<Result<BTreeMap<_, _>>>()?;
        let hashes = |message| if let ToLeader::Hashes(hashes) = message { Some(hashes) } else { None };
        for (rank, theirs) in self.answers(listener, hashes)? {
            if let Some((file, _)) = doubts[&rank].iter().zip(theirs).find(|(file, hash)| ours[file] != *hash) {
                let how = format!("has other bytes on {} than on node 0", self.members[&rank].name);
                return Err(inputs::difference(inputs, file, &how));
            }
        }
        Ok(())
    }

    /// Waits for one answer from each node. A node's line shows that it lives, so there is no other limit.
    fn answers<T>(
        &mut self,
        listener: &Listener<'_>,
        answer: impl Fn(ToLeader) -> Option<Result<T>>,
    ) -> Result<BTreeMap<u32, T>> {
        let mut answers = BTreeMap::new();
        loop {
            for (&rank, member) in &mut self.members {
                member.line.fill();
                while let Some(message) = member.line.receive() {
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
            if answers.len() == self.members.len() {
                return Ok(answers);
            } else if listener.requests() > 0 {
                return Err(interrupted());
            }
            self.door.alarm.wait(Duration::from_secs(1));
        }
    }
}
