//! What `run --sim` and `explore` share: the plan of a simulated run, its ties to the terminal, and its record.

use std::fmt::Write;
use std::time::{Duration, Instant};

use rdt_core::coordinator::Ending;
use rdt_core::report::Notice;
use rdt_core::{Kind, Result, refuse};
use rdt_sim::{Choice, Course, Outcome, Plan, Schedule, Step, TRANSPORTS, Transport, Watcher};
use serde_json::{Map, Value, json};

use crate::arguments::Simulator;
use crate::cluster::check_crosses;
use crate::report::Story;
use crate::results::document::Document;
use crate::results::run_result::Record;
use crate::results::summary::summary;
use crate::run::prepared::{Request, Stage};
use crate::run::rerun::Rerun;

pub fn transport_named(name: Option<&str>) -> Result<Option<&'static Transport>> {
    let find = |name| {
        TRANSPORTS.iter().find(|transport| transport.name == name).ok_or_else(|| {
            let known = Vec::from_iter(TRANSPORTS.iter().map(|transport| transport.name)).join(", ");
            Kind::Usage.error(format!("the simulator has no transport {name:?}; it has {known}"))
        })
    };
    name.map(find).transpose()
}

/// Also refuses what does not suit this number of nodes.
pub fn transport_for(name: Option<&str>, nodes: u32, simulator: &Simulator) -> Result<Option<&'static Transport>> {
    if let Some(fault) = simulator.faults.named.iter().find(|fault| fault.needs_nodes() && nodes == 1) {
        refuse!(Usage, "the fault {} needs --nodes 2 or more", fault.name());
    }
    let transport = transport_named(name)?;
    transport.filter(|_| nodes > 1).map_or(Ok(()), |it| check_crosses(it.name, it.crossing))?;
    Ok(transport)
}

/// With the seed's own transport and the largest pools.
pub fn plan(stage: &Stage, request: &Request, nodes: u32, simulator: Simulator) -> Plan {
    Plan {
        workload: std::sync::Arc::new(stage.workload.clone()),
        environment: stage.environment.clone(),
        workers: request.workers,
        nodes,
        memory: None,
        transport: None,
        link: simulator.link,
        faults: simulator.faults.on(nodes),
        spared: simulator.spare,
        limits: stage.limits,
        timeouts: request.timeouts,
        max_steps: simulator.max_steps,
        fail_fast: simulator.fail_fast,
    }
}

/// Ends simulated runs at a signal or at `--timeout`, which counts real time.
pub struct Terminal<'a> {
    stage: &'a Stage,
    timeout: Option<(Instant, Duration)>,
    /// Whether what guests print is shown.
    loud: bool,
}

impl<'a> Terminal<'a> {
    pub fn new(stage: &'a Stage, request: &Request, loud: bool) -> Self {
        Self { stage, timeout: request.timeout.map(|limit| (Instant::now(), limit)), loud }
    }
}

impl Watcher for Terminal<'_> {
    fn cut_short(&self) -> Option<Ending> {
        let late = self.timeout.filter(|(start, limit)| start.elapsed() >= *limit);
        late.map(|(_, limit)| Ending::TimedOut(limit))
            .or_else(|| (self.stage.listener.requests() > 0).then_some(Ending::Interrupted))
    }

    fn show(&self, notice: Notice) {
        self.stage.show(notice, self.loud);
    }

    fn keeps_journal(&self) -> bool {
        self.stage.recorder.is_some()
    }
}

/// One run, kept as the request says. With a schedule, it follows that and tells its story.
pub fn perform(
    stage: &mut Stage,
    request: &Request,
    plan: &Plan,
    seed: u64,
    schedule: Option<Schedule>,
    loud: bool,
) -> Result<Document> {
    stage.keep(&request.keep, seed, true)?;
    let deviations = schedule.as_ref().map_or(0, Schedule::deviations);
    let course = schedule.clone().map_or(Course::Seeded, Course::Narrated);
    let mut outcome = rdt_sim::run(plan, seed, course, &Terminal::new(stage, request, loud));

    if let unused @ 1.. = deviations - outcome.schedule.deviations() {
        let message = format!(
            "the run never came to {unused} of the {deviations} deviations in --schedule, which is for another workload, \
             other arguments or another release; to check a fix, explore again"
        );
        // A pass would look like proof of a fix.
        if outcome.ending == Ending::Passed {
            outcome.ending = Ending::Failed(Kind::Usage.error(message));
        } else {
            outcome.tally.warn("stale-schedule", &message, &[]);
        }
    }
    if request.keep.report.is_some() && schedule.is_none() {
        add_story(stage, request, plan, &outcome);
    }
    let (rerun, story) = (Rerun::of(plan, &outcome, schedule.as_ref()), std::mem::take(&mut outcome.story));
    let record = stage.close(record(plan, outcome));
    let document = if story.is_empty() {
        Document::of_run(&record, summary(&record))
    } else {
        Document::of_run(&record, format!("{}\n\n{}", summary(&record), numbered(&story))).with(json!({"story": story}))
    };
    Ok(stage.conclude(document, json!(rerun)))
}

/// Gives the report the story of a failure. The search is no part of the run's time.
fn add_story(stage: &mut Stage, request: &Request, plan: &Plan, outcome: &Outcome) {
    let begun = Instant::now();
    stage.console.stage("shrinking");
    let story = Story::find(plan, outcome, &Terminal::new(stage, request, false));
    if let Some(report) = stage.recorder.as_mut().and_then(|recorder| recorder.report.as_mut()) {
        report.story = story;
    }
    stage.start += begun.elapsed();
}

/// How often each fault struck, for those that were allowed.
pub fn fault_counts(plan: &Plan, counts: &[u64]) -> Map<String, Value> {
    let all = Choice::FAULTS.iter().zip(counts).filter(|(fault, count)| plan.faults.contains(fault) || **count > 0);
    all.map(|(fault, &count)| (fault.name().into(), count.into())).collect()
}

pub fn record(plan: &Plan, outcome: Outcome) -> Record {
    let (transport, link) = (outcome.transport, outcome.link);
    let (device, latency) = (transport.memory.device(), Duration::from_nanos(link.latency_ns));
    let across = if plan.nodes > 1 { format!(" across {} nodes", plan.nodes) } else { String::new() };
    Record {
        workload: plan.environment.arguments.first().cloned().unwrap_or_default(),
        seed: outcome.seed,
        elapsed: Duration::ZERO,
        fabric: outcome.fabric,
        paths: Vec::new(),
        venue: format!("a simulated {device}{across} ({} at {latency:?} and {} GB/s)", transport.name, link.gb_per_s),
        venue_keys: json!({
            "simulated": true,
            "device": "sim",
            "virtual_s": outcome.virtual_time.as_secs_f64(),
            "transcript_digest": hex::encode(outcome.transcript),
            "simulation": {
                "device": device,
                "transport": transport.name,
                "latency_s": latency.as_secs_f64(),
                "gb_per_s": link.gb_per_s,
                "style": outcome.style,
                "steps": outcome.steps,
                "faults": fault_counts(plan, &outcome.faults),
            },
        }),
        virtual_time: Some(outcome.virtual_time),
        ending: outcome.ending,
        tally: outcome.tally,
    }
}

pub fn numbered(story: &[Step]) -> String {
    let mut text = String::new();
    for (number, step) in (1..).zip(story) {
        let _ = writeln!(text, "{number:>4}. {}", step.text);
    }
    text
}
