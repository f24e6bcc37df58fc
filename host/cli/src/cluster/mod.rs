//! A command as one node of a job. Node 0 goes on as a plain command does, with the others' workers as its own.

mod ancestry;
mod config;
mod hosts;
mod launcher;
mod machines;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use machines::check_crosses;
use parking_lot::{Mutex, MutexGuard};
use rdt_core::Result;
use rdt_core::coordinator::{Ending, Timeouts};
use rdt_core::report::Channel;
use rdt_runtime::cluster::{FollowerConfig, JobExit, Leader, follow};

use crate::arguments::{Cluster, Hardware};
use crate::machine::{Machine, subprocess, survey};
use crate::results::document::Document;
use crate::terminal::interrupt::STOPPER;
use crate::terminal::streams::say;
use crate::workload::{compiling, native};

/// A process leads at most one job, from before its command until after its last output.
///
/// Until the nodes have gathered, listen for signals before holding it. A signal that nobody hears ends the process,
/// and [`abort_job`] needs the leader then, to remove the file with the job's secret.
static LEADER: Mutex<Option<Leader>> = Mutex::new(None);
/// Long enough for a thread that only looks whether there is a leader.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

pub fn leader() -> MutexGuard<'static, Option<Leader>> {
    LEADER.lock()
}

/// What a node takes from its own command line.
pub struct NodeOptions<'a> {
    pub hardware: &'a Hardware,
    pub inputs: &'a [(String, PathBuf)],
    pub timeouts: Timeouts,
    pub timeout: Option<Duration>,
    /// The script and the interpreter of `--native` or `--nproc`.
    pub script: Option<&'a Path>,
    pub python: Option<&'a Path>,
}

/// On any node but the first, this lasts as long as the job, and returns how that has ended.
pub fn enter(flags: &Cluster, own: &NodeOptions<'_>) -> Result<Option<Document>> {
    let Some(mut config) = config::of(flags, own.timeouts)? else { return Ok(None) };
    config.join_timeout = config.join_timeout.min(own.timeout.unwrap_or(Duration::MAX));
    if config.rank == 0 {
        let _listener = STOPPER.listen();
        *leader() = Some(Leader::open(config)?);
        return Ok(None);
    }
    let follower = FollowerConfig {
        inputs: BTreeMap::from_iter(own.inputs.iter().cloned()),
        cache: compiling::cache(),
        worker_command: subprocess::worker_command(),
        start_script: native::on_this_node(own.script.map(Into::into), own.python.map(Into::into)),
    };
    let offer = own_machine(own.hardware, own.timeout);
    let exit = follow(&config, follower, offer, &STOPPER.listen())
        .unwrap_or_else(|error| Document::unstarted(&Ending::Failed(error)).job_exit());
    let message = exit.message.map(|message| format!("on node {}: {message}", config.rank));
    Ok(Some(Document::of_follower(JobExit { message, ..exit })))
}

/// What one rank of a job has. A launcher may have hidden cards from it that belong to other ranks on its host.
fn own_machine(hardware: &Hardware, timeout: Option<Duration>) -> Result<Machine> {
    let mut machine = Machine::choose(hardware, timeout)?;
    let node = &mut machine.nodes[0];
    if !node.reachable.is_empty() {
        let all = survey::cards_behind_variable(timeout);
        // Not so with MIG, whose instances are listed only by name.
        if node.reachable.iter().all(|own| all.iter().any(|card| card.uuid == own.uuid)) {
            node.reachable = all;
        }
    }
    Ok(machine)
}

/// This machine or, on node 0, all those of the job.
pub fn machine(hardware: &Hardware, timeout: Option<Duration>) -> Result<Machine> {
    let named = hardware.transport.as_deref();
    if leader().is_none() {
        return Machine::choose(hardware, timeout);
    }
    let own = own_machine(hardware, timeout)?;
    let listener = STOPPER.listen();
    let mut leader = leader();
    let leader = leader.as_mut().expect("only the end of the process takes the leader");
    let others = leader.wait_for_nodes(&listener, &|note| say(Channel::Stderr, note))?;
    machines::merge(&[vec![own], others].concat(), named)
}

/// Tells the other nodes, if there are any, how the job has ended.
pub fn end_job(exit: &JobExit) {
    let listener = STOPPER.listen();
    let leader = leader().take();
    if let Some(leader) = leader {
        leader.shut_down(exit, &listener);
    }
}

/// For a process that is about to exit, whatever its main thread is doing.
pub fn abort_job(exit: &JobExit) {
    let leader = LEADER.try_lock_for(LOCK_TIMEOUT).and_then(|mut leader| leader.take());
    if let Some(leader) = leader {
        leader.disconnect(exit, &|| false);
    }
}
