//! `nixl` on the real library and the stand-in's GPU memory.

use std::fs;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::artifacts::NIXL;
use crate::cluster::job::Job;
use crate::host::{Device, Host};
use crate::processes::Process;
use crate::topology::Topology;

fn on_cards(host: Host, cards: u32) -> Host {
    host.on(Device::Cuda(1)).stand_in("CARDS", cards.to_string()).over("nixl")
}

fn ping_pong(cards: u32) -> Host {
    on_cards(Host::run("ping-pong").arguments("--bytes 1000 --rounds 5"), cards)
}

fn sync() -> Host {
    Host::run("weight-sync").arguments("--rollouts 2 --split columns --rounds 2 --size 24M")
}

#[test]
fn cards_on_nvlink_read_each_other_with_or_without_fabric_handles() {
    let digest = sync().on(Device::Cpu).passes().report["digest"].take();
    for (fabric, method) in [("2", "direct"), ("1", "mapped"), ("0", "mapped")] {
        let report = on_cards(sync(), 3).stand_in("FABRIC", fabric).passes().report;
        assert_eq!(report["transfers"]["by_transport"]["nixl"]["paths"], json!([method]));
        assert_eq!((&report["paths"][0]["path"], &report["digest"]), (&json!("NVLink"), &digest));
    }
}

#[test]
fn cards_that_cannot_read_each_other_go_by_sockets_and_the_summary_says_so() {
    let digest = sync().on(Device::Cpu).passes().report["digest"].take();
    let on_host = |rank: usize| on_cards(sync(), 1).stand_in("HOST", rank.to_string());
    let across_hosts = Job::on_loopback(3).run(on_host).passed();
    for report in [across_hosts.report, on_cards(sync(), 3).stand_in("NO_PEER_ACCESS", "0").passes().report] {
        assert_eq!(report["paths"].as_array().unwrap().len(), 1);
        assert_eq!((&report["paths"][0]["path"], &report["digest"]), (&json!("sockets"), &digest));
    }
}

#[test]
fn slabs_are_made_for_rdma_where_the_card_allows_it() {
    for (supported, for_rdma) in [("1", true), ("0", false)] {
        let host = on_cards(Host::guest("many-rounds"), 1).stand_in("RDMA", supported);
        let mut running = host.with_checkpoints().start();
        running.reach("warm");
        let worker = &Process::children_of(running.pid())[0];
        let maps = fs::read_to_string(format!("/proc/{}/maps", worker.pid.as_raw_nonzero())).unwrap();
        let slabs = Vec::from_iter(maps.lines().filter(|line| line.contains("stand-in-cuda-0-on-0")));
        assert!(!slabs.is_empty() && slabs.iter().all(|slab| slab.contains("-rdma") == for_rdma), "{slabs:?}");
    }
}

/// The stand-in also fails a context that gets `CU_CTX_SYNC_MEMOPS` after its first work.
#[test]
fn ucx_finds_a_context_whenever_it_looks_at_its_flags() {
    let log = NamedTempFile::new().unwrap();
    ping_pong(2).stand_in("LOG", log.path()).passes();
    let log = fs::read_to_string(log.path()).unwrap();
    assert!(log.contains(" card ") && !log.contains("with no context"), "{log}");
}

#[test]
fn each_worker_gives_ucx_the_rdma_port_nearest_its_card_unless_the_user_names_one() {
    let topology = Topology::two_sockets();
    let logs = |change: &dyn Fn(Host) -> Host| {
        let host = |rank: usize| {
            let host = ping_pong(4).stand_in("HOST", rank.to_string()).env("CUDA_VISIBLE_DEVICES", ["0", "3"][rank]);
            change(host.in_topology(&topology).env("RDT_LOG", "rdt_transport::transports::nixl=debug"))
        };
        Vec::from_iter(Job::on_loopback(2).start(host).into_iter().map(|node| node.finish().stderr))
    };
    for (log, port) in logs(&|host| host).iter().zip(["mlx5_2:1", "mlx5_1:1"]) {
        assert!(log.contains(&format!("(\"UCX_NET_DEVICES\", \"{port},lo\")")), "{port}");
    }
    let named = logs(&|host| host.env("UCX_NET_DEVICES", "lo"));
    assert!(named.iter().all(|log| log.contains("loading NIXL") && !log.contains("(\"UCX_NET_DEVICES")));
}

#[test]
fn a_wheel_for_a_later_cuda_than_the_drivers_is_refused_and_other_transports_go_on() {
    let host = || Host::run("ping-pong").arguments("--rounds 2").on(Device::Cuda(1)).stand_in("VERSION", "12080");
    let ended = host().over("nixl").finish().exited(3, "error");
    ended.saying("it is built for CUDA 13, and the driver is for CUDA 12.8").saying("nixl-cu12");
    let report = host().env("RDT_NIXL_LIBRARY", &*NIXL).passes().report;
    assert_eq!(report["transfers"]["by_transport"]["cuda-ipc"]["completed"], 2);
}

#[test]
fn the_benchmark_has_a_baseline_on_each_route() {
    for fabric in ["2", "0"] {
        let bench = on_cards(Host::command("bench -b 1M -e 1M -n 2 -w 1"), 2).stand_in("FABRIC", fabric);
        assert!(bench.passes().report["rows"][0]["baseline_gb_per_s"].as_f64().unwrap() > 0.0);
    }
}
