//! What an input consists of, so that the nodes of a cluster can find out whether they have the same.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rdt_core::Result;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

use super::{Input, model};

/// A file's path below its input, in the platform's encoding. It is empty for an input that is itself the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Member(Vec<u8>);

/// Two files with one stamp are one file on a shared file system, and need not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    inode: u64,
    times: [i64; 4],
}

pub type Inventory = BTreeMap<Member, Stamp>;

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        Self { size: file.len(), inode: file.ino(), times }
    }
}

impl Input {
    /// The file and the shards that it lists, or all the files below a folder. Hidden ones are left out, since
    /// download tools keep their own records there, and so are those that cannot be reached.
    pub fn inventory(&self) -> Inventory {
        let names = if self.size().is_some() {
            [PathBuf::new()].into_iter().chain(model::shards_of(self)).collect()
        } else {
            let entries = WalkDir::new(self.path()).follow_links(true).min_depth(1).into_iter();
            let shown = entries.filter_entry(|entry| !entry.file_name().as_bytes().starts_with(b"."));
            Vec::from_iter(shown.flatten().flat_map(|entry| entry.path().strip_prefix(self.path()).map(PathBuf::from)))
        };
        let stamped = |member: Member| {
            let file = self.path_of(&member).metadata().ok().filter(Metadata::is_file)?;
            Some((member, Stamp::of(&file)))
        };
        names.into_iter().map(|name| Member(name.into_os_string().into_vec())).filter_map(stamped).collect()
    }

    pub fn path_of(&self, Member(name): &Member) -> PathBuf {
        let name = Path::new(std::ffi::OsStr::from_bytes(name));
        match self.size() {
            None => self.path().join(name),
            Some(_) if name.as_os_str().is_empty() => self.path().into(),
            Some(_) => self.path().with_file_name(name),
        }
    }

    /// It gives up at the first error of `go_on`.
    pub fn hash(&self, member: &Member, go_on: &mut dyn FnMut() -> Result<()>) -> Result<u128> {
        let path = self.path_of(member);
        let failed = |error: io::Error| rdt_core::Kind::BadInput.error(error.to_string()).about(path.display());
        let (mut file, mut hash, mut chunk) = (File::open(&path).map_err(failed)?, Xxh3::new(), vec![0; 1 << 20]);
        while let len @ 1.. = file.read(&mut chunk).map_err(failed)? {
            go_on()?;
            hash.update(&chunk[..len]);
        }
        Ok(hash.digest128())
    }
}
