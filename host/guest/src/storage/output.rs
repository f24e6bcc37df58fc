//! Outputs, which appear whole or not at all.
//!
//! Guests write into a hidden folder on the target's file system. A finished file is renamed within it, to `whole`
//! or below, and when the run has passed `whole` is renamed into place.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use rdt_core::work::FileSpan;
use rdt_core::{Error, Kind, Result, refuse};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use serde::{Deserialize, Serialize};
use tempfile::{TempDir, TempPath};

const WHOLE: &str = "whole";

fn failed(path: &Path, error: &io::Error) -> Error {
    Kind::Io.error(error.to_string()).about(path.display())
}

/// Whether a file is a mount of its own, as in a container. No other can be renamed over it.
pub fn is_mounted(path: &Path) -> bool {
    let found = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// The coordinator's side of an output. Dropping it discards all that was written.
#[derive(Debug)]
pub struct Staging {
    target: PathBuf,
    folder: TempDir,
}

impl Staging {
    /// Fails at once if nothing could be written there.
    pub fn new(target: &Path) -> Result<Self> {
        let refused = |cause: String| Kind::BadInput.error(cause).about(target.display());
        if fs::metadata(target).is_ok_and(|found| !found.is_dir() && !found.is_file()) {
            return Err(refused("this is a pipe or a device, and an output must be a file or a folder".into()));
        }
        if target.is_file() && is_mounted(target) {
            return Err(refused("this file is mounted, so it cannot be replaced; mount its folder instead".into()));
        }
        let stage = || {
            let whole = resolved(target)?;
            let existing = whole.ancestors().skip(usize::from(whole.is_file())).find(|path| path.exists());
            // The files that it is to replace may be private.
            let private = PermissionsExt::from_mode(0o700);
            tempfile::Builder::new()
                .prefix(".rdt-host-")
                .permissions(private)
                .tempdir_in(existing.unwrap_or(Path::new("/")))
        };
        let folder = stage().map_err(|error| refused(format!("cannot write here: {}", error.kind())))?;
        Ok(Self { target: target.into(), folder })
    }

    pub fn output(&self) -> Output {
        Output { target: self.target.clone().into(), folder: self.folder.path().into() }
    }

    fn whole(&self) -> PathBuf {
        self.folder.path().join(WHOLE)
    }

    /// Whether no file has been finished.
    pub fn is_empty(&self) -> bool {
        !self.whole().exists()
    }

    /// Does all that can fail for want of room or of a place, and moves nothing.
    pub fn plan(&self) -> Result<Publication<'_>> {
        let mut plan = Publication { staging: self, moves: Vec::new(), files: Vec::new() };
        if !self.is_empty() {
            let planned = resolved(&self.target).and_then(|target| plan.add(&self.whole(), &target, false));
            planned.map_err(|error| failed(&self.target, &error))?;
        }
        Ok(plan)
    }

    /// Leaves the finished files where they are, and says where that is.
    pub fn keep(self) -> PathBuf {
        self.folder.keep().join(WHOLE)
    }
}

/// The renames that put an output in place. Other files in a target folder stay as they are.
#[derive(Debug)]
pub struct Publication<'a> {
    staging: &'a Staging,
    moves: Vec<(PathBuf, PathBuf)>,
    files: Vec<PathBuf>,
}

impl Publication<'_> {
    /// The path that each file will have.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn publish(self) -> Result<()> {
        let place = |(from, to): &(PathBuf, PathBuf)| {
            to.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::rename(from, to)
        };
        self.moves.iter().try_for_each(place).map_err(|error| failed(&self.staging.target, &error))
    }

    /// With `is_carried`, a folder above `from` is moved whole.
    fn add(&mut self, from: &Path, to: &Path, is_carried: bool) -> io::Result<()> {
        if to.exists() && from.is_dir() != to.is_dir() {
            return Err(in_the_way(to));
        }
        let is_moved = from.is_file() || !to.exists();
        if from.is_file() {
            let file = File::open(from)?;
            if let Some(old) = to.symlink_metadata().ok().filter(fs::Metadata::is_file) {
                file.set_permissions(PermissionsExt::from_mode(old.permissions().mode() & 0o777))?;
            }
            file.sync_all()?;
            self.files.push(to.into());
        } else {
            for entry in fs::read_dir(from)? {
                let name = entry?.file_name();
                // It may lead out of the output.
                if from.join(&name).is_dir() && to.join(&name).is_symlink() {
                    return Err(in_the_way(&to.join(&name)));
                }
                self.add(&from.join(&name), &to.join(&name), is_moved)?;
            }
        }
        if is_moved && !is_carried {
            self.moves.push((from.into(), to.into()));
        }
        Ok(())
    }
}

