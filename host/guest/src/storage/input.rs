//! Files and folders to read. None is kept open, so a model's shards cost no descriptors.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rdt_core::work::FileSpan;
use rdt_core::{Error, Kind, Result, refuse};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    /// As given. Workers share their node's working directory, and shards lie beside the link to their
    /// index, not beside what it points to.
    path: OsString,
    size: Option<u64>,
}

/// Git leaves a few lines of text in place of a large file that it has not downloaded.
pub fn refuse_lfs_pointer(start: &[u8]) -> Result<()> {
    if start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).starts_with(b"version https://git-lfs") {
        refuse!(BadInput, "this is a Git LFS pointer, not the file that it stands for; run `git lfs pull`");
    }
    Ok(())
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let mut input = Self { path: path.into(), size: None };
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => {}
            Ok(found) if found.is_file() => input.size = Some(found.len()),
            Ok(_) => return Err(input.bad("this is a pipe or a device, and an input must be a file or a folder")),
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_symlink() => {
                return Err(input.bad("this is a link to a file that does not exist"));
            }
            Err(error) => return Err(input.unreadable(&error)),
        }
        Ok(input)
    }

    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub fn shown(&self) -> String {
        self.path().display().to_string()
    }

    /// `None` for a folder.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    pub fn bad(&self, cause: impl Into<String>) -> Error {
        Kind::BadInput.error(cause).about(self.shown())
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => self.bad("no such file or folder"),
            _ => self.bad(error.to_string()),
        }
    }

    pub fn entries(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        let names = fs::read_dir(self.path()).and_then(|entries| entries.map(name).collect());
        let mut names: Vec<String> = names.map_err(|error| self.unreadable(&error))?;
        names.sort();
        Ok(names)
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::open(&self.path().join(super::inside(name)?))
    }

    /// Reads a range that lies within the file.
    pub fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.file_size()?;
        let mut bytes = vec![0; length as usize];
        let read = File::open(self.path()).and_then(|file| file.read_exact_at(&mut bytes, offset));
        read.map(|()| bytes).map_err(|error| self.unreadable(&error))
    }

    pub fn file_size(&self) -> Result<u64> {
        self.size.ok_or_else(|| self.bad("this is a folder, not a file"))
    }

    pub fn span(&self, offset: u64, length: u64) -> Result<FileSpan> {
        let size = self.file_size()?;
        if offset.checked_add(length).is_none_or(|end| end > size) {
            refuse!(OutOfBounds, "{}: {length} bytes from offset {offset} reach past its {size} bytes", self.shown());
        }
        Ok(FileSpan { path: self.path.as_bytes().into(), shown: self.shown(), offset })
    }
}
