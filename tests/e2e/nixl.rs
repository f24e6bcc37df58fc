//! `nixl` on the real library: where it is found, which way it takes, and what it opens.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::artifacts::NIXL;
use crate::host::{Device, Host};
use crate::processes::Process;

impl Host {
    fn over_nixl(self) -> Self {
        self.on(Device::Cpu).over("nixl")
    }

    fn over_nixl_sockets(self) -> Self {
        self.over_nixl().env("UCX_TLS", "tcp")
    }
}

fn ping_pong() -> Host {
    Host::run("ping-pong").arguments("--bytes 1000 --rounds 20")
}

fn paths(report: &Value) -> &Value {
    &report["transfers"]["by_transport"]["nixl"]["paths"]
}

#[test]
fn the_result_names_the_path_and_both_give_the_digest_of_shm() {
    let sync = || Host::run("weight-sync").arguments("--trainers 2 --rollouts 2 --split columns --rounds 2 --size 24M");
    let digest = sync().on(Device::Cpu).passes().report["digest"].take();
    for (host, path) in [(sync().over_nixl(), "direct"), (sync().over_nixl_sockets(), "sockets")] {
        let report = host.passes().report;
        assert_eq!((paths(&report), &report["digest"]), (&json!([path]), &digest));
    }
}

/// Over sockets a transfer needs both processes, so only there can a freeze or a death cut one in two.
/// In the first of these, UCX's own emulation of a read would abort the source as it resumes.
#[test]
fn over_sockets_a_frozen_or_dead_end_harms_neither_the_other_nor_its_bytes() {
    for scenario in [
        "stalls::new_fetches_from_a_stalled_worker_fail_at_once_until_it_resumes",
        "stalls::a_sender_that_resumes_after_a_stall_corrupts_nothing",
        "losses::a_sender_lost_in_mid_transfer_gives_the_right_bytes_or_is_named",
        "losses::a_receiver_lost_in_mid_transfer_gives_the_sender_its_memory_back",
        "views::transposed_sliced_and_listed_views_arrive_in_each_other",
    ] {
        let timeouts = if scenario.starts_with("stalls::") { "--stall-timeout 2s" } else { "" };
        let ended = Host::guest(scenario).flags("--memory 16M").flags(timeouts).over_nixl_sockets().passes();
        assert_eq!(paths(&ended.report), &json!(["sockets"]));
        assert!(!ended.stderr.contains("UCX") && !ended.stderr.contains("SIGABRT"));
    }
}

#[test]
fn each_end_registers_its_slab_once() {
    let stderr = ping_pong().over_nixl().env("RDT_LOG", "rdt_transport=debug").passes().stderr;
    assert_eq!(stderr.matches("registering with NIXL").count(), 2);
}

/// The local addresses, as `/proc` spells them, of the TCP and UDP sockets that a process has.
fn addresses(process: &Process) -> BTreeSet<String> {
    let folder = PathBuf::from(format!("/proc/{}", process.pid.as_raw_nonzero()));
    let links = fs::read_dir(folder.join("fd")).unwrap().flatten().flat_map(|entry| fs::read_link(entry.path()));
    let own = BTreeSet::from_iter(links);
    let tables = ["tcp", "tcp6", "udp", "udp6"].map(|name| fs::read_to_string(folder.join("net").join(name)));
    let rows =
        tables.iter().flatten().flat_map(|table| table.lines()).map(|row| Vec::from_iter(row.split_whitespace()));
    let rows = rows.filter(|row| own.contains(&PathBuf::from(format!("socket:[{}]", row[9]))));
    rows.map(|row| row[1].split(':').next().unwrap().to_owned()).collect()
}

#[test]
fn its_sockets_are_all_on_loopback() {
    let mut running = Host::guest("many-rounds").over_nixl().with_checkpoints().start();
    running.reach("warm");
    let workers = Process::children_of(running.pid());
    let loopback = BTreeSet::from([format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]))]);
    assert_eq!(Vec::from_iter(workers.iter().map(addresses)), [loopback.clone(), loopback]);
}

