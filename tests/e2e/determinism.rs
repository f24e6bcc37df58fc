//! A seed decides all of a simulated run.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::host::Host;

fn transcript(seed: u64) -> String {
    let report = Host::run("chaos").flags("--sim --faults all").seed(seed).passes().report;
    report["transcript_digest"].as_str().unwrap().into()
}

#[test]
fn one_seed_gives_one_transcript_in_a_hundred_processes_under_load() {
    let done = AtomicBool::new(false);
    let batches = thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let runners = [(); 5].map(|()| scope.spawn(|| [7; 20].map(transcript)));
        // A runner's panic is held until the busy threads have been told to end.
        let batches = runners.map(|runner| runner.join());
        done.store(true, Ordering::Relaxed);
        batches
    });
    let transcripts = BTreeSet::from_iter(batches.into_iter().flat_map(Result::unwrap));
    assert_eq!(transcripts.len(), 1, "{transcripts:?}");
}

#[test]
fn different_seeds_give_different_transcripts() {
    assert_eq!(BTreeSet::from_iter((0..10).map(transcript)).len(), 10);
}

#[test]
fn clocks_and_randomness_come_from_the_seed() {
    let results = |seed| Host::guest("clock-and-random").flags("--sim").seed(seed).passes().report["results"].take();
    let first = results(1);
    let other = results(2);
    assert_eq!(results(1), first);
    for key in ["driver-hash", "a-hash", "driver-system-time", "a-system-time"] {
        assert_ne!(first[key], other[key], "{key}");
    }
    assert_ne!(first["driver-hash"], first["a-hash"]);
}
