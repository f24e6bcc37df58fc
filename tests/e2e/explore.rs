//! `explore` finds a failure, tells it, and prints commands that bring it back.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::artifacts::GUEST;
use crate::host::{Ended, Host};

fn racy() -> Host {
    Host::explore(&*GUEST).arguments("racy")
}

/// Requires that each printed command fails with the exploration's error.
#[track_caller]
fn reproduces(found: &Ended) {
    let error = found.message().lines().next().unwrap();
    for command in [&found.report["command"], &found.report["shrunk"]["command"]] {
        let command = command.as_str().unwrap();
        assert!(found.stderr.contains(&format!("\n  {command}\n")), "{command} was not printed");
        let again = Host::shell(command).finish();
        assert_eq!(again.status.code(), Some(1));
        assert!(again.stderr.contains(&format!("error: {error}\n")), "{command} did not fail with {error}");
    }
}

#[test]
fn a_race_that_the_undisturbed_schedule_hides_is_found_and_reproduced() {
    Host::guest("racy").flags("--sim").passes();
    let found = racy().finish().exited(1, "failed").saying("b's call arrived before a's");
    assert_eq!(found.report["runs"], found.report["seed"].as_u64().unwrap() + 1);
    assert_eq!(found.report["shrunk"]["deviations"], 1);
    reproduces(&found);

    let again = Host::guest("racy").flags("--sim").seed(found.report["seed"].as_u64().unwrap()).finish();
    assert_eq!(again.exited(1, "failed").report["transcript_digest"], found.report["transcript_digest"]);
}

#[test]
fn the_story_is_short_numbered_and_in_the_workloads_names() {
    let found = racy().finish().exited(1, "failed");
    let story = found.each("story", "text");
    assert!(story.len() <= 30);
    for name in ["driver", "a.run_to", "b.run_to", "c.arrive", "held up"] {
        assert!(story.iter().any(|step| step.contains(name)), "no step mentions {name}");
    }
    assert!(story.last().unwrap().contains("b's call arrived before a's"));

    let plain = racy().without_json();
    let shrunk = Host::shell(found.report["shrunk"]["command"].as_str().unwrap());
    for text in [plain, shrunk].map(|host| host.finish().stdout) {
        for (number, step) in (1..).zip(&story) {
            let is_it = |line: &str| line.trim_start().starts_with(&format!("{number}. ")) && line.ends_with(step);
            assert!(text.lines().any(is_it), "step {number} is missing");
        }
    }
}

#[test]
fn printed_commands_quote_paths_and_arguments() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("it's a $work load.wasm");
    fs::copy(&*GUEST, &path).unwrap();
    let notes = ["two words", "it's", "\"$HOME\"", "a;b|c", "*", "", "back\\slash", "--seed", "é"];
    let host = Host::explore(&path).input("extra", &path).flags("--link 1us,20GB/s").arguments("racy");
    let found = notes.into_iter().fold(host, Host::argument).finish().exited(1, "failed");
    reproduces(&found.saying(&notes.map(|note| format!(" <{note}>")).concat()));
}

#[test]
fn a_workload_that_cannot_survive_a_death_fails_and_is_reproduced() {
    let found = Host::explore("ping-pong").flags("--faults death").finish().exited(1, "failed").of_kind("peer-lost");
    assert!(found.report["exploration"]["faults"]["death"].as_u64().unwrap() > 0);
    reproduces(&found);
}

#[test]
fn spared_workers_and_their_nodes_are_never_struck() {
    let explore = |spare| Host::explore("ping-pong").flags("--nodes 2 --faults death,node-loss --spare").flags(spare);
    let passed = explore("0,3 --runs 40").arguments("--rounds 10").passes();
    assert_eq!(passed.report["exploration"]["faults"], json!({"death": 0, "node-loss": 0}));
    let found = explore("1").finish().exited(1, "failed").of_kind("peer-lost").saying("worker 0");
    reproduces(&found);
}

#[test]
fn without_faults_only_the_schedule_varies() {
    let report = Host::explore("chaos").flags("--runs 60").passes().report;
    assert_eq!(report["runs"], 60);
    let exploration = &report["exploration"];
    assert_eq!(exploration["faults"], json!({}));
    assert!(exploration["repeated"].as_u64().unwrap() > 0);
    for style in ["plain", "random", "priorities"] {
        assert!(exploration["styles"][style].as_u64().unwrap() > 0);
    }
}

#[test]
fn a_spinning_guest_is_a_hang_that_is_reproduced() {
    for (program, wait) in [("spin-in-driver", "driver.main is running"), ("spin-in-actor", "a.spin is running")] {
        let host = Host::explore(&*GUEST).flags("--max-steps 5000").arguments(program);
        let found = host.finish().exited(1, "failed").of_kind("hang").saying("--max-steps 5000").saying(wait);
        assert_eq!(found.each("findings", "kind"), ["hang"]);
        reproduces(&found);
    }
}

#[test]
fn a_schedule_of_another_workload_never_passes() {
    let found = racy().finish().exited(1, "failed");
    let command = found.report["shrunk"]["command"].as_str().unwrap().replace("racy", "list");
    let ended = Host::shell(&command).finish();
    assert!(ended.status.code() == Some(2) && ended.stderr.contains("never came to 1 of the 1 deviations"));
}

#[test]
fn a_search_that_passes_says_what_it_did_not_try() {
    let flags = |words: &str| {
        let ended = Host::explore("ping-pong").flags("--runs 1").flags(words).arguments("--rounds 1").passes();
        let untried = ended.report["exploration"]["not_tried"].as_array().unwrap().clone();
        assert!(untried.iter().all(|it| ended.stderr.contains(it["what"].as_str().unwrap())));
        Vec::from_iter(untried.iter().map(|it| it["flag"].as_str().unwrap().to_owned()))
    };
    assert_eq!(flags(""), ["--faults delay", "--faults all", "--nodes 3 --faults all", "--transport NAME"]);
    assert_eq!(flags("--faults delay --nodes 2 --spare 0"), ["--faults all", "no --spare", "--transport NAME"]);
}
