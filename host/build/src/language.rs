//! What a language must provide. A new one is a module, a line in [`LANGUAGES`], and its folders in `embedded/`.

use std::path::{Path, PathBuf};

use crate::{Cache, Job, Result, c, js, python, rust};

pub static LANGUAGES: [&dyn Language; 4] = [&rust::Rust, &python::Python, &js::JavaScript, &c::C];

pub trait Language: Sync {
    /// The word for `--lang`. It also names the module, the SDK in `embedded/` and in a project's `.rdt/`, and the
    /// template in `embedded/templates/`.
    fn name(&self) -> &'static str;

    /// The files that make a folder a project of this language. The first that is there is the entry.
    fn entries(&self) -> &'static [&'static str];

    /// The extensions of the source files that a user may name.
    fn extensions(&self) -> &'static [&'static str];

    /// The entry of the workload that a source file stands for.
    fn entry_for(&self, file: &Path) -> Option<PathBuf> {
        Some(file.into())
    }

    /// What a new project's `.gitignore` lists besides what every language's does.
    fn ignored(&self) -> &'static [&'static str] {
        &[]
    }

    /// The environment variables that change what a build makes.
    fn variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Looks at the machine for `doctor`, and fetches nothing.
    fn toolchain(&self, cache: &Cache) -> Toolchain;

    /// Writes the component to [`Job::output`]. It is not called while the last build's [`Sources`], the SDK, the
    /// variables and this language's module, with the versions that it pins, are unchanged.
    fn build(&self, job: &Job) -> Result<Sources>;
}

/// What decides whether a component is still up to date.
#[derive(Debug)]
pub enum Sources {
    /// Every file of the user's that the build read, and every absent one that would change it by appearing.
    /// Relative paths start at [`Job::folder`]. The entry always counts.
    Files(Vec<PathBuf>),
    /// The toolchain keeps track itself, so it is asked every time. `files` are those known to be the user's source.
    Tracked { unchanged: bool, files: Vec<PathBuf> },
}

#[derive(Debug)]
pub enum Toolchain {
    /// With its tools and their versions.
    Ready(String),
    /// The first build will fetch these tools.
    Fetchable(String),
    /// What is missing, and the command that gets it.
    Missing(String),
}
