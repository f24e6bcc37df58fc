//! Signals and speculative reads as a user meets them. `languages.rs` holds every SDK to the same calls.

use serde_json::json;

use crate::host::{Backend, Device, Host};
use crate::languages::checksum_of_fill;
use crate::projects::{built, place_of};

const BACKENDS: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("nixl")];

fn program(words: &str) -> Host {
    Host::run(built("programs", "python")).arguments(words)
}

/// The place of the line that holds this text.
fn place(text: &str) -> String {
    place_of("python/protocols.py", |line| line.contains(text))
}

#[test]
fn a_stream_that_waits_for_a_signal_sees_the_write_before_it() {
    for backend in BACKENDS {
        let report = program("put-with-signal").at(backend).passes().report;
        assert_eq!(report["results"]["checksum"], checksum_of_fill(7, 4096));
    }
}

#[test]
fn a_signal_that_nobody_sets_is_a_deadlock_with_both_its_lines() {
    let wait = format!(
        "Stage-0.take waits for its signal (made at {}) to go from 0 to 1 ({})",
        place("Signal()"),
        place("reached(1)")
    );
    for backend in BACKENDS {
        let ended = program("put-with-signal 0").at(backend).finish().exited(1, "failed").of_kind("deadlock");
        let waits = ended.report["findings"][0]["operations"].as_array().unwrap();
        assert!(waits.contains(&json!(wait)), "{waits:?}");
    }
}

#[test]
fn a_read_under_a_lease_passes_if_it_is_validated() {
    for backend in BACKENDS {
        let report = program("lease").at(backend).passes().report;
        assert_eq!(report["results"], json!({"held": checksum_of_fill(7, 4096), "expired": null}));
    }
}

#[test]
fn a_lease_that_never_expires_is_a_race_with_three_lines() {
    let operations = json!([
        format!("Cache-0's fill ({})", place("fill(self.block")),
        format!("Decoder-1's speculative read ({})", place("speculative=True")),
        format!("Decoder-1's checksum ({})", place("checksum(copy)")),
    ]);
    for backend in BACKENDS {
        let ended = program("lease 0").at(backend).finish().exited(1, "failed").of_kind("race");
        assert_eq!(ended.report["findings"][0]["operations"], operations);
    }
}
