//! Guests that `rdt-host build` makes for the tests. Its toolchains are cached under `target/`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::host::Host;

/// The component of `tests/guests/NAME/LANGUAGE`, built once for all the tests that ask for it.
pub fn built(name: &str, language: &str) -> PathBuf {
    static BUILDS: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let component = ROOT.join(format!("target/e2e-guests/{name}-{language}.wasm"));
    let once = BUILDS.lock().unwrap().entry(component.clone()).or_default().clone();
    once.get_or_init(|| {
        Host::build(ROOT.join("tests/guests").join(name).join(language)).flags("-o").word(&component).passes();
    });
    component
}

/// The number of the first line that matches, in a file within `tests/guests/programs`.
pub fn line_of(source: &str, matches: impl Fn(&str) -> bool) -> usize {
    let text = fs::read_to_string(ROOT.join("tests/guests/programs").join(source)).unwrap();
    text.lines().position(matches).expect("a line matches") + 1
}

/// That line as a message names it, such as `main.c:12`.
pub fn place_of(source: &str, matches: impl Fn(&str) -> bool) -> String {
    format!("{}:{}", source.rsplit('/').next().unwrap(), line_of(source, matches))
}

/// A folder outside the checkout, with these files in it.
pub fn written(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}
