//! A run on real workers.

use std::time::Duration;

use rdt_core::Result;
use rdt_core::report::Channel;
use rdt_runtime::Plan;
use rdt_sandbox::Pacing;
use serde_json::json;

use crate::cluster;
use crate::machine::{Machine, paths, subprocess};
use crate::results::run_result::Record;
use crate::run::prepared::Stage;
use crate::run::request::Request;
use crate::terminal::streams::say;
use crate::workload::source::Source;

/// One live run.
pub fn launch(source: &Source, machine: &Machine, request: Request, json: bool) -> Result<Record> {
    perform(&mut Stage::set(source, &request, Pacing::Epochs, json)?, source, machine, &request)
}

/// The same, on a stage that has been set.
pub fn perform(stage: &mut Stage, source: &Source, machine: &Machine, request: &Request) -> Result<Record> {
    let plan = Plan {
        workload: stage.workload.clone(),
        environment: stage.environment.clone(),
        hardware: machine.hardware.clone(),
        journal: request.keep.wanted(),
        workers: request.workers,
        limits: stage.limits,
        timeout: request.timeout,
        timeouts: request.timeouts,
        worker_command: subprocess::worker_command(request.drill),
    };
    let mut leader = cluster::leader();
    if let Some(leader) = &mut *leader {
        leader.brief(&plan, &stage.component, &stage.listener, &|name| stage.console.stage(name))?;
        stage.console.stage("running");
    }
    stage.keep(&request.keep, request.seed, false)?;
    let (ending, mut tally) =
        rdt_runtime::run(plan, leader.as_mut(), &stage.listener, &mut |notice| stage.show(notice, true))?;
    let nodes = machine.hardware.fabric.nodes();
    if (1..nodes).contains(&tally.workers) {
        say(Channel::Stderr, &format!("note: the workload had workers on only {} of {nodes} nodes", tally.workers));
    }
    for warning in paths::warnings(machine, &tally) {
        tally.warn(paths::SLOW_PATH, &warning, &[]);
    }
    let cards = Vec::from_iter(machine.cards_of(tally.workers).into_iter().map(|card| &card.name));
    Ok(stage.close(Record {
        workload: source.name(),
        seed: request.seed,
        elapsed: Duration::ZERO,
        fabric: machine.hardware.fabric.clone(),
        venue: machine.describe(tally.workers),
        venue_keys: json!({"device": machine.device(), "cards": cards}),
        paths: paths::taken(machine, &tally),
        virtual_time: None,
        ending,
        tally,
    }))
}
