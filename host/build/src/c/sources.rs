//! The files that make a C workload. Paths start with `./`, so that no name can be taken for a flag.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::{Error, Result};

/// A folder with one of these is another project, or holds what some other tool has built.
const NOT_OURS: [&str; 3] = ["main.c", "CMakeCache.txt", "CACHEDIR.TAG"];

/// A source file, and the object that it is compiled to.
pub(super) struct Unit {
    pub source: PathBuf,
    pub object: PathBuf,
    /// The user's, not the SDK's.
    pub is_own: bool,
}

pub(super) fn alone(file: &Path) -> PathBuf {
    Path::new(".").join(file.file_name().unwrap_or_default())
}

/// Every `.c` file in a folder and below it, sorted. What is hidden, and links to folders, are passed over.
pub(super) fn under(root: &Path) -> Result<Vec<PathBuf>> {
    let is_ours = |entry: &DirEntry| {
        let is_foreign = entry.file_type().is_dir() && NOT_OURS.iter().any(|mark| entry.path().join(mark).exists());
        !is_foreign && !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_ours) {
        let path = entry.map_err(|error| Error::io("read", root)(error.into()))?.into_path();
        if path.extension() == Some("c".as_ref()) && path.is_file() {
            files.extend(path.strip_prefix(root).map(|within| Path::new(".").join(within)));
        }
    }
    Ok(files)
}

/// The user's files and headers that the compiler read, and the headers that could appear beside them.
pub(super) fn read_for(units: &[Unit]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for rule in units.iter().filter(|unit| unit.is_own).map(|unit| unit.object.with_extension("d")) {
        files.extend(prerequisites(&fs::read(&rule).map_err(Error::io("read", &rule))?));
    }
    files.extend(Vec::from_iter(files.iter().map(|file: &PathBuf| file.with_file_name("*.h"))));
    files.sort();
    files.dedup();
    Ok(files)
}

/// The paths after the target of a rule for make.
fn prerequisites(mut rule: &[u8]) -> Vec<PathBuf> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    while !rule.is_empty() {
        rule = match rule {
            [b'\\', byte @ (b' ' | b'#'), rest @ ..] | [b'$', byte @ b'$', rest @ ..] => {
                word.push(*byte);
                rest
            }
            [b'\\', b'\n', rest @ ..] | [b' ' | b'\n', rest @ ..] => {
                words.push(std::mem::take(&mut word));
                rest
            }
            _ => {
                word.push(rule[0]);
                &rule[1..]
            }
        };
    }
    words.into_iter().filter(|word| !word.is_empty()).skip(1).map(|word| OsString::from_vec(word).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_its_paths_as_they_are_on_disk() {
        let rule = "object: main.c my\\ lib/é\\#1.h \\\n  cost$$.h\n";
        assert_eq!(prerequisites(rule.as_bytes()), ["main.c", "my lib/é#1.h", "cost$.h"].map(PathBuf::from));
    }
}
