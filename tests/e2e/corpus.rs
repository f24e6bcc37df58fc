//! `explore --corpus`: seeds that have failed are tried first.

use std::fs;

use crate::host::Host;
use crate::projects::written;

#[test]
fn a_failing_seed_is_kept_and_tried_first() {
    let folder = written(&[]);
    let explore = |flags| Host::explore("crossed-sends").within(folder.path()).flags("--corpus seeds.txt").flags(flags);
    let seed = explore("--seed 500").arguments("--buggy").finish().exited(1, "failed").report["seed"].take();
    let kept = fs::read_to_string(folder.path().join("seeds.txt")).unwrap();
    assert!(kept.starts_with(&format!("{seed}  # ")));

    let again = explore("--seed 9000").arguments("--buggy").finish().exited(1, "failed").report;
    assert_eq!((&again["seed"], &again["runs"]), (&seed, &1.into()));
    assert_eq!(explore("--runs 4").passes().report["runs"], 5);
    assert_eq!(fs::read_to_string(folder.path().join("seeds.txt")).unwrap(), kept);
}

#[test]
fn a_corpus_is_read_as_editors_save_it_or_refused_by_its_line() {
    let explore = |text| {
        let folder = written(&[("seeds.txt", text)]);
        Host::explore("early-release").within(folder.path()).flags("--corpus seeds.txt --runs 1").finish()
    };
    assert_eq!(explore("\u{feff}# seeds\r\n7\r\n\r\n  8 # a race\t\r\n9").passed().report["runs"], 4);
    explore("7\nseven\n").exited(2, "error").saying("line 2");
    explore("9007199254740992").exited(2, "error").saying("line 1");
}
