//! A run whose results cannot be relied on does not pass.

use std::fs;

use serde_json::json;

use crate::host::{Backend, Device, Host};
use crate::projects::{built, written};
use crate::recordings::Recording;

const BACKENDS: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("shm")];

fn run(words: &str) -> Host {
    Host::run(built("verdicts", "c")).arguments(words)
}

fn explore(words: &str) -> Host {
    Host::explore(built("verdicts", "c")).flags("--runs 8").arguments(words)
}

#[test]
fn two_values_for_one_result_or_two_units_for_one_metric_fail_the_run_and_publish_nothing() {
    for (words, kind) in [
        ("a1 b2", "result-conflict"),
        ("a1 b1 a2", "result-conflict"),
        ("a1 b1 b2", "result-conflict"),
        ("as bms", "unit-conflict"),
    ] {
        for backend in BACKENDS {
            let folder = written(&[("out", "old")]);
            let recording = Recording::new();
            let out = folder.path().join("out");
            let ended =
                recording.of(run(words)).at(backend).output("out", &out).finish().exited(1, "failed").of_kind(kind);
            assert_eq!(ended.each("findings", "kind"), [kind]);
            assert_eq!(fs::read(out).unwrap(), b"old");
            recording.replay().finish().exited(1, "failed").of_kind(kind);
        }
        assert!(explore(words).finish().exited(1, "failed").of_kind(kind).report["shrunk"].is_object());
    }
}

#[test]
fn actors_may_agree_on_a_result_and_one_may_change_its_own() {
    for backend in BACKENDS {
        assert_eq!(run("a1 a2 b2 a2").at(backend).passes().report["results"], json!({"answer": 2}));
    }
}

#[test]
fn explore_fails_a_result_that_follows_the_schedule_and_not_one_that_follows_the_seed() {
    let ended = explore("a1 b1 clock").finish().exited(1, "failed").of_kind("results-differ");
    let commands = ended.message().lines().skip(1);
    let digest = |line: &str| Host::shell(line).finish().stdout.split("digest").nth(1).unwrap().to_owned();
    let digests = Vec::from_iter(commands.map(digest));
    assert!(digests.len() == 2 && digests[0] != digests[1]);

    assert_eq!(explore("a1 seed").passes().each("warnings", "kind"), ["results-differ"]);
    assert_eq!(explore("a1 b1 clock").flags("--faults delay").passes().each("warnings", "kind"), ["results-differ"]);
    assert_eq!(explore("a1").passes().report["warnings"], json!([]));
}

#[test]
fn an_output_that_the_workload_never_asked_for_fails_the_run() {
    let folder = written(&[]);
    let misspelled = run("").output("out", &folder.path().join("first")).output("uot", &folder.path().join("second"));
    misspelled.finish().exited(2, "error").saying("never asked for --output uot");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_bundled_workload_does_not_pass_for_a_project_of_its_name() {
    let folder = written(&[("ping-pong/main.c", "#error broken")]);
    Host::run("ping-pong").within(folder.path()).finish().exited(2, "error").saying("write ./ping-pong");
}

#[test]
fn a_misspelt_input_fails_the_run_that_did_without_it() {
    let folder = tempfile::TempDir::new().unwrap();
    let run = |name| Host::guest("end-with pass").flags("--sim").input(name, folder.path());
    run("checkpionts")
        .finish()
        .exited(2, "error")
        .saying("asked for --input checkpoints, and never for --input checkpionts");
}
