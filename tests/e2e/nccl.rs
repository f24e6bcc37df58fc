//! What is particular to `nccl`: finding the library, its settings, and its failures. All run on the stand-in.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::artifacts::STAND_IN;
use crate::host::{Device, Ended, Host};

/// The serial numbers of the first two workers. The first is rank 0 of their communicator.
const SERIALS: [&str; 2] = ["1", "2"];

impl Host {
    pub fn with_nccl(self, cards: u32) -> Self {
        self.on(Device::Cuda(1)).stand_in("CARDS", cards.to_string()).over("nccl")
    }

    /// Gives the stand-in's `FAIL` or `CRASH` to one worker.
    fn nccl_trouble(self, serial: &str, setting: &str, value: &str) -> Self {
        self.env("STAND_IN_NCCL_SERIAL", serial).env(&format!("STAND_IN_NCCL_{setting}"), value)
    }
}

fn one_round() -> Host {
    Host::run("ping-pong").arguments("--bytes 1000 --rounds 1")
}

fn ring() -> Host {
    Host::guest("order::a_ring_with_no_link_open_finishes")
}

fn paths(ended: Ended) -> Value {
    ended.passed().report["transfers"]["by_transport"]["nccl"]["paths"].take()
}

#[test]
fn a_library_that_is_missing_or_too_old_is_an_error_that_says_where_it_was_sought() {
    let refused = |host: Host| host.finish().exited(3, "error").of_kind("device").saying("pip install nvidia-nccl");
    let empty = TempDir::new().unwrap();
    refused(one_round().with_nccl(1).env("RDT_NCCL_LIBRARY", empty.path())).saying(empty.path().to_str().unwrap());
    refused(one_round().with_nccl(1).env("STAND_IN_NCCL_VERSION", "22605")).saying("too old: it is 2.26.5");
    refused(one_round().with_nccl(1).env("RDT_NCCL_LIBRARY", STAND_IN.join("libcuda.so"))).saying("lacks ncclGet");
}

#[test]
fn a_library_for_a_later_cuda_than_the_drivers_is_refused_and_is_not_taken_by_default() {
    let old_driver = |host: Host| host.on(Device::Cuda(1)).stand_in("CARDS", "2").stand_in("VERSION", "12080");
    let ended = old_driver(one_round()).over("nccl").finish().exited(3, "error");
    ended.saying("it is built for CUDA 13, and the driver is for CUDA 12.8").saying("nvidia-nccl-cu12");

    let apart = old_driver(one_round()).stand_in("NO_PEER_ACCESS", "1").env("RDT_NCCL_LIBRARY", STAND_IN.join("nccl"));
    assert_eq!(apart.passes().report["transfers"]["by_transport"]["host"]["completed"], 1);
}

#[test]
fn a_user_who_asks_for_warnings_gets_them_and_the_path_too() {
    let warned = || one_round().with_nccl(2).env("NCCL_DEBUG", "WARN");
    assert_eq!(paths(warned().finish()), json!(["peer-to-peer"]));
    let failed = warned().nccl_trouble(SERIALS[0], "FAIL", "ncclGroupEnd:2").finish().exited(3, "error");
    assert!(failed.stderr.contains("NCCL WARN") && !failed.stderr.contains("NCCL INFO"));
}

#[test]
fn the_library_is_found_where_pip_puts_it() {
    let environment = TempDir::new().unwrap();
    let wheel = environment.path().join("lib/python3.12/site-packages/nvidia/nccl");
    fs::create_dir_all(&wheel).unwrap();
    std::os::unix::fs::symlink(STAND_IN.join("nccl"), wheel.join("lib")).unwrap();
    one_round().with_nccl(1).env("RDT_NCCL_LIBRARY", "").env("VIRTUAL_ENV", environment.path()).passes();
}

#[test]
fn only_a_worker_that_is_second_on_its_card_goes_by_sockets_and_the_result_says_so() {
    assert_eq!(paths(ring().with_nccl(1).finish()), json!(["sockets"]));
    assert_eq!(paths(ring().with_nccl(2).finish()), json!(["peer-to-peer", "sockets"]));
    assert_eq!(paths(ring().with_nccl(3).finish()), json!(["peer-to-peer"]));
    assert_eq!(paths(ring().with_nccl(3).env("NCCL_P2P_DISABLE", "1").finish()), json!(["shared memory"]));
}

#[test]
fn what_the_user_has_set_for_nccl_stands() {
    let one_host = one_round().with_nccl(1).env("NCCL_HOSTID", "mine");
    one_host.finish().exited(3, "error").of_kind("device").saying("both ranks are on one card");

    let folder = TempDir::new().unwrap();
    let [log, settings] = ["log", "settings"].map(|name| folder.path().join(name));
    let logged = one_round().with_nccl(2).env("NCCL_DEBUG", "INFO").env("NCCL_DEBUG_FILE", &log);
    assert_eq!(paths(logged.finish()), json!(["unknown path"]));
    assert!(fs::read_to_string(log).unwrap().contains("via P2P"));

    // The stand-in reads no such file, so it is left with no interface.
    fs::write(&settings, "NCCL_SOCKET_IFNAME=eth0\n").unwrap();
    one_round().with_nccl(1).env("NCCL_CONF_FILE", settings).finish().exited(3, "error").saying("no interface");
}

