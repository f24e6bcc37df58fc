//! Building from source, for `build`, `run` and `explore`.

use rdt_build::{Cache, Component, LANGUAGES, Language, Progress, Project};
use rdt_core::{Error, Kind, Result};

use crate::console::Console;

/// The kind of error for a tool that is missing or broken.
pub const TOOLCHAIN: &str = "toolchain";

pub fn language_named(name: &str) -> &'static dyn Language {
    LANGUAGES.into_iter().find(|language| language.name() == name).expect("clap takes only these names")
}

pub fn component(project: &Project, console: &Console) -> Result<Component> {
    console.stage("building");
    project.build(&Cache::of_user(), console).map_err(refusal)
}

pub fn refusal(error: rdt_build::Error) -> Error {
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
