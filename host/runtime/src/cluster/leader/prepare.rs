//! Prepares every node for a run: sends it the workload and the others' addresses, and compares its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::{Kind, Result, refuse};
use rdt_sandbox::{Code, Script};
use rdt_transport::framing::Buffer;

use super::Leader;
use crate::cluster::addresses::NodeAddresses;
use crate::cluster::inputs::{self, File, Inputs};
use crate::cluster::interrupted;
use crate::cluster::protocol::{Inventories, RunSetup, ToFollower, ToLeader};
use crate::config::RunConfig;
use crate::stop::StopListener;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What ends the preparation from outside: a signal, or `--timeout`.
struct Cutoff<'a> {
    stop: &'a StopListener<'a>,
    start: Instant,
    timeout: Option<Duration>,
}

impl Leader {
    /// Comes before each run. `stage` is told what takes the time.
    pub fn prepare(
        &mut self,
        run_config: &RunConfig,
        component: &[u8],
        stop: &StopListener<'_>,
        stage: &dyn Fn(&str),
    ) -> Result<()> {
        stop.wake_by(self.listener.waker.current());
        stage("sending the workload");
        let cutoff = Cutoff { stop, start: Instant::now(), timeout: run_config.timeout };
        let inventories = inputs::inventories(&run_config.environment.inputs);
        let own = (Ipv4Addr::UNSPECIFIED, self.address.port()).into();
        let script = if let Code::Native(script) = &run_config.code { Some(script) } else { None };
        let setup = RunSetup {
            run: rand::random(),
            listeners: [own].into_iter().chain(self.members.values().map(|member| member.listen_address)).collect(),
            component: component.into(),
            script: script.and_then(Script::entry).map(Into::into),
            ranks: script.and_then(Script::ranks),
            environment: run_config.environment.clone(),
            hardware: run_config.hardware.clone(),
            limits: run_config.limits,
            inventories: inventories.clone(),
        };
        if let Some(cause) = (1..self.cluster.nodes).find_map(|node| self.cause_of_loss(node)) {
            return Err(Kind::Device.error(cause));
        }
        let near = self.members.values().map(|member| member.near).min_by_key(IpAddr::is_loopback);
        let addresses = NodeAddresses {
            bind: self.address.ip(),
            ends: [near.expect("a cluster has two nodes"); 2],
            secret: self.secret,
        };
        self.network = Some(addresses.connect(&setup, &self.listener, &self.cluster)?);
        let mut message = Buffer::default();
        message.push(&ToFollower::Prepare(setup.into()));
        let message = Arc::new(message.bytes);
        for member in self.members.values() {
            member.connection.send_shared(message.clone());
        }
        self.compare_inputs(&run_config.environment.inputs, &inventories, &cutoff, stage)
    }

    fn compare_inputs(
        &mut self,
        inputs: &Inputs,
        ours: &Inventories,
        cutoff: &Cutoff<'_>,
        stage: &dyn Fn(&str),
    ) -> Result<()> {
        let mut to_hash_by_rank = BTreeMap::new();
        let mut readiness = BTreeMap::new();
        let ready = |message| if let ToLeader::Ready(ready) = message { Some(ready) } else { None };
        self.await_answers(cutoff, &mut readiness, ready)?;
        for (rank, theirs) in readiness {
            let member = self.members.get_mut(&rank).expect("it has answered");
            let to_hash =
                theirs.map_or(Ok(Vec::new()), |theirs| inputs::to_hash(inputs, ours, &theirs, &member.name))?;
            member.connection.send_now(&ToFollower::Hash(to_hash.clone()));
            to_hash_by_rank.insert(rank, to_hash);
        }
        stage("comparing the inputs");
        let hashes = |message| if let ToLeader::Hashes(hashes) = message { Some(hashes) } else { None };
        let mut answers = BTreeMap::new();
        let mut go_on = || self.take_answers(cutoff, &mut answers, hashes);
        let files = BTreeSet::<&File>::from_iter(to_hash_by_rank.values().flatten());
        let hashed = files.into_iter().map(|file| Ok((file, inputs[&file.0].hash(&file.1, &mut go_on)?)));
        let ours = hashed.collect::<Result<BTreeMap<_, _>>>()?;
        self.await_answers(cutoff, &mut answers, hashes)?;
        for (rank, theirs) in answers {
            if let Some((file, _)) = to_hash_by_rank[&rank].iter().zip(theirs).find(|(file, hash)| ours[file] != *hash)
            {
                let how = format!("has other bytes on {} than on node 0", self.members[&rank].name);
                return Err(inputs::difference(inputs, file, &how));
            }
        }
        Ok(())
    }

    /// Waits for one answer from each node. A node's connection shows that it lives, so only `--timeout` limits this.
    fn await_answers<T>(
        &mut self,
        cutoff: &Cutoff<'_>,
        answers: &mut BTreeMap<u32, T>,
        answer: impl Fn(ToLeader) -> Option<Result<T>>,
    ) -> Result<()> {
        self.take_answers(cutoff, answers, &answer)?;
        while answers.len() < self.members.len() {
            self.listener.waker.wait(POLL_INTERVAL);
            self.take_answers(cutoff, answers, &answer)?;
        }
        Ok(())
    }

    /// Takes the answers that have come, and fails if the job cannot go on.
    fn take_answers<T>(
        &mut self,
        cutoff: &Cutoff<'_>,
        answers: &mut BTreeMap<u32, T>,
        answer: impl Fn(ToLeader) -> Option<Result<T>>,
    ) -> Result<()> {
        for (&rank, member) in &mut self.members {
            member.connection.fill();
            while let Some(message) = member.connection.receive() {
                if let ToLeader::Failed(error) = message {
                    return Err(error);
                }
                if let ToLeader::Interrupted = message {
                    return Err(interrupted());
                }
                match answer(message) {
                    Some(Err(error)) if error.kind() == crate::cluster::INTERRUPTED => return Err(error),
                    Some(given) => drop(answers.insert(rank, given.map_err(|error| error.about(&member.name))?)),
                    None => {}
                }
            }
            if let Some(loss) = member.loss() {
                let cause = loss.describe(&member.name, self.cluster.timeouts);
                return Err(Kind::Device.error(format!("{cause} before the run began")));
            }
        }
        if cutoff.stop.requests() > 0 {
            return Err(interrupted());
        } else if let Some(limit) = cutoff.timeout.filter(|&limit| cutoff.start.elapsed() > limit) {
            refuse!(Device, "the nodes did not load the workload and compare their inputs within --timeout {limit:?}");
        }
        Ok(())
    }
}
