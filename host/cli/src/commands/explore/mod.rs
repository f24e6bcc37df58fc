//! `explore`: many simulated schedules, and the shrinking of the first that fails.

mod corpus;

use std::path::PathBuf;
use std::time::Duration;

use clap::CommandFactory;
use clap::parser::ValueSource;
use rdt_core::coordinator::Ending;
use rdt_core::trace::Probe;
use rdt_core::{Error, Finding, Kind, Result, refuse};
use rdt_sandbox::Pacing;
use rdt_sim::{Choice, Course, Exploration, Failure, Outcome, Plan, Search};
use serde_json::{Map, Value, json};

use crate::arguments::{Cli, Explore, SEEDS};
use crate::commands::explore::corpus::Corpus;
use crate::recording::artifacts::{Keep, check_target};
use crate::results::document::{Document, UNWRITTEN};
use crate::results::summary::{count, table};
use crate::run::prepared::{Request, Stage};
use crate::run::simulated::{self, Terminal};
use crate::terminal::console::quoted;

/// Hundreds of times what `chaos` takes, and a few seconds of a guest that spins.
const MAX_STEPS: u64 = 2_000_000;
/// A schedule with more deviations than this is not worth pasting into a shell.
const LONGEST_SHOWN: usize = 50;
const MOST_MISSED: usize = 9;
const RESULTS_DIFFER: &str = "results-differ";

