//! `explore`: many simulated schedules, and the shrinking of the first that fails.

mod corpus;
mod text;
mod untried;

use std::path::PathBuf;

use rdt_core::coordinator::Ending;
use rdt_core::trace::Probe;
use rdt_core::{Error, Finding, Kind, Result, refuse};
use rdt_sandbox::Pacing;
use rdt_sim::{Choice, Exploration, Failure, Outcome, RunMode, Search, SimConfig, StoryLength};
use serde_json::{Map, Value, json};

use crate::arguments::{Explore, SEEDS};
use crate::commands::explore::corpus::Corpus;
use crate::commands::explore::text::{MAX_STEPS, command, describe_failure, describe_unshrunk, overview};
use crate::files::target::check_target;
use crate::recording::artifacts::Artifacts;
use crate::results::document::{Document, UNWRITTEN};
use crate::run::prepared::PreparedRun;
use crate::run::request::Request;
use crate::run::sim_result;
use crate::run::sim_transport::SimTransports;
use crate::run::simulated::{self, RunWatcher};
use crate::terminal::escape::quoted;
use crate::terminal::text::count;

const RESULTS_DIFFER: &str = "results-differ";
const NO_PROCESS_GROUP: &str = "no-process-group";

pub fn explore(explore: Explore, json: bool) -> Result<Document> {
    let named = explore.transport.as_deref();
    let transports =
        SimTransports::choose(named, &explore.plugins, explore.nodes, &explore.simulator, explore.job.timeout)?;
    let (source, request) =
        Request::of(explore.job, Vec::new(), Artifacts { record: explore.record, ..Artifacts::default() })?;
    if let Some(path) = &explore.corpus {
        check_target("--corpus", path, request.paths(&source).chain(request.artifacts.record.as_deref()))?;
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
    request.check_ranks(explore.nodes)?;
    let mut prepared = PreparedRun::new(&source, &request, Pacing::Fuel, json)?;
    if let Some(path) = &explore.corpus {
        check_target("--corpus", path, prepared.sources.iter().map(PathBuf::as_path))?;
    }
    let max_steps = explore.simulator.max_steps.or(Some(MAX_STEPS));
    let length = explore.simulator.story.unwrap_or_default();
    let sim_config = SimConfig {
        transport: transports.named,
        plugins: transports.plugins,
        memory: explore.memory,
        max_steps,
        fail_fast: true,
        ..simulated::sim_config(&prepared, &request, explore.nodes, explore.simulator)
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let asks_for_help = request.arguments.iter().any(|word| word == "--help" || word == "-h");
    let known = corpus.as_ref().map_or(&[][..], |corpus| &corpus.seeds);
    let runs = if asks_for_help { 1 } else { known.len() as u64 + explore.runs };
    let search = Search { corpus: known, first_seed: request.seed, runs, threads };
    let watcher = RunWatcher::new(&prepared, &request, false);

    prepared.console.stage("exploring");
    let mut found =
        rdt_sim::explore(&sim_config, search, &watcher, &|done| prepared.console.progress(done, search.runs));
    let mut text = overview(&source.name(), &sim_config, &found, prepared.start.elapsed());
    let mut keys = json!({
        "runs": found.runs,
        "exploration": {
            "repeated": found.repeated,
            "steps": found.steps,
            "styles": found.styles,
            "faults": sim_result::fault_counts(&sim_config, &found.faults),
            "probes": Map::from_iter(Probe::ALL.iter().zip(found.probes).map(|(it, hits)| (it.name().into(), hits.into()))),
            "sometimes": found.cases,
            "not_tried": untried::untried(&sim_config, found.process_groups()),
        },
    });
    let mut write_errors = Vec::new();
    let outcome = match (found.failure, found.cut_short, found.first.take()) {
        // A mistake on the command line or in an input is no failure of a schedule.
        (Some(Failure::Run(outcome)), ..) if is_refusal(&outcome) => {
            text.clear();
            outcome
        }
        (Some(Failure::Run(outcome)), ..) => {
            prepared.console.stage("shrinking");
            let shrunk = rdt_sim::shrink(&sim_config, &outcome, &watcher);
            if sim_config.has_ranks && shrunk.failure_signature() != outcome.failure_signature() {
                if !shrunk.was_cut_short() {
                    found.unrepeatable.get_or_insert(outcome.seed);
                }
                text += &describe_unshrunk(&outcome, shrunk.was_cut_short(), &mut keys);
            } else {
                let story = rdt_sim::tell(&sim_config, &shrunk, length, &watcher);
                text += &describe_failure(&outcome, &shrunk, &story, &mut keys);
            }
            if let (Some(corpus), Ending::Failed(error) | Ending::Hung(error)) = (&corpus, &outcome.ending) {
                write_errors.extend(corpus.add(outcome.seed, error.kind()).err());
            }
            if let Some(path) = &request.artifacts.record {
                match record_shrunk(&mut prepared, &request, &sim_config, shrunk, length) {
                    Ok(digest) => {
                        text += &format!("To replay it anywhere:\n  rdt-host replay {}\n", quoted(path.as_os_str()));
                        keys["shrunk"]["recording"] = path.to_string_lossy().into();
                        keys["shrunk"]["transcript_digest"] = digest;
                    }
                    Err(error) => write_errors.push(error),
                }
            }
            outcome
        }
        (Some(Failure::Nondeterministic(outcome)), ..) if sim_config.has_ranks => {
            text += &describe_unshrunk(&outcome, false, &mut keys);
            outcome
        }
        (Some(Failure::Nondeterministic(outcome)), ..) | (None, None, Some(outcome)) => outcome,
        (None, ending, _) => {
            let ending = ending.expect("a search that no run ends is cut short");
            return Ok(Document::unstarted(&ending).with_text(text).with(keys).with(
                json!({"simulated": true, "device": "sim", "elapsed_s": prepared.start.elapsed().as_secs_f64()}),
            ));
        }
    };
    if asks_for_help && outcome.ending == Ending::Passed {
        rdt_sim::run(&sim_config, request.seed, RunMode::Seeded, &RunWatcher::new(&prepared, &request, true));
        text.clear();
    }
    let mut result = sim_result::run_result(&sim_config, *outcome);
    // One run's injected faults are nothing to warn of.
    result.tally.warnings.retain(|warning| [Kind::Deadlock.name(), NO_PROCESS_GROUP].contains(&&*warning.kind));
    if let Some(seed) = found.unrepeatable {
        let message = format!(
            "seeds may not repeat: two runs of seed {seed} differed in more than what they printed. The script may \
             send, store or act on something that no seed decides, such as a process id, datetime.now(), a file or a \
             thread's timing"
        );
        result.tally.warn("nondeterministic-workload", &message, &[]);
    }
    if found.has_more_cases {
        let most = Exploration::MOST_CASES;
        let message = format!("the runs gave `sometimes` more than {most} names, and the later ones are not counted");
        result.tally.warn(Kind::Limit.name(), &message, &[]);
    }
    if let Some((other, key)) = found.differing {
        let seeds = [search.seed(0), other];
        let watcher = RunWatcher::new(&prepared, &request, false);
        // Faults may change any result.
        let may_fail = result.ending == Ending::Passed && sim_config.faults.is_empty();
        if let Some(error) = seeds.iter().filter(|_| may_fail).find_map(|&seed| race(&sim_config, seed, &key, &watcher))
        {
            result.tally.findings.push(Finding::of(&error));
            result.ending = Ending::Failed(error);
            text.clear();
        } else {
            let message = format!("result {key:?} differs between seeds {} and {other}", seeds[0]);
            result.tally.warn(RESULTS_DIFFER, &message, &[]);
        }
    }
    Ok(write_errors
        .into_iter()
        .fold(Document::of_run(&prepared.finish(result), text).with(keys), Document::with_write_error))
}

/// A workload may make its results of its seed. One that changes with the schedule alone is a race.
fn race(sim_config: &SimConfig, seed: u64, key: &str, watcher: &RunWatcher<'_>) -> Option<Error> {
    let disturbed = rdt_sim::run(sim_config, seed, RunMode::Recorded, watcher);
    // The seed also chooses the transport, which a result may name.
    let taken = disturbed.schedule.to_string();
    let schedule = taken.split(',').find(|word| word.starts_with(Choice::TwoSided.name())).unwrap_or("plain");
    let undisturbed = rdt_sim::run(sim_config, seed, RunMode::Scripted(schedule.parse().ok()?), watcher);
    let [seeded, plain] = [command(&disturbed, None), command(&undisturbed, Some(schedule))];
    let result = |mut outcome: Outcome| {
        if outcome.ending != Ending::Passed {
            return None;
        }
        Some(outcome.tally.results.remove(key).map(|(json, _)| json))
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
fn record_shrunk(
    prepared: &mut PreparedRun,
    request: &Request,
    sim_config: &SimConfig,
    shrunk: Outcome,
    length: StoryLength,
) -> Result<Value> {
    let schedule = Some(shrunk.schedule);
    let mut stored =
        simulated::perform(prepared, request, sim_config, shrunk.seed, schedule, Some(length), false)?.to_stored();
    let mut warnings = stored.keys["warnings"].as_array().into_iter().flatten();
    match warnings.find(|warning| warning["kind"] == UNWRITTEN) {
        Some(warning) => Err(Error::new(UNWRITTEN, warning["message"].as_str().unwrap_or_default())),
        None => Ok(stored.keys["transcript_digest"].take()),
    }
}

fn is_refusal(outcome: &Outcome) -> bool {
    matches!(&outcome.ending, Ending::Failed(error) if error.is(Kind::Usage) || error.is(Kind::BadInput))
}
