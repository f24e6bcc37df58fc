//! Building from source, for `build`, `run` and `explore`.

use std::sync::LazyLock;

use rdt_build::{Cache, Component, LANGUAGES, Language, Progress, Project};
use rdt_core::report::Channel;
use rdt_core::{Error, Kind, Result};

use crate::results::verdict::TOOLCHAIN;
use crate::terminal::console::Console;
use crate::terminal::streams::say;

pub fn language_named(name: &str) -> &'static dyn Language {
    LANGUAGES.into_iter().find(|language| language.name() == name).expect("clap takes only these names")
}

/// The user is told once if theirs cannot be trusted.
pub fn cache() -> &'static Cache {
    static CACHE: LazyLock<Cache> = LazyLock::new(|| {
        let cache = Cache::of_user();
        if let Some(warning) = cache.warning() {
            say(Channel::Stderr, &format!("warning: {warning}"));
        }
        cache
    });
    &CACHE
}

pub fn component(project: &Project, console: &Console) -> Result<Component> {
    console.stage("building");
    project.build(cache(), console).map_err(build_error)
}

pub fn build_error(error: rdt_build::Error) -> Error {
    let kind = match error {
        rdt_build::Error::Usage(_) => Kind::Usage.name(),
        rdt_build::Error::Source(_) => Kind::BadInput.name(),
        rdt_build::Error::Toolchain(_) => TOOLCHAIN,
        rdt_build::Error::Io { .. } => Kind::Io.name(),
    };
    Error::new(kind, error.to_string())
}

impl Progress for Console {
    fn step(&self, name: &str) {
        self.announce(name);
    }

    fn detail(&self, text: &str) {
        self.stage(text);
    }

    fn warn(&self, message: &str) {
        self.note(&format!("warning: {message}"));
    }
}
