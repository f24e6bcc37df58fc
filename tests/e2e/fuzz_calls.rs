//! Random calls of the managed level, with hostile arguments. `tests/guests/hostile` makes them from the run's seed.

use std::collections::BTreeSet;

use crate::confinement::hostile;
use crate::host::{Backend, Device, Host, SIMULATED_TRANSPORTS};
use crate::projects::built;

/// `E2E_FUZZ` multiplies the number of cases.
pub fn cases(usual: u64) -> u64 {
    usual * std::env::var("E2E_FUZZ").map_or(1, |factor| factor.parse().unwrap())
}

/// The simulator checks the host's rules at each step, and takes a panic or a leak for a failure.
fn explore(runs: u64, first_seed: u64) -> Host {
    let host = Host::explore(built("hostile", "rust")).flags(&format!("--memory 64K --runs {runs}"));
    host.seed(first_seed).arguments("fuzz")
}

#[test]
fn simulated_misuse_breaks_no_rule_of_the_host() {
    for (place, transport) in (0..).zip(SIMULATED_TRANSPORTS) {
        let report = explore(cases(10), place << 32).flags("--transport").flags(transport).passes().report;
        assert_eq!(report["runs"], cases(10));
    }
}

#[test]
fn simulated_misuse_under_faults_breaks_no_rule_of_the_host() {
    for nodes in 1..=2 {
        explore(cases(20), (8 + nodes) << 32)
            .flags(&format!("--faults all --nodes {nodes}"))
            .arguments("faults")
            .passes();
    }
}

#[test]
fn live_misuse_meets_each_kind_of_error_and_costs_no_worker() {
    let mut outcomes = BTreeSet::new();
    let mut transfers = 0;
    for seed in 0..cases(15) {
        let backends =
            [Backend::Live(Device::Cpu), Backend::Over(Device::Cpu, "tcp"), Backend::Live(Device::Cuda(seed))];
        let ended = hostile("fuzz").at(backends[seed as usize % 3]).flags("--memory 4M").seed(seed).passes();
        assert_eq!(ended.report["results"]["ended"], true);
        assert!(!ended.stderr.contains("panicked at host/"));
        for (kind, message) in ended.each("warnings", "kind").into_iter().zip(ended.each("warnings", "message")) {
            let asked_for = kind == "actor-died" && (message.contains("as asked") || !message.contains("backtrace"));
            assert!(asked_for, "{kind}: {message}");
        }
        outcomes.extend(ended.report["metrics"].as_object().unwrap().keys().cloned());
        transfers += ended.report["transfers"]["completed"].as_u64().unwrap();
    }
    let kinds = "invalid out-of-bounds mismatch shared busy remote freed no-device out-of-memory limit aborted timeout";
    assert_eq!(kinds.split(' ').find(|kind| !outcomes.contains(*kind)), None);
    assert!(transfers > cases(15));
}

#[test]
fn an_object_that_holds_its_own_ref_is_not_left_behind() {
    for beside in ["nothing", "tensor"] {
        Host::explore(built("hostile", "rust")).flags("--runs 50").arguments("cycle").arguments(beside).passes();
    }
}
