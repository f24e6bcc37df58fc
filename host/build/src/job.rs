//! One build, as a language sees it.

use std::path::{Path, PathBuf};

use crate::Cache;

/// Is told how a build is going.
pub trait Progress: Sync {
    /// A step that takes a while has begun, such as "fetching componentize-py 0.25.1".
    fn step(&self, name: &str);
    /// Where the step is now. Only a terminal shows it.
    fn detail(&self, text: &str);
    /// The toolchain has something to say about code that it accepted.
    fn warn(&self, message: &str);
}

/// All paths are absolute.
pub struct Job<'a> {
    /// The file that the user named, or the one that makes their folder a project.
    pub entry: &'a Path,
    /// The folder that holds the entry. It may be read-only, and hold much that is unrelated.
    pub folder: &'a Path,
    /// Whether the user named the folder, or its entry, rather than a script that merely lies in it.
    pub is_project: bool,
    /// This language's SDK, written out and up to date. Nothing may be added to it.
    pub sdk: PathBuf,
    /// The WIT package, likewise.
    pub wit: PathBuf,
    /// An empty folder, which is removed afterwards.
    pub scratch: &'a Path,
    /// Where the component must be written, in `scratch`.
    pub output: PathBuf,
    pub cache: &'a Cache,
    pub progress: &'a dyn Progress,
}

impl Job<'_> {
    /// A path for a message: from the working folder, if it lies under it.
    pub fn shown(&self, path: &Path) -> String {
        let path = self.folder.join(path);
        let here = std::env::current_dir().unwrap_or_default();
        path.strip_prefix(here).unwrap_or(&path).display().to_string()
    }
}
