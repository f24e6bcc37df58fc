//! Requests that no SDK would make, from `tests/native/plain/fuzz.py`.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::{LIVE_AND_SIMULATED, plain};
use crate::fuzz_calls::cases;
use crate::host::Host;

/// Gives the program a model to read and a folder to write, both under the name `w`.
fn with_files(words: &str, folder: &TempDir) -> Host {
    let header = json!({"w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).to_string();
    let model = folder.path().join("w.safetensors");
    fs::write(&model, [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0; 16]].concat()).unwrap();
    plain(words).input("w", &model).output("w", &folder.path().join("out")).flags("--memory 64M")
}

#[test]
fn fuzz_a_request_that_breaks_the_rules_ends_only_its_actor() {
    for backend in LIVE_AND_SIMULATED {
        for seed in 0..cases(1) {
            let folder = TempDir::new().unwrap();
            let host = with_files("fuzz", &folder).at(backend).seed(seed).timeout("10m");
            // A timeline takes in what ranks say of their collectives.
            let host = host.flags("--trace").word(folder.path().join("trace"));
            let ended = host.flags("--report").word(folder.path().join("page")).finish();
            // Misuse has findings of its own.
            assert_eq!(ended.status.code(), Some(1));
            assert_eq!(ended.report["results"]["unreached"], json!([]));
            assert!(!ended.stderr.contains("panicked"));
            assert_eq!(ended.each("findings", "kind").into_iter().find(|kind| kind.starts_with("rule-")), None);
        }
    }
}

#[test]
fn an_actor_dies_if_it_uses_the_drivers_handle_for_more_than_calls_or_hoards_handles() {
    for backend in LIVE_AND_SIMULATED {
        let folder = TempDir::new().unwrap();
        with_files("refusals", &folder).at(backend).flags("--limit handles=1000").passes();
    }
}