#[test]
fn views_too_large_for_one_pass_through_the_stage_arrive_whole() {
    let sync = || Host::run("weight-sync").arguments("--rollouts 2 --split columns --size 72M --rounds 1");
    let expected = sync().on(Device::Cpu).passes().report["digest"].take();
    assert_eq!(sync().with_nccl(3).passes().report["digest"], expected);
}

#[test]
fn any_call_can_fail_at_either_end_and_the_error_names_that_end() {
    let calls = ["ncclCommInitRankConfig:1", "ncclCommGetAsyncError:1", "ncclGroupStart:1", "ncclRecv:1", "stall:1"];
    let later = ["ncclGroupEnd:2", "stall:2", "garble:2"];
    for (index, own) in [(0, &["ncclGetUniqueId:1", "ncclSend:2"][..]), (1, &["ncclRecv:2"])] {
        for call in calls.iter().chain(&later).chain(own) {
            let ended = one_round().with_nccl(2).nccl_trouble(SERIALS[index], "FAIL", call).finish();
            ended.exited(3, "error").of_kind("device").saying(&format!("(nccl): on worker {index}, "));
        }
    }
}

/// The fetch that fails is one that the scenario has given up on.
#[test]
fn a_pair_goes_on_over_a_new_communicator_after_an_error() {
    for serial in SERIALS {
        let host = Host::guest("stalls::a_sender_that_resumes_after_a_stall_corrupts_nothing").with_nccl(2);
        let ended = host.flags("--stall-timeout 2s").nccl_trouble(serial, "FAIL", "stall:2").passes();
        assert!(ended.stderr.contains("failing stall"));
    }
}

#[test]
fn transfers_in_flight_fail_or_have_the_right_bytes_and_later_ones_arrive() {
    for serial in SERIALS {
        for call in ["ncclGroupEnd:1", "ncclGroupEnd:3", "ncclRecv:2", "stall:2", "stall:4", "garble:2", "garble:4"] {
            let report = Host::guest("outlast-errors").with_nccl(2).nccl_trouble(serial, "FAIL", call).passes().report;
            assert!(report["metrics"]["failed"]["max"].as_f64().unwrap() > 0.0);
        }
    }
}

/// The first kernel connects the pair, and the second is a transfer's.
#[test]
fn a_worker_that_dies_in_setup_or_under_its_peers_kernel_ends_the_run_with_its_own_error() {
    for (index, serial) in SERIALS.into_iter().enumerate() {
        for call in ["ncclCommInitRankConfig:1", "ncclGroupEnd:1", "stall:2"] {
            // With this, NCCL would block in setup for ever.
            let host = one_round().with_nccl(1).env("NCCL_COMM_BLOCKING", "1");
            let ended = host.nccl_trouble(serial, "CRASH", call).finish();
            assert_eq!(ended.report["status"], "failed");
            ended.of_kind("peer-lost").saying(&format!("worker {index}"));
        }
    }
}

#[test]
fn the_others_go_on_when_one_of_three_workers_dies_inside_nccl() {
    for call in ["ncclCommInitRankConfig:1", "stall:3"] {
        let host = Host::run("chaos").arguments("--actors 3 --steps 100").seed(1).with_nccl(3);
        assert!(host.nccl_trouble("2", "CRASH", call).passes().stderr.contains("stand-in NCCL: crashing"));
    }
}

#[test]
fn the_baseline_runs_on_one_card_and_on_two() {
    for cards in [1, 2] {
        let report = Host::command("bench -b 64K -e 64K -n 4 -w 1").with_nccl(cards).passes().report;
        assert!(report["rows"][0]["baseline_gb_per_s"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_groups_collectives_go_on_over_a_new_communicator_after_an_error_at_any_member() {
    for serial in SERIALS {
        for call in ["ncclCommInitRankConfig:1", "ncclAllReduce:2", "stall:1", "stall:3", "garble:2"] {
            let host = Host::guest("outlast-collective-errors 2").with_nccl(3);
            let failed = &host.nccl_trouble(serial, "FAIL", call).passes().report["metrics"]["failed"];
            assert_eq!([&failed["min"], &failed["max"]], [0.0, 1.0], "{call}");
        }
    }
}

#[test]
fn a_member_that_dies_in_setup_or_under_a_collective_ends_the_run_with_its_own_error() {
    for serial in SERIALS {
        for call in ["ncclCommInitRankConfig:1", "ncclAllReduce:1", "stall:3"] {
            let host = Host::guest("outlast-collective-errors 2").with_nccl(3);
            host.nccl_trouble(serial, "CRASH", call).finish().of_kind("peer-lost");
        }
    }
}

#[test]
fn nccls_own_collectives_give_the_same_values() {
    for scenario in [
        "collectives::each_gives_its_values_on_any_views_and_parts",
        "collectives::the_others_name_a_killed_member_and_go_on_in_a_smaller_group",
        "arithmetic::every_reduction_of_every_dtype_gives_the_same_bits_in_any_memory_and_view",
    ] {
        Host::guest(scenario).with_nccl(3).passes();
    }
}
