//! A deadlock of two actors is found while the run goes on, and what the driver does decides how the run ends.

use serde_json::json;

use crate::host::{Backend, Device, Ended, Host, eventually};

const BACKENDS: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("shm")];
const CYCLE: &str = "deadlock: some actors wait for each other, in the cycle a -> b -> a";

fn program(how: &str, backend: Backend) -> Host {
    Host::guest("deadlock-of-some").arguments(how).at(backend)
}

#[track_caller]
fn names_the_cycle(ended: &Ended, list: &str) {
    assert_eq!(ended.each(list, "kind"), ["deadlock"]);
    let waits = ["a.ask waits for b.ask, with 1 call queued behind it", "b.ask waits for a.ask"];
    assert_eq!(ended.report[list][0]["actors"], json!(["a", "b"]));
    assert_eq!(ended.report[list][0]["operations"], json!(waits));
}

#[test]
fn a_driver_that_only_polls_for_it_fails() {
    for backend in BACKENDS {
        let ended = program("poll", backend).finish().exited(1, "failed").of_kind("deadlock");
        names_the_cycle(&ended.saying(&format!("{CYCLE}, and the driver only polls for it")), "findings");
    }
}

#[test]
fn it_is_found_beside_guests_that_spin_on_the_same_workers() {
    for backend in BACKENDS {
        // Only what is found before the timeout ends the run without it.
        let ended = program("busy", backend).timeout("1h").finish().exited(1, "failed").of_kind("deadlock");
        names_the_cycle(&ended.saying(CYCLE), "findings");
    }
}

#[test]
fn one_that_nobody_waits_for_is_shown_at_once_and_is_a_warning_at_the_end() {
    let running = program("ignore", Backend::Live(Device::Cpu)).with_checkpoints().start();
    let note = format!("note: the run goes on, but it has a {CYCLE}\n  a.ask waits for b.ask");
    eventually("the note", || running.stream("stderr").contains(&note));
    running.release("tangled");
    let ended = running.finish().passed();
    assert!(ended.stderr.contains(&format!("warning: {CYCLE}")));
    names_the_cycle(&ended, "warnings");
}

#[test]
fn a_driver_that_polls_until_a_deadline_may_break_it() {
    for backend in BACKENDS {
        assert_eq!(program("deadline", backend).passes().report["warnings"], json!([]));
    }
}

#[test]
fn it_is_the_error_of_a_run_that_reaches_its_limit_while_the_driver_waits_for_it() {
    let host = program("watch-the-clock", Backend::Simulated("shm")).flags("--max-steps 5000");
    let ended = host.finish().exited(1, "failed").of_kind("deadlock");
    assert_eq!(ended.message().lines().next(), Some(CYCLE));
}
