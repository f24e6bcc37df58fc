//! Work that is many times the usual size, or comes faster than it is done, costs no more than it must.

use crate::artifacts::GUEST;
use crate::host::{Backend, Device, Host};

const BACKENDS: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("tcp")];

/// The program polls for four objects, each with one tensor of 2 MiB listed twice. One lands in tied targets.
pub fn polls_make_one_copy_each(program: impl Fn() -> Host) {
    for backend in BACKENDS {
        let transfers = program().at(backend).passes().report["transfers"].take();
        assert_eq!((&transfers["completed"], &transfers["bytes"]), (&4.into(), &(14 << 20).into()));
    }
}

/// The steps of these searches are counted in `host/core`. At a cost that was quadratic, each run would take minutes.
#[test]
fn many_views_of_one_tensor_are_shared_and_freed_live_and_simulated() {
    for shape in ["rows", "columns", "strides", "lists"] {
        for backend in BACKENDS {
            for count in [5_000, 50_000] {
                let ended = Host::guest(&format!("grow {shape} {count}")).at(backend).passes();
                assert_eq!(ended.report["results"]["held"], count);
            }
        }
    }
}

/// Each call has 10 kB.
fn flood(how: &str) -> Host {
    Host::guest("flood").arguments(how).flags("--limit call-bytes=100K")
}

fn most_unfinished(host: Host) -> f64 {
    host.passes().report["metrics"]["unfinished"]["max"].as_f64().unwrap()
}

#[test]
fn a_caller_waits_before_its_queued_payloads_grow_far_past_the_limit() {
    for backend in BACKENDS {
        for how in ["inline", "put"] {
            assert!((10.0..=14.0).contains(&most_unfinished(flood(how).at(backend))));
        }
    }
    assert!(most_unfinished(Host::guest("flood inline").flags("--sim")) > 100.0);
    assert!(most_unfinished(flood("same").flags("--sim")) > 100.0);
}

#[test]
fn a_caller_goes_on_when_its_callee_waits_for_what_it_does_later() {
    for backend in BACKENDS {
        assert_eq!(most_unfinished(flood("held").at(backend)), 200.0);
    }
    Host::explore(&*GUEST).flags("--limit call-bytes=100K --runs 20").arguments("flood held").passes();
}

#[test]
fn a_caller_that_waits_for_room_goes_on_when_its_callee_is_lost() {
    for backend in BACKENDS {
        let ended = flood("lost").at(backend).flags("--stall-timeout 2s --fence-timeout 3s").finish();
        ended.exited(1, "failed").of_kind("peer-lost");
    }
}

#[test]
fn a_wait_for_room_ends_at_a_cancel_and_hides_no_deadlock() {
    for backend in BACKENDS {
        let flood = |how| Host::guest("flood-cut-short").arguments(how).flags("--limit call-bytes=100K").at(backend);
        flood("cancel").passes();
        flood("kill").finish().exited(1, "failed").of_kind("deadlock");
    }
}

#[test]
fn a_poll_for_a_constructor_queues_one_call() {
    for backend in BACKENDS {
        Host::guest("poll-readiness").flags("--limit pending-ops=20").at(backend).passes();
    }
}

#[test]
fn a_worker_survives_kills_at_any_moment_beside_a_guest_that_runs_its_loop() {
    let report = Host::guest("kill-beside-a-waiter").on(Device::Cpu).passes().report;
    assert_eq!(report["results"]["survivor"], 512 << 10);
}
