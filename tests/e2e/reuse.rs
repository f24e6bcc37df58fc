//! The actors of a search's runs take each other's places in a pool, and none can tell.

use std::fs;

use tempfile::TempDir;

use crate::artifacts::GUEST;
use crate::host::Host;

const FROM_A_POOL: &str = "starting actors from a pool";

/// A driver that traps unless all its state is as new, and then changes all of it: more than the pool keeps resident.
const OVERWRITES_ITS_STATE: &str = r#"(component
    (import "wasi:cli/exit@0.2.0" (instance $exit (export "exit" (func (param "status" (result))))))
    (import "rdt:host/actors@1.0.0" (instance $actors (export "call" (type (sub resource)))))
    (import "rdt:host/objects@1.0.0" (instance $objects (export "value" (type (sub resource)))))
    (import "rdt:host/errors@1.0.0" (instance $errors (export "error" (type (sub resource)))))
    (alias export $actors "call" (type $call))
    (alias export $objects "value" (type $value))
    (alias export $errors "error" (type $error))
    (core func $exit (canon lower (func $exit "exit")))
    (core module $driver
        (import "host" "exit" (func $exit (param i32)))
        (memory (export "memory") 2)
        (data (i32.const 8) "\2a")
        (table 1 funcref)
        (elem declare func $require)
        (func $require (param i32) (if (i32.eqz (local.get 0)) (then unreachable)))
        (func (export "run") (param i32) (result i32) (local $at i32)
            (call $require (i32.eq (i32.load (i32.const 8)) (i32.const 42)))
            (call $require (i32.eq (memory.grow (i32.const 98)) (i32.const 2)))
            (loop $pages
                (call $require (i32.eqz (i32.load (local.get $at))))
                (local.set $at (i32.add (local.get $at) (i32.const 4096)))
                (br_if $pages (i32.lt_u (local.get $at) (i32.const 6553600))))
            (memory.fill (i32.const 0) (i32.const 255) (i32.const 6553600))
            (call $require (i32.eq (table.grow (ref.null func) (i32.const 99999)) (i32.const 1)))
            (call $require (ref.is_null (table.get (i32.const 0))))
            (call $require (ref.is_null (table.get (i32.const 99999))))
            (table.fill (i32.const 0) (ref.func $require) (i32.const 100000))
            (call $exit (i32.const 0))
            unreachable))
    (core instance $driver (instantiate $driver (with "host" (instance (export "exit" (func $exit))))))
    (func $run (param "call" (own $call)) (result (result (own $value) (error (own $error))))
        (canon lift (core func $driver "run") (memory (core memory $driver "memory"))))
    (instance $guest (export "run" (func $run)))
    (export "rdt:host/guest@1.0.0" (instance $guest)))"#;

/// Whether a search of that driver, which must pass, used a pool.
fn uses_a_pool(prepare: impl FnOnce(Host) -> Host) -> bool {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("driver.wasm");
    fs::write(&path, wat::parse_str(OVERWRITES_ITS_STATE).unwrap()).unwrap();
    let ended = prepare(Host::explore(path).flags("--runs 20").env("RDT_LOG", "rdt_sandbox=info")).passes();
    assert_eq!(ended.report["runs"], 20);
    ended.stderr.contains(FROM_A_POOL)
}

#[test]
fn no_run_sees_what_an_earlier_one_left_in_its_memory_or_its_table() {
    assert!(uses_a_pool(|host| host));
}

#[test]
fn a_limited_address_space_is_left_to_the_actors() {
    let kibibytes = (std::thread::available_parallelism().unwrap().get() as u64 + 2) * (8 << 20);
    assert!(!uses_a_pool(|host| host.behind(&["sh", "-c", &format!(r#"ulimit -v {kibibytes}; exec "$0" "$@""#)])));
}

#[test]
fn a_guest_that_may_outgrow_a_slot_gets_none() {
    assert!(!uses_a_pool(|host| host.flags("--limit guest-memory-bytes=5G")));
}

/// The first run is done twice, and only its repeat starts from the pool.
#[test]
fn a_run_with_more_actors_than_slots_is_the_same_as_without_a_pool() {
    let host = Host::explore(&*GUEST).flags("--runs 2").arguments("grow actors 1000");
    let ended = host.env("RDT_LOG", "rdt_sandbox=info").passes();
    assert!(ended.stderr.contains(FROM_A_POOL));
    assert_eq!(ended.report["exploration"]["repeated"], 1);
}
