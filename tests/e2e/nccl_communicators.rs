//! What many communicators cost on one card: blocks, memory and time. All run on the stand-in.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::job::Job;
use crate::host::{Device, Host, eventually};
use crate::processes::Process;

const MIB: u64 = 1 << 20;

/// The stand-in's account of communicators, and the folder by which processes share a card.
struct Trace(TempDir);

impl Trace {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn of(&self, host: Host) -> Host {
        host.env("STAND_IN_NCCL_TRACE", self.0.path().join("trace")).stand_in("MACHINE", self.0.path())
    }

    /// Each line's process and event.
    fn events(&self) -> Vec<(String, String)> {
        let text = fs::read_to_string(self.0.path().join("trace")).unwrap_or_default();
        text.lines().map(|line| line.rsplit_once(' ').unwrap()).map(|(pid, event)| (pid.into(), event.into())).collect()
    }

    fn count(&self, event: &str) -> usize {
        self.events().iter().filter(|it| it.1 == event).count()
    }

    /// The most communicators that one process had between these two events.
    fn most_between(&self, from: &str, to: &str) -> i32 {
        let mut counts = BTreeMap::<String, i32>::new();
        let mut most = 0;
        for (pid, event) in self.events() {
            let count = counts.entry(pid).or_default();
            *count += i32::from(event == from) - i32::from(event == to);
            most = most.max(*count);
        }
        most
    }
}

fn exchange(workers: u32, how: &str) -> Host {
    Host::guest(&format!("all-to-all {workers} {how}")).with_nccl(workers).timeout("5m")
}

/// A communicator also takes a stage of 16 MiB.
fn with_memory(host: Host, card_mib: u64, communicator_mib: u64) -> Host {
    let host = host.stand_in("MEMORY", (card_mib * MIB).to_string());
    host.env("STAND_IN_NCCL_MEMORY", (communicator_mib * MIB).to_string())
}

#[test]
fn an_eight_way_exchange_fits_the_blocks_of_a_small_card_and_of_an_h100() {
    for multiprocessors in ["7", "132"] {
        let report = exchange(8, "large").stand_in("SMS", multiprocessors).passes().report;
        assert_eq!(report["transfers"]["by_transport"]["nccl"]["completed"], 56);
    }
}

#[test]
fn a_site_that_asks_for_large_kernels_gets_fewer_of_them_at_once() {
    exchange(8, "large").stand_in("SMS", "132").env("NCCL_MIN_NCHANNELS", "32").passes();
}

#[test]
fn a_workers_communicators_are_made_and_connected_at_the_same_time() {
    let trace = Trace::new();
    trace
        .of(exchange(6, "gather"))
        .env("STAND_IN_NCCL_SETUP_MS", "2000")
        .env("STAND_IN_NCCL_CONNECT_MS", "2000")
        .passes();
    assert_eq!([trace.most_between("init", "ready"), trace.most_between("connect", "connected")], [5, 5]);
}

#[test]
fn a_card_with_no_room_for_all_communicators_evicts_the_idle_ones() {
    let trace = Trace::new();
    trace.of(with_memory(exchange(7, "").flags("--memory 16M"), 160, 16)).passes();
    assert!(trace.count("abort") > 0);
}

#[test]
fn a_pause_during_the_setups_does_not_overfill_the_card() {
    let trace = Trace::new();
    let host = with_memory(exchange(7, "").flags("--memory 16M"), 160, 16).env("STAND_IN_NCCL_SETUP_MS", "100");
    let running = trace.of(host).start();
    eventually("the first setups", || trace.count("init") >= 7);
    let workers = Process::children_of(running.pid());
    workers.iter().for_each(Process::stop);
    // Long enough for each to take its peers for silent.
    thread::sleep(Duration::from_millis(600));
    workers.iter().for_each(|worker| worker.signal(Signal::CONT));
    running.finish().passed();
}

#[test]
fn a_card_with_room_evicts_nothing() {
    let trace = Trace::new();
    trace.of(exchange(4, "")).passes();
    assert_eq!([trace.count("init"), trace.count("abort")], [12, 0]);
}

#[test]
fn a_pool_that_must_grow_gets_the_memory_of_idle_communicators() {
    let trace = Trace::new();
    trace.of(with_memory(exchange(4, "gather-and-grow"), 160, 16)).passes();
    assert!(trace.count("abort") >= 3);
}

#[test]
fn an_idle_communicator_goes_at_both_ends_and_the_next_transfer_makes_another() {
    for hosts in [1, 2] {
        let trace = Trace::new();
        let job = Job::on_loopback(2);
        let host = || {
            let host = Host::guest("between-two-nodes").on(Device::Cuda(1)).over("nccl");
            trace.of(host).env("RDT_NCCL_IDLE_SECONDS", "0.05")
        };
        let mut nodes = match hosts {
            1 => vec![host().with_checkpoints().start()],
            _ => job.start(|rank| if rank == 0 { host().with_checkpoints() } else { host() }),
        };
        nodes[0].reach("linked");
        eventually("the eviction at both ends", || trace.count("abort") == trace.count("init"));
        let before = trace.count("init");
        nodes[0].release("linked");
        assert_eq!(job.finish(nodes).passed().report["transfers"]["failed"], 0);
        assert!(trace.count("init") > before);
    }
}

#[test]
fn evictions_between_any_two_transfers_fail_none() {
    let sync = |host: Host| host.env("RDT_NCCL_IDLE_SECONDS", "0").arguments("--bytes 1000 --rounds 40");
    sync(Host::run("ping-pong").with_nccl(2)).passes();
    Job::on_loopback(2).run(|_| sync(Host::run("ping-pong").with_nccl(1))).passed();
    exchange(5, "").env("RDT_NCCL_IDLE_SECONDS", "0").passes();
}

#[test]
fn an_idle_time_that_is_no_number_is_refused() {
    exchange(2, "")
        .env("RDT_NCCL_IDLE_SECONDS", "5m")
        .finish()
        .exited(3, "error")
        .saying("RDT_NCCL_IDLE_SECONDS is \"5m\"");
}

/// Which workers wait for which is up to chance, and about one run in ten has a ring.
#[test]
fn the_transfers_of_a_plan_do_not_wait_for_each_other_in_a_ring() {
    for _ in 0..10 {
        let host = Host::run("weight-sync").on(Device::Cuda(1)).over("nccl");
        host.arguments("--size 1M --rounds 1 --trainers 6 --rollouts 6 --split columns").passes();
    }
}

#[test]
fn a_group_has_one_communicator_and_a_worker_keeps_those_of_eight() {
    let trace = Trace::new();
    let report = trace.of(Host::guest("outlast-collective-errors 2").with_nccl(3)).passes().report;
    assert_eq!(trace.count("init"), 6);
    assert_eq!(report["paths"].as_array().map(Vec::len), Some(1));

    let trace = Trace::new();
    trace.of(Host::guest("outlast-collective-errors 20").with_nccl(3)).passes();
    // Each later round must make again those that it evicted.
    assert!(trace.count("init") >= 3 * (20 + 2 * 12), "{}", trace.count("init"));
}
