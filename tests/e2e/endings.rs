//! Each way in which a run can end has its exit code, and leaves no worker behind.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Signal, kill_process, kill_process_group};

use crate::host::{Device, Host, Running};
use crate::processes::Process;

/// A run whose three workers hold tensors, wait and spin, and whose driver is at a checkpoint before `ending`.
fn busy_run(device: Device, ending: &str) -> (Running, Vec<Process>) {
    let mut running = Host::guest("end-with").arguments(ending).on(device).with_checkpoints().start();
    running.reach("busy");
    let workers = Process::children_of(running.pid());
    assert_eq!(workers.len(), 3);
    (running, workers)
}

#[test]
fn the_drivers_outcome_decides_the_exit_code() {
    for (ending, code, status) in [
        ("pass", 0, "passed"),
        ("panic", 1, "failed"),
        ("own-kind", 1, "failed"),
        ("timeout", 1, "failed"),
        ("usage", 2, "error"),
        ("bad-input", 2, "error"),
        ("io", 3, "error"),
        ("device", 3, "error"),
    ] {
        let (running, workers) = busy_run(Device::Cpu, ending);
        running.release("busy");
        let ended = running.finish_without(&workers).exited(code, status);
        if code != 0 {
            ended.of_kind(if ending == "panic" { "trap" } else { ending }).saying("as asked");
        }
    }
}

#[test]
fn a_panic_shows_its_message_its_place_and_a_backtrace() {
    for program in ["panic-in-driver", "panic-in-actor"] {
        let ended = Host::guest(program).finish().exited(1, "failed").of_kind("trap");
        ended.saying("2 shares are too few").saying("endings.rs:").saying("divide_into_shares");
        let plain = Host::guest(program).without_json().finish();
        assert_eq!(plain.status.code(), Some(1));
        assert!(plain.stderr.contains("2 shares are too few") && plain.stderr.contains("divide_into_shares"));
    }
}

#[test]
fn an_interrupt_ends_the_run_in_order() {
    // A terminal sends it to the workers too.
    for send in [kill_process, kill_process_group] {
        for device in Device::BOTH {
            let (running, workers) = busy_run(device, "hang");
            send(running.pid(), Signal::INT).unwrap();
            running.finish_without(&workers).exited(130, "interrupted");
        }
    }
}

#[test]
fn workers_die_with_a_killed_coordinator() {
    for device in Device::BOTH {
        let (running, workers) = busy_run(device, "hang");
        kill_process(running.pid(), Signal::KILL).unwrap();
        assert_eq!(running.finish().status.signal(), Some(Signal::KILL.as_raw()));
        workers.iter().for_each(Process::goes_away);
    }
}

#[test]
fn a_stopped_worker_dies_with_a_killed_coordinator() {
    for device in Device::BOTH {
        let (running, workers) = busy_run(device, "hang");
        workers[1].stop();
        kill_process(running.pid(), Signal::KILL).unwrap();
        assert_eq!(running.finish().status.signal(), Some(Signal::KILL.as_raw()));
        workers.iter().for_each(Process::goes_away);
    }
}

#[test]
fn workers_die_with_a_coordinator_that_is_killed_while_stopped() {
    let (running, workers) = busy_run(Device::Cpu, "hang");
    Process::living(running.pid()).unwrap().stop();
    kill_process(running.pid(), Signal::KILL).unwrap();
    assert_eq!(running.finish().status.signal(), Some(Signal::KILL.as_raw()));
    workers.iter().for_each(Process::goes_away);
}

#[test]
fn those_who_wait_for_a_killed_worker_get_peer_lost() {
    for (victim, device) in Device::BOTH.into_iter().enumerate() {
        let mut running = Host::guest("lose-a-worker").on(device).start();
        running.reach("waiting");
        let workers = Process::children_of(running.pid());
        kill_process(workers[victim].pid, Signal::KILL).unwrap();
        let ended = running.finish_without(&workers).exited(1, "failed").of_kind("peer-lost");
        assert_eq!(ended.report["results"]["survived"], true);
    }
}
