//! What `explore` prints: its overview, the story of a failure, and the commands that repeat it.

use std::time::Duration;

use clap::CommandFactory;
use clap::parser::ValueSource;
use rdt_core::coordinator::Ending;
use rdt_sim::{Exploration, Failure, Outcome, SimConfig, Step};
use serde_json::{Value, json};

use crate::arguments::Cli;
use crate::commands::explore::untried::untried;
use crate::results::summary::process_groups;
use crate::run::sim_result;
use crate::terminal::escape::quoted;
use crate::terminal::text::{cell, count, in_natural_order, table};

/// Hundreds of times what `chaos` takes, and a few seconds of a guest that spins.
pub const MAX_STEPS: u64 = 2_000_000;
/// A schedule with more deviations than this is not worth pasting into a shell.
const LONGEST_SHOWN: usize = 50;
/// Of the workload's own that have held, and of those that never have.
const MOST_CASES: usize = 30;

pub fn overview(workload: &str, sim_config: &SimConfig, found: &Exploration, elapsed: Duration) -> String {
    let runs = count(found.runs, "simulated run");
    let title = match &found.failure {
        Some(Failure::Run(run) | Failure::Nondeterministic(run)) => format!("seed {} failed, after {runs}", run.seed),
        None => format!("{runs} passed"),
    };
    let mut rows = Vec::new();
    if let Some(groups) = found.process_groups() {
        rows.push(vec!["ranks".into(), process_groups(groups)]);
    }
    // After a failure, the story is what matters.
    if found.failure.is_none() {
        rows.extend(coverage(sim_config, found));
    }
    format!("{workload}: {title} in {elapsed:.2?}\n{}", table(rows, 2)).trim_end().into()
}

/// What a search that has passed did and did not try. The host's own probes are only in `--json`.
fn coverage(sim_config: &SimConfig, found: &Exploration) -> Vec<Vec<String>> {
    let faults = sim_result::fault_counts(sim_config, &found.faults);
    let cases = in_natural_order(&found.cases).into_iter().map(|(name, &times)| (name, times));
    let (held, never): (Vec<_>, Vec<_>) = cases.partition(|case| case.1 > 0);
    let lists = [
        ("schedules", Vec::from_iter(found.styles.iter().map(|(style, runs)| format!("{style} {runs}")))),
        ("faults", Vec::from_iter(faults.iter().map(|(name, times)| format!("{name} {times}")))),
        ("repeated", vec![count(found.repeated, "run") + ", to check that each seed decides its run"]),
        ("sometimes", first_cases(&held, |(name, times)| format!("{} {times}", cell(name)))),
        ("never", first_cases(&never, |(name, _)| cell(name))),
    ];
    let mut rows = Vec::new();
    for (name, items) in lists {
        if !items.is_empty() {
            let lines = Vec::from_iter(items.chunks(3).map(|line| line.join(", ")));
            rows.push(vec![name.into(), lines.join(",\n")]);
        }
    }
    let untried = untried(sim_config, found.process_groups());
    let lines = Vec::from_iter(untried.iter().map(|it| format!("{} ({})", it.what, it.flag)));
    rows.push(vec!["not tried".into(), lines.join("\n")]);
    rows
}

fn first_cases(cases: &[(&str, u64)], show: fn(&(&str, u64)) -> String) -> Vec<String> {
    let more = (cases.len() > MOST_CASES).then(|| format!("and {} more; see --json", cases.len() - MOST_CASES));
    cases.iter().take(MOST_CASES).map(show).chain(more).collect()
}

/// The story of a failure, and the commands that bring it back.
pub fn describe_failure(failure: &Outcome, shrunk: &Outcome, story: &[Step], keys: &mut Value) -> String {
    let whole = command(failure, None);
    let schedule = shrunk.schedule.to_string();
    let least = command(shrunk, Some(&schedule));
    let heading = match shrunk.schedule.deviations() {
        0 => "It fails even on the undisturbed schedule".into(),
        deviations => format!("Shrunk to {} from the undisturbed schedule", count(deviations, "deviation")),
    };
    let mut text = format!("\n\n{heading}:\n{}\nTo run it again:\n  {whole}\n", sim_result::numbered(story));
    if shrunk.schedule.deviations() <= LONGEST_SHOWN {
        text += &format!("To run the shrunk case:\n  {least}\n");
    }
    keys["command"] = whole.into();
    keys["story"] = json!(story);
    keys["shrunk"] = json!({"deviations": shrunk.schedule.deviations(), "schedule": schedule, "command": least});
    text
}

/// For a failure of ranks that did not come back when its seed was run again, or whose shrinking was stopped.
pub fn describe_unshrunk(failure: &Outcome, was_cut_short: bool, keys: &mut Value) -> String {
    let whole = command(failure, None);
    let cause = if was_cut_short { "Shrinking was cut short" } else { "It could not be repeated, so it is not shrunk" };
    let text = format!("\n\n{cause}. To try it again:\n  {whole}\n");
    keys["command"] = whole.into();
    text
}

/// This process's own command line, as a `run` of one seed.
pub fn command(run: &Outcome, schedule: Option<&str>) -> String {
    let seed = run.seed;
    let hung = matches!(run.ending, Ending::Hung(_));
    let matches = Cli::command().get_matches();
    let given = matches.subcommand_matches("explore").expect("this is the command that is running");
    let values = |id: &str| {
        let typed = given.value_source(id) == Some(ValueSource::CommandLine);
        given.get_raw(id).into_iter().flatten().filter(move |_| typed).map(quoted)
    };
    let mut words = vec!["rdt-host run".into()];
    words.extend(given.get_flag("module").then(|| "-m".into()));
    words.extend(values("workload").chain([format!("--sim --seed {seed}")]));
    words.extend(given.get_flag("native").then(|| "--native".into()));
    for id in [
        "nproc",
        "python",
        "faults",
        "spare",
        "transport",
        "transport_plugin",
        "link",
        "node_link",
        "nics",
        "guest_time",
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
    if hung && values("max_steps").next().is_none() {
        words.push(format!("--max-steps {MAX_STEPS}"));
    }
    if run.failed_fast {
        words.push("--fail-fast".into());
    }
    words.extend(schedule.map(|schedule| format!("--schedule {schedule}")));
    if values("arguments").next().is_some() {
        words.push("--".into());
        words.extend(values("arguments"));
    }
    words.join(" ")
}
