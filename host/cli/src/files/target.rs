//! Refusing a path that a flag names for writing, before anything is written.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rdt_core::{Error, Kind, Result, refuse};
use rustix::fs::Access;

use crate::files::overlap::Location;
use crate::files::pending::{destination, folder_of};

pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    Kind::Io.error(error.to_string()).about(format_args!("cannot write {}", path.display()))
}

/// Refuses a file to write that cannot be made, or that the command also uses in another way.
pub fn check_target<'a>(flag: &str, path: &Path, others: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let shown = path.display();
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        refuse!(Usage, "{flag} {shown} is a folder; name a file");
    }
    // A reader that stalls would hold the run past any timeout or signal.
    if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
        refuse!(Usage, "{flag} {shown} is a pipe; name a file");
    }
    let target = destination(path);
    let folder = folder_of(&target);
    if !folder.is_dir() {
        refuse!(Usage, "{flag} {shown}: there is no folder {}", folder.display());
    }
    let location = Location::of(path);
    if let Some(other) = others.into_iter().find(|other| location.is(&Location::of(other))) {
        refuse!(Usage, "{flag} {shown} would overwrite {}, which this command also uses", other.display());
    }
    let gate = if path.exists() { path } else { folder };
    rustix::fs::access(gate, Access::WRITE_OK).map_err(|error| unwritable(path, &error.into()))
}

/// Refuses to replace a file that holds anything but an earlier one of its kind, which begins with `opening`.
pub fn check_replaceable(flag: &str, path: &Path, kind: &str, opening: &[u8]) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(opening.len() as u64).read_to_end(&mut start));
        read.map_err(|error| unwritable(path, &error))?;
    }
    if !opening.starts_with(&start) {
        refuse!(Usage, "{flag} {} would overwrite a file that is not a {kind}; name another", path.display());
    }
    Ok(())
}
