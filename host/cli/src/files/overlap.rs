//! Whether two paths lead to one place, or one into the other, whatever links and mounts lie between.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};

use crate::files::pending::destination;

/// A file or folder: the device and inode of the last part of its path that exists, and the names below that.
#[derive(Debug, PartialEq, Eq)]
struct Identity(u64, u64, PathBuf);

/// The identity of a path, and then those of the folders above it. It need not exist.
#[derive(Debug)]
pub struct Location(Vec<Identity>);

impl Identity {
    fn of(real: &Path) -> Option<Self> {
        let (existing, found) = real.ancestors().find_map(|part| Some((part, part.metadata().ok()?)))?;
        Some(Self(found.dev(), found.ino(), real.strip_prefix(existing).ok()?.into()))
    }
}

impl Location {
    pub fn of(path: &Path) -> Self {
        let real = path.canonicalize().unwrap_or_else(|_| once_created(path));
        Self(real.ancestors().filter_map(Identity::of).collect())
    }

    /// Whether the other is this one, or lies below it.
    pub fn holds(&self, other: &Self) -> bool {
        self.0.first().is_some_and(|own| other.0.contains(own))
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.first() == other.0.first()
    }
}

/// The canonical form that a path will have when it and its folders have been made.
fn once_created(path: &Path) -> PathBuf {
    let path = destination(path);
    let mut real = PathBuf::new();
    for part in path::absolute(&path).unwrap_or(path).components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}
