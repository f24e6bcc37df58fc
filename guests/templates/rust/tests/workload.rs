//! Tests the workload through the `rdt-host` on your path. Cargo starts a test in the project's folder.

use std::process::Command;

use serde_json::{Value, json};

/// The JSON document of a command that must pass.
#[track_caller]
fn rdt_host(arguments: &[&str]) -> Value {
    let ended = Command::new("rdt-host").arg("--json").args(arguments).output().expect("rdt-host must be on the path");
    assert!(ended.status.success(), "{}\n{}", ended.status, String::from_utf8_lossy(&ended.stderr));
    serde_json::from_slice(&ended.stdout).unwrap()
}

#[test]
fn the_tensor_arrives_intact() {
    // `--nodes=1` keeps the run on this machine when srun or mpirun has started the tests.
    let document = rdt_host(&["run", ".", "--nodes=1"]);
    assert_eq!(document["results"], json!({"checksum": "581dbc035b9c1d38"}));
}

/// A seed that fails is added to `corpus.txt`, and is tried first from then on.
#[test]
fn no_schedule_breaks_it() {
    rdt_host(&["explore", ".", "--runs=100", "--corpus=corpus.txt", "--record=failure.rdt"]);
}
