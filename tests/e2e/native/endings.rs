//! A native process's end is its actor's death, and the run's end is that of every process.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{LIVE_AND_SIMULATED, plain};
use crate::host::with_enough_time;
use crate::processes::Process;

#[test]
fn a_crash_gives_its_signal_and_its_last_output() {
    for backend in LIVE_AND_SIMULATED {
        let report = plain("crashes").at(backend).passes().report;
        for (how, cause) in [("segfault", "SIGSEGV"), ("exit", "exited with status 3"), ("kill", "SIGKILL")] {
            let message = report["results"][how].as_str().unwrap();
            assert!([cause, &format!("about to {how}"), "from C"].iter().all(|it| message.contains(it)), "{message}");
        }
        assert!(report["results"]["segfault"].as_str().unwrap().contains("File \"endings.py\""));
    }
}

#[test]
fn a_kill_between_two_calls_or_in_a_wait_is_a_death() {
    plain("killed-when-idle").passes();
}

#[test]
fn a_thread_that_keeps_the_gil_holds_up_no_fetch_and_no_end() {
    for how in ["return", "cancel", "kill-worker"] {
        let report = plain("hogs").argument(how).passes().report;
        assert_eq!(report["results"]["hogging"], true);
        let pids = report["results"]["pids"].as_array().unwrap();
        assert!(!pids.is_empty());
        for pid in pids {
            assert!(Process::living(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap()).is_none(), "{how}");
        }
    }
}

#[test]
fn the_timeout_ends_a_driver_that_never_calls_the_host() {
    for backend in LIVE_AND_SIMULATED {
        with_enough_time(|time| {
            let ended = plain("spins").at(backend).timeout(time).finish();
            (ended.report["status"] != "error").then(|| ended.exited(1, "timed-out"))
        });
    }
}

#[test]
fn no_process_outlives_an_interrupt_or_a_kill_of_the_host() {
    for signal in [Signal::INT, Signal::KILL] {
        let mut run = plain("leaves-children").start();
        run.reach("started");
        let printed = run.stream("stderr");
        let pids = printed.split_once("pids ").unwrap().1.lines().next().unwrap().split(' ');
        let processes =
            Vec::from_iter(pids.map(|pid| Process::living(Pid::from_raw(pid.parse().unwrap()).unwrap()).unwrap()));
        kill_process(run.pid(), signal).unwrap();
        if signal == Signal::INT {
            run.finish_without(&processes).exited(130, "interrupted");
        }
        processes.iter().for_each(Process::goes_away);
    }
}

#[test]
fn an_orderly_end_flushes_files_and_runs_exit_handlers() {
    for backend in LIVE_AND_SIMULATED {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("log");
        let ended = plain("exits").argument(file.to_str().unwrap()).at(backend).passes();
        assert_eq!(fs::read_to_string(file).unwrap(), "buffered");
        assert!(
            ended.stderr.contains("[Victim-0] its exit handler has run")
                && ended.stderr.contains("so has the driver's")
        );
    }
}
