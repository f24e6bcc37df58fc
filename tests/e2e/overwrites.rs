//! No command replaces a file that it uses, mixes its files with an earlier run's, or loses an earlier file early.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Signal, kill_process};
use safetensors::Dtype;
use tempfile::TempDir;

use crate::artifacts::bundled;
use crate::confinement::{hostile, names_in};
use crate::host::{Device, Host};
use crate::model::{INDEX, Model};
use crate::projects::written;

/// The working folder of some commands.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        Self(written(files))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, workload: impl AsRef<Path>, flags: &str) -> Host {
        Host::run(workload.as_ref()).on(Device::Cpu).flags(flags).within(self.0.path())
    }

    fn sync(&self, flags: &str) -> Host {
        self.run("weight-sync", flags).arguments("--size 64K --rounds 1")
    }

    /// Each path below it, with a file's bytes.
    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let mut found = BTreeMap::new();
        let mut waiting = vec![self.path("")];
        while let Some(path) = waiting.pop() {
            if path.is_dir() && !path.is_symlink() {
                waiting.extend(names_in(&path).iter().filter(|name| *name != ".rdt").map(|name| path.join(name)));
            }
            found.insert(path.clone(), fs::read(path).ok());
        }
        found
    }

    /// Requires a refusal before any worker has started, and that nothing has changed.
    #[track_caller]
    fn refuses(&self, host: Host, cause: &str) {
        let before = self.contents();
        let ended = host.finish().exited(2, "error").saying(cause);
        assert_eq!(ended.report["workers"].as_u64().unwrap_or(0), 0);
        assert!(self.contents() == before);
    }

    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777
    }
}

fn model() -> Model {
    Model::of(["a", "b", "c"].map(|name| (name, Dtype::F32, &[4, 4][..])))
}

#[test]
fn an_output_that_overlaps_an_input_is_refused_by_any_path() {
    let folder = Folder::with(&[("out/notes", ""), ("snapshot/notes", ""), ("holder/notes", ""), ("split/notes", "")]);
    fs::write(folder.path("out/rollout-0.safetensors"), model().to_bytes()).unwrap();
    let [shard, ..] = model().write_shards(&folder.path("split"));
    fs::hard_link(folder.path("out/rollout-0.safetensors"), folder.path("hard")).unwrap();
    for (link, target) in [
        ("soft", "out/rollout-0.safetensors"),
        ("alias", "out"),
        ("snapshot/model.safetensors", "../out/rollout-0.safetensors"),
        ("holder/rollout-0.safetensors", "../hard"),
    ] {
        symlink(target, folder.path(link)).unwrap();
    }
    let index = format!("split/{INDEX}");
    let shard = format!("split/{shard}");
    for (input, output, cause) in [
        ("out", "out", "would overwrite --input model=out"),
        ("out", "alias/", "would overwrite"),
        ("out", "new/../out", "would overwrite"),
        ("hard", "soft", "would overwrite"),
        ("out/rollout-0.safetensors", "out", "holds --input"),
        ("soft", "alias", "holds --input"),
        ("holder/rollout-0.safetensors", "holder", "holds --input"),
        ("split", ".", "holds --input"),
        ("alias", "out/new/deeper", "is inside --input"),
        ("snapshot", "out", "could overwrite snapshot/model.safetensors"),
        (&index, &shard, "which is part of --input"),
    ] {
        for backend in ["--device cpu", "--sim"] {
            let flags = format!("{backend} --input model={input} --output shards={output}");
            folder.refuses(Host::run("weight-sync").flags(&flags).within(folder.0.path()), cause);
        }
    }
    folder.sync("--input model=out/rollout-0.safetensors --output shards=out-2").passes();
}

