//! A file that gets its name only once it is worth having, so that a failure costs no older file and leaves no stub.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Where a write to this path goes, even through links to a file that does not exist yet.
pub fn destination(path: &Path) -> PathBuf {
    let followed = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), followed).take(MOST_LINKS).last().expect("it starts with the path")
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// It has no name until it is placed, so no end of this process leaves it behind. `None` is written in place.
pub struct Draft(Option<(File, PathBuf)>);

impl Draft {
    /// Gives the file to write to. That is the path's own if it cannot be replaced, or no draft can be made beside it.
    pub fn of(path: &Path) -> io::Result<(File, Self)> {
        let (target, old) = (destination(path), path.metadata().ok());
        let in_place = || Ok((File::create(path)?, Self(None)));
        // Whoever made an empty file may hold it open, and one that a container has mounted cannot be renamed over.
        let is_beside = |old: &Metadata| folder_of(&target).metadata().is_ok_and(|folder| folder.dev() == old.dev());
        if old.as_ref().is_some_and(|old| !old.is_file() || old.len() == 0 || !is_beside(old)) {
            return in_place();
        }
        match rustix::fs::open(folder_of(&target), OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, 0o666.into()) {
            Ok(unnamed) => {
                let file = File::from(unnamed);
                old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
                Ok((file.try_clone()?, Self(Some((file, target)))))
            }
            Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
            Err(_) => in_place(),
        }
    }

    /// The file can still be written afterwards.
    pub fn place(self) -> io::Result<()> {
        let Some((file, target)) = self.0 else { return Ok(()) };
        let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        Ok(tempfile::Builder::new().prefix(".rdt-host-").make_in(folder_of(&target), link)?.persist(&target)?)
    }
}
