//! What a component was built from, so that the same build is not done twice.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Component, Language, embedded};

#[derive(Debug, Deserialize, Serialize)]
pub struct Stamp {
    recipe: String,
    files: Vec<(OsString, State)>,
    /// Of the component, which a crash of the machine may have cut off.
    pub size: usize,
    /// They are shown again when the build is skipped.
    pub warnings: Vec<String>,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
enum State {
    Absent,
    /// A folder, or anything else with no contents to compare.
    Present,
    Sha256(String),
    /// For a path such as `folder/*.py`: the names that match, and those of the folders beside them.
    Names(BTreeSet<OsString>),
}

impl State {
    fn of(path: &Path) -> Self {
        if path.file_stem() == Some("*".as_ref()) {
            let entries = fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten();
            let matching = entries.filter(|it| it.path().extension() == path.extension() || it.path().is_dir());
            let is_made_by_a_tool = |name: &OsString| name == "__pycache__" || name.as_encoded_bytes()[0] == b'.';
            return Self::Names(matching.map(|it| it.file_name()).filter(|name| !is_made_by_a_tool(name)).collect());
        }
        let hash = || {
            let mut hasher = Sha256::new();
            io::copy(&mut File::open(path)?, &mut hasher).map(|_| hex::encode(hasher.finalize()))
        };
        match fs::metadata(path) {
            Ok(found) if found.is_file() => hash().map_or(Self::Present, Self::Sha256),
            Ok(_) => Self::Present,
            Err(_) => Self::Absent,
        }
    }
}

/// A hash of all that goes into a build apart from the user's files.
pub fn recipe(language: &dyn Language, entry: &Path) -> String {
    let mut hasher = Sha256::new();
    let variables = Vec::from_iter(language.variables().iter().map(std::env::var_os));
    hasher.update(format!("{:?}", (env!("CARGO_PKG_VERSION"), embedded::module_hash(language), entry, variables)));
    for (name, bytes) in embedded::files("wit").chain(embedded::files(language.name())) {
        hasher.update(format!("{name} {} ", bytes.len()));
        hasher.update(bytes);
    }
    hex::encode(hasher.finalize())
}

impl Stamp {
    /// There is none if a file has changed since `start` was made, because the build may have read it before that.
    pub fn new(recipe: String, files: Vec<PathBuf>, built: &Component, start: &fs::Metadata) -> Option<Self> {
        let states = files.iter().map(|path| (path.into(), State::of(path))).collect();
        let time = |found: &fs::Metadata| (found.ctime(), found.ctime_nsec());
        let changed = |path| fs::metadata(path).is_ok_and(|found| found.is_file() && time(&found) > time(start));
        (!files.iter().any(changed)).then_some(Self {
            recipe,
            files: states,
            size: built.bytes.len(),
            warnings: built.warnings.clone(),
        })
    }

    /// The stamp in a file, if it still holds.
    pub fn fresh(path: &Path, recipe: &str) -> Option<Self> {
        let stamp: Self = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let same = |(path, state): &(OsString, State)| State::of(path.as_ref()) == *state;
        (stamp.recipe == recipe && stamp.files.iter().all(same)).then_some(stamp)
    }

    /// The files that the build read.
    pub fn sources(&self) -> Vec<PathBuf> {
        self.files.iter().filter(|(_, state)| matches!(state, State::Sha256(_))).map(|(path, _)| path.into()).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a stamp is plain data")
    }
}