pub fn explore(explore: Explore, json: bool) -> Result<Document> {
    let transport = simulated::transport_for(explore.transport.as_deref(), explore.nodes, &explore.simulator)?;
    let (source, request) = Request::of(explore.job, Vec::new(), Keep { record: explore.record, ..Keep::default() })?;
    if let Some(path) = &explore.corpus {
        check_target("--corpus", path, request.paths(&source).chain(request.keep.record.as_deref()))?;
    }
    let corpus = explore.corpus.clone().map(Corpus::open).transpose()?;
    if request.seed + explore.runs > SEEDS {
        refuse!(
            Usage,
            "{} from --seed {} would pass the last seed, 2^53 - 1",
            count(explore.runs, "run"),
            request.seed
        );
    }
    let mut stage = Stage::set(&source, &request, Pacing::Fuel, json)?;
    if let Some(path) = &explore.corpus {
        check_target("--corpus", path, stage.sources.iter().map(PathBuf::as_path))?;
    }
    let max_steps = explore.simulator.max_steps.or(Some(MAX_STEPS));
    let plan = Plan {
        transport,
        memory: explore.memory,
        max_steps,
        fail_fast: true,
        ..simulated::plan(&stage, &request, explore.nodes, explore.simulator)
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let asks_for_help = request.arguments.iter().any(|word| word == "--help" || word == "-h");
    let known = corpus.as_ref().map_or(&[][..], |corpus| &corpus.seeds);
    let runs = if asks_for_help { 1 } else { known.len() as u64 + explore.runs };
    let search = Search { corpus: known, first_seed: request.seed, runs, threads };
    let terminal = Terminal::new(&stage, &request, false);

    stage.console.stage("exploring");
    let mut found = rdt_sim::explore(&plan, search, &terminal, &|done| stage.console.progress(done, search.runs));
    let mut text = overview(&source.name(), &plan, &found, stage.start.elapsed());
    let mut keys = json!({
        "runs": found.runs,
        "exploration": {
            "repeated": found.repeated,
            "steps": found.steps,
            "styles": found.styles,
            "faults": simulated::fault_counts(&plan, &found.faults),
            "probes": Map::from_iter(Probe::ALL.iter().zip(found.probes).map(|(it, hits)| (it.name().into(), hits.into()))),
        },
    });
    let mut mishaps = Vec::new();
    let outcome = match (found.failure, found.cut_short, found.first.take()) {
        // A mistake on the command line or in an input is no failure of a schedule.
        (Some(Failure::Run(outcome)), ..) if is_refusal(&outcome) => {
            text.clear();
            outcome
        }
        (Some(Failure::Run(outcome)), ..) => {
            stage.console.stage("shrinking");
            let shrunk = rdt_sim::shrink(&plan, &outcome, &terminal);
            text += &tell(&outcome, &shrunk, &mut keys);
            if let (Some(corpus), Ending::Failed(error) | Ending::Hung(error)) = (&corpus, &outcome.ending) {
                mishaps.extend(corpus.add(outcome.seed, error.kind()).err());
            }
            if let Some(path) = &request.keep.record {
                match record(&mut stage, &request, &plan, shrunk) {
                    Ok(digest) => {
                        text += &format!("To replay it anywhere:\n  rdt-host replay {}\n", quoted(path.as_os_str()));
                        keys["shrunk"]["recording"] = path.to_string_lossy().into();
                        keys["shrunk"]["transcript_digest"] = digest;
                    }
                    Err(error) => mishaps.push(error),
                }
            }
            outcome
        }
        (Some(Failure::Unsteady(outcome)), ..) | (None, None, Some(outcome)) => outcome,
        (None, ending, _) => {
            let ending = ending.expect("a search that no run ends is cut short");
            return Ok(Document::unstarted(&ending)
                .saying(text)
                .with(keys)
                .with(json!({"simulated": true, "device": "sim"})));
        }
    };
    if asks_for_help && outcome.ending == Ending::Passed {
        rdt_sim::run(&plan, request.seed, Course::Seeded, &Terminal::new(&stage, &request, true));
        text.clear();
    }
    let mut record = simulated::record(&plan, *outcome);
    // One run's injected faults are nothing to warn of.
    record.tally.warnings.clear();
    if let Some((other, key)) = found.differing {
        let seeds = [search.seed(0), other];
        let terminal = Terminal::new(&stage, &request, false);
        // Faults may change any result.
        let may_fail = record.ending == Ending::Passed && plan.faults.is_empty();
        if let Some(error) = seeds.iter().filter(|_| may_fail).find_map(|&seed| race(&plan, seed, &key, &terminal)) {
            record.tally.findings.push(Finding::of(&error));
            record.ending = Ending::Failed(error);
            text.clear();
        } else {
            let message = format!("result {key:?} differs between seeds {} and {other}", seeds[0]);
            record.tally.warn(RESULTS_DIFFER, &message, &[]);
        }
    }
    Ok(mishaps.into_iter().fold(Document::of_run(&stage.close(record), text).with(keys), Document::also_failing))
}

/// A workload may make its results of its seed. One that changes with the schedule alone is a race.
fn race(plan: &Plan, seed: u64, key: &str, terminal: &Terminal<'_>) -> Option<Error> {
    let disturbed = rdt_sim::run(plan, seed, Course::Recorded, terminal);
    // The seed also chooses the transport, which a result may name.
    let taken = disturbed.schedule.to_string();
    let schedule = taken.split(',').find(|word| word.starts_with(Choice::TwoSided.name())).unwrap_or("plain");
    let undisturbed = rdt_sim::run(plan, seed, Course::Scripted(schedule.parse().ok()?), terminal);
    let [seeded, plain] = [command(&disturbed, None), command(&undisturbed, Some(schedule))];
    let result = |mut outcome: Outcome| {
        (outcome.ending == Ending::Passed).then(|| outcome.tally.results.remove(key).map(|(json, _)| json))
    };
    if result(disturbed)? == result(undisturbed)? {
        return None;
    }
    let message = format!(
        "result {key:?} depends on the schedule; if it is a measurement, make it a metric. \
         It differs between these runs:\n  {seeded}\n  {plain}"
    );
    Some(Error::new(RESULTS_DIFFER, message))
}

/// Runs the shrunk case once more, into the recording. Gives its `transcript_digest`.
fn record(stage: &mut Stage, request: &Request, plan: &Plan, shrunk: Outcome) -> Result<Value> {
    let mut kept = simulated::perform(stage, request, plan, shrunk.seed, Some(shrunk.schedule), false)?.kept();
    let mut warnings = kept.keys["warnings"].as_array().into_iter().flatten();
    match warnings.find(|warning| warning["kind"] == UNWRITTEN) {
        Some(warning) => Err(Error::new(UNWRITTEN, warning["message"].as_str().unwrap_or_default())),
        None => Ok(kept.keys["transcript_digest"].take()),
    }
}

fn is_refusal(outcome: &Outcome) -> bool {
    matches!(&outcome.ending, Ending::Failed(error) if error.is(Kind::Usage) || error.is(Kind::BadInput))
}

fn overview(workload: &str, plan: &Plan, found: &Exploration, elapsed: Duration) -> String {
    let runs = count(found.runs, "simulated run");
    let title = match &found.failure {
        Some(Failure::Run(run) | Failure::Unsteady(run)) => format!("seed {} failed, after {runs}", run.seed),
        None => format!("{runs} passed"),
    };
    let listed = |items: Vec<(&str, u64)>| Vec::from_iter(items.iter().map(|(name, times)| format!("{name} {times}")));
    let faults = simulated::fault_counts(plan, &found.faults);
    let probes = Probe::ALL.iter().map(|probe| probe.name()).zip(found.probes);
    let (reached, missed): (Vec<_>, Vec<_>) = probes.partition(|probe| probe.1 > 0);
    let rows = [
        ("schedules", listed(found.styles.iter().map(|(&style, &runs)| (style, runs)).collect())),
        ("faults", Vec::from_iter(faults.iter().map(|(name, times)| format!("{name} {times}")))),
        ("repeated", vec![count(found.repeated, "run") + ", to check that each seed decides its run"]),
        ("reached", listed(reached)),
        match missed.len() {
            ..=MOST_MISSED => ("not reached", missed.iter().map(|probe| probe.0.into()).collect()),
            many => ("not reached", vec![format!("{many} other rare branches of the host; see --json")]),
        },
    ];
    // After a failure, the story is what matters.
    let rows =
        rows.into_iter().take(if found.failure.is_some() { 0 } else { usize::MAX }).filter(|row| !row.1.is_empty());
    let rows = rows.map(|(name, items)| {
        vec![name.into(), Vec::from_iter(items.chunks(3).map(|line| line.join(", "))).join(",\n")]
    });
    format!("{workload}: {title} in {elapsed:.2?}\n{}", table(rows, 2)).trim_end().into()
}

/// The story of a failure, and the commands that bring it back.
fn tell(failure: &Outcome, shrunk: &Outcome, keys: &mut Value) -> String {
    let (whole, schedule) = (command(failure, None), shrunk.schedule.to_string());
    let least = command(shrunk, Some(&schedule));
    let heading = match shrunk.schedule.deviations() {
        0 => "It fails even on the undisturbed schedule".into(),
        deviations => format!("Shrunk to {} from the undisturbed schedule", count(deviations, "deviation")),
    };
    let mut text = format!("\n\n{heading}:\n{}\nTo run it again:\n  {whole}\n", simulated::numbered(&shrunk.story));
    if shrunk.schedule.deviations() <= LONGEST_SHOWN {
        text += &format!("To run the shrunk case:\n  {least}\n");
    }
    keys["command"] = whole.into();
    keys["story"] = json!(shrunk.story);
    keys["shrunk"] = json!({"deviations": shrunk.schedule.deviations(), "schedule": schedule, "command": least});
    text
}

/// This process's own command line, as a `run` of one seed.
fn command(run: &Outcome, schedule: Option<&str>) -> String {
    let (seed, hung) = (run.seed, matches!(run.ending, Ending::Hung(_)));
    let matches = Cli::command().get_matches();
    let given = matches.subcommand_matches("explore").expect("this is the command that is running");
    let values = |id: &str| {
        let typed = given.value_source(id) == Some(ValueSource::CommandLine);
        given.get_raw(id).into_iter().flatten().filter(move |_| typed).map(quoted)
    };
    let mut words = vec!["rdt-host run".into()];
    words.extend(values("workload").chain([format!("--sim --seed {seed}")]));
    for id in [
        "faults",
        "spare",
        "transport",
        "link",
        "workers",
        "nodes",
        "memory",
        "stall_timeout",
        "fence_timeout",
        "max_steps",
        "inputs",
        "limits",
    ] {
        let flag =
            if matches!(id, "inputs" | "limits") { id.trim_end_matches('s').into() } else { id.replace('_', "-") };
        words.extend(values(id).map(|value| format!("--{flag} {value}")));
    }
    words.extend((hung && values("max_steps").next().is_none()).then(|| format!("--max-steps {MAX_STEPS}")));
    words.extend(run.failed_fast.then(|| "--fail-fast".into()));
    words.extend(schedule.map(|schedule| format!("--schedule {schedule}")));
    words.extend(values("arguments").next().map(|_| "--".into()).into_iter().chain(values("arguments")));
    words.join(" ")
}
