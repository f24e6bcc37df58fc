//! `--timeout` and Ctrl-C end any run, and say what each actor was waiting for.

use std::time::Instant;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::artifacts::GUEST;
use crate::host::{Backend, Device, Ended, Host, Running, eventually, with_enough_time};
use crate::processes::Process;

/// What the actors of the program `stuck` are doing. They are on workers 0, 1 and 2.
const WAITS: [(&str, &str); 3] = [("a", "a is idle"), ("b", "b.block waits for c.spin"), ("c", "c.spin is running")];

/// Returns the run's workers, of which `stopped` have been sent SIGSTOP.
fn stop_workers(running: &Running, stopped: usize) -> Vec<Process> {
    let workers = Process::children_of(running.pid());
    workers.iter().take(stopped).for_each(Process::stop);
    workers
}

fn time_out(backend: Backend, stopped: usize) -> Ended {
    with_enough_time(|time| {
        let start = Instant::now();
        let mut running = Host::guest("stuck").at(backend).timeout(time).start();
        if !running.reaches("stuck") {
            return None;
        }
        let workers = stop_workers(&running, stopped);
        if start.elapsed() >= humantime::parse_duration(time).unwrap() {
            return None;
        }
        Some(running.finish_without(&workers).exited(1, "timed-out").of_kind("deadline").saying(time))
    })
}

fn interrupt(backend: Backend, stopped: usize) -> Ended {
    let mut running = Host::guest("stuck").at(backend).start();
    running.reach("stuck");
    let workers = stop_workers(&running, stopped);
    kill_process(running.pid(), Signal::INT).unwrap();
    running.finish_without(&workers).exited(130, "interrupted").of_kind("interrupted")
}

#[track_caller]
fn tells_each_wait(ended: Ended, stopped: usize) {
    let actors = ended.each("waiting", "actor");
    let messages = ended.each("waiting", "message");
    let error = ended.message();
    assert!(messages.iter().all(|message| error.contains(message)));
    let wait_of = |actor| messages[actors.iter().position(|&name| name == actor).expect("each actor is listed")];
    assert_eq!(wait_of("driver"), "driver.main waits for b.block");

    let mut silent = 0;
    for (worker, (actor, wait)) in WAITS.into_iter().enumerate() {
        if wait_of(actor) == format!("{actor} is on worker {worker}, which does not answer") {
            silent += 1;
        } else {
            assert_eq!(wait_of(actor), wait);
        }
    }
    assert_eq!(silent, stopped);
}

#[test]
fn the_timeout_says_what_each_actor_was_waiting_for() {
    for backend in Backend::EACH_KIND {
        tells_each_wait(time_out(backend, 0), 0);
    }
}

#[test]
fn an_interrupt_says_what_each_actor_was_waiting_for() {
    for backend in Backend::EACH_KIND {
        tells_each_wait(interrupt(backend, 0), 0);
    }
}

#[test]
fn the_timeout_ends_a_run_with_a_stopped_worker_and_names_its_actors() {
    tells_each_wait(time_out(Backend::Live(Device::Cpu), 1), 1);
}

#[test]
fn an_interrupt_ends_a_run_with_a_stopped_worker_and_names_its_actors() {
    tells_each_wait(interrupt(Backend::Live(Device::Cpu), 1), 1);
}

#[test]
fn the_timeout_stops_a_spinning_driver() {
    for backend in [Backend::Live(Device::Cpu), Backend::Simulated("shm")] {
        with_enough_time(|time| {
            let ended = Host::guest("spin-in-driver").at(backend).timeout(time).finish().exited(1, "timed-out");
            (ended.each("waiting", "message") == ["driver.main is running"]).then_some(())
        });
    }
}

#[test]
fn the_timeout_ends_an_exploration_and_blames_no_seed() {
    let host = Host::explore(&*GUEST).flags("--max-steps 1000000000000").arguments("spin-in-driver");
    let report = host.timeout("500ms").finish().exited(1, "timed-out").of_kind("deadline").report;
    assert_eq!(report["runs"], 0);
    assert!(report["elapsed_s"].as_f64().unwrap() >= 0.5);
    assert!(report["command"].is_null());
}

#[test]
fn a_finding_is_the_error_although_a_timeout_or_a_hang_follows() {
    for flags in ["--device cpu", "--sim", "--sim --max-steps 10000"] {
        let ended = with_enough_time(|time| {
            let ended = Host::guest("race-and-hang").flags(flags).timeout(time).finish();
            ended.stderr.contains("checkpoint raced").then_some(ended)
        });
        let ended = ended.exited(1, "failed").of_kind("race").saying("driver.main");
        assert!(ended.stderr.contains("error: Racer-0's fill"));
    }
}

#[test]
fn a_finding_is_shown_while_the_run_goes_on_and_again_at_an_interrupt() {
    let running = Host::guest("race-and-hang").on(Device::Cpu).start();
    eventually("the finding", || running.stream("stderr").contains("it will fail with: Racer-0's fill"));
    kill_process(running.pid(), Signal::INT).unwrap();
    running.finish().exited(130, "interrupted").saying("after a finding: Racer-0's fill");
}

#[test]
fn explore_ends_a_run_at_its_first_finding_and_so_does_the_command_that_it_prints() {
    let found = Host::explore(&*GUEST).arguments("race-and-hang").finish().exited(1, "failed").of_kind("race");
    assert!(found.report["simulation"]["steps"].as_u64().unwrap() < 200);
    let again = Host::shell(found.report["command"].as_str().unwrap()).finish();
    assert!(again.status.code() == Some(1) && again.stderr.contains("error: Racer-0's fill"));
}

/// A run whose streams, given as in `1>&3`, lead to a pipe that is open and never read.
fn unread(host: Host, streams: &str) -> (Running, TempDir) {
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let script = format!(r#"exec 3<>"$0"; exec "$@" {streams}"#);
    (host.without_json().behind(&["sh", "-c", &script, pipe.to_str().unwrap()]).start(), folder)
}

#[test]
fn the_timeout_ends_a_run_whose_output_nobody_reads() {
    for (stream, flags, streams) in
        [("stdout", "--device cpu", "1>&3"), ("stdout", "--sim", "1>&3"), ("stderr", "--device cpu", "1>&3 2>&3")]
    {
        with_enough_time(|time| {
            let (running, _pipe) = unread(Host::guest("talk").arguments(stream).flags(flags).timeout(time), streams);
            let ended = running.finish();
            assert_eq!(ended.status.code(), Some(1));
            assert!(stream == "stderr" || ended.stderr.contains(&format!("--timeout {time}")));
            // The pipe must have filled before the timeout.
            (stream == "stderr" || ended.stderr.contains("was dropped")).then_some(())
        });
    }
}

#[test]
fn one_signal_ends_a_run_whose_output_nobody_reads() {
    let (mut running, _pipe) = unread(Host::guest("talk").on(Device::Cpu).timeout("1h"), "1>&3");
    running.reach("talking");
    let blocked_in = format!("/proc/{}/wchan", running.pid().as_raw_nonzero());
    // A kernel may hide where a process waits, and then it says 0.
    let is_blocked = |place: String| place.contains("pipe_write") || place == "0";
    eventually("a full pipe", || std::fs::read_to_string(&blocked_in).is_ok_and(is_blocked));
    let workers = Process::children_of(running.pid());
    kill_process(running.pid(), Signal::TERM).unwrap();
    assert_eq!(running.finish_without(&workers).status.code(), Some(130));
}
