//! What `kv-handoff` sends, reuses and evicts. `traces.rs` has the files that it reads.

use std::fs;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::host::{Backend, Device, Ended, Host};

/// At the default scale.
const BLOCK: u64 = 16 << 10;

pub fn with_trace(host: Host, trace: impl AsRef<[u8]>) -> Ended {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, trace).unwrap();
    host.input("trace", file.path()).finish()
}

fn replay(host: Host, requests: &[&[u64]]) -> Ended {
    let line = |(at, ids)| format!("{}\n", json!({"timestamp": 1500 * at, "hash_ids": ids}));
    with_trace(host, String::from_iter(requests.iter().enumerate().map(line)))
}

/// Sent, reused and evicted. What is reported as sent must be what moved.
#[track_caller]
fn blocks(ended: Ended) -> [u64; 3] {
    let report = ended.passed().report;
    let count = |key: &str| report["results"][key].as_u64().unwrap();
    assert_eq!(report["transfers"]["bytes"], count("blocks_sent") * count("block_bytes"));
    ["blocks_sent", "blocks_reused", "blocks_evicted"].map(count)
}

fn with_room(blocks: u64) -> Host {
    Host::run("kv-handoff").flags(&format!("--memory {}", blocks * BLOCK))
}

#[test]
fn each_distinct_block_is_sent_once_layer_by_layer() {
    for backend in Backend::EACH_KIND {
        let requests: [&[u64]; 5] = [&[0, 1, 2], &[0, 1, 3, 4], &[0, 1], &[], &[7, 7, u64::MAX]];
        let ended = replay(Host::run("kv-handoff").at(backend), &requests).passed();
        assert_eq!(ended.report["transfers"]["completed"], 3 * 32);
        assert_eq!(ended.report["metrics"]["handoff"]["count"], 3);
        assert_eq!(ended.report["results"]["requests"], 5);
        // Added up by a separate implementation of the pattern and the checksum.
        assert_eq!(ended.report["results"]["checksum"], "245b559f9201e331");
        assert_eq!(blocks(ended), [7, 5, 0]);
    }
}

#[test]
fn a_full_cache_evicts_the_oldest_block_and_a_prefix_last() {
    for backend in Backend::EACH_KIND {
        // 3 evicts 2; then 2 evicts 3; then 9 evicts 2, and not the older 0 that its own request needs.
        let requests: [&[u64]; 6] = [&[0, 1, 2], &[3], &[0, 1], &[0, 1, 2], &[2, 1], &[9, 0, 1]];
        assert_eq!(blocks(replay(with_room(3).at(backend), &requests)), [6, 8, 3]);
    }
}

#[test]
fn a_conversation_stays_with_its_decode_actor_and_a_shared_prefix_does_not_draw_all() {
    let requests: [&[u64]; 4] = [&[0, 1], &[0, 2], &[0, 2, 3], &[0, 1, 4]];
    assert_eq!(blocks(replay(Host::run("kv-handoff").arguments("--decode 2"), &requests)), [6, 4, 0]);
}

#[test]
fn the_bytes_that_requests_see_do_not_depend_on_actors_or_eviction() {
    let checksum =
        |host: Host| host.on(Device::Cpu).arguments("--requests 50").passes().report["results"]["checksum"].take();
    let plain = checksum(Host::run("kv-handoff"));
    assert!(plain.is_string());
    assert_eq!(checksum(with_room(20).arguments("--prefill 2 --decode 3")), plain);
    assert_eq!(checksum(with_room(40).flags("--workers 1")), plain);
}

#[test]
fn pages_are_reused_safely_under_any_schedule() {
    let explore = Host::explore("kv-handoff").flags("--runs 40 --memory 128K").arguments("--requests 16 --prefill 2");
    assert_eq!(explore.passes().report["runs"], 40);
}

#[test]
fn paced_requests_wait_for_their_timestamps_at_full_size() {
    let run = |arguments| replay(Host::run("kv-handoff").flags("--sim").arguments(arguments), &[&[0], &[1], &[2]]);
    let seconds = |report: &Value| report["virtual_s"].as_f64().unwrap();
    let paced = run("--scale 1 --paced").passed().report;
    assert_eq!(paced["transfers"]["bytes"], 3 * (64 << 20));
    assert!((3.0..3.1).contains(&seconds(&paced)));
    assert!(seconds(&run("--scale 1").passed().report) < 0.1);
}

#[test]
fn what_cannot_work_is_refused_before_anything_moves() {
    let refused = |ended: Ended, cause: &str| {
        assert_eq!(ended.status.code(), Some(2));
        assert!(ended.stderr.contains(cause), "{}", ended.stderr);
        assert_eq!(ended.report["transfers"]["completed"], 0);
    };
    let requests: [&[u64]; 2] = [&[0, 1, 2], &[3, 4, 5, 6, 6]];
    refused(replay(with_room(2), &requests), "has 4 blocks of 16384 bytes, and an actor has room for 2");
    refused(replay(with_room(7).flags("--workers 1"), &requests), "give at least --memory 128K");
    replay(with_room(8).flags("--workers 1"), &requests).passed();
    for scale in ["0", "-1", "nan", "1/0", "1e9", "1e-9"] {
        refused(Host::run("kv-handoff").argument(&format!("--scale={scale}")).finish(), "a scale goes from");
    }
}
