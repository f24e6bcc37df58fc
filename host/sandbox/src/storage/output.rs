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
use serde::{Deserialize, Serialize};
use tempfile::{TempDir, TempPath};

const WHOLE: &str = "whole";

fn failed(path: &Path, error: &io::Error) -> Error {
    Kind::Io.error(error.to_string()).about(path.display())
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
        let stage = || {
            let whole = resolved(target)?;
            let existing = whole.ancestors().skip(usize::from(whole.is_file())).find(|path| path.exists());
            tempfile::Builder::new().prefix(".rdt-host-").tempdir_in(existing.unwrap_or(Path::new("/")))
        };
        let folder = stage().map_err(|error| refused(format!("cannot write here: {}", error.kind())))?;
        Ok(Self { target: target.into(), folder })
    }

    pub fn output(&self) -> Output {
        Output { target: self.target.clone().into(), folder: self.folder.path().into() }
    }

    /// Moves the finished files into place. Other files in a target folder stay as they are.
    pub fn publish(self) -> Result<()> {
        let whole = self.folder.path().join(WHOLE);
        let publish = || {
            let (target, mut moves) = (resolved(&self.target)?, Vec::new());
            plan_moves(&whole, &target, &mut moves)?;
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            moves.into_iter().try_for_each(|(from, to)| fs::rename(from, to))
        };
        if whole.exists() { publish().map_err(|error| failed(&self.target, &error)) } else { Ok(()) }
    }
}

/// Writing to a link writes to what it points to.
fn resolved(target: &Path) -> io::Result<PathBuf> {
    if target.is_symlink() { target.canonicalize() } else { std::path::absolute(target) }
}

fn in_the_way(path: &Path) -> io::Error {
    io::Error::other(format!("{} is in the way", path.display()))
}

/// Does all that can fail for want of room or of a place before the first file is moved.
fn plan_moves(from: &Path, to: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
    if to.exists() && from.is_dir() != to.is_dir() {
        return Err(in_the_way(to));
    }
    if from.is_file() {
        File::open(from)?.sync_all()?;
    } else {
        let mut inner = Vec::new();
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            // It may lead out of the output.
            if from.join(&name).is_dir() && to.join(&name).is_symlink() {
                return Err(in_the_way(&to.join(&name)));
            }
            plan_moves(&from.join(&name), &to.join(&name), if to.exists() { moves } else { &mut inner })?;
        }
    }
    if from.is_file() || !to.exists() {
        moves.push((from.into(), to.into()));
    }
    Ok(())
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

    pub(crate) fn shown(&self) -> String {
        self.target.display().to_string()
    }

    pub(crate) fn create(&self, name: Option<&str>) -> Result<OutputFile> {
        let (mut target, mut whole) = (PathBuf::from(&self.target), Path::new(&self.folder).join(WHOLE));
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
            whole.push(name);
        }
        if target.is_dir() {
            refuse!(BadInput, "{}: this is a folder, and the workload writes a file here", target.display());
        }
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

    pub(crate) fn span(&self, offset: u64, length: u64) -> Result<FileSpan> {
        let shown = self.target.display().to_string();
        if offset.checked_add(length).is_none_or(|end| end > i64::MAX as u64) {
            refuse!(OutOfBounds, "{shown}: no file can hold {length} bytes from offset {offset}");
        }
        Ok(FileSpan { path: self.draft()?.as_os_str().as_bytes().into(), shown, offset })
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.span(offset, bytes.len() as u64)?;
        let file = File::options().write(true).open(self.draft()?);
        file.and_then(|file| file.write_all_at(bytes, offset)).map_err(|error| failed(&self.target, &error))
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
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