#[test]
fn two_outputs_at_one_place_are_refused() {
    let folder = Folder::with(&[]);
    symlink("new", folder.path("dangling")).unwrap();
    let write = |flags: &str| hostile("reach output file").flags(flags).within(folder.0.path());
    for other in ["new", "./new/", "new/inner", "dangling"] {
        folder.refuses(write(&format!("--output data=new --output other={other}")), "overlaps --output");
    }
    for flag in ["--record", "--trace", "--report"] {
        folder.refuses(write(&format!("--output data=new {flag} dangling")), "would overwrite");
        folder.refuses(write(&format!("--output data=new/inner {flag} new")), "would overwrite");
    }
}

#[test]
fn shards_of_an_earlier_run_are_replaced_all_together_or_not_at_all() {
    let folder = Folder::with(&[("out/notes-1.txt", "mine")]);
    let sync = |arguments| folder.sync("--output shards=out --record out/run.rdt").arguments(arguments);
    for arguments in ["--rollouts 2", "--rollouts 4", "--rollouts 4", "--rollouts=4 --split rows"] {
        sync(arguments).passes();
    }
    folder.refuses(sync("--rollouts 2"), "leave rollout-2.safetensors, rollout-3.safetensors of an earlier run");
    folder.refuses(sync("--rollouts=1"), "leave rollout-1.safetensors, rollout-2.safetensors, rollout-3");
    folder.refuses(sync(""), "leave rollout-3.safetensors of");
    fs::remove_file(folder.path("out/rollout-3.safetensors")).unwrap();
    sync("").passes();
    assert_eq!(names_in(&folder.path("out")).len(), 5);
}

#[test]
fn any_workload_that_would_mix_its_shards_with_older_ones_fails_and_loses_neither() {
    let folder = Folder::with(&[]);
    let component = bundled("weight-sync");
    let sync =
        |rollouts| folder.run(&component, "--output shards=out").arguments("--size 64K --rollouts").argument(rollouts);
    sync("3").arguments("--split rows").passes();
    let before = folder.contents();
    let ended = sync("2").finish().exited(2, "error").saying("leave rollout-2.safetensors of an earlier run");
    let after = folder.contents();
    assert!(before.iter().all(|(path, bytes)| after[path] == *bytes));
    let kept = ended.message().rsplit_once(" is in ").unwrap().1;
    assert_eq!(names_in(kept.as_ref()), ["rollout-0.safetensors", "rollout-1.safetensors"]);
}

#[test]
fn a_run_may_add_to_a_series_of_files() {
    let folder = Folder::with(&[]);
    for name in ["step-9", "step-10", "step-10"] {
        hostile("reach output").argument(name).output("data", &folder.path("out")).passes();
    }
    assert_eq!(names_in(&folder.path("out")), ["step-10", "step-9"]);
}

#[test]
fn shards_that_could_not_be_placed_are_refused_before_the_rounds() {
    let folder = Folder::with(&[("file", "mine"), ("blocked/rollout-2.safetensors/notes", ""), ("out/notes", "")]);
    folder.refuses(folder.sync("--output shards=file"), "this is a file");
    folder.refuses(folder.sync("--output shards=blocked"), "this is a folder");
    folder.refuses(folder.sync("--output shards=out --trace out/rollout-1.safetensors"), "would overwrite");
}

#[test]
fn no_flag_replaces_the_source_of_the_workload() {
    let main = r#"#include <rdt.h>
        #include "empty.h"
        int main(int, char **argv) {
            rdt_output output;
            rdt_output_file file;
            RDT_TRY(rdt_output_open(&output, "out"));
            RDT_TRY(rdt_output_create(&file, output, argv[1]));
            return rdt_output_file_finish(file);
        }"#;
    let folder = Folder::with(&[("demo/main.c", main), ("demo/empty.h", "")]);
    symlink("demo/main.c", folder.path("link.wasm")).unwrap();
    let command = |words: &str| Host::command(words).within(folder.0.path());
    for flags in ["--output out=demo/main.c", "--output out=demo/empty.h", "--record demo/empty.h"] {
        folder.refuses(folder.run("demo", flags), "would overwrite");
    }
    folder.refuses(command("explore demo --corpus demo/empty.h"), "would overwrite");
    folder.refuses(command("build demo -o demo/empty.h"), "would replace");
    folder.refuses(command("build demo -o link.wasm"), "would replace");
    command("build demo").passes();
    folder.refuses(folder.run("demo.wasm", "--output out=./demo.wasm"), "would overwrite");

    folder.run("demo", "--output out=.").argument("demo/result").passes();
    folder.run("demo", "--output out=.").argument("demo/main.c").finish().exited(2, "error").saying("would overwrite");
    assert_eq!(fs::read_to_string(folder.path("demo/main.c")).unwrap(), main);
}

