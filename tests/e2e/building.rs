//! `new`, `build`, and `run` from source, in folders outside the checkout.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::artifacts::ROOT;
use crate::confinement::names_in;
use crate::host::{BINARY, Ended, Host, eventually};
use crate::processes::Process;
use crate::projects::written;

const LANGUAGES: [&str; 4] = ["rust", "python", "js", "c"];
/// Of 1 MiB of the pattern with seed 7.
const CHECKSUM: &str = "581dbc035b9c1d38";

/// Projects share a target folder, where building one's copy of the SDK makes another's out of date.
pub static RUST_SDK: Mutex<()> = Mutex::new(());

/// A new project, and the folder that holds it.
pub fn project(name: &str, language: &str) -> (TempDir, PathBuf) {
    let outside = TempDir::new().unwrap();
    let folder = outside.path().join(name);
    Host::command("new --lang").flags(language).word(&folder).passes();
    (outside, folder)
}

pub fn replace(file: &Path, old: &str, new: &str) {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains(old), "{} has no {old:?}", file.display());
    fs::write(file, text.replacen(old, new, 1)).unwrap();
}

/// A machine with an empty cache, and no programs but these shell scripts.
struct Bare(TempDir);

impl Bare {
    fn with(programs: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        // A child writes them: a file that this process had open for writing might be busy when it is run.
        for (name, script) in programs {
            let path = folder.path().join(name);
            let write = ["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$2""#, "sh", script];
            assert!(Command::new("sh").args(write).arg(&path).status().unwrap().success());
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        Self(folder)
    }

    fn runs(&self, host: Host) -> Host {
        host.env("PATH", self.0.path()).env("XDG_CACHE_HOME", self.0.path()).env("HOME", self.0.path())
    }
}

const RUSTC: (&str, &str) = ("rustc", r#"[ "$1" = --version ] && echo "rustc 1.95.0 (x)" || echo /"#);

#[track_caller]
fn refused(host: Host, kind: &str) -> Ended {
    host.finish().exited(if kind == "toolchain" { 3 } else { 2 }, "error").of_kind(kind)
}

fn three_commands_run_a_workload(language: &str) {
    let outside = TempDir::new().unwrap();
    let here = outside.path().join("Zoë's $HOME; 100% [new] #1");
    fs::create_dir(&here).unwrap();
    let line = format!(
        "rdt-host new demo --lang {language} && rdt-host build demo -o demo.wasm && rdt-host run demo.wasm --device cpu"
    );
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let ended = Host::shell(&line).env("PATH", path).within(&here).finish();
    assert!(ended.status.success() && ended.stdout.contains(CHECKSUM) && !ended.stderr.contains("warning"));

    let again = Host::build("demo").within(&here).passes();
    assert_eq!((&again.report["language"], &again.report["unchanged"]), (&json!(language), &json!(true)));
    assert_eq!(again.report["bytes"], fs::metadata(here.join("demo.wasm")).unwrap().len());
    assert_eq!(names_in(&here), ["demo", "demo.wasm"]);

    let report = Host::run("demo").within(&here).passes().report;
    assert_eq!(report["results"], json!({"checksum": CHECKSUM}));
    assert_eq!((&report["workers"], &report["transfers"]["bytes"]), (&json!(2), &json!(1 << 20)));

    let git = |words: &str| Command::new("git").args(words.split(' ')).current_dir(here.join("demo")).output().unwrap();
    git("init --quiet");
    let added = String::from_utf8(git("ls-files --others --exclude-standard").stdout).unwrap();
    assert!((3..=8).contains(&added.lines().count()), "git would take:\n{added}");
}

#[test]
fn three_commands_run_a_rust_workload() {
    let _alone = RUST_SDK.lock().unwrap_or_else(PoisonError::into_inner);
    three_commands_run_a_workload("rust");
}

#[test]
fn three_commands_run_a_python_workload() {
    three_commands_run_a_workload("python");
}

#[test]
fn three_commands_run_a_javascript_workload() {
    three_commands_run_a_workload("js");
}

#[test]
fn three_commands_run_a_c_workload() {
    three_commands_run_a_workload("c");
}

#[test]
#[ignore = "slow: `.ci/slow long` runs it"]
fn a_rust_project_follows_its_edits_and_tells_its_faults() {
    let _alone = RUST_SDK.lock().unwrap_or_else(PoisonError::into_inner);
    let (_outside, folder) = project("edited", "rust");
    let source = folder.join("src/lib.rs");
    let component = folder.join("edited.wasm");
    let build = || Host::command("build").within(&folder);
    let (_elsewhere, namesake) = project("edited", "rust");
    replace(&namesake.join("src/lib.rs"), "make(7)", "make(9)");
    fs::remove_file(folder.join("Cargo.lock")).unwrap();
    assert_eq!(build().passes().report["unchanged"], false);
    assert_ne!(Host::run(&namesake).passes().report["results"]["checksum"], CHECKSUM);
    let first = fs::read(&component).unwrap();

    let pins = |lock: PathBuf| {
        let text = fs::read_to_string(lock).unwrap();
        BTreeSet::from_iter(text.lines().filter(|line| line.starts_with("checksum")).map(String::from))
    };
    let its = pins(folder.join("Cargo.lock"));
    let ours = pins(ROOT.join("Cargo.lock"));
    assert!(its.is_subset(&ours) && (1..100).contains(&its.len()));

    replace(&source, "sender.make(7)", "sender.mend(7)");
    let message = refused(build(), "bad-input").saying("no method named `mend`").saying("src/lib.rs:26:").stderr;
    assert!(!message.contains("Compiling"));
    assert_eq!(fs::read(&component).unwrap(), first);

    replace(&source, "sender.mend(7)", "{ let idle = 0; sender.make(8) }");
    let ended = Host::run(&source).passes();
    assert!(ended.report["results"]["checksum"] != CHECKSUM && ended.stderr.contains("warning: unused variable"));
    assert!(build().passes().each("warnings", "message")[0].contains("idle"));

    replace(&source, "tensor.checksum()", "{ drop(tensor); std::process::abort() }");
    Host::explore(&folder).finish().exited(1, "failed").of_kind("trap").saying("edited::");

    replace(&folder.join("Cargo.toml"), "[lib]", "[lib");
    refused(build(), "bad-input").saying("Cargo.toml:5");
}

#[test]
fn a_crate_that_is_no_cdylib_is_told_so() {
    let package = "[package]\nname = 'plain'\nedition = '2024'";
    for (manifest, source) in [(package, "src/lib.rs"), (package, "src/main.rs"), ("[workspace]", "src/lib.rs")] {
        let folder = written(&[("Cargo.toml", manifest), (source, "")]);
        refused(Host::build(folder.path()), "bad-input").saying("cdylib");
    }
}

#[test]
fn a_script_is_built_when_it_has_changed_and_leaves_nothing_beside_it() {
    let (outside, folder) = project("source", "c");
    let script = outside.path().join("scripts/my script.c");
    fs::create_dir(script.parent().unwrap()).unwrap();
    fs::copy(folder.join("main.c"), &script).unwrap();
    let here = script.parent().unwrap();

    assert_eq!(Host::run("my script.c").within(here).passes().report["results"]["checksum"], CHECKSUM);
    assert_eq!(Host::explore(&script).flags("--runs 5").passes().report["runs"], 5);
    assert_eq!(names_in(here), ["my script.c"]);

    fs::write(here.join("model.safetensors"), "unrelated").unwrap();
    let report = Host::build(&script).within(here).passes().report;
    assert_eq!((&report["output"], &report["unchanged"]), (&json!("my script.wasm"), &json!(true)));

    fs::write(&script, fs::read_to_string(&script).unwrap() + "\n#error edited\n").unwrap();
    refused(Host::run(&script), "bad-input").saying("my script.c").saying("edited");
}

#[test]
fn the_output_goes_through_a_link_and_never_over_source() {
    let (outside, folder) = project("outputs", "c");
    let build = |output: &str| Host::build("outputs").within(outside.path()).flags("-o").flags(output);
    build("deep/down/it.wasm").passes();
    let target = outside.path().join("deep/down/it.wasm");
    let link = outside.path().join("link.wasm");
    fs::write(&target, "old").unwrap();
    symlink(&target, &link).unwrap();
    build("link.wasm").passes();
    assert!(link.is_symlink() && fs::read(&target).unwrap().starts_with(b"\0asm"));

    let source = fs::read(folder.join("main.c")).unwrap();
    refused(build("outputs/main.c"), "usage").saying("would replace");
    assert_eq!(fs::read(folder.join("main.c")).unwrap(), source);
    refused(build("deep"), "usage").saying("is a folder");
    build("link.wasm/it.wasm").finish().exited(3, "error").of_kind("io").saying("link.wasm");
}

#[test]
fn new_takes_only_a_new_or_empty_folder() {
    let outside = written(&[("used/notes", "mine"), ("cloned/.git/HEAD", "")]);
    let new = |folder: &str| Host::command("new --lang rust").word(folder).within(outside.path());
    refused(new("used"), "usage").saying("used is not empty");
    refused(new("used/notes"), "usage").saying("not a folder");
    assert_eq!(names_in(&outside.path().join("used")), ["notes"]);
    refused(Host::command("new demo --lang go"), "usage").saying("python");

    let files = [".gitignore", "Cargo.lock", "Cargo.toml", "README.md", "src/lib.rs", "tests/workload.rs"];
    assert_eq!(new("cloned").passes().report["files"], json!(files));
    assert!(new("a/b c").passes().stderr.contains("rdt-host run './a/b c'"));
    assert!(new("ping-pong").passes().stderr.contains("rdt-host run ./ping-pong"));
}

#[test]
fn a_path_that_is_no_project_is_told_what_would_be() {
    let files = ["empty/notes.txt", "mixed/main.py", "mixed/main.c", "scripts/train.py", "lone.rs"];
    let outside = written(&files.map(|name| (name, "")));
    for command in ["build", "run", "explore"] {
        let given = |path: &str| Host::command(command).word(path).within(outside.path());
        refused(given("empty"), "usage").saying("main.py").saying("rdt-host new");
        refused(given("mixed"), "usage").saying("mixed/main.py or mixed/main.c");
        refused(given("scripts"), "usage").saying("scripts/train.py");
        refused(given("lone.rs"), "usage").saying("Cargo.toml");
        refused(given("absent.py"), "bad-input").saying("absent.py does not exist");
    }
    refused(Host::build(outside.path().join("empty/notes.txt")), "usage").saying(".py");
    let latin = outside.path().join(OsStr::from_bytes(b"caf\xe9.py"));
    fs::write(&latin, "").unwrap();
    refused(Host::run(&latin), "usage").saying("not UTF-8");
}

#[test]
fn build_and_doctor_name_the_way_to_a_missing_toolchain() {
    let machine = Bare::with(&[]);
    let report = machine.runs(Host::command("doctor")).passes().report;
    for (row, language) in LANGUAGES.into_iter().enumerate() {
        let way = ["rustup", "python3-pip", "nodejs.org", "python3-pip"][row];
        let (_outside, folder) = project("bare", language);
        refused(machine.runs(Host::build(&folder)), "toolchain").saying(way);
        let part = &report["toolchains"][row];
        assert_eq!((&part["name"], &part["available"]), (&json!(language), &json!(false)));
        assert!(part["detail"].as_str().unwrap().contains(way));
    }
    let report = Host::command("doctor").passes().report;
    assert_eq!(
        Value::from_iter((0..4).map(|row| report["toolchains"][row]["available"].clone())),
        json!([true, true, true, true])
    );
}

#[test]
fn build_and_doctor_say_when_glibc_is_too_old_for_javascript() {
    let with = |glibc: &str| {
        let node = format!(r#"case "$*" in --version) echo v22.1.0;; *glibcVersionRuntime) echo {glibc};; esac"#);
        Bare::with(&[("node", &node), ("npm", "echo 10.0.0")])
    };
    let row = |machine: &Bare| machine.runs(Host::command("doctor")).passes().report["toolchains"][2].take();
    let (old, cause) = (with("2.28"), "glibc 2.28 is too old for componentize-qjs, which needs 2.34");
    let part = row(&old);
    assert!(part["available"] == false && part["detail"].as_str().unwrap().contains(cause));
    let (_outside, folder) = project("old", "js");
    refused(old.runs(Host::build(&folder)), "toolchain").saying(cause);
    // The last is what Node.js prints on musl.
    for enough in ["2.34", "2.100", "undefined"] {
        assert_eq!(row(&with(enough))["available"], true);
    }
}

#[test]
fn a_rust_toolchain_that_will_not_do_is_told_apart_from_wrong_source() {
    let (_outside, folder) = project("unbuilt", "rust");
    let on = |programs: &[(&str, &str)]| {
        let machine = Bare::with(programs);
        refused(machine.runs(Host::run(&folder)), "toolchain")
    };
    on(&[("rustc", "echo 'rustc 1.80.1 (x)'")]).saying("rustup update");
    on(&[("rustc", "echo 'rustc 1.100.0-nightly (x)'")]).saying("rustup target add wasm32-wasip2");
    on(&[RUSTC]).saying("cargo is not installed");
    on(&[RUSTC, ("cargo", "echo 'error: failed to download `serde`' >&2; exit 101")]).saying("network").saying("serde");
    on(&[RUSTC, ("cargo", "kill -KILL $$")]).saying("SIGKILL");

    fs::remove_dir_all(folder.join(".rdt")).unwrap();
    fs::write(folder.join(".rdt"), "in the way").unwrap();
    refused(Host::run(&folder), "toolchain").saying("cannot write the SDK");
}

#[test]
fn a_fetch_that_fails_says_why_and_is_not_kept() {
    let pip = r#"case "$*" in *" install "*) echo 'ERROR: no index' >&2; exit 1;; esac; exec "$PYTHON" "$@""#;
    let machine = Bare::with(&[("python3", pip)]);
    let python = Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output().unwrap();
    let (_outside, folder) = project("offline", "python");
    let build = machine.runs(Host::build(&folder)).env("PYTHON", String::from_utf8(python.stdout).unwrap());
    let ended = refused(build, "toolchain").saying("cannot fetch componentize-py").saying("ERROR: no index");
    assert!(ended.stderr.contains("offline: fetching componentize-py"));
    assert!(names_in(&machine.0.path().join("rdt-host/toolchains")).iter().all(|name| name.ends_with(".lock")));
}

#[test]
fn a_signal_ends_the_tools_with_the_build_and_writes_nothing() {
    let (outside, folder) = project("interrupted", "rust");
    let cargo = r#"[ "$1" = rustc ] || exit; /bin/sleep 900 & echo $! >"$HOME/child"; wait"#;
    let machine = Bare::with(&[RUSTC, ("cargo", cargo)]);
    let running = machine.runs(Host::build(&folder)).within(outside.path()).start();
    let child = || fs::read_to_string(machine.0.path().join("child")).ok()?.strip_suffix('\n')?.parse().ok();
    eventually("the start of cargo", || child().is_some());
    let child = Process::living(child().and_then(Pid::from_raw).unwrap()).unwrap();

    kill_process(running.pid(), Signal::INT).unwrap();
    running.finish().exited(130, "interrupted");
    child.goes_away();
    assert_eq!(names_in(outside.path()), ["interrupted"]);
}
