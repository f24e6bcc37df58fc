//! One task for each GPU: ranks that share a host pass memory as the workers of one node do.

use serde_json::{Value, json};

use super::job::Job;
use crate::artifacts::STAND_IN;
use crate::host::{Device, Host};

fn exchange(workers: usize) -> Host {
    Host::guest(&format!("all-to-all {workers}")).flags("--memory 16M").timeout("3m")
}

fn on_cards(cards: usize) -> Host {
    exchange(cards)
        .on(Device::Cuda(1))
        .stand_in("CARDS", cards.to_string())
        .env("RDT_NCCL_LIBRARY", STAND_IN.join("nccl"))
}

/// As Slurm starts a task with a control group of its own.
fn confined(rank: usize, cards: usize) -> Host {
    let others = Vec::from_iter((0..cards).filter(|&card| card != rank).map(|card| card.to_string()));
    on_cards(cards).stand_in("HIDDEN", others.join(",")).env("CUDA_VISIBLE_DEVICES", "0")
}

/// Each transport and path, with its number of pairs.
pub fn paths(report: &Value) -> Value {
    let paths = report["paths"].as_array().unwrap().iter();
    paths.map(|it| json!([it["transport"], it["path"], it["pairs"].as_array().unwrap().len()])).collect()
}

#[test]
fn eight_ranks_use_cuda_ipc_whether_each_sees_all_cards_or_is_shown_one() {
    let job = Job::on_one_host(8);
    for shown_one in [false, true] {
        let host = |rank: usize| {
            if shown_one { on_cards(8).env("CUDA_VISIBLE_DEVICES", rank.to_string()) } else { on_cards(8) }
        };
        let ended = job.run(host).passed();
        assert_eq!(paths(&ended.report), json!([["cuda-ipc", "NVLink", 28]]));
        assert_eq!(ended.report["warnings"], json!([]));
        assert!(ended.stderr.contains("(8 x Stand-in GPU 0) across 8 nodes on 1 host"));
        assert!(ended.stderr.contains("NVLink, over cuda-ipc: workers 0-1, 0-2, 0-3, 0-4 and 24 more"));
    }
}

#[test]
fn ranks_under_torchruns_variables_use_cuda_ipc() {
    let job = Job::on_one_host(2);
    let start = |rank: usize| {
        let host = on_cards(2).flags("--interface lo").env("HOME", job.home.path()).env("RANK", rank.to_string());
        let host = host.env("WORLD_SIZE", "2").env("LOCAL_WORLD_SIZE", "2").env("TORCHELASTIC_RUN_ID", "none");
        let host = host.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", "29500");
        if rank == 0 { host } else { host.flags("--json").without_json() }.start()
    };
    assert_eq!(paths(&job.finish(vec![start(0), start(1)]).passed().report), json!([["cuda-ipc", "NVLink", 1]]));
}

#[test]
fn cpu_ranks_use_shm_and_may_name_any_transport() {
    let job = Job::on_one_host(3);
    assert_eq!(paths(&job.run(|_| exchange(3).on(Device::Cpu)).passed().report), json!([["shm", "shared memory", 3]]));
    for (transport, path) in [("shm", "shared memory"), ("host", "shared memory"), ("tcp", "sockets")] {
        let report = job.run(|_| exchange(3).on(Device::Cpu).over(transport)).passed().report;
        assert_eq!(paths(&report), json!([[transport, path, 3]]));
    }
}

#[test]
fn cards_that_a_control_group_hides_go_through_host_memory_and_the_run_says_how_to_undo_that() {
    let job = Job::on_one_host(3);
    for named in [None, Some("nccl")] {
        let ended = job.run(|rank| named.into_iter().fold(confined(rank, 3), Host::over)).passed();
        assert_eq!(paths(&ended.report), json!([[named.unwrap_or("host"), "PCIe through host memory", 3]]));
        assert_eq!(ended.each("warnings", "kind"), ["slow-path"]);
        assert!(ended.each("warnings", "message")[0].contains("--gres-flags=allow-task-sharing"));
    }
    job.run(|rank| confined(rank, 3).over("cuda-ipc")).exited(3, "error").saying("is hidden from it");
}

#[test]
fn ranks_whose_cards_have_no_peer_access_take_the_next_transport() {
    let host = |rank: usize| on_cards(3).stand_in("NO_PEER_ACCESS", "2").env("CUDA_VISIBLE_DEVICES", rank.to_string());
    let report = Job::on_one_host(3).run(host).passed().report;
    let transports = &report["transfers"]["by_transport"];
    assert_eq!([&transports["cuda-ipc"]["completed"], &transports["nccl"]["completed"]], [2, 4]);
}

#[test]
fn bench_holds_two_ranks_against_a_copy_between_their_cards() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let host = |rank: usize| {
        let bench = Host::command("bench -b 1M -e 1M -n 2 -w 1").on(Device::Cuda(1)).stand_in("CARDS", "4");
        bench.stand_in("LOG", log.path()).env("CUDA_VISIBLE_DEVICES", ["3", "1"][rank])
    };
    assert_eq!(Job::on_one_host(2).run(host).passed().report["transport"], "cuda-ipc");
    assert_eq!(crate::cuda::cards_of_last_process(log.path()), [1, 3]);
}
