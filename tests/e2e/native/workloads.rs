//! What runs in Wasm runs natively, with the same results.

use std::fs;

use tempfile::TempDir;

use super::{LIVE_AND_SIMULATED, native, plain};
use crate::artifacts::ROOT;
use crate::cluster::job::Job;
use crate::host::{Backend, Device, Host};
use crate::languages::check_conformance;
use crate::projects::written;

fn program(words: &str) -> Host {
    native("tests/guests/programs/python").arguments(words)
}

#[test]
fn the_conformance_workload_gives_the_specified_results() {
    check_conformance(|| native("tests/guests/conformance/python"));
}

#[test]
fn the_python_scenarios_pass() {
    for name in ["payloads", "calls", "views", "lifetimes", "ray-examples", "tasks", "overlapping"] {
        for backend in LIVE_AND_SIMULATED {
            program(name).at(backend).flags("--memory 64M").passes();
        }
    }
    crate::languages::check_collectives(|| program("collectives"), "python/checks/collectives.py");
    crate::heavy_use::polls_make_one_copy_each(|| program("polling"));
}

#[test]
fn errors_and_findings_name_the_users_lines() {
    let ended = program("raises").finish().exited(1, "failed").saying("RuntimeError: nothing to average (endings.py:");
    assert!(!ended.message().contains("rdt_native"));
    program("races").finish().exited(1, "failed").of_kind("race").saying("(endings.py:");
    program("draws --bad").finish().exited(2, "error").of_kind("usage").saying("unrecognized arguments: --bad");
    let ended = program("prints").without_json().finish();
    assert!(ended.stdout.starts_with("[culprit] naïve 1\n[culprit] no newline\n"), "{}", ended.stdout);
}

#[test]
fn a_seed_repeats_a_simulated_run_and_decides_its_random_numbers() {
    let simulated = |seed| program("draws").flags("--sim --faults delay,reorder").seed(seed).passes().report;
    let [one, again, other] = [1, 1, 2].map(simulated);
    assert_eq!([&one["results"], &one["transcript_digest"]], [&again["results"], &again["transcript_digest"]]);
    assert_ne!(one["results"]["drawn"], other["results"]["drawn"]);
    assert_eq!(one["results"]["agreed"], other["results"]["agreed"]);
    let live = program("draws").passes().report;
    assert_ne!(live["results"]["drawn"][0], live["results"]["drawn"][1]);
    assert_eq!(live["results"]["agreed"], one["results"]["agreed"]);
}

#[test]
fn explore_finds_a_stale_read_and_its_command_brings_it_back() {
    let explore = Host::explore(ROOT.join("tests/guests/programs/python")).flags("--native").arguments("stale-read");
    let found = explore.finish().exited(1, "failed").saying("the reader saw a stale version");
    assert!(found.report["command"].as_str().unwrap().contains(" --native"));
    let again = program("stale-read").flags("--sim").seed(found.report["seed"].as_u64().unwrap()).finish();
    assert_eq!(again.exited(1, "failed").report["transcript_digest"], found.report["transcript_digest"]);
}

#[test]
fn explore_says_that_the_users_code_is_not_deterministic() {
    let explore = Host::explore(ROOT.join("tests/native/plain")).flags("--native").arguments("wanders");
    explore.finish().exited(1, "failed").of_kind("nondeterministic-workload").saying("the workload's own code");
}

#[test]
fn files_threads_forks_and_late_imports_work() {
    for backend in LIVE_AND_SIMULATED {
        plain("runtime").at(backend).passes();
    }
}

#[test]
fn a_ref_that_is_dropped_ends_its_object_while_the_call_computes() {
    let folder = TempDir::new().unwrap();
    plain("drops-and-computes").argument(folder.path().join("freed").to_str().unwrap()).passes();
}

#[test]
fn a_trace_and_a_report_show_the_calls() {
    let folder = TempDir::new().unwrap();
    for backend in LIVE_AND_SIMULATED {
        program("ray-examples").at(backend).within(folder.path()).flags("--trace t.json --report r.html").passes();
        for file in ["t.json", "r.html"] {
            assert!(fs::read_to_string(folder.path().join(file)).unwrap().contains("add_up"), "{file}");
            fs::remove_file(folder.path().join(file)).unwrap();
        }
    }
}

#[test]
fn a_consumers_stream_is_ordered_with_the_workers_on_a_card() {
    for seed in 0..4 {
        plain("card").at(Backend::Live(Device::Cuda(seed))).stand_in("CARDS", "2").passes();
    }
    let ended = plain("card writes").at(Backend::Live(Device::Cuda(0))).finish().exited(1, "failed");
    ended.of_kind("shared").saying("Consumer-0.write wrote a DLPack view of a U8[3145728]");
}

#[test]
fn a_cluster_runs_one_script_and_refuses_two() {
    let job = Job::on_loopback(2);
    let report = job.run(|_| program("collectives")).passed().report;
    assert!(report["transfers"]["by_transport"]["tcp"].is_object());

    let source = |word| format!("import rdt\n@rdt.main(workers=2)\ndef main(): print({word})");
    let folder = written(&[("0.py", &source(0)), ("1.py", &source(1))]);
    let ended = job.run(|rank| Host::run(folder.path().join(format!("{rank}.py"))).flags("--native"));
    ended.exited(2, "error").saying("1.py differs from node 0's");
}
