//! Choosing cards, and living with a driver that fails.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::process::Pid;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::host::{Device, Host};
use crate::processes::Process;

fn ping_pong() -> Host {
    Host::run("ping-pong").arguments("--bytes 1000 --rounds 3")
}

#[test]
fn asking_for_a_gpu_that_is_not_there_is_an_error_of_the_environment() {
    ping_pong().flags("--device cuda").finish().exited(3, "error").of_kind("device");
    ping_pong().flags("--device cuda").stand_in("CARDS", "0").finish().exited(3, "error").of_kind("device");
}

#[test]
fn auto_takes_a_gpu_only_if_there_is_one() {
    assert_eq!(ping_pong().passes().report["device"], "cpu");
    assert_eq!(ping_pong().stand_in("CARDS", "0").passes().report["device"], "cpu");
    assert_eq!(ping_pong().stand_in("CARDS", "1").passes().report["device"], "cuda");
}

/// The card of each of three workers, by its number in the machine. Each has a context on that card alone, and no
/// other process has any. The driver, which has fetched a tensor of theirs, has not loaded CUDA.
fn cards_taken(settings: impl FnOnce(Host) -> Host) -> Vec<u32> {
    let log = NamedTempFile::new().unwrap();
    let host = Host::guest("end-with pass fetching").on(Device::Cuda(1)).stand_in("LOG", log.path());
    let mut running = settings(host).with_checkpoints().start();
    running.reach("busy");
    let workers = Process::children_of(running.pid());
    let has_driver = |pid: Pid| fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("libcuda.so");
    assert!(!has_driver(running.pid()) && workers.iter().all(|worker| has_driver(worker.pid)));
    running.release("busy");
    running.finish().passed();

    let mut cards = BTreeMap::new();
    for line in fs::read_to_string(log.path()).unwrap().lines() {
        let (pid, card) = line.strip_prefix("pid ").unwrap().split_once(" card ").unwrap();
        let (pid, card): (i32, u32) = (pid.parse().unwrap(), card.parse().unwrap());
        assert!(workers.iter().any(|worker| worker.pid.as_raw_nonzero().get() == pid), "{pid} is no worker");
        assert_eq!(*cards.entry(pid).or_insert(card), card, "{pid} made contexts on two cards");
    }
    let mut cards = Vec::from_iter(cards.into_values());
    cards.sort_unstable();
    cards
}

#[test]
fn workers_take_cards_in_turn_and_the_coordinator_takes_none() {
    assert_eq!(cards_taken(|host| host.stand_in("CARDS", "2")), [0, 0, 1]);
}

/// A real driver's exit handler fails the calls of every thread that is still at work.
#[test]
fn no_worker_runs_exit_handlers_under_its_threads() {
    let log = NamedTempFile::new().unwrap();
    ping_pong().on(Device::Cuda(1)).stand_in("LOG", log.path()).passes();
    let log = fs::read_to_string(log.path()).unwrap();
    assert!(log.contains(" card 0") && !log.contains("exit handlers"), "{log}");
}

/// By their ordinals, the workers would take cards 1, 3 and 5.
#[test]
fn workers_that_each_see_the_cards_in_another_order_find_their_own_by_uuid() {
    assert_eq!(cards_taken(|host| host.stand_in("CARDS", "8").stand_in("ROTATE", "RDT_WORKER_SERIAL")), [0, 1, 2]);
}

/// The trainer is on card 0, and the rollouts on cards 1 and 2.
fn sync_on_three_cards(setting: &str, card: &str) -> Host {
    let host = Host::run("weight-sync").arguments("--size 1M --rollouts 2 --rounds 1").on(Device::Cuda(1));
    host.stand_in("CARDS", "3").stand_in("ROTATE", "RDT_WORKER_SERIAL").stand_in(setting, card)
}

#[test]
fn only_a_pair_with_no_peer_access_gets_the_next_transport() {
    let report = sync_on_three_cards("NO_PEER_ACCESS", "2").passes().report;
    let transports = report["transfers"]["by_transport"].as_object().unwrap();
    assert_eq!(transports.len(), 2);
    assert!(transports.values().all(|traffic| *traffic == transports["cuda-ipc"]));
}

#[test]
fn naming_cuda_ipc_for_cards_with_no_peer_access_is_an_error_of_the_environment() {
    let ended = sync_on_three_cards("NO_PEER_ACCESS", "2").flags("--transport cuda-ipc").finish();
    ended.exited(3, "error").of_kind("device").saying("card 2 has no peer access to card 0");
}

