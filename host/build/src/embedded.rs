//! The SDKs, the WIT and the templates, as this binary carries them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Language, Result, disk};

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// The files under a folder of `embedded/`, by their paths within it. A name loses a final `.in`, which keeps cargo
/// from taking a manifest's folder for a package of its own.
pub fn files(folder: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |&(path, bytes)| {
        let name = path.strip_prefix(folder)?.strip_prefix('/')?;
        Some((name.strip_suffix(".in").unwrap_or(name), bytes))
    })
}

/// Changes with the source of a language's module, and so with the versions and flags that it gives its tools.
pub fn module_hash(language: &dyn Language) -> u64 {
    MODULES.iter().find(|module| module.0 == language.name()).expect("a language is named as its module is").1
}

/// Makes `store` hold the WIT and a language's SDK.
pub fn install(language: &dyn Language, store: &Path) -> Result<()> {
    disk::write_if_changed(&store.join(".gitignore"), b"*\n")?;
    ["wit", language.name()].into_iter().try_for_each(|name| mirror(name, &store.join(name)))
}

/// Files that are right already keep their times, which cargo and editors watch.
fn mirror(name: &str, folder: &Path) -> Result<()> {
    let wanted = BTreeMap::from_iter(files(name).map(|(path, bytes)| (folder.join(path), bytes)));
    if folder.is_symlink() || folder.is_file() {
        fs::remove_file(folder).map_err(Error::io("remove", folder))?;
    }
    fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
    remove_others(folder, &wanted)?;
    wanted.iter().try_for_each(|(path, bytes)| disk::write_if_changed(path, bytes))
}

fn remove_others(folder: &Path, wanted: &BTreeMap<PathBuf, &[u8]>) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(Error::io("read", folder))?.flatten() {
        let path = entry.path();
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if !is_folder {
            if !wanted.contains_key(&path) {
                fs::remove_file(&path).map_err(Error::io("remove", &path))?;
            }
        } else if wanted.keys().any(|file| file.starts_with(&path) && *file != path) {
            remove_others(&path, wanted)?;
        } else {
            fs::remove_dir_all(&path).map_err(Error::io("remove", &path))?;
        }
    }
    Ok(())
}
