//! Changing files so that an interruption, or another build at the same time, does no harm.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::Access;

use crate::{Error, Result};

/// Writes a file whole or not at all, and makes its folder if need be.
pub fn publish(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
    let write = || {
        let mut file = tempfile::Builder::new().prefix(".rdt-").make_in(folder, |path| File::create_new(path))?;
        file.as_file_mut().write_all(bytes)?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(Error::io("write", path))
}

/// Like [`publish`], but a file that has these bytes already is left as it is.
pub fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) { Ok(()) } else { publish(path, bytes) }
}

pub fn is_writable(folder: &Path) -> bool {
    rustix::fs::access(folder, Access::WRITE_OK).is_ok()
}

/// Takes a lock, which lasts as long as the file that is returned. `waiting` is called first if another process has it.
pub fn lock(path: &Path, waiting: impl FnOnce()) -> Result<File> {
    let file = File::options().create(true).append(true).open(path).map_err(Error::io("write", path))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            waiting();
            file.lock().map_err(Error::io("lock", path))?;
        }
        // Some network file systems have no locks. Results still appear by renaming, so at worst work is done twice.
        Ok(()) | Err(TryLockError::Error(_)) => {}
    }
    Ok(file)
}

/// Makes a private folder in `parent`, and removes those that interrupted builds left there. The caller has the lock.
pub fn scratch(parent: &Path, prefix: &str) -> Result<tempfile::TempDir> {
    for entry in fs::read_dir(parent).map_err(Error::io("read", parent))?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let private = Permissions::from_mode(0o700);
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(private)
        .tempdir_in(parent)
        .map_err(Error::io("write in", parent))
}
