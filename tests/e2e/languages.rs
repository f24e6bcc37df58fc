//! Every SDK reaches the whole WIT and means the same by it. `tests/guests/conformance/README.md` is the specification.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rdt_core::pattern::{self, Pattern};
use safetensors::SafeTensors;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use wit_parser::SourceMap;

use crate::artifacts::ROOT;
use crate::host::{Backend, Device, Ended, Host};
use crate::projects::{built, place_of};

const SIMULATED: Backend = Backend::Simulated("shm");

fn specification() -> PathBuf {
    ROOT.join("tests/guests/conformance")
}

/// The run, and the folder whose `out` it writes.
fn conformance(language: &str) -> (Host, TempDir) {
    with_files(Host::run(built("conformance", language)))
}

fn with_files(host: Host) -> (Host, TempDir) {
    let folder = TempDir::new().unwrap();
    let host = host.input("data", &specification().join("input"));
    (host.output("out", &folder.path().join("out")), folder)
}

fn gives_the_specified_results(language: &str) {
    check_conformance(|| Host::run(built("conformance", language)));
}

pub fn check_conformance(run: impl Fn() -> Host) {
    let results: Value = serde_json::from_slice(&fs::read(specification().join("results.json")).unwrap()).unwrap();
    let digest = hex::encode(Sha256::digest(serde_json_canonicalizer::to_vec(&results).unwrap()));
    for backend in Backend::EACH_KIND {
        let (host, folder) = with_files(run());
        let report = host.at(backend).passes().report;
        assert_eq!(report["results"], results, "{backend:?}");
        assert_eq!(report["digest"], digest, "{backend:?}");
        let half = &report["metrics"]["half"];
        assert!(half["unit"] == "things" && half["count"] == 1 && half["p50"] == 0.5, "{half}");
        check_outputs(&folder.path().join("out"));
    }
}

fn check_outputs(out: &Path) {
    assert_eq!(fs::read_to_string(out.join("digits.txt")).unwrap(), "head 2345");
    let [given, saved] =
        [&specification().join("input"), out].map(|folder| fs::read(folder.join("model.safetensors")).unwrap());
    let weight = SafeTensors::deserialize(&given).unwrap().tensor("weight").unwrap();
    assert_eq!(SafeTensors::deserialize(&saved).unwrap().tensors(), [("weight".into(), weight)]);
    let metadata = |file| SafeTensors::read_metadata(file).unwrap().1.metadata().clone();
    assert_eq!(metadata(&saved), metadata(&given));
}

fn is_decided_by_the_seed(language: &str) {
    // A guest is told its output's path, so every run has the same one.
    let folder = TempDir::new().unwrap();
    let transcript_of = |seed| {
        let host = Host::run(built("conformance", language)).input("data", &specification().join("input"));
        let host = host.output("out", &folder.path().join("out")).flags("--sim --faults delay,reorder");
        let report = host.seed(seed).passes().report;
        (report["transcript_digest"].as_str().unwrap().to_owned(), report["virtual_s"].as_f64().unwrap())
    };
    let transcripts = [1, 2, 3].map(transcript_of);
    assert_eq!([1, 2, 3].map(transcript_of), transcripts);
    assert_eq!(BTreeSet::from_iter(transcripts.map(|(transcript, _)| transcript)).len(), 3);
}

fn prints_under_the_name_of_its_actor(language: &str) {
    for backend in [Backend::Live(Device::Cpu), SIMULATED] {
        let (host, _folder) = conformance(language);
        let ended = host.at(backend).seed(41).without_json().finish();
        assert!(ended.status.success());
        assert_eq!(ended.stdout.lines().next(), Some("[b] the seed is 41"));
    }
}

fn fails_with_the_actor_and_call_that_an_error_came_from(language: &str) {
    for backend in [Backend::Live(Device::Cpu), SIMULATED] {
        let (host, _folder) = conformance(language);
        let ended =
            host.at(backend).argument("fail").finish().exited(1, "failed").of_kind("custom").saying("on purpose");
        assert!(ended.message().starts_with("a.fail: "));
    }
}

/// Each function that the host offers, as in `tensors [method]tensor.fill`. `addition` is more WIT for the package.
fn offered(addition: &str) -> BTreeSet<String> {
    let mut sources = SourceMap::new();
    for entry in fs::read_dir(ROOT.join("wit")).unwrap() {
        let path = entry.unwrap().path();
        sources.push_str(path.to_str().unwrap(), fs::read_to_string(&path).unwrap());
    }
    sources.push_str("addition.wit", addition);
    let package = sources.parse().map_err(|(_, error)| error).unwrap().main;
    let mut functions = BTreeSet::new();
    for (_, interface) in &package.interfaces {
        let name = interface.name.as_deref().unwrap();
        functions.extend(interface.functions.keys().map(|function| format!("{name} {function}")));
    }
    assert!(functions.remove("guest run"), "the export is the guest's to offer");
    functions
}

fn logged(language: &str, arguments: &str) -> Ended {
    let (host, _folder) = conformance(language);
    host.at(SIMULATED).arguments(arguments).env("RDT_LOG", "rdt_sandbox=trace").finish()
}

/// Every SDK opens a call with `call.open`, which does the work of these.
const REPLACED: [&str; 4] = [
    "actors [method]call.kind",
    "actors [method]call.name",
    "actors [method]call.arguments",
    "actors [method]call.fetched",
];

