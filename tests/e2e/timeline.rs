//! `--trace`: tracks for actors and streams, and an arrow for each transfer.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::host::{Backend, Device, Host};
use crate::recordings::Recording;

pub fn events(file: &Path, phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

pub fn nanoseconds(event: &Value, key: &str) -> u64 {
    (event[key].as_f64().unwrap() * 1e3).round() as u64
}

#[test]
fn each_transfer_is_an_arrow_between_slices_and_a_replay_draws_the_same() {
    for backend in Backend::EACH_KIND.into_iter().chain([Backend::Over(Device::Cpu, "tcp")]) {
        let recording = Recording::new();
        let [trace, replayed] = ["run.json", "replay.json"].map(|name| recording.folder.path().join(name));
        recording.of(Host::run("ping-pong").at(backend).arguments("--rounds 5")).flags("--trace").word(&trace).passes();
        recording.replay().flags("--trace").word(&replayed).passes();
        assert_eq!(fs::read(&trace).unwrap(), fs::read(&replayed).unwrap());

        let mut tracks = BTreeMap::<_, Vec<_>>::new();
        for slice in events(&trace, "X").into_iter().filter(|slice| slice["cat"] != "phase") {
            let start = nanoseconds(&slice, "ts");
            tracks.entry(slice["tid"].as_u64()).or_default().push(start..start + nanoseconds(&slice, "dur"));
        }
        assert!(tracks.values().all(|slices| slices.is_sorted_by(|a, b| a.end <= b.start)));
        let tails = events(&trace, "s");
        let heads = events(&trace, "f");
        assert_eq!((tails.len(), heads.len()), (5, 5));
        assert!(tails.iter().zip(&heads).all(|(tail, head)| tail["id"] == head["id"] && tail["pid"] != head["pid"]));
        for end in tails.iter().chain(&heads) {
            assert!(tracks[&end["tid"].as_u64()].iter().any(|slice| slice.contains(&nanoseconds(end, "ts"))));
        }
    }
}

#[test]
fn actors_and_their_streams_have_tracks_even_in_a_run_that_fails() {
    let recording = Recording::new();
    let run = Host::run("early-release").on(Device::Cpu).arguments("--buggy").flags("--trace").word(&recording.path);
    let finding = run.finish().of_kind("race").report["findings"][0].take();
    let names =
        Vec::from_iter(events(&recording.path, "M").iter().map(|it| it["args"]["name"].as_str().unwrap().to_owned()));
    for actor in finding["actors"].as_array().unwrap().iter().map(|actor| actor.as_str().unwrap()).chain(["driver"]) {
        assert!(names.iter().any(|name| name == actor), "{actor} is not in {names:?}");
    }
    assert!(names.iter().any(|name| name.ends_with("manual stream 1")), "{names:?}");
}
