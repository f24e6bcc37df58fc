//! A run in which every actor waits ends by itself, with a finding that names the cycle or the chain.

use serde_json::json;

use crate::host::{Backend, Host};

#[track_caller]
fn is_found(program: &str, headline: &str, waits: &[(&str, &str)]) {
    for backend in Backend::EACH_KIND {
        // No timer of the host can be what ends the run.
        let host = Host::guest(program).at(backend).flags("--stall-timeout 1h --fence-timeout 2h");
        let mut ended = host.finish().exited(1, "failed").of_kind("deadlock").saying(headline);
        assert_eq!(ended.each("findings", "kind"), ["deadlock"]);
        let (actors, operations): (Vec<_>, Vec<_>) = waits.iter().copied().unzip();
        assert_eq!(ended.report["findings"][0]["actors"], json!(actors));
        assert_eq!(ended.report["findings"][0]["operations"], json!(operations));
        for operation in operations {
            ended = ended.saying(operation);
        }
    }
}

#[test]
fn calls_that_wait_for_each_other_are_a_cycle() {
    let waits = [("a", "a.ask waits for b.ask, with 1 call queued behind it"), ("b", "b.ask waits for a.ask")];
    is_found("deadlock-calls", "cycle a -> b -> a", &waits);
}

#[test]
fn a_wait_for_a_tensor_whose_ref_the_caller_holds_is_a_cycle() {
    let waits = [
        ("driver", "driver.main waits for a.reclaim"),
        ("a", "a.reclaim waits for a tensor to be freed, whose ref is held by driver"),
    ];
    is_found("deadlock-freed", "cycle driver -> a -> driver", &waits);
}

#[test]
fn a_wait_for_the_slot_of_an_idle_actor_is_a_chain() {
    let waits = [
        ("driver", "driver.main waits for b.ready"),
        ("b", "b waits to start, for a slot held by a"),
        ("a", "a is idle"),
    ];
    is_found("deadlock-slot", "nothing is under way", &waits);
}

#[test]
fn a_wait_behind_ones_own_gate_is_a_cycle_of_one() {
    let waits = [("a", "a.drain waits for its stream, behind a closed gate")];
    is_found("deadlock-gate", "a waits for itself", &waits);
}
