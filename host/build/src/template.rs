//! New projects.

use std::path::Path;

use crate::project::STORE;
use crate::{Language, Result, disk, embedded};

/// Writes a language's template into `folder`, with each `{{name}}` in it replaced, and a `.gitignore`.
pub fn create(language: &dyn Language, folder: &Path) -> Result<()> {
    for (path, bytes) in embedded::files(&format!("templates/{}", language.name())) {
        disk::publish(&folder.join(path), String::from_utf8_lossy(bytes).replace("{{name}}", "demo").as_bytes())?;
    }
    let ignored = ["/.rdt/", "*.wasm"].iter().chain(language.ignored()).flat_map(|line| [line, "\n"]);
    disk::publish(&folder.join(".gitignore"), String::from_iter(ignored).as_bytes())?;
    embedded::install(language, &folder.join(STORE))
}
