//! Where node 0 is, and the job's secret: from a file under the shared home, or from the command line.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rdt_core::{Kind, Result, refuse};
use rdt_transport::secure::Secret;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

/// Whoever sees one handshake can try guesses at leisure.
const SHORTEST_SECRET: usize = 16;
const LONGEST_SECRET: u64 = 4096;
const MAKE_SECRET: &str = "openssl rand -hex 32 | install -m 600 /dev/stdin FILE";

/// It keeps its form for good, so that any two releases can meet and tell that they differ.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JoinInfo {
    /// The preferred first.
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
}

/// The file with a [`JoinInfo`], which is removed when this is dropped.
pub(super) struct JoinFile {
    path: PathBuf,
    /// Its lock tells it from a file that a killed job has left.
    _file: File,
}

impl JoinInfo {
    pub fn publish(&self, path: &Path) -> Result<JoinFile> {
        if File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))) {
            refuse!(Usage, "another node 0 is waiting at {}; give each job a --job name of its own", path.display());
        }
        let write = || {
            let folder = path.parent().unwrap_or(path);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            // Whoever can write the folder can remove or swap its files.
            if folder.metadata()?.mode() & 0o022 != 0 {
                fs::set_permissions(folder, Permissions::from_mode(0o700))?;
            }
            // It is made for its owner alone, and appears whole. But some file systems give all files one mode.
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            require_private(&draft.as_file().metadata()?, path)?;
            draft.write_all(&serde_json::to_vec(self)?)?;
            draft.as_file().sync_all()?;
            // Some network file systems have no locks.
            let _ = draft.as_file().try_lock();
            io::Result::Ok(JoinFile { _file: draft.persist(path)?, path: path.into() })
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
        require_private(&file.metadata()?, path)?;
        Ok(serde_json::from_reader(io::BufReader::new(file))?)
    }
}

/// A node obeys whoever wrote that file, so that must have been this user.
fn require_private(file: &Metadata, path: &Path) -> io::Result<()> {
    if file.mode() & 0o066 != 0 {
        return Err(io::Error::other(format!("other users can read or write it (mode {:03o})", file.mode() & 0o777)));
    }
    // Only root can open another user's private file. A network file system may give root's own files to the owner
    // of the folder that holds `.rdt-host/jobs`.
    let home = path.ancestors().nth(3).and_then(|home| home.metadata().ok());
    if geteuid().is_root() && file.uid() != 0 && home.is_none_or(|home| home.uid() != file.uid()) {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok(())
}

impl Drop for JoinFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The white space and the byte-order mark that an editor adds are no part of it.
pub(super) fn secret_in(path: &Path) -> Result<Secret> {
    let refused = |cause: String| Kind::BadInput.error(format!("--secret-file {}: {cause}", path.display()));
    let unreadable = |error: io::Error| refused(error.to_string());
    let file = File::open(path).map_err(unreadable)?;
    let found = file.metadata().map_err(unreadable)?;
    let is_stored = found.is_file() || found.file_type().is_fifo();
    if is_stored && is_exposed(found.mode(), found.uid(), geteuid().as_raw()) {
        return Err(refused(format!(
            "other users can read or write it (mode {:03o}); make a new one with `{MAKE_SECRET}`, or `chmod 600` it \
             if nobody has seen it; in Kubernetes, give its volume `defaultMode: 288`",
            found.mode() & 0o777
        )));
    }
    let mut text = Vec::new();
    if file.take(LONGEST_SECRET + 1).read_to_end(&mut text).map_err(unreadable)? as u64 > LONGEST_SECRET {
        return Err(refused(format!("a secret has at most {LONGEST_SECRET} bytes")));
    }
    match text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii() {
        text if text.len() >= SHORTEST_SECRET => Ok(Secret::of(text)),
        _ => Err(refused(format!("a secret needs {SHORTEST_SECRET} bytes or more; `{MAKE_SECRET}` makes one"))),
    }
}

/// Kubernetes hands a secret to a pod as root's file that the pod's group can read. No other group may read one.
fn is_exposed(mode: u32, owner: u32, user: u32) -> bool {
    let is_handed_over = owner == 0 && (user != 0 || mode & 0o200 == 0);
    let forbidden = if is_handed_over { 0o026 } else { 0o066 };
    mode & forbidden != 0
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// The secret of a private file with these bytes, in a form that can be compared.
    fn secret_of(bytes: &[u8]) -> Result<String> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        secret_in(file.path()).map(|secret| serde_json::to_string(&secret).unwrap())
    }

    proptest! {
        #[test]
        fn fuzz_a_secret_of_any_bytes_is_the_same_however_an_editor_saves_it(inner in vec(any::<u8>(), 0..40)) {
            let text = [&b"<"[..], &inner[..], &b">"[..]].concat();
            let secret = secret_of(&text).ok();
            prop_assert_eq!(secret.is_some(), text.len() >= SHORTEST_SECRET);
            let saved = ["\u{feff} ".as_bytes(), &text[..], &b"\r\n"[..]].concat();
            prop_assert_eq!(secret_of(&saved).ok(), secret);
        }

        #[test]
        fn fuzz_a_coordinator_is_refused_in_plain_text_or_has_the_port_that_it_names(
            host in prop_oneof!["(?s).{0,8}", "localhost", "127\\.0\\.0\\.[0-9]", "10\\.0\\.0\\.[0-9]"],
            port in prop_oneof![0..3u32, 65530..65540u32],
        ) {
            let is_valid = !host.is_empty() && (1..=65535).contains(&port);
            match parts(&format!("{host}:{port}")) {
                Ok((loopback, found)) => {
                    prop_assert!(is_valid && u32::from(found) == port);
                    prop_assert_eq!(loopback.is_some(), host == "localhost" || host.starts_with("127.0.0."));
                }
                Err(error) => prop_assert!(!is_valid && !error.message().contains(char::is_control)),
            }
        }
    }

    #[test]
    fn a_group_may_read_only_a_secret_that_root_hands_to_it() {
        for (mode, owner, user) in [(0o600, 7, 7), (0o400, 7, 7), (0o440, 0, 7), (0o640, 0, 7), (0o440, 0, 0)] {
            assert!(!is_exposed(mode, owner, user), "{mode:o} of {owner}, for {user}");
        }
        for (mode, owner, user) in [(0o440, 7, 7), (0o640, 8, 7), (0o640, 0, 0), (0o444, 0, 7), (0o460, 0, 7)] {
            assert!(is_exposed(mode, owner, user), "{mode:o} of {owner}, for {user}");
        }
    }
}
