//! The main loop of every node but the first. It does as node 0 says, and ends its workers when its lease expires.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rdt_core::cluster::{Lease, Role};
use rdt_core::message::ToCoordinator;
use rdt_core::{Kind, Result, refuse};
use rdt_guest::storage::Input;
use rdt_sandbox::{Pacing, Workload};
use rustix::process::Signal;
use serde::Serialize;

use super::addresses::{self, Standpoint};
use super::door::{Door, Event};
use super::line::Line;
use super::protocol::{Brief, Inventories, ToLeader, ToNode, Verdict};
use super::{Meeting, failed, inputs, interrupted, joining};
use crate::bell::Linger;
use crate::clock::{Minutes, monotonic};
use crate::processes::Processes;
use crate::stopper::Listener;
use crate::worker::{MOST_BACKLOG, Outfit};

/// What a node has from its own command line. The rest of a run comes from node 0.
#[derive(Debug)]
pub struct Follower {
    /// Where this node has an input, if not where node 0 has it.
    pub inputs: BTreeMap<String, PathBuf>,
    /// For compiled workloads.
    pub cache: Option<PathBuf>,
    pub worker_command: Vec<OsString>,
}

/// Takes part in a job until its end, and leaves no process behind. Node 0 gets `offer`, even if it is an error.
pub fn follow(
    meeting: &Meeting,
    own: Follower,
    offer: Result<impl Serialize>,
    listener: &Listener<'_>,
) -> Result<Verdict> {
    let door = Door::new()?;
    listener.wake_by(door.alarm.bell());
    let joined = joining::join(meeting, &door, listener)?;
    if let Some(verdict) = joined.admission {
        return Ok(verdict);
    }
    let secret = joined.invitation.secret;
    let ends = joined.channel.ends().map_err(failed("stay connected"))?;
    let address = addresses::own_address(meeting, joined.loopback(meeting))
        .and_then(|ip| door.open((ip, 0).into(), secret, meeting));
    let mut line = Line::new(joined.channel, &door, Lease::new(Role::Follower, meeting.timeouts, monotonic()));
    let offer = address.clone().and(offer).map(|it| postcard::to_stdvec(&it).expect("an offer can be encoded"));
    let address = address.unwrap_or((ends[0], 0).into());
    line.send_now(&ToLeader::Offer(address, offer));
    let standpoint = Standpoint { bind: address.ip(), ends, secret };
    Node { meeting, own, listener, standpoint, line, door, briefed: None, processes: None }.serve()
}

struct Node<'a> {
    meeting: &'a Meeting,
    own: Follower,
    listener: &'a Listener<'a>,
    standpoint: Standpoint,
    /// Dropped before the line, whose end tells node 0 that the workers are gone.
    processes: Option<Processes>,
    line: Line,
    door: Door,
    briefed: Option<(Workload, Outfit)>,
}

