//! Random programs at the manual level: those that an oracle judges, and those that are sheer misuse.

use std::ops::Range;

use serde_json::{Value, json};

use crate::host::{Backend, Device, Ended, Host, SIMULATED_TRANSPORTS};

/// The defects that the oracle knows.
const OF_MEMORY: [&str; 4] = ["race", "use-after-free", "double-free", "uninitialized-read"];
const OF_TRANSFERS: [&str; 2] = ["mismatch", "out-of-bounds"];

/// Requires that the run's findings are all of these kinds, so that none is the host's own, and that nothing leaked.
#[track_caller]
fn with_findings_among(kinds: &[&str], host: Host) -> Ended {
    let ended = host.finish();
    let found = ended.each("findings", "kind");
    assert!(found.iter().all(|kind| kinds.contains(kind)), "the findings are {found:?}");
    assert_eq!(ended.report["memory"]["leaked_bytes"], 0);
    assert_eq!(ended.report["memory"]["withheld_bytes"], 0);
    assert!(matches!(ended.status.code(), Some(0 | 1)));
    ended
}

/// Gives the tally of what was compared.
#[track_caller]
fn agreed(ended: Ended) -> Value {
    let results = &ended.report["results"];
    assert_eq!(results["disagreements"], 0, "{}", results["shortest"].as_str().unwrap_or("it did not finish"));
    assert_eq!(ended.report["warnings"], json!([]));
    results["tally"].clone()
}

/// Compares 100 programs for each seed, and requires that they were of every sort.
fn the_checker_agrees_with_the_oracle(backend: Backend, seeds: Range<u64>) {
    let run = |seed| with_findings_among(&OF_MEMORY, Host::guest("manual oracle 100").at(backend).seed(seed));
    let tallies = Vec::from_iter(seeds.map(run).map(agreed));
    let total = |path: &str| tallies.iter().filter_map(|tally| tally.pointer(path)?.as_u64()).sum::<u64>();

    let programs = total("/programs");
    let correct = total("/verdicts/alone/correct") + total("/verdicts/together/correct");
    assert!((programs.div_ceil(3)..=programs * 2 / 3).contains(&correct), "{correct} of {programs} were correct");
    assert!(total("/near_misses") >= programs / 12);
    assert!(total("/with_many_orders") >= programs / 3);
    for company in ["alone", "together"] {
        for verdict in OF_MEMORY.into_iter().chain(["correct"]) {
            assert!(total(&format!("/verdicts/{company}/{verdict}")) > 0, "no program was {company} and {verdict}");
        }
    }
}

#[test]
fn the_checker_agrees_with_the_oracle_on_a_one_sided_transport() {
    the_checker_agrees_with_the_oracle(Backend::Simulated("shm"), 0..10);
}

#[test]
fn the_checker_agrees_with_the_oracle_on_a_two_sided_transport() {
    the_checker_agrees_with_the_oracle(Backend::Simulated("tcp"), 100..110);
}

#[test]
fn the_checker_agrees_with_the_oracle_on_cpu() {
    the_checker_agrees_with_the_oracle(Backend::Live(Device::Cpu), 200..205);
}

#[test]
fn the_checker_agrees_with_the_oracle_on_cuda() {
    the_checker_agrees_with_the_oracle(Backend::Live(Device::Cuda(1)), 300..305);
}

/// The guest sees only errors, so it would not notice a finding that refused nothing.
#[test]
fn programs_that_are_correct_in_every_order_leave_no_finding() {
    for (seed, backend) in (400..).zip(Backend::EACH_KIND) {
        let tally = agreed(Host::guest("manual oracle 100 correct").at(backend).seed(seed).passes());
        assert!(tally["programs"].as_u64().unwrap() >= 100);
    }
}

#[track_caller]
fn misuse(host: Host) -> Ended {
    with_findings_among(&[&OF_MEMORY[..], &OF_TRANSFERS, &["unmatched"]].concat(), host)
}

/// Gives the kinds of the findings.
#[track_caller]
fn harmless(ended: Ended) -> Vec<String> {
    assert_eq!(ended.report["results"]["bystander"], true);
    // A fuzzer's streams may well be left waiting for each other.
    assert!(ended.each("warnings", "kind").iter().all(|&kind| kind == "deadlock"));
    ended.each("findings", "kind").into_iter().map(String::from).collect()
}

#[test]
fn simulated_misuse_harms_nobody_else() {
    let backends = SIMULATED_TRANSPORTS.map(Backend::Simulated).into_iter().cycle();
    let runs = (0..200).zip(backends).map(|(seed, backend)| misuse(Host::guest("manual fuzz").at(backend).seed(seed)));
    let found = Vec::from_iter(runs.flat_map(harmless));
    for kind in OF_MEMORY.into_iter().chain(OF_TRANSFERS) {
        assert!(found.iter().any(|found| found == kind), "no run had a {kind}");
    }
}

#[test]
fn live_misuse_harms_nobody_else() {
    for seed in 200..212 {
        for device in [Device::Cpu, Device::Cuda(seed)] {
            harmless(misuse(Host::guest("manual fuzz").on(device).seed(seed)));
        }
    }
}

/// A fault may end the bystander or the driver, so only the host is judged.
#[test]
fn misuse_under_faults_breaks_no_rule_of_the_host() {
    let runs = (300..360).map(|seed| misuse(Host::guest("manual fuzz").flags("--sim --faults all").seed(seed)).report);
    let verdicts = Vec::from_iter(runs.filter_map(|report| report["results"]["bystander"].as_bool()));
    assert!(verdicts.len() >= 10 && !verdicts.contains(&false), "the bystander said {verdicts:?}");
}
