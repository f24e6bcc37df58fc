//! A small file system in a mount namespace of its own, which nothing else on the machine sees.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::cluster::network::is_root;
use crate::host::Host;
use crate::needs::lacking;

pub struct Disk {
    /// Keeps the namespace until its input ends, and so no longer than the test.
    holder: Child,
    place: PathBuf,
}

impl Disk {
    /// Mounts it over a folder.
    pub fn new(place: &Path, bytes: u64) -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--propagation=private"]).args((!is_root()).then_some("--map-root-user"));
        unshare.args(["sh", "-c", &format!(r#"mount -t tmpfs -o size={bytes} none "$0" && echo && exec cat"#)]);
        let holder = unshare.arg(place).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let holder = holder.unwrap_or_else(|error| lacking(&format!("cannot run unshare: {error}")));
        let mut disk = Self { holder, place: place.into() };
        if BufReader::new(disk.holder.stdout.take().unwrap()).lines().next().is_none() {
            lacking("this user may not mount a file system in a namespace");
        }
        disk
    }

    /// Puts a command into the namespace, where its working folder is the root.
    pub fn around(&self, host: Host) -> Host {
        let user = if is_root() { "" } else { "--user --preserve-credentials" };
        host.behind(&Vec::from_iter(format!("nsenter --target {} --mount {user}", self.holder.id()).split_whitespace()))
    }

    /// The path of a file on it, for such a command.
    pub fn inner(&self, name: &str) -> PathBuf {
        self.place.join(name)
    }

    /// The same, for the test.
    pub fn outer(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.inner(name).display()).into()
    }

    /// Takes all the room but this much, with a file named `filler`.
    pub fn fill_but(&self, bytes: u64) {
        let _ = fs::remove_file(self.outer("filler"));
        let mut filler = File::create(self.outer("filler")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}
