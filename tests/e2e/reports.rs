//! What a run prints and reports.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::host::Host;

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

#[test]
fn printed_lines_carry_their_actors_name_and_no_control_characters() {
    let stderr = Host::guest("print").passes().stderr;
    let lines = Vec::from_iter(stderr.split('\n'));
    for line in [
        "from the driver",
        "[a] one line in two pieces",
        "[a] and a second",
        "[a] on the error stream",
        "[a] with no newline",
    ] {
        assert!(lines.contains(&line), "no line is {line:?}");
    }
    assert!(lines.iter().any(|line| line.starts_with("[a] before") && line.contains("[2J") && line.ends_with("after")));
    assert!(!lines.concat().contains(char::is_control));
}

#[test]
fn the_digest_is_the_hash_of_the_results_in_canonical_form() {
    let report = Host::guest("report extra").flags("--seed 9007199254740991 --workers 3").passes().report;
    // RFC 8785 sorts keys by UTF-16 code unit, and writes numbers as JavaScript does.
    let canonical = concat!(
        r#"{"arguments":["report","extra"],"#,
        "\"nested\":{\"a\\n\":0.5,\"\u{1f600}\":1e+21,\"\u{fb33}\":1},",
        r#""seed":9007199254740991,"workers":3}"#
    );
    assert_eq!(report["digest"], sha256(canonical));
    assert_eq!(report["results"]["nested"]["\u{1f600}"], 1e21);
    assert_eq!((&report["seed"], &report["workers"]), (&json!(9_007_199_254_740_991u64), &json!(3)));
}

#[test]
fn a_reader_can_recompute_the_digest_from_the_results() {
    let mut report = Host::run("weight-sync").arguments("--size 1M --rounds 1").passes().report;
    // With only ASCII keys, strings and small integers, sorted and compact JSON is canonical.
    let results: BTreeMap<String, Value> = serde_json::from_value(report["results"].take()).unwrap();
    assert_eq!(Vec::from_iter(results.keys()), ["bytes_per_round", "rollout-0", "rollout-1", "rollout-2", "tensors"]);
    assert_eq!(report["digest"], sha256(&serde_json::to_string(&results).unwrap()));
}

#[test]
fn a_report_has_its_lasting_keys_and_summarizes_each_metric() {
    let report = Host::guest("report").passes().report;
    let expected = json!({
        "simulated": false, "device": "cpu", "workers": 2, "seed": 0, "findings": [], "warnings": [],
        "memory": {
            "peak_bytes": 0, "worker_peak_bytes": 0, "peak_withheld_bytes": 0, "withheld_bytes": 0, "leaked_bytes": 0,
        },
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(report[key], *value, "{key}");
    }
    assert!(report["elapsed_s"].is_number());
    let depth = &report["metrics"]["depth"];
    assert_eq!((&depth["unit"], &depth["count"]), (&json!("m"), &json!(100)));
    for (key, expected) in [("min", 1.0), ("p25", 25.0), ("p50", 50.0), ("p75", 75.0), ("p99", 99.0), ("max", 100.0)] {
        assert!((depth[key].as_f64().unwrap() / expected - 1.0).abs() < 0.002, "{key} of {depth}");
    }
}

#[test]
fn the_death_of_an_actor_is_a_warning_in_a_run_that_passes() {
    let report = Host::guest("failure::a_copy_outlives_its_sender").passes().report;
    let [warning] = &report["warnings"].as_array().unwrap()[..] else { panic!("expected one warning") };
    assert_eq!((&warning["kind"], &warning["actors"]), (&json!("actor-died"), &json!(["a"])));
}

#[test]
fn the_plain_summary_shows_results_and_metrics() {
    let ended = Host::run("ping-pong").arguments("--bytes 1000 --rounds 3").without_json().finish();
    assert!(ended.status.success());
    for text in ["passed", "1b5a3feec3c93eef", "round"] {
        assert!(ended.stdout.contains(text), "the summary lacks {text:?}");
    }
}

#[test]
fn json_escapes_what_a_terminal_would_obey_and_a_summary_keeps_a_name_on_one_line() {
    let text = "a\u{9b}2J\u{7f}\u{202e}\n\nz";
    let run = || Host::guest("say-everywhere").argument(text);
    let ended = run().finish();
    assert!(ended.stdout.chars().all(|character| matches!(character, ' '..='~' | '\n')));
    assert_eq!(ended.report["results"][text], text);
    assert!(run().without_json().finish().stdout.contains(r"  a\u{9b}2J\u{7f}\u{202e}\n\nz  "));
}
