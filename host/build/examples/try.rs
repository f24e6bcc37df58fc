//! Tries a language's module without linking the host: `try new DIR LANGUAGE`, `try build PATH OUT`, `try doctor`.

use std::path::Path;

use rdt_build::{Cache, LANGUAGES, Progress, Project, Result};

struct Lines;

impl Progress for Lines {
    fn step(&self, name: &str) {
        eprintln!("step: {name}");
    }

    fn detail(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

fn perform(words: &[&str]) -> Result<()> {
    match words {
        ["new", folder, name] => {
            let language = LANGUAGES.into_iter().find(|it| it.name() == *name).expect("a language");
            rdt_build::create(language, Path::new(folder))?;
        }
        ["build", path, output] => {
            let built = Project::at(Path::new(path))?.build(&Cache::of_user(), &Lines)?;
            built.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            eprintln!("{} bytes, unchanged: {}", built.bytes.len(), built.unchanged);
            rdt_build::publish(Path::new(output), &built.bytes)?;
        }
        _ => LANGUAGES.iter().for_each(|it| println!("{}: {:?}", it.name(), it.toolchain(&Cache::of_user()))),
    }
    Ok(())
}

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    if let Err(error) = perform(&Vec::from_iter(words.iter().map(String::as_str))) {
        eprintln!("error ({:?}): {error}", std::mem::discriminant(&error));
        std::process::exit(1);
    }
}
