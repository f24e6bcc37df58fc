//! Stories give the causes of a failure, and `explore` counts a workload's own cases. The guest is `guests/stories`.

use serde_json::json;
use tempfile::TempDir;

use crate::browser::Browser;
use crate::host::{Ended, Host};
use crate::projects::built;

fn explore(words: &str) -> Host {
    Host::explore(built("stories", "c")).arguments(words)
}

fn simulate(words: &str) -> Host {
    Host::run(built("stories", "c")).flags("--sim").arguments(words)
}

fn leak_lock(tries: u32) -> Host {
    explore(&format!("lock {tries}")).flags("--faults death --spare 0")
}

/// Requires a step that begins with each of these, in their order.
#[track_caller]
fn tells(ended: &Ended, starts: &[&str]) {
    let story = ended.each("story", "text");
    let mut rest = story.iter();
    for start in starts {
        assert!(rest.any(|step| step.starts_with(start)), "{start:?} is missing from {story:#?}");
    }
}

fn count(ended: &Ended, words: &str) -> usize {
    ended.each("story", "text").iter().filter(|step| step.contains(words)).count()
}

#[test]
fn a_story_reaches_back_to_the_cause_and_says_what_a_death_cut_off() {
    let found = leak_lock(50).finish().exited(1, "failed").of_kind("starved");
    let causes = [
        "driver calls b.work(7, a)",
        "b calls a.acquire(7)",
        "worker 1 (b) dies",
        "b.work(7, a) is cut off before it calls a.release(7), which it gets to on the undisturbed schedule",
        "driver calls a.acquire(8), and gets false, not true as on the undisturbed schedule",
        "driver sleeps for 60s",
        "driver repeats its last 2 steps 49 more times, until 49m",
        "the driver fails: the lock is never free",
    ];
    tells(&found, &causes);
    assert!(count(&found, "a.add(") <= 6, "the story has calls that have no part in the failure");
}

#[test]
fn printed_times_that_would_read_alike_are_given_from_the_step_before() {
    let printed = simulate("lock 1 late").flags("--story full").without_json().finish().stdout;
    let time_of = |words| printed.lines().find(|line| line.contains(words)).unwrap().split_whitespace().nth(1).unwrap();
    assert_eq!(time_of("driver calls b.work(7, a)"), "2h");
    assert!(time_of("b calls a.acquire(7)").starts_with('+') && time_of("b calls a.acquire(7)").ends_with("µs"));
}

#[test]
fn a_full_story_has_every_call_and_still_folds_a_loop() {
    let [few, many] = [3, 20_000].map(|tries| leak_lock(tries).flags("--story full").finish().exited(1, "failed"));
    assert_eq!(count(&many, "driver calls a.add("), 100);
    tells(&many, &["driver calls a.add(100), and gets 100", "driver calls a.add(199), and gets 14950"]);
    tells(&many, &["driver repeats its last 2 steps 19999 more times, until 13d 21h"]);
    assert_eq!(count(&many, ""), count(&few, ""));

    let command = many.report["shrunk"]["command"].as_str().unwrap().replace(" -- ", " --json --story full -- ");
    let again: serde_json::Value = serde_json::from_str(&Host::shell(&command).finish().stdout).unwrap();
    assert_eq!(again["story"], many.report["story"]);
}

#[test]
fn a_seed_is_told_only_on_request_and_the_telling_changes_nothing() {
    let untold = simulate("tensor").seed(5).passes().report;
    let told = simulate("tensor").seed(5).flags("--story full").passes();
    assert!(untold.get("story").is_none());
    for key in ["transcript_digest", "virtual_s", "simulation"] {
        assert_eq!(told.report[key], untold[key]);
    }
    let steps =
        ["driver spawns a on worker 0", "a calls b.ignore(4, F32[2, 3])", "b has fetched the argument list from a"];
    tells(&told, &steps);
    assert_eq!((count(&told, " puts"), told.each("story", "text").pop()), (0, Some("the run ends")));
    Host::run("ping-pong").flags("--story full").finish().exited(2, "error").saying("--story is for the simulator");
}

#[test]
fn a_finding_on_a_line_in_a_loop_is_told_with_the_turn_that_has_its_bytes() {
    let found = explore("race").finish().exited(1, "failed").of_kind("race");
    let fill = "a queues a fill of bytes 20..30 of tensor 1 with pattern";
    tells(&found, &[&format!("{fill} 2 on stream 1 (main.c:"), &format!("{fill} 99 on stream 2 (main.c:")]);
    assert!(count(&found, "queues a fill") <= 3);
}

