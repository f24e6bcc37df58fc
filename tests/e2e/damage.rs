//! Recordings that are cut, changed or no recordings at all.

use std::fs::{self, File};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rdt_recording::{Reader, Tag, Writer, push};

use crate::artifacts::{GUEST, ROOT};
use crate::host::{Device, Ended, Host};
use crate::recordings::{Recording, replay};

/// A sound copy, with a change to the body of each entry of one kind.
pub fn rewritten(path: &Path, tag: Tag, change: impl Fn(&[u8]) -> Vec<u8>) -> Recording {
    let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
    let mut entries = Vec::new();
    while let Ok(entry) = reader.entry().unwrap() {
        if entry.tag == tag {
            push(&mut entries, tag, |body| body.bytes().extend(change(entry.body)));
        } else {
            entries.extend(entry.whole);
        }
    }
    let recording = Recording::new();
    Writer::start(Some(File::create(&recording.path).unwrap()), None, None, &entries).unwrap();
    recording
}

fn recorded(rounds: u32) -> Recording {
    let recording = Recording::new();
    recording.of(Host::run("ping-pong").on(Device::Cpu).arguments(&format!("--bytes 8 --rounds {rounds}"))).passes();
    recording
}

fn replay_of(bytes: &[u8]) -> Ended {
    let recording = Recording::new();
    fs::write(&recording.path, bytes).unwrap();
    recording.replay().finish()
}

#[test]
fn a_cut_or_a_flip_gives_a_partial_replay_or_an_error() {
    // Enough rounds for several frames of steps.
    let whole = fs::read(&recorded(2000).path).unwrap();
    let len = whole.len();
    let cases = std::env::var("E2E_DAMAGES").map_or(40, |cases| cases.parse().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let kinds = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let places = prop_oneof![0..32usize, 0..len, len - 600..len];
    let outcome = TestRunner::new(config).run(&(places, proptest::option::of(1..=255u8)), |(at, flip)| {
        let mut bytes = whole.clone();
        match flip {
            Some(flip) => bytes[at] ^= flip,
            None => bytes.truncate(at),
        }
        let ended = replay_of(&bytes);
        kinds.borrow_mut().insert(ended.status.code());
        match ended.status.code() {
            Some(1) => {
                assert_eq!(ended.of_kind("partial-recording").saying("partial").report["replay"]["partial"], true)
            }
            _ => drop(ended.exited(2, "error").of_kind("bad-input").saying("recording")),
        }
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(kinds.into_inner(), [Some(1), Some(2)].into());
}

#[test]
fn a_divergence_names_the_actor_the_step_and_both_sides() {
    // The guest is told of fewer rounds than it ran. In CBOR, the text "3" is the bytes `a3`.
    let changed = rewritten(&recorded(3).path, Tag::Answer, |body| match body.strip_suffix(b"--roundsa3") {
        Some(rest) => [rest, b"--roundsa2"].concat(),
        None => body.into(),
    });
    let ended = changed.replay().finish().exited(4, "failed").of_kind("diverged");
    assert_eq!(
        (&ended.report["workload"], &ended.report["replay"]["divergence"]["actor"]),
        (&"ping-pong".into(), &"driver".into())
    );
    ended.saying("driver diverged at its step ").saying("recorded: it calls rdt:host/").saying("happened: it calls");
}

#[test]
fn a_divergence_shows_only_the_start_of_a_large_step() {
    let huge = |body: &[u8]| [&body[..1], &[0x9f], &[1; 1 << 20][..]].concat();
    let ended = rewritten(&recorded(1).path, Tag::Ask, huge).replay().finish().exited(4, "failed").saying("...");
    assert!(ended.stderr.len() < 2000);
}

#[test]
fn a_file_that_is_no_recording_of_ours_is_named_for_what_it_is() {
    let whole = fs::read(&recorded(1).path).unwrap();
    let newer = [&whole[..12], &2u32.to_le_bytes(), &whole[16..]].concat();
    let as_text = Vec::from_iter(whole.iter().copied().filter(|&byte| byte != b'\r'));
    for (bytes, cause) in [
        (&newer[..], "format 2"),
        (&as_text, "line endings"),
        (&fs::read(&*GUEST).unwrap(), "is a workload"),
        (b"", "empty"),
        (b"{}", "not a recording"),
    ] {
        replay_of(bytes).exited(2, "error").saying(cause);
    }
    replay(&ROOT).finish().exited(2, "error").saying("folder");
}