#[test]
fn a_missing_foreign_or_old_library_is_an_error_that_says_where_and_what_to_do() {
    let folder = TempDir::new().unwrap();
    let [source, old, gone] = ["old.cpp", "old.so", "gone.so"].map(|name| folder.path().join(name));
    fs::write(&source, "extern \"C\" int nixl_capi_create_agent() { return 0; }").unwrap();
    let compiler = std::env::var_os("CXX").unwrap_or("g++".into());
    assert!(Command::new(compiler).args(["-shared", "-o"]).args([&old, &source]).status().unwrap().success());
    for (path, fault) in [(gone, "no such file"), (source, "not a shared library"), (old, "too old")] {
        let ended = ping_pong().over_nixl().env("RDT_NIXL_LIBRARY", &path).finish().exited(3, "error");
        ended.saying(&format!("{} (from RDT_NIXL_LIBRARY): {fault}", path.display())).saying("pip install");
    }
}

#[test]
fn a_wheel_in_the_virtual_environment_is_found() {
    let venv = TempDir::new().unwrap();
    let python = venv.path().join("lib/python3.12");
    fs::create_dir_all(&python).unwrap();
    std::os::unix::fs::symlink(NIXL.ancestors().nth(2).unwrap(), python.join("site-packages")).unwrap();
    ping_pong().over_nixl().env("RDT_NIXL_LIBRARY", "").env("VIRTUAL_ENV", venv.path()).passes();
}

#[test]
fn a_ucx_that_cannot_start_is_an_error_of_the_environment() {
    ping_pong().over_nixl().env("UCX_TLS", "cma").finish().exited(3, "error").saying("could not start UCX");
}

#[test]
fn a_large_transfer_has_several_requests_in_flight() {
    let host = Host::run("ping-pong").arguments("--bytes 96M --rounds 1").over_nixl();
    assert!(host.env("RDT_LOG", "rdt_transport::transports::nixl=trace").passes().stderr.contains("in_flight=4"));
}

#[test]
fn a_transfer_that_repeats_reuses_its_lists_and_its_request() {
    let host = Host::run("ping-pong").arguments("--bytes 1000 --rounds 200").over_nixl();
    let stderr = host.env("RDT_LOG", "rdt_transport::transports::nixl=debug").passes().stderr;
    assert_eq!(stderr.matches("making NIXL descriptor lists").count(), 1);
    assert!((1..10).contains(&stderr.matches("preparing a NIXL request").count()));
}

#[test]
fn a_plan_of_many_steps_prepares_its_requests_once() {
    let prepared = |iterations: u32| {
        let flags = format!("bench --planned -b 80M -e 80M --segment 4K --depth 1 -w 1 -n {iterations}");
        let host = Host::command(&flags).over_nixl().env("RDT_LOG", "rdt_transport::transports::nixl=debug");
        host.passes().stderr.matches("preparing a NIXL request").count()
    };
    let few = prepared(1);
    assert!(few >= 20, "{few}");
    assert_eq!(prepared(3), few);
}

#[test]
fn a_backend_that_is_unknown_or_does_not_load_is_refused_with_the_cause() {
    let with = |backend| ping_pong().over_nixl().env("RDT_NIXL_BACKEND", backend).finish();
    with("ucx").passed();
    with("verbs").exited(3, "error").saying("set it to UCX or LIBFABRIC");
    // The wheel's plugin needs CUDA's runtime, which the tests do not have.
    with("LIBFABRIC").exited(3, "error").saying("NIXL's LIBFABRIC backend does not load");
}

#[test]
fn the_benchmark_has_a_baseline() {
    let report = Host::command("bench -b 1M -e 1M -n 2 -w 1").over_nixl().passes().report;
    assert_eq!(report["transport"], "nixl");
    assert!(report["rows"][0]["baseline_gb_per_s"].as_f64().unwrap() > 0.0);
}