#[test]
fn a_private_file_stays_private_and_a_new_recording_is() {
    let folder = Folder::with(&[("out/rollout-0.safetensors", "old")]);
    fs::set_permissions(folder.path("out/rollout-0.safetensors"), Permissions::from_mode(0o600)).unwrap();
    let sync =
        || folder.sync("--output shards=out --record run.rdt").behind(&["sh", "-c", r#"umask 022; exec "$0" "$@""#]);
    sync().passes();
    let modes = ["out/rollout-0.safetensors", "out/rollout-1.safetensors", "run.rdt"].map(|name| folder.mode(name));
    assert_eq!(modes, [0o600, 0o644, 0o600]);
    fs::set_permissions(folder.path("run.rdt"), Permissions::from_mode(0o664)).unwrap();
    sync().passes();
    assert_eq!(folder.mode("run.rdt"), 0o664);
}

/// Runs its arguments with every `O_TMPFILE` refused, as NFS refuses it.
const LIKE_NFS: &str = r#"
    #include <errno.h>
    #include <fcntl.h>
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <stddef.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    static int refuse(unsigned call, unsigned flags_at) {
        sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, unsigned(offsetof(seccomp_data, args) + 8 * flags_at)),
            BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        sock_fprog filter = {6, steps};
        return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    }

    int main(int, char **words) {
    #ifdef SYS_open
        if (refuse(SYS_open, 1)) return 99;
    #endif
        if (refuse(SYS_openat, 2) || open(".", O_TMPFILE | O_WRONLY, 0600) != -1) return 99;
        return execvp(words[1], words + 1);
    }"#;

#[test]
fn without_unnamed_files_an_earlier_recording_or_timeline_stays_until_it_is_replaced() {
    let tools = written(&[("nfs.cc", LIKE_NFS)]);
    assert!(Command::new("g++").args(["nfs.cc", "-o", "nfs"]).current_dir(tools.path()).status().unwrap().success());
    let folder = Folder::with(&[]);
    let on_nfs = |host: Host| host.within(folder.0.path()).behind(&[tools.path().join("nfs")]);
    let keeping = |words| on_nfs(Host::guest(words).on(Device::Cpu).flags("--record run.rdt --trace run.json"));
    keeping("report").passes();
    let before = folder.contents();

    // No room for the start of the new recording.
    let limited = ["sh", "-c", r#"trap '' XFSZ; ulimit -f 8; exec "$0" "$@""#];
    let simulated = on_nfs(Host::run("ping-pong").flags("--sim --record run.rdt --trace run.json"));
    Host::run("ping-pong").flags("--sim").arguments("--rounds 1").passes();
    simulated.behind(&limited).finish().exited(3, "error").saying("cannot write run.rdt");
    assert!(folder.contents() == before);

    let mut running = keeping("stuck").start();
    running.reach("stuck");
    kill_process(running.pid(), Signal::KILL).unwrap();
    running.finish();
    assert!(folder.contents()[&folder.path("run.json")] == before[&folder.path("run.json")]);
    assert_eq!(names_in(&folder.path("")), ["run.json", "run.rdt"]);

    on_nfs(Host::command("replay run.rdt --trace run.json")).finish().of_kind("partial-recording");
    let timeline = fs::read(folder.path("run.json")).unwrap();
    serde_json::from_slice::<serde_json::Value>(&timeline).unwrap();
    assert!(Some(timeline) != before[&folder.path("run.json")]);
}
