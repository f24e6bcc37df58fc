//! The public runner, as a user's `cargo test` has it: this executable is the host and its workers too.

use std::fs;
use std::panic::catch_unwind;
use std::process::Command;

use rdt_host::serde_json::json;
use rdt_host::{Runner, Status};
use tempfile::TempDir;

#[test]
fn a_live_run_gives_its_results_and_replays() {
    let folder = TempDir::new().unwrap();
    let (recording, shards) = (folder.path().join("a run.rdt"), folder.path().join("shards"));
    let runner = Runner::run("weight-sync").flags(["--device", "cpu"]).args(["--size", "1M", "--rollouts", "2"]);
    let live = runner.output("shards", &shards).record(&recording).finish().unwrap();
    live.assert_passed();
    assert_eq!(live.document["workers"], json!(3));
    assert!(catch_unwind(|| live.assert_failed().exit_code).is_err());

    let again = Runner::run("weight-sync").flags(["--sim"]).input("model", shards.join("rollout-0.safetensors"));
    assert_eq!(
        again.args(["--rollouts", "2"]).finish().unwrap().results["bytes_per_round"],
        live.results["bytes_per_round"]
    );

    let replayed = Runner::replay(&recording).finish().unwrap();
    replayed.assert_replayed().assert_passed();
    assert_eq!((replayed.results, replayed.transcript_digest), (live.results, live.transcript_digest));
    assert_eq!(replayed.replay.unwrap().mode, "transcript");
}

#[test]
fn explore_gives_a_typed_failure_and_keeps_it() {
    let folder = TempDir::new().unwrap();
    let (recording, corpus) = (folder.path().join("race.rdt"), folder.path().join("seeds.txt"));
    let runner = Runner::explore("early-release").flags(["--runs", "20"]).record(&recording).corpus(&corpus);
    let found = runner.clone().args(["--buggy"]).finish().unwrap();
    assert_eq!((found.status, found.exit_code, &*found.findings[0].kind), (Status::Failed, 1, "race"));
    assert!(found.findings[0].bytes.is_some());
    assert_eq!(fs::read_to_string(&corpus).unwrap(), format!("{}  # race\n", found.seed.unwrap()));

    let panic = catch_unwind(|| found.assert_passed().exit_code).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains(&found.story[0].text));

    assert_eq!(runner.finish().unwrap().assert_passed().document["runs"], 21);
    let replayed = Runner::replay(&recording).finish().unwrap();
    replayed.assert_replayed().assert_failed().assert_failed_with("race");
    assert!(catch_unwind(|| replayed.assert_failed_with("deadlock").exit_code).is_err());

    // A replay that diverged describes its recording too.
    let mut diverged = replayed;
    diverged.exit_code = 4;
    assert!(catch_unwind(|| diverged.assert_replayed().exit_code).is_err());
    assert!(catch_unwind(|| diverged.assert_failed().exit_code).is_err());
}

#[test]
fn tests_that_a_launcher_has_started_run_alone() {
    if std::env::var_os("PMI_SIZE").is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again
            .args(["--exact", "tests_that_a_launcher_has_started_run_alone"])
            .env("PMI_RANK", "1")
            .env("PMI_SIZE", "2");
        let ended = again.output().unwrap();
        let printed = String::from_utf8_lossy(&ended.stdout);
        assert!(printed.contains(" 1 passed"), "{printed}");
        return;
    }
    let runner = Runner::run("ping-pong").flags(["--join-timeout=1s"]).args(["--rounds=1"]);
    assert_eq!(runner.clone().flags(["--device=cpu"]).finish().unwrap().assert_passed().document["nodes"], 1);
    assert_eq!(runner.flags(["--sim", "--nodes=2"]).finish().unwrap().assert_passed().document["nodes"], 2);
}

#[test]
fn a_wrong_flag_or_file_is_an_outcome_that_did_not_replay() {
    let refused = Runner::run("ping-pong").flags(["--no-such-flag"]).finish().unwrap();
    assert_eq!((refused.status, refused.exit_code, &*refused.error.unwrap().kind), (Status::Error, 2, "usage"));

    let missing = Runner::replay("-missing.rdt").finish().unwrap();
    missing.assert_failed_with("bad-input");
    assert!(catch_unwind(|| missing.assert_failed().exit_code).is_err());
    assert!(catch_unwind(|| missing.assert_replayed().exit_code).is_err());
}