impl Node<'_> {
    fn serve(mut self) -> Result<Verdict> {
        let mut signals = 0;
        loop {
            self.line.fill();
            while let Some(order) = self.line.receive() {
                if let Some(verdict) = self.obey(order)? {
                    return Ok(verdict);
                }
            }
            match (self.listener.requests(), &self.line.end) {
                (2.., _) | (1, Some(_)) => return Err(interrupted()),
                (_, Some(end)) if end.kind() == io::ErrorKind::TimedOut => {
                    let fence = self.meeting.timeouts.fence;
                    refuse!(Device, "node 0 was silent for most of --fence-timeout {fence:?}, so this node has ended")
                }
                (_, Some(_)) => refuse!(Device, "node 0 has ended, or has evicted this node"),
                (now, None) if now > signals => {
                    signals = now;
                    self.line.send(&ToLeader::Interrupted);
                }
                _ => {}
            }
            for event in self.door.events.1.try_iter() {
                match event {
                    Event::Unreachable(node) => self.line.send(&ToLeader::Unreachable(node)),
                    Event::Failed(error) => self.line.send(&ToLeader::Failed(error)),
                    Event::Applied(..) | Event::Refused => {}
                }
            }
            self.relay();
            self.line.flush();
            self.door.alarm.bell().wait(Linger::Yield, None::<Duration>);
        }
    }

    /// With a backlog it leaves the workers' messages where they are, and so their guests wait.
    fn relay(&mut self) {
        let Some(processes) = &mut self.processes else { return };
        let line = &mut self.line;
        for (worker, link) in processes.links() {
            link.flush();
            if line.backlog() <= MOST_BACKLOG {
                link.fill();
                while let Some(message) = link.receive() {
                    line.send(&ToLeader::Pass(worker, message));
                }
            }
        }
        while let Some((worker, mut link, cause)) = processes.reap() {
            while let Some(message) = link.receive() {
                line.send(&ToLeader::Pass(worker, message));
            }
            line.send(&ToLeader::Ended(worker, cause));
        }
    }

    fn obey(&mut self, order: ToNode) -> Result<Option<Verdict>> {
        let answer = match (order, &mut self.processes, &self.briefed) {
            (ToNode::Destroy(verdict), ..) => return Ok(Some(verdict)),
            (ToNode::Brief(brief), ..) => Some(ToLeader::Ready(self.prepare(*brief))),
            (ToNode::Hash(files), _, Some((_, outfit))) => {
                // All that node 0 can say meanwhile is that the job has ended.
                let mut go_on =
                    || if self.listener.requests() > 0 || self.line.has_news() { Err(interrupted()) } else { Ok(()) };
                let inputs = &outfit.environment.inputs;
                let hashes = files.iter().map(|(name, member)| inputs[name].hash(member, &mut go_on));
                Some(ToLeader::Hashes(hashes.collect()))
            }
            (ToNode::Begin(wanted, elapsed), processes, Some((workload, outfit))) => {
                let outfit = Outfit { minutes: Minutes::since(wanted, elapsed), ..outfit.clone() };
                let bell = &processes.insert(Processes::new(self.own.worker_command.clone(), workload, outfit)?).bell;
                self.listener.wake_by(bell.clone());
                self.door.alarm.set(bell.clone());
                None
            }
            (ToNode::Start(worker, spec), Some(processes), _) => {
                processes.start(worker, spec).err().map(|error| ToLeader::NotStarted(worker, error))
            }
            (ToNode::Pass(worker, message), Some(processes), _) => {
                if processes.answers_for(worker, &message) {
                    Some(ToLeader::Pass(worker, ToCoordinator::Pong))
                } else {
                    processes.send(worker, &message);
                    None
                }
            }
            (ToNode::Kill(worker), Some(processes), _) => {
                processes.signal(worker, Signal::KILL);
                None
            }
            (ToNode::Resume(worker), Some(processes), _) => {
                processes.signal(worker, Signal::CONT);
                None
            }
            (ToNode::Freeze(worker), Some(processes), _) => {
                processes.freeze(worker);
                Some(ToLeader::Frozen)
            }
            (order, ..) => unreachable!("node 0 sent {order:?} out of turn"),
        };
        if let Some(answer) = answer {
            self.line.send(&answer);
        }
        Ok(None)
    }

    fn prepare(&mut self, mut brief: Brief) -> Result<Option<Inventories>> {
        if let Some(name) = self.own.inputs.keys().find(|name| !brief.environment.inputs.contains_key(*name)) {
            refuse!(Usage, "it has --input {name}, and node 0 has not");
        }
        for (name, input) in &mut brief.environment.inputs {
            *input = Input::open(self.own.inputs.get(name).map_or(input.path(), PathBuf::as_path))?;
        }
        if let Some((name, _)) = brief.environment.outputs.iter().find(|(_, output)| !output.is_within_reach()) {
            return Err(Kind::BadInput.error(format!("--output {name} must be on a file system that all nodes share")));
        }
        let workload = Workload::compile(&brief.component, self.own.cache.as_deref(), Pacing::Epochs, &brief.limits)?;
        let network = Some(self.standpoint.connect(&brief, &self.door, self.meeting)?);
        let Brief { run, environment, hardware, limits, inventories, .. } = brief;
        let inventories = Some(inputs::inventories(&environment.inputs)).filter(|own| *own != inventories);
        let minutes = Minutes::since(Default::default(), Duration::ZERO);
        self.briefed = Some((workload, Outfit { run, environment, hardware, limits, minutes, network }));
        Ok(inventories)
    }
}
