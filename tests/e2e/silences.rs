//! A peer that does not answer gives an error that says why, and silence is held only against the silent.

use std::thread;
use std::time::Duration;

use rustix::process::{Signal, kill_process_group};
use serde_json::json;

use crate::host::{Backend, Device, Host};
use crate::processes::Process;

#[test]
fn a_dead_peer_a_stalled_peer_a_timeout_and_the_deadline_are_four_errors() {
    for backend in Backend::EACH_KIND {
        let give_up = |peer| Host::guest("give-up").arguments(peer).at(backend);
        give_up("dead").finish().exited(1, "failed").of_kind("peer-lost").saying("worker 0 was lost");
        let stalled = give_up("frozen").flags("--stall-timeout 2s").finish().exited(1, "failed");
        stalled.of_kind("stalled").saying("worker 0").saying("--stall-timeout 2s");
        give_up("slow").finish().exited(1, "failed").of_kind("timeout");
        let late = Host::guest("spin-in-actor").at(backend).timeout("200ms").finish().exited(1, "timed-out");
        late.of_kind("deadline").saying("--timeout 200ms");
    }
}

#[test]
fn a_worker_stopped_from_outside_is_stalled_and_then_fenced() {
    for (victim, device) in Device::BOTH.into_iter().enumerate() {
        let mut running = Host::guest("lose-touch").on(device).flags("--stall-timeout 2s --fence-timeout 6s").start();
        running.reach("polling");
        let workers = Process::children_of(running.pid());
        workers[victim].stop();
        let ended = running.finish_without(&workers).exited(1, "failed").of_kind("peer-lost");
        assert!(ended.report["results"]["first"].as_str().unwrap().contains("--stall-timeout 2s"));
        assert_eq!(ended.each("warnings", "kind"), ["stalled", "peer-lost"]);
        ended.saying("--fence-timeout 6s");
    }
}

#[test]
fn a_coordinator_stopped_past_the_fence_timeout_fences_nobody() {
    // Ctrl-Z stops the workers too.
    for with_workers in [false, true] {
        let host = Host::guest("end-with pass").flags("--stall-timeout 2s --fence-timeout 2500ms");
        let mut running = host.with_checkpoints().start();
        running.reach("busy");
        let workers = Process::children_of(running.pid());
        Process::living(running.pid()).unwrap().stop();
        if with_workers {
            workers.iter().for_each(Process::stop);
        }
        // The length of the stop is what is tested.
        thread::sleep(Duration::from_secs(3));
        kill_process_group(running.pid(), Signal::CONT).unwrap();
        for worker in &workers {
            worker.signal(Signal::CONT);
        }
        running.release("busy");
        assert_eq!(running.finish_without(&workers).passed().report["warnings"], json!([]));
    }
}

#[test]
fn faults_are_refused_before_there_are_workers() {
    for backend in Backend::EACH_KIND {
        assert_eq!(Host::guest("faults-before-workers").at(backend).passes().report["workers"], 0);
    }
}

#[test]
fn the_waiter_of_a_killed_worker_hears_of_it_with_no_timeout() {
    for backend in Backend::EACH_KIND {
        let host = Host::guest("kill-latency").at(backend).flags("--stall-timeout 1h --fence-timeout 2h");
        assert_eq!(host.passes().report["metrics"]["notice"]["count"], 20);
    }
}

#[test]
fn a_worker_whose_guest_computes_in_the_host_is_not_silent_on_any_node() {
    let run = || Host::guest("compute-in-the-host").on(Device::Cpu).flags("--stall-timeout 2s");
    assert_eq!(crate::cluster::job::Job::on_loopback(2).run(|_| run()).passed().report["warnings"], json!([]));
}