#[test]
fn a_probe_names_the_pair_whose_copies_arrive_wrong_and_its_advice_works() {
    let garbled = || ping_pong().on(Device::Cuda(1)).stand_in("CARDS", "2").stand_in("GARBLED", "0");
    let [source, reader] = [0, 1].map(|n| format!("worker {n} (card GPU-7374616e-642d-696e-2063-61726420000{n})"));
    let ended = garbled().finish().exited(3, "error").of_kind("device");
    let ended = ended.saying(&format!("{reader} reads wrong bytes from {source}")).saying("--transport host");
    assert_eq!(ended.report["transfers"]["completed"], 0);
    garbled().flags("--transport host").passes();
}

/// The cards on which the last process in a stand-in's log made contexts.
pub fn cards_of_last_process(log: &Path) -> Vec<u32> {
    let log = fs::read_to_string(log).unwrap();
    let contexts = Vec::from_iter(log.lines().filter_map(|line| line.split_once(" card ")));
    let last = contexts.iter().filter(|(process, _)| *process == contexts[contexts.len() - 1].0);
    let mut cards = Vec::from_iter(last.map(|(_, card)| card.parse().unwrap()));
    cards.sort_unstable();
    cards
}

#[test]
fn the_baseline_of_cuda_ipc_is_a_copy_between_the_cards_of_the_first_link() {
    for (cards, flags, expected) in
        [("1", "", &[0][..]), ("4", "", &[0, 1]), ("4", "--pattern one-to-many -g 3 -r 2", &[0, 2])]
    {
        let log = NamedTempFile::new().unwrap();
        let bench = Host::command("bench -b 1M -e 1M -n 2 -w 1").flags(flags).on(Device::Cuda(1));
        bench.stand_in("CARDS", cards).stand_in("LOG", log.path()).passes();
        assert_eq!(cards_of_last_process(log.path()), expected);
    }
}

#[test]
fn the_summary_names_the_path_of_each_pair() {
    let ended = sync_on_three_cards("NVLINK", "0,1").passes();
    let path = |path, pair| json!({"transport": "cuda-ipc", "path": path, "interface": null, "pairs": [pair]});
    assert_eq!(ended.report["paths"], json!([path("NVLink", [0, 1]), path("PCIe", [0, 2])]));
    assert!(ended.stderr.contains("PCIe, over cuda-ipc: workers 0-2"));
}

/// How often a run made each of the calls that the stand-in traces.
fn traced_calls(host: Host, name: &str) -> usize {
    let trace = NamedTempFile::new().unwrap();
    host.on(Device::Cuda(1)).stand_in("TRACE", trace.path()).passes();
    fs::read_to_string(trace.path()).unwrap().lines().filter(|line| line.contains(name)).count()
}

/// Each round reads a result back twice. A thread that loses its core for milliseconds does sleep.
#[test]
fn short_work_is_waited_for_by_polling() {
    assert!(traced_calls(Host::run("ping-pong").arguments("--rounds 200"), "Synchronize") < 100);
}

#[test]
fn a_fetch_waits_for_short_work_on_the_card_and_for_a_gate_in_the_worker() {
    assert!(traced_calls(Host::guest("order::a_fetch_lands_after_short_work_on_its_target"), "cuStreamWaitEvent") > 0);
    assert_eq!(
        traced_calls(Host::guest("order::a_fetch_lands_after_the_work_queued_on_its_target"), "cuStreamWaitEvent"),
        0
    );
}

#[test]
fn one_object_can_hold_host_and_device_memory() {
    let report = Host::guest("mixed-memory").on(Device::Cuda(1)).passes().report;
    assert_eq!(report["results"]["memories"], json!(["host", "cuda"]));
    assert_eq!(
        report["transfers"]["by_transport"],
        json!({"shm": {"completed": 1, "bytes": 1000}, "cuda-ipc": {"completed": 1, "bytes": 300}})
    );
}

/// Fails the first call, then the second, and so on until a run makes fewer calls than that.
#[test]
fn any_driver_call_can_fail_without_a_hang_or_a_wrong_pass() {
    let one_round = || Host::run("ping-pong").arguments("--bytes 1000 --rounds 1").on(Device::Cuda(1));
    let digest = one_round().passes().report["digest"].take();
    let mut failed_runs = 0;
    for nth in 1.. {
        let ended = one_round().stand_in("FAIL", format!("*:{nth}")).finish();
        let injected = ended.stderr.contains("stand-in CUDA: failing");
        if ended.status.success() {
            // A call that fails while resources are being given back changes no result.
            assert_eq!(ended.passed().report["digest"], digest);
        } else if ended.report["error"]["kind"] == "out-of-memory" {
            ended.exited(1, "failed");
        } else {
            ended.exited(3, "error").of_kind("device").saying("CUDA_ERROR_");
            failed_runs += 1;
        }
        if !injected {
            break;
        }
    }
    assert!(failed_runs > 10);
}
