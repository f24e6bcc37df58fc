//! Machines that give the host little: no privilege, no home, no room, few descriptors, and no reader.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::cluster::network::is_root;
use crate::confinement::names_in;
use crate::disk::Disk;
use crate::host::{BINARY, Device, Host};
use crate::recordings::Recording;

const NOBODY: u32 = 65534;
pub const SHARDS: [&str; 3] = ["rollout-0.safetensors", "rollout-1.safetensors", "rollout-2.safetensors"];

fn syncing(host: Host) -> Host {
    host.flags("run weight-sync").timeout("60s").on(Device::Cpu).arguments("--size 1M --rounds 2")
}

pub fn sync() -> Host {
    syncing(Host::of(BINARY))
}

/// A user with no privilege, who owns the folders `home` and `work`.
struct User(TempDir);

impl User {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        // The checkout may lie in a home that others cannot enter.
        let binary = folder.path().join("rdt-host");
        if fs::hard_link(BINARY, &binary).is_err() {
            Host::of("cp").word(BINARY).word(&binary).without_json().finish();
        }
        for own in ["home", "work"].map(|name| folder.path().join(name)) {
            fs::create_dir(&own).unwrap();
            if is_root() {
                chown(own, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        Self(folder)
    }

    fn host(&self) -> Host {
        let drop =
            if is_root() { format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups") } else { "".into() };
        let words = format!("{drop} env --unset XDG_CACHE_HOME");
        let host = Host::of(self.0.path().join("rdt-host")).env("HOME", self.0.path().join("home"));
        host.within(&self.0.path().join("work")).behind(&Vec::from_iter(words.split_whitespace()))
    }
}

#[test]
fn an_ordinary_user_with_a_read_only_home_runs_records_and_starts_a_project() {
    let user = User::new();
    fs::set_permissions(user.0.path().join("home"), Permissions::from_mode(0o555)).unwrap();
    syncing(user.host()).flags("--output shards=out --record run.rdt --trace run.json --report run.html").passes();
    user.host().flags("new demo --lang c").passes();
    user.host().flags("doctor").passes();
    assert_eq!(names_in(&user.0.path().join("work")), ["demo", "out", "run.html", "run.json", "run.rdt"]);
    assert_eq!(names_in(&user.0.path().join("work/out")), SHARDS);
    assert!(names_in(&user.0.path().join("home")).is_empty());
}

#[test]
fn runs_of_an_ordinary_user_that_start_together_on_a_cold_cache_compile_once_and_agree() {
    let user = User::new();
    let start = |transport| syncing(user.host()).over(transport).env("RDT_LOG", "rdt_sandbox=info").start();
    let ended = ["shm", "tcp", "shm", "tcp"].map(start).map(|running| running.finish().passed());
    assert!(ended.iter().all(|it| it.report["digest"] == ended[0].report["digest"]));
    let cached = names_in(&user.0.path().join("home/.cache/rdt-host/compiled"));
    assert!(!cached.is_empty() && !cached.concat().contains('.'), "the cache holds {cached:?}");
    assert_eq!(ended.iter().map(|it| it.stderr.matches("compiling bytes=").count()).sum::<usize>(), cached.len());
}

#[test]
fn too_few_descriptors_are_an_error_that_says_so() {
    let within = |limit: u32, host: Host| host.behind(&["prlimit", &format!("--nofile={limit}"), "--core=0"]).finish();
    let folder = TempDir::new().unwrap();
    let mut limits = 4..64;
    let run = || sync().output("shards", &folder.path().join("out"));
    within(64, run()).passed();
    // With fewer than 4, the system cannot load a program.
    let enough = limits.find(|&limit| {
        let ended = within(limit, run());
        assert!(!ended.stderr.contains("panicked"));
        ended.status.success() || {
            let message = ended.exited(3, "error").report["error"]["message"].to_string();
            assert!(message.contains("Too many open files") || message.contains("ulimit -n"));
            false
        }
    });
    assert!(enough.is_some_and(|enough| enough > 8));
    assert_eq!(names_in(folder.path()), ["out"]);
}

#[test]
fn a_limit_on_the_size_of_files_works_or_is_an_error_that_says_so() {
    let within = |bytes: u64, host: Host| host.behind(&["prlimit", &format!("--fsize={bytes}"), "--core=0"]).finish();
    for transport in ["shm", "host", "tcp"] {
        within(64 << 20, sync().over(transport)).passed();
    }
    // Too little for the links between processes, and then for a pool.
    within(100 << 10, sync()).exited(3, "error").saying("ulimit -f");
    let large = Host::run("weight-sync").on(Device::Cpu).arguments("--size 100M --rounds 1");
    within(64 << 20, large).exited(3, "error").saying("ulimit -f");
}

/// Each command, in a form that passes and prints. Their files go into `folder`.
pub fn every_command(folder: &Path) -> Vec<Host> {
    let recording = folder.join("run.rdt");
    let result = folder.join("run.json");
    fs::write(&result, sync().flags("--record").word(&recording).passes().stdout).unwrap();
    let project = tempfile::tempdir_in(folder).unwrap().keep();
    let hosts = [
        sync(),
        Host::run("weight-sync").flags("--sim").arguments("--help"),
        Host::explore("weight-sync").flags("--runs 2").arguments("--size 1M --rounds 1"),
        Host::command("replay").word(&recording),
        Host::command("bench -b 8 -e 8 -n 1 -w 0").on(Device::Cpu),
        Host::command("compare").word(&result).word(&result),
        Host::command("new --lang c").word(project),
        Host::build(ROOT.join("tests/guests/hostile/rust")).flags("-o").word(folder.join("a.wasm")),
        Host::command("list"),
        Host::command("doctor"),
        Host::command("run --help"),
        Host::command("--version"),
    ];
    hosts.map(Host::without_json).into()
}

#[test]
fn a_reader_that_has_gone_away_fails_no_command() {
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    // Descriptor 4 is a pipe whose only reader has been closed.
    let unread = |host: Host, streams: &str| {
        let script = format!(r#"exec 3<>"$0" 4>"$0" 3<&-; exec "$@" {streams} 4>&-"#);
        host.behind(&["sh", "-c", &script, pipe.to_str().unwrap()]).finish()
    };
    for host in every_command(folder.path()).into_iter().chain([sync().without_json().flags("--json")]) {
        let ended = unread(host, ">&4");
        assert!(ended.status.success() && !ended.stderr.contains("error"));
    }
    let recording = Recording::new();
    assert!(unread(recording.of(sync()).without_json().env("RDT_LOG", "rdt=debug"), ">&4 2>&4").status.success());
    recording.replay().passes();
}

mod needs_mounts {
    use super::*;

    #[test]
    fn a_run_needs_no_room_in_dev_shm() {
        let disk = Disk::new(Path::new("/dev/shm"), 4096);
        disk.fill_but(0);
        let report = disk.around(sync()).passes().report;
        assert!(report["transfers"]["by_transport"]["shm"]["bytes"].as_u64().unwrap() > 1 << 20);
        assert_eq!(names_in(&disk.outer("")), ["filler"]);
    }
}
