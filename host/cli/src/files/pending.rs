//! A file that gets its name only once it is worth having, so that a failure costs no older file and leaves no stub.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rdt_guest::storage::is_mounted;
use rustix::fs::{Access, AtFlags, CWD, OFlags};
use tempfile::TempPath;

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

pub enum PendingFile {
    /// The path's own file is written.
    InPlace,
    /// It gets its name by a link, so no end of this process leaves it behind.
    Unnamed { file: File, target: PathBuf },
    /// Where a file without a name cannot get one, as on NFS, its bytes are copied.
    Spooled { file: File, target: PathBuf },
    /// It lies beside its target, under a hidden name.
    Named { name: TempPath, target: PathBuf },
}

/// What a new file may allow, before the umask.
const ANYONE: u32 = 0o666;

/// Whoever made an empty file may hold it open, and a device is not ours to replace.
fn is_written_in_place(old: Option<&Metadata>) -> bool {
    old.is_some_and(|old| !old.is_file() || old.len() == 0)
}

fn is_replaceable(target: &Path) -> bool {
    !is_mounted(target) && rustix::fs::access(folder_of(target), Access::WRITE_OK).is_ok()
}

impl PendingFile {
    /// Gives the file to write to, which must be whole before it is committed.
    pub fn of(path: &Path) -> io::Result<(File, Self)> {
        let target = destination(path);
        let old = path.metadata().ok();
        if is_written_in_place(old.as_ref()) {
            return Ok((File::create(path)?, Self::InPlace));
        }
        if !is_replaceable(&target) {
            let file = tempfile::tempfile()?;
            return Ok((file.try_clone()?, Self::Spooled { file, target }));
        }
        match rustix::fs::open(folder_of(&target), OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, ANYONE.into()) {
            Ok(unnamed) => {
                let file = File::from(unnamed);
                if let Some(old) = old {
                    file.set_permissions(old.permissions())?;
                }
                Ok((file.try_clone()?, Self::Unnamed { file, target }))
            }
            Err(_) => {
                let file = tempfile::tempfile_in(folder_of(&target))?;
                Ok((file.try_clone()?, Self::Spooled { file, target }))
            }
        }
    }

    /// The same for a file that is committed soon, and can still be written afterwards. A new one gets `mode`.
    pub fn named(path: &Path, mode: u32) -> io::Result<(File, Self)> {
        let target = destination(path);
        let old = path.metadata().ok();
        if is_written_in_place(old.as_ref()) || !is_replaceable(&target) {
            return Ok((File::create(path)?, Self::InPlace));
        }
        let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
        let (file, name) = hidden().make_in(folder_of(&target), create)?.into_parts();
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok((file, Self::Named { name, target }))
    }

    /// Listen for signals meanwhile: one that ended the process would leave the hidden name.
    pub fn commit(self) -> io::Result<()> {
        match self {
            Self::InPlace => Ok(()),
            Self::Unnamed { file, target } => {
                let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
                let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                Ok(hidden().make_in(folder_of(&target), link)?.persist(&target)?)
            }
            Self::Spooled { mut file, target } => {
                let (mut copy, pending) = Self::named(&target, ANYONE)?;
                file.rewind()?;
                io::copy(&mut file, &mut copy)?;
                pending.commit()
            }
            Self::Named { name, target } => {
                // NFS tells of a full disk only when it has sent the bytes.
                File::open(&name)?.sync_all()?;
                Ok(name.persist(&target)?)
            }
        }
    }
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rdt-host-");
    builder
}
