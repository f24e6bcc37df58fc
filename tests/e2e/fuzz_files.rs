//! Damaged files of the kinds that users bring. `fuzz_files.py` makes them, and judges each run.

use crate::artifacts::ROOT;
use crate::fuzz_calls::cases;
use crate::host::{BINARY, Host};

#[track_caller]
fn fuzz(target: &str) {
    let script = Host::of("python3").word(ROOT.join("tests/e2e/fuzz_files.py")).word(BINARY);
    assert!(script.flags(&format!("{target} {}", cases(30))).without_json().finish().status.success());
}

#[test]
fn a_damaged_config_is_used_or_refused() {
    fuzz("config");
}

#[test]
fn damaged_rules_are_used_or_refused() {
    fuzz("rules");
}

#[test]
fn a_damaged_trace_is_used_or_refused() {
    fuzz("trace");
}

#[test]
fn a_damaged_measurement_of_a_link_is_used_or_refused() {
    fuzz("link");
}
