//! Which transport a pair gets, and what is true of them all.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::artifacts::STAND_IN;
use crate::host::{Backend, Device, Host, transports_used};
use crate::scenarios::CONFORMING;

const WORKLOADS: [(&str, &str); 4] = [
    ("weight-sync", "--size 40M --rounds 2 --rollouts 5"),
    ("weight-sync", "--size 4M --rounds 2 --trainers 2 --split columns"),
    ("ping-pong", "--rounds 20"),
    ("crossed-sends", ""),
];

#[test]
fn every_transport_gives_the_same_digest() {
    for (workload, arguments) in WORKLOADS {
        let run = || Host::run(workload).arguments(arguments);
        let digest = run().on(Device::Cpu).passes().report["digest"].take();
        for &backend in CONFORMING {
            let report = run().at(backend).passes().report;
            assert_eq!(
                (&report["digest"], transports_used(&report)),
                (&digest, vec![backend.transport()]),
                "{backend:?}"
            );
        }
    }
}

#[test]
fn every_transport_that_doctor_knows_is_in_the_conformance_suite() {
    for name in Host::command("doctor").passes().each("transports", "name") {
        let live = |backend: &Backend| !matches!(backend, Backend::Simulated(_)) && backend.transport() == name;
        assert!(CONFORMING.iter().any(live), "{name} has no line in tests/e2e/scenarios.rs");
    }
}

fn mixed(host: Host, devices: &str) -> Host {
    host.stand_in("SEED", "1").flags("--device").flags(devices)
}

#[test]
fn cpu_and_gpu_workers_exchange_objects_by_host() {
    for (workload, arguments) in WORKLOADS {
        let run = || Host::run(workload).arguments(arguments);
        let digest = run().on(Device::Cpu).passes().report["digest"].take();
        for devices in ["cpu,cuda", "cuda,cpu"] {
            let report = mixed(run(), devices).passes().report;
            assert_eq!((&report["digest"], &report["device"]), (&digest, &json!(devices)));
            assert!(transports_used(&report).contains(&"host"));
        }
    }
}

#[test]
fn a_guest_can_ask_what_a_worker_has_and_is_refused_what_it_lacks() {
    let results = mixed(Host::guest("unlike-workers"), "cuda,cpu").passes().report["results"].take();
    assert_eq!(results["devices"], json!(["cuda", "cpu", "cuda"]));
    assert_eq!(results["between"], json!(["cuda-ipc", "host", "host", "shm"]));
    assert_eq!([&results["to-cpu"], &results["to-gpu"]], [&json!(["host", "host"]), &json!(["cuda", "cuda"])]);
    for refusal in [0, 1].map(|index| results["refusals"][index].as_str().unwrap()) {
        assert!(refusal.contains("B is on worker 1, which has no transport cuda-ipc; it has shm, "), "{refusal}");
    }
}

#[test]
fn devices_that_a_named_transport_does_not_join_are_bad_usage() {
    for (flags, words) in [
        ("--device cpu,cuda --transport nccl", "only with --device cuda"),
        ("--device cpu,cuda --transport nixl", "does not join cpu with cuda"),
        ("--device auto,cpu", "cannot be part of a list"),
    ] {
        Host::run("ping-pong").flags(flags).finish().exited(2, "error").saying(words);
    }
}

#[test]
fn doctor_shows_what_joins_each_pair() {
    let report = Host::command("doctor").stand_in("CARDS", "2").passes().report;
    let pairs = report["pairs"].as_array().unwrap();
    let between = |from, to| &pairs.iter().find(|it| it["from"] == from && it["to"] == to).unwrap()["transport"];
    assert_eq!(pairs.len(), 9);
    assert_eq!(between("cpu", "cpu"), "shm");
    assert_eq!(between("card 1", "cpu"), "host");
    assert_eq!(between("card 0", "card 1"), "cuda-ipc");
}

/// In virtual time, which is the same on every machine.
#[test]
fn fifteen_receivers_take_little_longer_than_one() {
    for transport in ["tcp", "nccl", "nixl"] {
        let sync = |rollouts| {
            let host = Host::run("weight-sync").at(Backend::Simulated(transport));
            let report = host.arguments(&format!("--size 8G --rounds 1 --rollouts {rollouts}")).passes().report;
            report["metrics"]["sync"]["max"].as_f64().unwrap()
        };
        let ratio = sync(15) / sync(1);
        assert!((1.0..1.35).contains(&ratio), "{transport}: {ratio}");
    }
}

#[test]
fn a_copy_within_one_worker_is_no_transports() {
    let host =
        Host::run("ping-pong").at(Backend::Over(Device::Cpu, "tcp")).flags("--workers 1").arguments("--rounds 3");
    assert_eq!(host.passes().report["transfers"]["by_transport"], json!({"local": {"completed": 3, "bytes": 24}}));
}

#[test]
fn a_library_that_crashes_as_it_loads_costs_only_its_own_transport() {
    let folder = TempDir::new().unwrap();
    let whole = fs::read(STAND_IN.join("nccl/libnccl.so.2")).unwrap();
    fs::write(folder.path().join("libnccl.so.2"), &whole[..4096]).unwrap();
    let run = |host: Host| host.arguments("--rounds 1").on(Device::Cuda(1)).env("RDT_NCCL_LIBRARY", folder.path());
    run(Host::run("ping-pong")).passes();
    run(Host::run("ping-pong").flags("--transport nccl")).finish().exited(3, "error").saying("its library is broken");
}

#[test]
fn a_driver_that_hangs_as_it_loads_is_an_error() {
    let folder = TempDir::new().unwrap();
    assert!(
        Command::new("mkfifo").args(["libcuda.so", "libcuda.so.1"]).current_dir(&folder).status().unwrap().success()
    );
    let host = Host::run("ping-pong").timeout("1s").env("LD_LIBRARY_PATH", folder.path());
    host.finish().exited(3, "error").saying("the search for GPUs failed: it did not end within");
}

/// Each limit runs out at a later step of linking the workers, from the least with which they all start.
#[test]
fn a_lack_of_descriptors_is_an_error_that_names_it_on_any_transport() {
    let run = |backend, workers, limit| {
        let host = Host::guest(&format!("all-to-all {workers}")).at(backend).flags("--memory 16M");
        host.behind(&["/bin/sh", "-c", &format!("ulimit -c 0; ulimit -n {limit}; exec \"$@\""), "sh"]).finish()
    };
    let check = |backend: Backend| {
        let least = (10..100).find(|&limit| run(backend, 1, limit).status.success()).expect("one worker can run");
        let mut limits = (0..10).map(|step| least + step * step * (1 + step) / 2);
        let passed = limits.any(|limit| {
            let ended = run(backend, 3, limit);
            if ended.status.success() {
                return true;
            }
            assert!(!ended.stderr.contains("panicked"));
            let message = ended.message();
            assert!(message.contains("ulimit -n") || message.contains("Too many open files"), "{backend:?}, {limit}");
            assert_eq!(ended.status.code(), Some(3));
            ended.of_kind("device");
            false
        });
        assert!(passed, "{backend:?}");
    };
    // Most of the time goes in waiting for a descriptor to come free.
    std::thread::scope(|scope| {
        for &backend in CONFORMING.iter().filter(|backend| !matches!(backend, Backend::Simulated(_))) {
            scope.spawn(move || check(backend));
        }
    });
}
