//! Machine code is cached, and a library that components share is compiled once.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::host::Host;

/// A workload that recurses `depth` times in a large library, and then traps in a way that shows that it got there.
fn linked(folder: &Path, depth: u32) -> PathBuf {
    let padding = "(func (drop (i64.const 0x7fffffffffffffff)))".repeat(12_000);
    let component = format!(
        r#"(component
            (import "rdt:host/actors@1.0.0" (instance $actors (export "call" (type (sub resource)))))
            (import "rdt:host/objects@1.0.0" (instance $objects (export "value" (type (sub resource)))))
            (import "rdt:host/errors@1.0.0" (instance $errors (export "error" (type (sub resource)))))
            (alias export $actors "call" (type $call))
            (alias export $objects "value" (type $value))
            (alias export $errors "error" (type $error))
            (core module $data
                (memory (export "memory") 1)
                (global (export "depth") i32 (i32.const {depth})))
            (core module $library
                (import "data" "memory" (memory 1))
                (import "data" "depth" (global $depth i32))
                (func $descend (param i32) (result i32)
                    (if (result i32) (local.get 0)
                        (then (i32.add (call $descend (i32.sub (local.get 0) (i32.const 1))) (i32.load (i32.const 0))))
                        (else (i32.div_u (global.get $depth) (i32.load (i32.const 0))))))
                (func (export "run") (param i32) (result i32) (call $descend (global.get $depth)))
                {padding})
            (core instance $data (instantiate $data))
            (core instance $library (instantiate $library (with "data" (instance $data))))
            (func $run (param "call" (own $call)) (result (result (own $value) (error (own $error))))
                (canon lift (core func $library "run") (memory (core memory $data "memory"))))
            (instance $guest (export "run" (func $run)))
            (export "rdt:host/guest@1.0.0" (instance $guest)))"#
    );
    let path = folder.join(format!("{depth}.wasm"));
    fs::write(&path, wat::parse_str(component).unwrap()).unwrap();
    path
}

/// How many parts of the workload had to be compiled.
fn compiles(cache: &Path, workload: &Path) -> usize {
    let host = Host::run(workload).env("XDG_CACHE_HOME", cache).env("RDT_LOG", "rdt_sandbox=info");
    let ended = host.finish().exited(1, "failed").saying("divide by zero").saying("descend");
    ended.stderr.matches("compiling bytes=").count()
}

#[test]
fn a_changed_component_reuses_the_code_of_its_library() {
    let folder = TempDir::new().unwrap();
    let first = linked(folder.path(), 1);
    let edited = linked(folder.path(), 2);
    assert_eq!([&first, &first, &edited, &edited].map(|workload| compiles(folder.path(), workload)), [2, 0, 1, 0]);
}

#[test]
fn machine_code_that_others_could_have_written_is_not_run() {
    for open in ["cache/rdt-host/compiled/FILES", "cache/rdt-host/compiled", "cache/rdt-host", "cache"] {
        let folder = TempDir::new().unwrap();
        let spare = TempDir::new().unwrap();
        let workload = linked(folder.path(), 1);
        let run = || {
            let host =
                Host::run(&workload).env("XDG_CACHE_HOME", folder.path().join("cache")).env("TMPDIR", spare.path());
            let host = host.env("RDT_LOG", "rdt_sandbox=info").behind(&["sh", "-c", r#"umask 0; exec "$0" "$@""#]);
            let stderr = host.finish().exited(1, "failed").saying("divide by zero").stderr;
            (stderr.matches("compiling bytes=").count(), stderr.matches("other users can change").count())
        };
        assert_eq!([run(), run()], [(2, 0), (0, 0)]);
        let path = folder.path().join(open);
        let paths = match open.strip_suffix("FILES") {
            Some(_) => fs::read_dir(path.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path()).collect(),
            None => vec![path],
        };
        for path in &paths {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        let warnings = usize::from(!open.ends_with("FILES"));
        assert_eq!([run(), run()], [(2, warnings), (0, warnings)], "{open}");
    }
}

#[test]
fn a_guest_has_the_stack_of_a_native_thread_and_a_trap_beyond_it() {
    let folder = TempDir::new().unwrap();
    for (depth, trap) in [(100_000, "divide by zero"), (10_000_000, "call stack exhausted")] {
        Host::run(linked(folder.path(), depth)).finish().exited(1, "failed").of_kind("trap").saying(trap);
    }
}

#[test]
fn the_stack_can_be_raised() {
    let folder = TempDir::new().unwrap();
    let run = Host::run(linked(folder.path(), 3_000_000)).flags("--limit guest-stack-bytes=256M");
    run.finish().exited(1, "failed").saying("divide by zero");
}

#[test]
fn a_component_that_is_too_large_or_compiles_too_long_is_refused() {
    let folder = TempDir::new().unwrap();
    let refused = |path: &Path, limit: &str| {
        let run = Host::run(path).flags("--limit").flags(limit).env("XDG_CACHE_HOME", folder.path());
        run.finish().exited(2, "error").saying(&format!("(--limit {})", limit.split('=').next().unwrap()));
    };
    refused(&linked(folder.path(), 1), "component-bytes=10K");
    let body = "(local.set 0 (i32.mul (i32.load (local.get 0)) (local.get 0)))".repeat(500);
    let functions = format!("(func (param i32) {body})").repeat(1000);
    let slow = folder.path().join("slow.wasm");
    let modules = wat::parse_str(format!("(component (core module (memory 1) {functions}))")).unwrap();
    // After the header, a component's sections can be repeated.
    fs::write(&slow, [&modules[..8], &modules[8..].repeat(8)].concat()).unwrap();
    refused(&slow, "compile-seconds=1");
}

#[test]
fn a_run_needs_no_cache() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Host::run("ping-pong").arguments("--rounds 1").env("XDG_CACHE_HOME", file.path()).passes();
}
