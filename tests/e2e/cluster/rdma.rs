//! Hosts that have RDMA devices: which pairs use them, and what is said of those that do not.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::job::Job;
use super::one_host::paths;
use crate::artifacts::STAND_IN;
use crate::host::{Device, Ended, Host};
use crate::topology::Topology;

fn on_infiniband(host: Host, rank: usize, cards: usize) -> Host {
    let host = host.on(Device::Cuda(1)).stand_in("CARDS", cards.to_string()).stand_in("HOST", rank.to_string());
    host.env("RDT_NCCL_LIBRARY", STAND_IN.join("nccl")).env("STAND_IN_NCCL_IB", "mlx5_0,mlx5_1")
}

fn pair_of_hosts(topology: &Topology, change: impl Fn(Host) -> Host) -> Ended {
    let host = |rank| on_infiniband(Host::run("ping-pong").arguments("--rounds 2"), rank, 1).in_topology(topology);
    Job::on_loopback(2).run(|rank| change(host(rank))).passed()
}

fn pairs_on(report: &Value, path: &str) -> BTreeSet<[u64; 2]> {
    let lists = report["paths"].as_array().unwrap().iter().filter(|it| it["path"] == path);
    lists.flat_map(|it| serde_json::from_value::<Vec<[u64; 2]>>(it["pairs"].clone()).unwrap()).collect()
}

/// Worker 32 shares the card of worker 0, and worker `i` is on host `i % 4`.
#[test]
fn thirty_three_workers_on_32_cards_keep_the_fast_network_for_all_pairs_but_the_shared_cards_own() {
    let exchange = || Host::guest("all-to-all 33 neighbours").flags("--memory 16M --transport nccl").timeout("8m");
    let report = Job::on_loopback(4).run(|rank| on_infiniband(exchange(), rank, 8)).passed().report;
    let pairs = (0..33).flat_map(|one| [1, 4].map(|step| (one, (one + step) % 33)));
    let pairs = BTreeSet::from_iter(pairs.map(|(one, other)| [one.min(other), one.max(other)]));
    let those = |is_one: &dyn Fn(u64, u64) -> bool| {
        BTreeSet::from_iter(pairs.iter().copied().filter(|it| is_one(it[0], it[1])))
    };
    assert_eq!(pairs_on(&report, "GPUDirect RDMA"), those(&|one, other| one % 4 != other % 4));
    assert_eq!(pairs_on(&report, "NVLink"), those(&|one, other| one % 4 == other % 4 && other != 32));
    assert_eq!(pairs_on(&report, "sockets"), [[0, 32], [28, 32]].into());
}

#[test]
fn a_sites_choice_of_infiniband_holds_for_a_shared_card_too() {
    let host = on_infiniband(Host::guest("all-to-all 2"), 0, 1).over("nccl").env("NCCL_NET", "IB");
    assert_eq!(paths(&host.passes().report), json!([["nccl", "GPUDirect RDMA", 1]]));
}

#[test]
fn the_summary_tells_gpudirect_from_staged_rdma_and_names_the_port() {
    let topology = Topology::two_sockets();
    for (gpu_direct, path) in [("1", "GPUDirect RDMA"), ("0", "staged RDMA")] {
        let ended = pair_of_hosts(&topology, |host| host.env("STAND_IN_NCCL_GDR", gpu_direct));
        let expected = json!([{"transport": "nccl", "path": path, "interface": "mlx5_0:1", "pairs": [[0, 1]]}]);
        assert_eq!((&ended.report["paths"], &ended.report["warnings"]), (&expected, &json!([])));
        assert!(ended.stderr.contains(&format!("{path} on mlx5_0:1, over nccl: workers 0-1")));
    }
}

#[test]
fn sockets_between_hosts_with_rdma_devices_get_a_warning_with_the_likely_cause() {
    let topology = Topology::two_sockets();
    let warns = |cause: &str, change: &dyn Fn(Host) -> Host| {
        let ended = pair_of_hosts(&topology, change);
        assert_eq!(
            (&ended.report["paths"][0]["path"], &ended.report["paths"][0]["interface"]),
            (&json!("sockets"), &json!("lo"))
        );
        assert_eq!(ended.each("warnings", "kind"), ["slow-path"]);
        assert!(ended.stderr.contains("warning: 1 pair went by sockets") && ended.stderr.contains(cause), "{cause}");
    };
    warns("on node 0, NCCL_IB_DISABLE=1 is set", &|host| host.env("NCCL_IB_DISABLE", "1"));
    warns("--transport tcp was given", &|host| host.over("tcp"));
    warns("some node has no NCCL", &|host| host.env("RDT_NCCL_LIBRARY", "/nonexistent"));
    std::fs::remove_dir_all(topology.path("dev/infiniband")).unwrap();
    warns("/dev/infiniband is missing", &|host| host.env("STAND_IN_NCCL_IB", ""));
}

#[test]
fn a_site_that_keeps_nccls_log_for_itself_is_still_warned_of_a_cause_for_sockets() {
    let logged = |host: Host| host.env("NCCL_DEBUG", "INFO").env("NCCL_DEBUG_FILE", "/dev/null");
    let ended = pair_of_hosts(&Topology::two_sockets(), |host| logged(host).env("NCCL_IB_DISABLE", "1"));
    assert!(ended.stderr.contains("1 pair may have gone by sockets") && ended.stderr.contains("NCCL_IB_DISABLE=1"));
}

#[test]
fn sockets_between_hosts_with_no_rdma_device_get_no_warning() {
    let bare = tempfile::TempDir::new().unwrap();
    let ended = pair_of_hosts(&Topology::two_sockets(), |host| {
        host.env("STAND_IN_NCCL_IB", "").env("RDT_SYSTEM_ROOT", bare.path())
    });
    assert_eq!((paths(&ended.report), &ended.report["warnings"]), (json!([["nccl", "sockets", 1]]), &json!([])));
}
