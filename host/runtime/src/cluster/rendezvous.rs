//! Where node 0 is, and the job's secret: from a file under the shared home, or from the command line.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rdt_core::{Kind, Result, refuse};
use rdt_transport::secure::Secret;
use serde::{Deserialize, Serialize};

/// Whoever sees one handshake can try guesses at leisure.
const SHORTEST_SECRET: usize = 16;
const LONGEST_SECRET: u64 = 4096;

/// It keeps its form for good, so that any two releases can meet and tell that they differ.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Invitation {
    /// The preferred first.
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
}

/// An invitation's file, which is removed when this is dropped.
pub(super) struct Posted {
    path: PathBuf,
    /// Its lock tells it from a file that a killed job has left.
    _file: File,
}

impl Invitation {
    pub fn post(&self, path: &Path) -> Result<Posted> {
        if File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))) {
            refuse!(Usage, "another node 0 is waiting at {}; give each job a --job name of its own", path.display());
        }
        let write = || {
            let folder = path.parent().unwrap_or(path);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            // It is made for its owner alone, and appears whole.
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&serde_json::to_vec(self)?)?;
            draft.as_file().sync_all()?;
            // Some network file systems have no locks.
            let _ = draft.as_file().try_lock();
            io::Result::Ok(Posted { _file: draft.persist(path)?, path: path.into() })
        };
        write().map_err(|error| {
            let advice = "without a shared home, give --coordinator and --secret-file";
            Kind::Io.error(format!("cannot write {}: {error}; {advice}", path.display()))
        })
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        // NFS remembers that a name was missing until its folder is opened again.
        drop(path.parent().map(fs::read_dir));
        let file = File::open(path)?;
        if file.metadata()?.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users can write it"));
        }
        Ok(serde_json::from_reader(io::BufReader::new(file))?)
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The white space and the byte-order mark that an editor adds are no part of it.
pub(super) fn secret_in(path: &Path) -> Result<Secret> {
    let refused = |cause: String| Kind::BadInput.error(format!("--secret-file {}: {cause}", path.display()));
    let mut text = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LONGEST_SECRET + 1).read_to_end(&mut text));
    if read.map_err(|error| refused(error.to_string()))? as u64 > LONGEST_SECRET {
        return Err(refused(format!("a secret has at most {LONGEST_SECRET} bytes")));
    }
    match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii() {
        text if text.len() >= SHORTEST_SECRET => Ok(Secret::of(text)),
        _ => Err(refused(format!("a secret needs {SHORTEST_SECRET} bytes or more; `openssl rand -hex 32` makes one"))),
    }
}

/// The port of `HOST:PORT`, and the host if it is plainly this machine's loopback.
pub(super) fn parts(coordinator: &str) -> Result<(Option<IpAddr>, u16)> {
    let port = coordinator.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
    match port {
        Some(("localhost", port @ 1..)) => Ok((Some(Ipv4Addr::LOCALHOST.into()), port)),
        Some((host, port @ 1..)) if !host.is_empty() => {
            Ok((coordinator.parse().ok().map(|it: SocketAddr| it.ip()).filter(IpAddr::is_loopback), port))
        }
        _ => refuse!(Usage, "--coordinator {coordinator:?} is not a host and a port, such as node-0:29600"),
    }
}
