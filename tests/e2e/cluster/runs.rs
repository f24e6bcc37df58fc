//! A job that nothing disturbs does what one machine does.

use serde_json::json;

use super::job::Job;
use crate::host::{Device, Host, transports_used};

fn sync() -> Host {
    Host::run("weight-sync").arguments("--trainers 2 --rollouts 3 --split columns --size 16M --rounds 2")
}

#[test]
fn each_pair_takes_the_best_transport_that_reaches_and_the_digest_stays() {
    let digest = sync().on(Device::Cpu).passes().report["digest"].take();
    let library = |name: &str, host: Host| match name {
        "nccl" => host.env("RDT_NCCL_LIBRARY", crate::artifacts::STAND_IN.join("nccl")),
        _ => host.env("RDT_NIXL_LIBRARY", &*crate::artifacts::NIXL),
    };
    let job = Job::on_loopback(2);
    let expect = |used: &[&str], host: &dyn Fn(usize) -> Host| {
        let report = job.run(host).passed().report;
        assert_eq!((&report["digest"], &*transports_used(&report)), (&digest, used));
    };
    expect(&["shm", "tcp"], &|_| library("nixl", sync().on(Device::Cpu)));
    expect(&["cuda-ipc", "nccl"], &|_| library("nccl", sync().on(Device::Cuda(1))));
    expect(&["cuda-ipc", "tcp"], &|rank| library(["nccl", "nixl"][rank], sync().on(Device::Cuda(2))));
    expect(&["cuda-ipc", "shm", "tcp"], &|rank| sync().on([Device::Cpu, Device::Cuda(3)][rank]));
}

#[test]
fn nccl_recovers_from_an_error_between_two_nodes() {
    for failure in ["stall:3", "garble:3", "garble:4"] {
        let host = |rank| {
            let host = Host::guest("outlast-errors").on(Device::Cuda(rank as u64)).over("nccl");
            if rank == 1 { host.env("STAND_IN_NCCL_FAIL", failure) } else { host }
        };
        let report = Job::on_loopback(2).run(host).passed().report;
        assert!(report["metrics"]["failed"]["max"].as_f64().unwrap() >= 1.0, "{failure} failed nothing");
    }
}

#[test]
fn only_node_0_needs_the_workload_and_its_recording_replays_on_one_machine() {
    let job = Job::in_namespaces_if_possible(3);
    let recording = job.home.path().join("job.rdt");
    let host = |rank| match rank {
        0 => Host::run("chaos").on(Device::Cpu).flags("--record").word(&recording),
        _ => Host::run("./not-here.wasm").on(Device::Cpu),
    };
    let live = job.run(host).passed().report;
    let replayed = Host::command("replay").word(&recording).passes().report;
    assert_eq!(live["digest"], Host::run("chaos").flags("--sim").passes().report["digest"]);
    for key in ["digest", "transcript_digest", "nodes"] {
        assert_eq!(replayed[key], live[key]);
    }
}

#[test]
fn bench_measures_between_nodes() {
    let report =
        Job::on_loopback(2).run(|_| Host::command("bench -b 1K -e 1M -f 32 -n 3").on(Device::Cpu)).passed().report;
    assert_eq!((&report["transport"], &report["rows"][2]["wrong"]), (&json!("tcp"), &json!(0)));
    assert!(report["rows"][2]["baseline_gb_per_s"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_simulator_has_nodes_and_their_faults() {
    let digest = sync().on(Device::Cpu).passes().report["digest"].take();
    let report = sync().flags("--sim --nodes 2").passes().report;
    assert_eq!(
        (&report["digest"], &report["nodes"], &*transports_used(&report)),
        (&digest, &json!(2), &["shm", "tcp"][..])
    );

    for flags in ["--faults all --runs 100", "--faults node-loss,partition,late-bytes --transport nccl --runs 50"] {
        let report = Host::explore("chaos").flags("--nodes 3").flags(flags).passes().report;
        assert!(
            ["node-loss", "partition"].iter().all(|fault| report["exploration"]["faults"][fault].as_u64() > Some(0))
        );
    }
    Host::explore("chaos").flags("--faults partition").finish().exited(2, "error").saying("needs --nodes 2");
    sync().flags("--sim --nodes 2 --transport shm").finish().exited(2, "error").saying("does not lead");
}

#[test]
fn a_failure_that_needs_a_node_is_shrunk_to_a_command_that_repeats_it() {
    let found = Host::explore("ping-pong").flags("--nodes 2 --faults node-loss").arguments("--rounds 20").finish();
    let found = found.exited(1, "failed").saying("node 1 has ended");
    let again = Host::run("ping-pong").flags("--sim --nodes 2 --faults node-loss").arguments("--rounds 20");
    again.seed(found.report["seed"].as_u64().unwrap()).finish().exited(1, "failed").saying("node 1 has ended");
    assert!(found.stderr.contains("node 1 dies") && found.stderr.contains("--nodes 2"));
}

mod needs_namespaces {
    use super::*;

    #[test]
    fn nixl_crosses_a_network_by_either_of_its_paths() {
        let job = Job::in_namespaces(2);
        let digest = sync().on(Device::Cpu).passes().report["digest"].take();
        let report = job.run(|_| sync().on(Device::Cpu).over("nixl").env("UCX_TLS", "tcp")).passed().report;
        assert_eq!(
            (&report["digest"], &report["transfers"]["by_transport"]["nixl"]["paths"]),
            (&digest, &json!(["sockets"]))
        );
        assert_eq!(job.run(|_| sync().on(Device::Cpu).over("nixl")).passed().report["digest"], digest);
    }
}