/// The functions that an SDK has no use for.
fn unneeded(language: &str) -> &'static [&'static str] {
    match language {
        // It has no async, so its calls never overlap.
        "c" => &[
            "actors [method]spawn-options.max-concurrency",
            "ops watch",
            "ops unwatch",
            "ops wait-watched",
            "concurrency defer",
            "concurrency next-event",
            "concurrency accept",
            "concurrency take-cancelled",
            "concurrency answer",
            "concurrency max-concurrency",
        ],
        // Its classes and their returns are known when it is compiled, and its options go to the host at their call.
        "rust" => &["concurrency max-concurrency", "concurrency num-returns", "context check-transport"],
        // It knows an async class by its methods.
        "python" => &["concurrency max-concurrency"],
        _ => &[],
    }
}

/// By the host's log. A component's imports prove nothing, since some toolchains import the whole world.
fn uncalled(mut functions: BTreeSet<String>, run: &Ended) -> Vec<String> {
    for line in run.stderr.lines() {
        let field = |name: &str| Some(line.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        if let (Some(interface), Some(function)) = (field("import{module"), field(" function")) {
            functions.remove(&format!("{interface} {function}"));
        }
    }
    functions.retain(|function| !REPLACED.contains(&function.as_str()));
    Vec::from_iter(functions)
}

fn calls_every_function_of_the_wit(language: &str) {
    let mut uncalled = uncalled(offered(""), &logged(language, "").passed());
    uncalled.retain(|function| !unneeded(language).contains(&function.as_str()));
    assert!(uncalled.is_empty(), "tests/guests/conformance/{language} never calls {uncalled:#?}");
}

macro_rules! for_each_language {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            for_each_language!(@ $test: rust python js c);
        }
    )*};
    (@ $test:ident: $($language:ident)*) => {$(
        #[test]
        fn $language() {
            super::$test(stringify!($language));
        }
    )*};
}

for_each_language!(
    gives_the_specified_results,
    is_decided_by_the_seed,
    prints_under_the_name_of_its_actor,
    fails_with_the_actor_and_call_that_an_error_came_from,
    calls_every_function_of_the_wit,
);

#[test]
fn a_function_that_the_wit_gains_counts_as_uncalled() {
    let functions = offered("interface extra { fill: func(); resource tensor { fill: func(); } }");
    let mut uncalled = uncalled(functions, &logged("rust", "").passed());
    uncalled.retain(|function| !unneeded("rust").contains(&function.as_str()));
    assert_eq!(uncalled, ["extra [method]tensor.fill", "extra fill"]);
}

#[test]
fn a_function_that_is_only_imported_counts_as_uncalled() {
    let uncalled = uncalled(offered(""), &logged("rust", "fail").exited(1, "failed"));
    assert!(uncalled.contains(&"safetensors save".into()) && !uncalled.contains(&"actors spawn".into()));
}

#[test]
fn the_log_of_calls_names_actors_and_holds_no_bytes() {
    let log = logged("rust", "").passed().stderr;
    let write = log.lines().find(|line| line.contains("[method]tensor.write")).unwrap();
    assert!(write.contains(r#"actor{name="a"}"#), "{write}");
    // The tensor is given these bytes, and they are read back.
    assert!(!log.contains("rewritten") && !log.contains(format!("{:?}", b"rewritten").trim_matches(['[', ']'])));
}

#[test]
fn a_guest_with_no_sdk_moves_a_tensor_between_workers() {
    let folder = TempDir::new().unwrap();
    let cache = ROOT.join("target/zig-cache");
    let component = folder.path().join("zig.wasm");
    let mut build = Command::new(ROOT.join("tests/guests/no-sdk/zig/build.sh"));
    build.env("PYTHONPATH", ROOT.join("target/test-wheels"));
    build.env("ZIG_GLOBAL_CACHE_DIR", &cache).env("ZIG_LOCAL_CACHE_DIR", &cache);
    let built = build.arg(&component).output().unwrap();
    assert!(built.status.success(), "tests/run installs Zig\n{}", String::from_utf8_lossy(&built.stderr));

    let checksum = checksum_of_fill(7, 1 << 20);
    for backend in Backend::EACH_KIND {
        let report = Host::run(&component).at(backend).passes().report;
        assert_eq!(report["results"]["checksum"], checksum);
        assert_eq!(report["transfers"]["by_transport"][backend.transport()]["bytes"], 1 << 20);
    }
}

/// Runs an SDK's program of collectives and casts, which checks the values itself. Its results are each member's
/// message for a mismatch, of direct calls and of a plan's steps. `source` is within `tests/guests/programs`.
pub fn check_collectives(program: impl Fn() -> Host, source: &str) {
    let places = [" the odd one", " the others"].map(|mark| place_of(source, |line| line.ends_with(mark)));
    for backend in [Backend::Live(Device::Cpu), Backend::Simulated("tcp")] {
        let results = &program().at(backend).passes().report["results"];
        for key in ["direct", "planned"] {
            for rank in 0..3 {
                let message = results[key][rank].as_str().unwrap();
                assert!(places.iter().all(|place| message.contains(place)), "{backend:?}: {message} lacks {places:?}");
                assert!(message.contains("barrier") && message.contains("all_reduce"), "{backend:?}: {message}");
            }
        }
    }
}

/// Runs an SDK's program whose only fetch between two workers asks for `host`, which is never the default.
pub fn check_chosen_transport(program: impl Fn() -> Host) {
    for simulated in ["", "--sim"] {
        let report = program().flags(simulated).passes().report;
        let used = report["transfers"]["by_transport"].as_object().unwrap();
        assert_eq!(Vec::from_iter(used.keys()), ["host"]);
    }
}

/// The checksum of a tensor of this many bytes that was filled from a seed.
pub fn checksum_of_fill(seed: u64, size: usize) -> String {
    let mut bytes = vec![0; size];
    Pattern::new(seed, 0).write(0, &mut bytes);
    format!("{:016x}", pattern::checksum(pattern::checksum_part(0, &bytes), size as u64))
}
