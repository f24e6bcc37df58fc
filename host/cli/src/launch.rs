//! From a choice of workload to its record: what every run needs around it, and the live run itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rdt_core::coordinator::{Ending, Tally, Timeouts};
use rdt_core::limits::{Limit, Limits};
use rdt_core::report::{Channel, Notice};
use rdt_core::{Kind, Result, refuse};
use rdt_guest::Environment;
use rdt_guest::storage::Input;
use rdt_runtime::{RunConfig, StopListener};
use rdt_sandbox::{Pacing, Workload};
use serde_json::{Value, json};

use crate::arguments::Job;
use crate::compiling::Component;
use crate::console::{Console, say};
use crate::document::Document;
use crate::keep::Keep;
use crate::machine::Machine;
use crate::outputs::{self, Outputs};
use crate::record::Record;
use crate::recorder::{RELEASE, Recorder, Start};
use crate::workloads::Source;
use crate::{STOPPER, blocked_output, cluster, paths, subprocess};

#[derive(Debug, Default)]
pub struct Request {
    /// Workers break their first NCCL communicator on purpose.
    pub drill: bool,
    pub arguments: Vec<String>,
    pub inputs: BTreeMap<String, PathBuf>,
    pub outputs: BTreeMap<String, PathBuf>,
    pub workers: Option<u32>,
    pub seed: u64,
    pub timeout: Option<Duration>,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub keep: Keep,
}

impl Request {
    pub fn of(job: Job, outputs: Vec<(String, PathBuf)>, keep: Keep) -> Result<(Source, Self)> {
        let (source, timeouts) = (Source::named(&job.workload)?, job.timeouts());
        let bundled = if let Source::Bundled(workload) = source { Some(workload) } else { None };
        let request = Self {
            drill: false,
            arguments: job.arguments,
            inputs: by_name("input", job.inputs, bundled.map(|workload| workload.inputs))?,
            outputs: by_name("output", outputs, bundled.map(|workload| workload.outputs))?,
            workers: job.workers,
            seed: job.seed,
            timeout: job.timeout,
            timeouts,
            limits: Limits::default().with(job.bounds.limits),
            keep,
        };
        request.keep.check(request.paths(&source))?;
        outputs::check_apart(&request.inputs, &request.outputs)?;
        Ok((source, request))
    }

    /// Those of the workload, its inputs and its outputs.
    pub fn paths<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = &'a Path> + Clone {
        self.inputs.values().chain(self.outputs.values()).map(PathBuf::as_path).chain(source.path())
    }
}

/// A mistyped name would let a bundled workload pass on made-up data, so where the names are `known` it is refused.
fn by_name(flag: &str, given: Vec<(String, PathBuf)>, known: Option<&[&str]>) -> Result<BTreeMap<String, PathBuf>> {
    let mut paths = BTreeMap::new();
    for (name, path) in given {
        if let Some(known) = known.filter(|known| !known.contains(&name.as_str())) {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            refuse!(Usage, "this workload has no {flag} {name:?}; it has {known}");
        }
        if paths.insert(name.clone(), path).is_some() {
            refuse!(Usage, "--{flag} {name} is given twice");
        }
    }
    Ok(paths)
}

/// A run that is ready to begin. While it lives, a signal ends the run in order.
pub struct Stage {
    pub workload: Workload,
    /// Kept only for a recording, or for other nodes.
    component: Component,
    /// The files that the workload came from.
    pub sources: Vec<PathBuf>,
    pub recorder: Option<Recorder>,
    pub environment: Environment,
    pub limits: Limits,
    pub console: Console,
    pub start: Instant,
    /// Dropped before the listener, so that no signal leaves one behind.
    outputs: Outputs,
    pub listener: StopListener<'static>,
}

