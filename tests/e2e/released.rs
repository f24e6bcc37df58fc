//! What users of earlier releases have kept still works. `tests/released/README.md` describes the files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::artifacts::ROOT;
use crate::host::Host;
use crate::projects::written;

/// Objects whose keys are whatever a seed happened to bring about, which is not the same from release to release.
const TALLIES: [&str; 4] = [".simulation.faults", ".exploration.faults", ".exploration.probes", ".exploration.styles"];

/// A command of a release, and what this build makes of it.
struct Rerun {
    /// Such as `run`.
    verb: String,
    file: PathBuf,
    kept: Value,
    now: Value,
}

static RERUNS: LazyLock<Vec<Rerun>> = LazyLock::new(|| releases().iter().flat_map(|it| rerun(it)).collect());

/// The folder of each release.
pub fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(ROOT.join("tests/released")).unwrap().map(|entry| entry.unwrap().path());
    let releases = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    releases
}

fn unpack(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for it in fs::read_dir(from).unwrap().map(Result::unwrap) {
            unpack(&it.path(), &to.join(it.file_name()));
        }
    } else if from.extension().is_some_and(|it| it == "zst") {
        fs::write(to.with_extension(""), zstd::decode_all(fs::File::open(from).unwrap()).unwrap()).unwrap();
    } else {
        fs::copy(from, to).unwrap();
    }
}

fn rerun(release: &Path) -> Vec<Rerun> {
    let folder = written(&[]);
    unpack(release, folder.path());
    let commands = fs::read_to_string(release.join("commands.txt")).unwrap();
    let reruns = commands.lines().map(|line| {
        let [name, code, command] = Vec::from_iter(line.splitn(3, ' '))[..] else { panic!("{line:?} is cut short") };
        let (flags, arguments) = command.split_once(" -- ").unwrap_or((command, ""));
        let ended = Host::command(flags).arguments(arguments).within(folder.path()).finish();
        assert_eq!(ended.status.code(), Some(code.parse().unwrap()), "{}: {command}", release.display());
        let file = release.join(format!("results/{name}.json"));
        let mut kept: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        // `explore` ends a run at its first finding, before the workload has given its results.
        if flags.starts_with("explore") && kept["findings"][0].is_object() {
            (kept["results"], kept["digest"]) = (json!({}), ended.report["digest"].clone());
        }
        Rerun { verb: flags.split(' ').next().unwrap().into(), file, kept, now: ended.report }
    });
    reruns.collect()
}

fn reruns_of(verbs: &[&str]) -> Vec<&'static Rerun> {
    assert!(verbs.iter().all(|verb| RERUNS.iter().any(|rerun| rerun.verb == *verb)));
    RERUNS.iter().filter(|rerun| verbs.contains(&&*rerun.verb)).collect()
}

/// The path of each key, as in `.rows[].bytes`, and again with the type of its value unless that is null.
fn keys(value: &Value, path: &str) -> BTreeSet<String> {
    let (kind, inner) = match value {
        Value::Null => return BTreeSet::from([path.into()]),
        Value::Bool(_) => ("a boolean", Vec::new()),
        Value::Number(_) => ("a number", Vec::new()),
        Value::String(_) => ("a string", Vec::new()),
        Value::Array(list) => ("a list", list.iter().map(|it| keys(it, &format!("{path}[]"))).collect()),
        Value::Object(_) if TALLIES.contains(&path) => ("an object", Vec::new()),
        Value::Object(map) => ("an object", map.iter().map(|(key, it)| keys(it, &format!("{path}.{key}"))).collect()),
    };
    inner.into_iter().flatten().chain([path.into(), format!("{path} as {kind}")]).collect()
}

fn lost_keys(kept: &Value, now: &Value) -> Vec<String> {
    keys(kept, "").difference(&keys(now, "")).cloned().collect()
}

#[test]
fn kept_guests_end_as_they_did_with_the_same_digest() {
    for Rerun { file, kept, now, .. } in reruns_of(&["run", "explore"]) {
        assert!(kept["digest"].is_string());
        for key in ["/status", "/error/kind", "/findings/0/kind", "/results", "/digest"] {
            assert_eq!(now.pointer(key), kept.pointer(key), "{key} of {}", file.display());
        }
    }
}

#[test]
fn kept_recordings_replay_with_the_same_transcript() {
    for Rerun { file, kept, now, .. } in reruns_of(&["replay"]) {
        for key in ["/digest", "/transcript_digest", "/replay/steps", "/replay/partial"] {
            assert_eq!(now.pointer(key).unwrap(), kept.pointer(key).unwrap(), "{key} of {}", file.display());
        }
    }
}

#[test]
fn compare_takes_kept_results_as_its_base() {
    for Rerun { file, kept, now, .. } in reruns_of(&["run", "bench"]) {
        if kept["status"] == "passed" {
            let folder = written(&[("now.json", &now.to_string())]);
            // The two were timed on different machines.
            let compare = Host::command("compare --threshold 1000000").word(file).word("now.json");
            let compared = compare.within(folder.path()).passes();
            assert_eq!(compared.each("changes", "metric").len(), kept["metrics"].as_object().unwrap().len());
        }
    }
}

#[test]
fn every_key_of_a_kept_result_is_still_printed() {
    for Rerun { file, kept, now, .. } in &*RERUNS {
        let lost = lost_keys(kept, now);
        assert!(lost.is_empty(), "{} has keys that are no longer printed: {lost:#?}", file.display());
    }
}

#[test]
fn a_key_is_lost_if_it_is_gone_or_of_another_type_at_any_depth() {
    let kept = json!({"rows": [{"bytes": 8, "wrong": 0}], "seed": null});
    assert!(lost_keys(&kept, &json!({"rows": [{"bytes": 9, "wrong": 0, "new": 1}], "seed": 7})).is_empty());
    assert_eq!(
        lost_keys(&kept, &json!({"rows": [{"bytes": "8"}]})),
        [".rows[].bytes as a number", ".rows[].wrong", ".rows[].wrong as a number", ".seed"]
    );
}