/// Writing to a link writes to what it points to.
fn resolved(target: &Path) -> io::Result<PathBuf> {
    if target.is_symlink() { target.canonicalize() } else { std::path::absolute(target) }
}

fn in_the_way(path: &Path) -> io::Error {
    io::Error::other(format!("{} is in the way", path.display()))
}

/// A guest's side of an output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    target: OsString,
    folder: OsString,
}

impl Output {
    /// Whether this machine sees the coordinator's hidden folder.
    pub fn is_within_reach(&self) -> bool {
        Path::new(&self.folder).is_dir()
    }

    pub fn shown(&self) -> String {
        self.target.display().to_string()
    }

    /// Gives the path of the output's own file, or of the one with this name in it, unless something is in its way.
    pub fn check(&self, name: Option<&str>) -> Result<PathBuf> {
        let mut target = PathBuf::from(&self.target);
        if let Some(name) = name {
            let name = super::inside(name)?;
            for (depth, part) in name.components().filter(|part| *part != Component::CurDir).enumerate() {
                // Only a link that the user has named is followed.
                let is_link = depth > 0 && target.is_symlink();
                if is_link || target.is_file() {
                    let found = if is_link { "link" } else { "file" };
                    refuse!(BadInput, "{}: this is a {found}, and the workload writes a folder here", target.display());
                }
                target.push(part);
            }
        }
        if target.is_dir() || target.as_os_str().as_bytes().ends_with(b"/") {
            refuse!(BadInput, "{}: this is a folder, and the workload writes a file here", target.display());
        }
        Ok(target)
    }

    pub fn create(&self, name: Option<&str>) -> Result<OutputFile> {
        let target = self.check(name)?;
        let mut whole = Path::new(&self.folder).join(WHOLE);
        whole.extend(name);
        let draft = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(&self.folder);
        let draft = draft.map_err(|error| failed(&target, &error))?.into_temp_path();
        Ok(OutputFile { draft: Some(draft), whole, target })
    }
}

#[derive(Debug)]
pub struct OutputFile {
    /// `None` once it is finished.
    draft: Option<TempPath>,
    whole: PathBuf,
    target: PathBuf,
}

impl OutputFile {
    fn draft(&self) -> Result<&Path> {
        self.draft.as_deref().ok_or_else(|| Kind::Invalid.error("the file is finished").about(self.target.display()))
    }

    pub fn span(&self, offset: u64, length: u64) -> Result<FileSpan> {
        let shown = self.target.display().to_string();
        if offset.checked_add(length).is_none_or(|end| end > i64::MAX as u64) {
            refuse!(OutOfBounds, "{shown}: no file can hold {length} bytes from offset {offset}");
        }
        Ok(FileSpan { path: self.draft()?.as_os_str().as_bytes().into(), shown, offset })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.span(offset, bytes.len() as u64)?;
        let file = File::options().write(true).open(self.draft()?);
        file.and_then(|file| file.write_all_at(bytes, offset)).map_err(|error| failed(&self.target, &error))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.draft()?;
        let draft = self.draft.take().expect("the file was not finished");
        // Which of two files of one name survived would depend on timing.
        let placed = self.whole.parent().map_or(Ok(()), fs::create_dir_all);
        match placed.and_then(|()| draft.persist_noclobber(&self.whole).map_err(|failure| failure.error)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                refuse!(Invalid, "{}: this run has already written this path", self.target.display())
            }
            result => result.map_err(|error| failed(&self.target, &error)),
        }
    }
}