impl Stage {
    /// With `json`, what guests print goes to stderr.
    pub fn set(source: &Source, request: &Request, pacing: Pacing, json: bool) -> Result<Self> {
        let (start, limits) = (Instant::now(), request.limits);
        limits
            .check(Limit::Workers, "workers", request.workers.unwrap_or(1))
            .map_err(|error| Kind::Usage.error(error.message()))?;
        let inputs =
            request.inputs.iter().map(|(name, path)| Ok((name.clone(), Input::open(path)?))).collect::<Result<_>>()?;

        let console = Console::new(&source.name(), json);
        let (workload, component, sources) = source.compile(pacing, limits, &console)?;
        request.keep.check(sources.iter().map(PathBuf::as_path))?;
        let component =
            if request.keep.record.is_some() || cluster::leader().is_some() { component } else { Component::default() };
        let listener = STOPPER.listen();
        let outputs =
            Outputs::stage(&request.outputs, sources.iter().cloned().chain(request.keep.paths().map(Into::into)))?;
        for name in request.outputs.keys() {
            outputs.check_planned(name, &source.planned_files(name, &request.arguments))?;
        }
        let environment = Environment {
            arguments: [vec![source.name()], request.arguments.clone()].concat(),
            seed: request.seed,
            inputs,
            outputs: outputs.for_guests(),
        };
        console.stage("running");
        if let Some(timeout) = request.timeout {
            blocked_output::give_up_after(timeout);
        }
        Ok(Self {
            workload,
            component,
            sources,
            recorder: None,
            environment,
            limits,
            console,
            start,
            outputs,
            listener,
        })
    }

    /// Opens the files that the next run is to be kept in.
    pub fn keep(&mut self, keep: &Keep, seed: u64, simulated: bool) -> Result<()> {
        let (arguments, functions) = (self.environment.arguments.clone(), self.workload.functions().into());
        let limits = Limit::ALL.map(|limit| (limit.name().into(), self.limits[limit])).into();
        let start = Start { release: RELEASE.into(), simulated, arguments, seed, functions, limits };
        self.recorder = Recorder::begin(keep, &start, &std::mem::take(&mut self.component))?;
        Ok(())
    }

    pub fn show(&self, notice: Notice, loud: bool) {
        self.recorder.iter().for_each(|recorder| recorder.take(&notice));
        if loud {
            self.console.show(notice);
        }
    }

    /// Ends the run's recording, if it has one, with its document.
    pub fn conclude(&mut self, document: Document, schedule: Value) -> Document {
        match self.recorder.take() {
            Some(recorder) => recorder.end(document, schedule),
            None => document,
        }
    }

    /// Publishes the outputs of a run that has passed, and adds the warnings that only the end can show.
    pub fn close(&mut self, mut record: Record) -> Record {
        let Record { ending, tally, .. } = &mut record;
        if *ending == Ending::Passed
            && let Err(error) = self.check_input_names(tally).and_then(|()| self.publish(tally))
        {
            *ending = Ending::Failed(error);
        }
        for flag in self.environment.inputs.keys().map(|name| format!("--input {name}")) {
            if *ending == Ending::Passed && tally.workers > 0 && !tally.opened.contains(&flag) {
                tally.warn("unused-path", &format!("the workload never asked for {flag}; is the name right?"), &[]);
            }
        }
        Record { elapsed: self.start.elapsed(), ..record }
    }

    /// A workload that did without one input, while another went unused, has most likely passed on the wrong data.
    fn check_input_names(&self, tally: &Tally) -> Result<()> {
        let given = Vec::from_iter(self.environment.inputs.keys().map(|name| format!("--input {name}")));
        let unused = given.iter().find(|flag| !tally.opened.contains(*flag));
        let missing = tally.opened.iter().find(|flag| flag.starts_with("--input ") && !given.contains(flag));
        if let (Some(unused), Some(missing)) = (unused, missing) {
            refuse!(
                Usage,
                "the workload asked for {missing}, and never for {unused}; correct the name, or leave the flag out"
            );
        }
        Ok(())
    }

    fn publish(&mut self, tally: &Tally) -> Result<()> {
        // What an earlier run has left at that path would be taken for this one's.
        // A run that started no worker has only shown its help.
        for flag in self.outputs.unwritten().map(|name| format!("--output {name}")) {
            if tally.workers > 0 && !tally.opened.contains(&flag) {
                refuse!(Usage, "the workload never asked for {flag}; correct the name, or leave the flag out");
            }
        }
        self.outputs.publish()
    }
}

/// One live run.
pub fn launch(source: &Source, machine: &Machine, request: Request, json: bool) -> Result<Record> {
    perform(&mut Stage::set(source, &request, Pacing::Epochs, json)?, source, machine, &request)
}

/// The same, on a stage that has been set.
pub fn perform(stage: &mut Stage, source: &Source, machine: &Machine, request: &Request) -> Result<Record> {
    let plan = RunConfig {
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
        leader.prepare(&plan, &stage.component, &stage.listener, &|name| stage.console.stage(name))?;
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
