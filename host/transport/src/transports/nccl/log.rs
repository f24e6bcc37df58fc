//! NCCL's log, which goes to a file in memory: the only place where NCCL says which way it has taken.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

use super::environment::User;

const NAME: &str = "rdt-nccl-log";
const DESCRIPTORS: &str = "/proc/self/fd/";
/// Set in a worker whose user has asked for NCCL's warnings.
const ECHO_VARIABLE: &str = "RDT_NCCL_ECHO";
pub(super) const INFO: &str = "NCCL INFO ";

/// Adds the variables that lead a worker's log to a new file, which it must inherit. The log stays the user's if they
/// have asked for more than warnings, or for a file.
pub(super) fn redirect(user: &User, variables: &mut Vec<(&'static str, String)>) -> io::Result<Option<OwnedFd>> {
    let level = user.value("NCCL_DEBUG").map(|level| level.to_uppercase());
    if user.value("NCCL_DEBUG_FILE").is_some() || !matches!(level.as_deref(), None | Some("" | "VERSION" | "WARN")) {
        return Ok(None);
    }
    let file = memfd_create(NAME, MemfdFlags::empty())?;
    variables.extend([
        ("NCCL_DEBUG", "INFO".into()),
        ("NCCL_DEBUG_SUBSYS", "INIT,NET".into()),
        ("NCCL_DEBUG_FILE", format!("{DESCRIPTORS}{}", file.as_raw_fd())),
    ]);
    if level.as_deref() == Some("WARN") {
        variables.push((ECHO_VARIABLE, "1".into()));
    }
    Ok(Some(file))
}

pub(super) struct Log {
    file: File,
    echoes: bool,
    /// How much has been read, and the start of a line that was not whole yet.
    read: u64,
    unparsed: Vec<u8>,
}

impl Log {
    /// The one that this worker was started with, if any.
    pub fn open() -> Option<Self> {
        let path = env::var("NCCL_DEBUG_FILE").ok().filter(|path| path.starts_with(DESCRIPTORS))?;
        if !fs::read_link(&path).ok()?.to_str()?.starts_with(&format!("/memfd:{NAME}")) {
            return None;
        }
        let file = File::options().read(true).write(true).open(path).ok()?;
        Some(Self { file, echoes: env::var_os(ECHO_VARIABLE).is_some(), read: 0, unparsed: Vec::new() })
    }

    /// The whole lines since the last call. It also prints the warnings among them, if the user wants those.
    pub fn take(&mut self) -> String {
        self.read += self.file.read_to_end(&mut self.unparsed).unwrap_or(0) as u64;
        // The log grows with each communicator.
        _ = fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, self.read);
        let whole = self.unparsed.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let text = String::from_utf8_lossy(self.unparsed.drain(..whole).as_slice()).into_owned();
        if self.echoes {
            for warning in text.lines().filter(|line| line.contains("NCCL WARN")) {
                _ = writeln!(io::stderr(), "{warning}");
            }
        }
        text
    }
}