#[test]
fn signals_and_speculative_reads_are_told() {
    let found = explore("signal").finish().exited(1, "failed").of_kind("race");
    let steps = [
        "b queues an addition of 2 to a's signal 1 on stream 1 (main.c:",
        "b queues a speculative read from a into tensor 1 on stream 1 (main.c:",
        "b queues a check of tensor 1 for pattern 1",
    ];
    tells(&found, &steps);
    let full = explore("signal").flags("--story full").finish();
    tells(&full, &["a reads 0 from signal 1", "a waits for signal 1 to reach 2", "b's signal (main.c:"]);
    assert_eq!(count(&full, ") brings a's signal 1 to 2"), 1);
}

#[test]
fn a_story_ends_where_its_error_arose() {
    for (words, last) in [("broken", "c dies: no device"), ("say hello", "a.say(\"hello\") fails: it has been said")] {
        assert_eq!(explore(words).finish().exited(1, "failed").each("story", "text").pop(), Some(last));
    }
}

#[test]
fn notes_and_arguments_stay_on_their_lines_and_short() {
    let text = format!("one\n   9. two\u{1b}[2J{}", "x".repeat(300));
    let printed = explore("say").argument(&text).without_json().finish().stdout;
    let story = Vec::from_iter(
        printed
            .lines()
            .skip(3)
            .take_while(|line| !line.is_empty())
            .map(|line| line.trim_start().split_once("s  ").expect("a number and a time come first").1),
    );
    let shown = r"one\n   9. two\u{1b}[2J";
    let call = format!("driver calls a.say(\"{shown}xxxxxxx…\"), and waits for it");
    assert_eq!(story[story.len() - 3..][..2], [call, format!("a notes: {shown}{}…", "x".repeat(183))]);
}

#[test]
fn a_report_draws_each_step_on_its_lanes() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("report.html");
    let mut browser = Browser::start();
    let seed = leak_lock(5).finish().report["seed"].as_u64().unwrap();
    simulate("lock 5").seed(seed).flags("--faults death --spare 0 --report").word(&path).finish().exited(1, "failed");
    browser.open(&path);
    assert_eq!(browser.texts("#sequence .heading"), ["driver", "b", "a"]);
    let titles = browser.texts("#sequence .step title");
    assert_eq!(titles, browser.texts("#story .what"));

    let lanes = browser.each::<f64>("#sequence .rule", "it.x1.baseVal.value");
    let row = titles.iter().position(|title| title.starts_with("driver calls a.acquire(8)")).unwrap();
    let step = format!("#sequence .step:nth-of-type({})", row + 1);
    assert_eq!(browser.each::<f64>(&format!("{step} .arrow"), "it.x1.baseVal.value"), [lanes[0], lanes[2]]);
    assert_eq!(browser.texts(&format!("{step} .label")), ["acquire(8)", "false"]);
    let crosses = browser.each::<f64>("#sequence .cross", "it.getBBox().x + 5");
    assert_eq!(Vec::from_iter(crosses.iter().map(|x| x.round())), [1, 1, 0].map(|lane| lanes[lane].round()));

    simulate("say").argument("</svg><b>").flags("--report").word(&path).finish().exited(1, "failed");
    browser.open(&path);
    assert_eq!(browser.texts("#sequence .noted .label"), ["notes: </svg><b>"]);
    assert!(browser.texts("b").is_empty());
}

#[test]
fn explore_sums_a_workloads_cases_and_lists_those_that_never_held() {
    let ended = explore("cases").argument("a\nb").flags("--runs 10").passes();
    assert_eq!(ended.report["exploration"]["sometimes"], json!({"a\nb": 0, "each turn": 30, "odd seed": 5}));
    let lines = Vec::from_iter(ended.stderr.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert!(lines.windows(2).any(|pair| pair == ["sometimes each turn 30, odd seed 5", r"never a\nb"]));
}

#[test]
fn the_cases_of_a_search_have_a_limit() {
    let ended = explore("cases rare 100").flags("--runs 101").passes();
    assert_eq!(ended.report["exploration"]["sometimes"].as_object().unwrap().len(), 10_000);
    assert_eq!(ended.each("warnings", "kind"), ["limit"]);
    assert!(ended.stderr.contains("and 9969 more; see --json"));
}
