//! New projects.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::store::STORE;
use crate::{Error, Language, Result, disk, embedded};

/// The store, components, and the recording that a template's test leaves when it fails.
const IGNORED: [&str; 3] = ["/.rdt/", "*.wasm", "/failure.rdt"];

/// Writes a language's template into `folder`, with each `{{name}}` in it replaced, and then the SDK. Returns the files
/// that are the user's. If it fails, it leaves nothing in the folder.
pub fn create(language: &dyn Language, folder: &Path) -> Result<Vec<PathBuf>> {
    refuse_used(folder)?;
    fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
    let name = package_name(&fs::canonicalize(folder).map_err(Error::io("read", folder))?);

    let ignored = IGNORED.iter().chain(language.ignored()).flat_map(|line| [line, "\n"]);
    let template = format!("templates/{}", language.name());
    let filled = |(path, bytes)| (path, String::from_utf8_lossy(bytes).replace("{{name}}", &name));
    let files = BTreeSet::from_iter(embedded::files(&template).map(filled).chain([(".gitignore", ignored.collect())]));

    let written = files.iter().try_for_each(|(path, text)| disk::publish(&folder.join(path), text.as_bytes()));
    written.and_then(|()| embedded::install(language, &folder.join(STORE))).inspect_err(|_| {
        for top in files.iter().filter_map(|(path, _)| path.split('/').next()).chain([STORE]) {
            let _ = fs::remove_file(folder.join(top)).or_else(|_| fs::remove_dir_all(folder.join(top)));
        }
    })?;
    Ok(files.iter().map(|(path, _)| path.into()).collect())
}

/// A repository with nothing checked out counts as empty.
fn refuse_used(folder: &Path) -> Result<()> {
    let cause = match fs::read_dir(folder) {
        Ok(inside) => {
            if inside.flatten().all(|entry| entry.file_name() == ".git") {
                return Ok(());
            }
            "is not empty"
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        Err(cause) if cause.kind() == ErrorKind::NotADirectory => "is not a folder",
        Err(cause) => return Err(Error::io("read", folder)(cause)),
    };
    Err(Error::Usage(format!("{} {cause}; name a new or empty folder", folder.display())))
}

/// The folder's name, as far as every package manager takes it.
fn package_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-");
    let is_the_sdks = ["rdt", "rdt-macros", "rdt_macros"].contains(&&*name);
    match name.chars().next() {
        None => "workload".into(),
        Some('a'..='z') if !is_the_sdks => name,
        Some(_) => format!("workload-{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_name_that_cargo_and_npm_take() {
        let cases = [
            ("/a/weight_sync", "weight_sync"),
            ("/a/My \"Demo\" (2).v1", "my-demo-2-v1"),
            ("/a/3d", "workload-3d"),
            ("/a/模型", "workload"),
            ("/a/rdt", "workload-rdt"),
            ("/", "workload"),
        ];
        for (folder, name) in cases {
            assert_eq!(package_name(Path::new(folder)), name);
        }
    }
}
