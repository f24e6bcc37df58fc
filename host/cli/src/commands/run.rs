use rdt_core::{Result, refuse};
use rdt_sandbox::Pacing;
use rdt_sim::Plan;
use serde_json::Value;

use crate::arguments::{Run, Simulator};
use crate::document::Document;
use crate::launch::{Request, Stage, perform};
use crate::machine::Machine;
use crate::recorder::Keep;
use crate::simulation;
use crate::summary::summary;

pub fn run(run: Run, json: bool) -> Result<Document> {
    if run.sim {
        return simulate(run, json);
    }
    let Simulator { faults, link, max_steps } = &run.simulator;
    let flags = [
        ("--faults", !faults.0.is_empty()),
        ("--link", link.is_some()),
        ("--max-steps", max_steps.is_some()),
        ("--schedule", run.schedule.is_some()),
    ];
    if let Some((flag, _)) = flags.iter().find(|flag| flag.1) {
        refuse!(Usage, "{flag} is for the simulator; add --sim");
    }
    let keep = Keep { record: run.record, trace: run.trace, report: run.page.report };
    let (source, request) = Request::of(run.job, run.outputs, keep)?;
    let machine = Machine::choose(&run.hardware, request.timeout)?;
    let mut stage = Stage::set(&source, &request, Pacing::Epochs, json)?;
    let record = perform(&mut stage, &source, &machine, &request)?;
    Ok(stage.conclude(Document::of_run(&record, summary(&record)), Value::Null))
}

fn simulate(run: Run, json: bool) -> Result<Document> {
    let transport = simulation::transport_named(run.hardware.transport.as_deref())?;
    let keep = Keep { record: run.record, trace: run.trace, report: run.page.report };
    let (source, request) = Request::of(run.job, run.outputs, keep)?;
    let mut stage = Stage::set(&source, &request, Pacing::Fuel, json)?;
    let plan = Plan { transport, memory: run.hardware.memory, ..simulation::plan(&stage, &request, run.simulator) };
    simulation::perform(&mut stage, &request, &plan, request.seed, run.schedule, true)
}
