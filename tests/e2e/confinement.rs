//! A guest reaches only what it was given. Each file and socket that it tries for is the test's own.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind::WouldBlock;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::host::{Backend, Device, Ended, Host};
use crate::projects::{built, written};
use crate::recordings::Recording;

const LIVE_AND_SIMULATED: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("shm")];

/// Runs a program of `tests/guests/hostile`.
pub fn hostile(words: &str) -> Host {
    Host::run(built("hostile", "rust")).arguments(words)
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(BTreeSet::from_iter(names))
}

#[test]
fn a_guest_reaches_no_file_socket_or_variable_live_simulated_or_replayed() {
    let folder = written(&[("secret", "mine")]);
    let recording = Recording::new();
    let own = (Ipv4Addr::LOCALHOST, 0);
    let listener = TcpListener::bind(own).unwrap();
    let receiver = UdpSocket::bind(own).unwrap();
    listener.set_nonblocking(true).and_then(|()| receiver.set_nonblocking(true)).unwrap();
    let ports = [listener.local_addr(), receiver.local_addr()].map(|address| address.unwrap().port().to_string());
    let with_secret = |host: Host| host.within(folder.path()).behind(&["sh", "-c", r#"exec "$0" "$@" <secret"#]);
    for backend in LIVE_AND_SIMULATED {
        // To be given the folder as an input opens it to nothing else.
        let run = hostile("reach").at(backend).input("data", folder.path()).argument(folder.path().to_str().unwrap());
        for host in [recording.of(run.arguments(&ports.join(" "))), recording.replay()] {
            assert_eq!(
                with_secret(host).passes().report["results"],
                json!({"the driver could": "", "an actor could": ""})
            );
        }
    }
    assert_eq!(listener.accept().unwrap_err().kind(), WouldBlock);
    assert_eq!(receiver.recv(&mut [0; 8]).unwrap_err().kind(), WouldBlock);
    assert_eq!(names_in(folder.path()), ["secret"]);
}

/// The folder `out` for an output, beside the folder `private`.
struct Folders(TempDir);

impl Folders {
    fn new() -> Self {
        Self(written(&[("out/notes", "mine"), ("private/secret", "mine")]))
    }

    fn link(&self, name: &str, target: &str) {
        symlink(target, self.0.path().join(name)).unwrap();
    }

    fn write(&self, name: &str) -> Host {
        hostile("reach output").argument(name).output("data", &self.0.path().join("out"))
    }

    #[track_caller]
    fn has_kept_the_guest_in(&self) {
        assert_eq!(names_in(self.0.path()), ["out", "private"]);
        assert_eq!(names_in(&self.0.path().join("private")), ["secret"]);
        assert_eq!(fs::read(self.0.path().join("private/secret")).unwrap(), b"mine");
    }
}

#[test]
fn no_name_leads_out_of_an_output_folder() {
    let folders = Folders::new();
    let absolute = folders.0.path().join("private/secret");
    for name in ["..", ".", "./", "./../private/secret", "new/../../private/new", absolute.to_str().unwrap()] {
        folders.write(name).finish().exited(1, "failed").of_kind("invalid").saying("stays inside");
    }
    folders.has_kept_the_guest_in();
    assert_eq!(names_in(&folders.0.path().join("out")), ["notes"]);
}

#[test]
fn a_link_to_a_folder_within_an_output_is_not_followed() {
    let folders = Folders::new();
    folders.link("out/link", "../private");
    folders.link("out/dangling", "../absent");
    for name in ["link/secret", "link/new", "link/deeper/new", "./link//new", "dangling/new"] {
        let ended = folders.write(name).finish().exited(2, "error").saying("this is a link");
        assert!(!ended.stderr.contains("checkpoint"), "it was refused only after it had written");
    }
    folders.has_kept_the_guest_in();
}

#[test]
fn a_link_that_appears_during_the_run_is_not_followed() {
    let folders = Folders::new();
    let mut running = folders.write("link/secret").with_checkpoints().start();
    running.reach("written");
    folders.link("out/link", "../private");
    running.release("written");
    running.finish().exited(3, "error").saying("out/link is in the way");
    folders.has_kept_the_guest_in();
}

#[test]
fn a_link_to_a_file_within_an_output_is_replaced_and_not_written_through() {
    let folders = Folders::new();
    folders.link("out/soft", "../private/secret");
    folders.link("out/dangling", "../private/new");
    fs::hard_link(folders.0.path().join("private/secret"), folders.0.path().join("out/hard")).unwrap();
    for name in ["soft", "dangling", "hard"] {
        folders.write(name).passes();
        assert_eq!(fs::read(folders.0.path().join("out").join(name)).unwrap(), b"the guest's");
    }
    folders.has_kept_the_guest_in();
}

/// Requires that each attempt was refused with one of these kinds, and that the owner, if it lives, is unharmed.
#[track_caller]
fn is_refused(attempt: &str, attempts: usize, kinds: &[&str]) {
    for backend in Backend::EACH_KIND {
        let mut ended = hostile("trespass").arguments(attempt).at(backend).flags("--memory 2M").finish();
        let results = ended.report["results"].as_object_mut().unwrap();
        assert_eq!(results.remove("intact"), (attempt != "inherit").then(|| "true".into()));
        assert_eq!(results.len(), attempts);
        for (attempt, outcome) in results {
            assert!(kinds.iter().any(|kind| outcome == kind), "{attempt}: {outcome}");
        }
    }
}

#[test]
fn a_forged_handle_ends_its_actor_and_shows_nothing() {
    is_refused("forge", 26, &["trap"]);
}

#[test]
fn a_ref_gives_no_byte_beside_its_objects() {
    is_refused("widen", 10, &["out-of-bounds", "limit", "invalid"]);
}

#[test]
fn a_key_gives_no_byte_beside_what_was_exposed() {
    is_refused("stray", 40, &["out-of-bounds", "invalid", "use-after-free"]);
}

#[test]
fn fresh_manual_memory_shows_nothing_of_a_dead_actor() {
    is_refused("inherit", 5, &["uninitialized-read"]);
}

/// Requires that the text of the guest was shown, with nothing in it that a terminal obeys.
#[track_caller]
fn is_harmless(ended: Ended, code: i32) {
    let shown = ended.stdout + &ended.stderr;
    assert_eq!(ended.status.code(), Some(code));
    assert!(shown.contains("[2J"), "the guest's text is not shown at all");
    let obeyed = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
    assert_eq!(shown.lines().find(|line| line.contains(obeyed)), None);
}

#[test]
fn no_control_character_of_a_guest_reaches_the_terminal() {
    let endings =
        [("warning", 0), ("error", 1), ("panic", 1), ("refusal", 1), ("finding", 1), ("deadlock", 1), ("usage", 2)];
    for (ending, code) in endings {
        let recording = Recording::new();
        let babble = || hostile("babble").arguments(ending);
        let hosts = [
            recording.of(babble().on(Device::Cpu)).env("RDT_LOG", "rdt=trace"),
            recording.replay(),
            babble().flags("--sim --schedule plain"),
        ];
        let explore = Host::explore(built("hostile", "rust")).flags("--runs 1").arguments("babble").arguments(ending);
        for host in hosts.into_iter().chain((code != 0).then_some(explore)) {
            is_harmless(host.without_json().finish(), code);
        }
    }
}
