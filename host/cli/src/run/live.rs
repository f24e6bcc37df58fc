//! A run on real workers.

use std::time::Duration;

use rdt_core::Result;
use rdt_core::coordinator::{Ending, Tally};
use rdt_core::report::Channel;
use rdt_runtime::RunConfig;
use rdt_sandbox::Pacing;
use serde_json::json;

use crate::cluster;
use crate::machine::{Machine, paths, subprocess};
use crate::results::run_result::RunResult;
use crate::run::prepared::PreparedRun;
use crate::run::request::Request;
use crate::terminal::streams::say;
use crate::workload::source::Source;

/// One live run.
pub fn launch(source: &Source, machine: &Machine, request: Request, json: bool) -> Result<RunResult> {
    perform(&mut PreparedRun::new(source, &request, Pacing::Epochs, json)?, source, machine, &request)
}

/// The same, for a run that has been prepared.
pub fn perform(prepared: &mut PreparedRun, source: &Source, machine: &Machine, request: &Request) -> Result<RunResult> {
    let mut hardware = machine.hardware.clone();
    for plugin in &mut hardware.plugins {
        plugin.set_timeout(request.timeouts.fence);
    }
    let config = RunConfig {
        code: prepared.code.clone(),
        environment: prepared.environment.clone(),
        hardware,
        journal: request.artifacts.wanted(),
        workers: request.workers,
        limits: prepared.limits,
        timeout: request.timeout,
        timeouts: request.timeouts,
        worker_command: subprocess::worker_command(),
    };
    let mut leader = cluster::leader();
    if let Some(leader) = &mut *leader {
        leader.prepare(&config, &prepared.component, &prepared.listener, &|name| prepared.console.stage(name))?;
        prepared.console.stage("running");
    }
    prepared.start_recording(&request.artifacts, request.seed, false)?;
    let (ending, mut tally) =
        rdt_runtime::run(config, leader.as_mut(), &prepared.listener, &mut |notice| prepared.show(notice, true))?;
    let nodes = machine.hardware.fabric.nodes();
    if (1..nodes).contains(&tally.workers) {
        say(Channel::Stderr, &format!("note: the workload had workers on only {} of {nodes} nodes", tally.workers));
    }
    for warning in paths::warnings(machine, &tally) {
        tally.warn(paths::SLOW_PATH, &warning, &[]);
    }
    if ending == Ending::Passed {
        warn_of_unused_plugins(machine, &mut tally);
    }
    let cards = Vec::from_iter(machine.cards_of(tally.workers).into_iter().map(|card| &card.name));
    Ok(prepared.finish(RunResult {
        workload: source.name(),
        seed: request.seed,
        elapsed: Duration::ZERO,
        fabric: machine.hardware.fabric.clone(),
        backend: machine.describe(tally.workers),
        backend_keys: json!({"device": machine.device(), "cards": cards}),
        paths: paths::taken(machine, &tally),
        virtual_time: None,
        busiest_link: None,
        has_unlimited_gpus: false,
        ending,
        tally,
    }))
}

/// A run whose tensors all went another way must not be taken for a test of the plugin.
fn warn_of_unused_plugins(machine: &Machine, tally: &mut Tally) {
    let fabric = &machine.hardware.fabric;
    let used = Vec::from_iter(tally.paths.keys().map(|&(id, _)| &fabric.transport(id).name));
    for plugin in &machine.hardware.plugins {
        let name = &plugin.spec.name;
        if !used.is_empty() && !used.contains(&name) && fabric.transports[0].name != *name {
            tally.warn("unused-plugin", &format!("{plugin} moved nothing; to use it, add --transport {name}"), &[]);
        }
    }
}
