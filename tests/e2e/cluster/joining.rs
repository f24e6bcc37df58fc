//! What can be wrong as a job starts. Every node is told the cause.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Signal, kill_process};

use super::job::{Job, SECRET};
use crate::host::{BINARY, Device, Host, Running, eventually};

fn ping_pong() -> Host {
    Host::run("ping-pong").on(Device::Cpu).arguments("--rounds 3")
}

#[test]
fn nodes_start_in_any_order_and_meet_by_a_private_file_that_a_killed_job_left() {
    let job = Job::on_loopback(3);
    let killed = job.node(0, ping_pong()).start();
    eventually("the address file", || job.address_files().len() == 1);
    assert_eq!(job.address_files()[0].metadata().unwrap().permissions().mode() & 0o077, 0);
    job.node(0, ping_pong()).finish().exited(2, "error").saying("give each job a --job name");
    drop(killed);

    let [second, first, third] = [1, 0, 2].map(|rank| job.node(rank, ping_pong()).start());
    assert_eq!(job.finish(vec![first, second, third]).passed().report["nodes"], 3);
}

#[test]
fn a_node_that_never_comes_is_named() {
    let job = Job::on_loopback(4);
    let nodes = [(0, "5s"), (2, "50s")]
        .map(|(rank, limit)| job.node(rank, ping_pong().flags("--join-timeout").flags(limit)).start());
    job.finish(nodes.into()).exited(3, "error").saying("nodes 1, 3 of 4 did not come within 5s");

    let alone = job.node(1, ping_pong().flags("--join-timeout 300ms")).finish();
    assert!(alone.status.code() == Some(3) && alone.stderr.contains("node 0 was not found"));
}

#[test]
fn a_signal_ends_the_wait_and_leaves_no_file() {
    let job = Job::on_loopback(2);
    // The moments span the search for devices, and the start of the wait.
    for moment in (0..100).map(|step| Duration::from_micros(100 * step)) {
        let waiting = job.node(0, ping_pong()).start();
        eventually("the address file", || job.address_files().len() == 1);
        thread::sleep(moment);
        kill_process(waiting.pid(), Signal::TERM).unwrap();
        job.finish(vec![waiting]).exited(130, "interrupted");
    }
}

#[test]
fn another_build_or_other_timeouts_are_refused() {
    let job = Job::on_loopback(3);
    let other = job.home.path().join("rdt-host");
    // By another process, since a file that any of this one's children has inherited open cannot be run.
    let copy = r#"cp "$0" "$1" && echo >> "$1""#;
    assert!(std::process::Command::new("sh").args(["-c", copy, BINARY]).arg(&other).status().unwrap().success());
    let host = |rank| if rank == 1 { Host::of(&other).flags("run ping-pong") } else { ping_pong() };
    job.run(host).exited(3, "error").saying("has rdt-host 0.").saying("all nodes need the same");

    let host = |rank| ping_pong().flags(if rank == 2 { "--fence-timeout 31s" } else { "" });
    job.run(host).exited(3, "error").saying("has --fence-timeout 31s");
}

#[test]
fn plaintext_needs_the_consent_of_every_node() {
    let job = Job::on_loopback(2);
    for (only, theirs) in [(0, "off"), (1, "on")] {
        let ended = job.run(|rank| ping_pong().flags(if rank == only { "--plaintext" } else { "" }));
        ended.exited(3, "error").saying(&format!("has --plaintext {theirs}, and node 0"));
    }
    let report = job.run(|_| ping_pong().flags("--plaintext")).passed().report;
    assert_eq!(report["transfers"]["by_transport"]["tcp"]["completed"], 3);
    Host::run("ping-pong").flags("--sim --plaintext").finish().exited(2, "error").saying("no flag of a cluster");
}

#[test]
fn two_nodes_of_one_rank_are_refused() {
    let job = Job::on_loopback(3);
    let nodes = [0, 1, 1].map(|rank| job.node(rank, ping_pong()).start());
    job.finish(nodes.into()).exited(3, "error").saying("two nodes have one rank");
}

#[test]
fn what_one_node_lacks_is_the_error_of_all() {
    let job = Job::on_loopback(3);
    let host = |rank| Host::run("ping-pong").flags(if rank == 2 { "--device cuda" } else { "--device cpu" });
    job.run(host).exited(3, "error").saying("node 2 (").saying("device cuda is not available");
    job.run(|_| Host::run("no-such-workload")).exited(2, "error").saying("there is no bundled workload");
    job.run(|_| ping_pong().over("shm")).exited(2, "error").saying("does not lead from one node to another");
}

#[test]
fn an_input_that_differs_by_one_byte_or_one_file_is_refused() {
    let job = Job::on_loopback(2);
    let run = || {
        let folder = |rank| job.home.path().join(format!("copy-{rank}"));
        job.run(|rank| Host::guest("print").on(Device::Cpu).input("data", &folder(rank)))
    };
    let mut bytes = vec![7; 3 << 20];
    job.file("copy-0/inner/weights", &bytes);
    run().exited(2, "error").saying("node 1 (").saying("no such file or folder");
    job.file("copy-1/.cache/record", "a download tool's own");
    run().exited(2, "error").saying("weights is missing on node 1");
    job.file("copy-1/inner/weights", &bytes[1..]);
    run().exited(2, "error").saying("has 3145728 bytes on node 0, and 3145727 on node 1");
    job.file("copy-1/inner/weights", &bytes);
    run().passed();
    bytes[2_000_001] = 8;
    job.file("copy-1/inner/weights", &bytes);
    run().exited(2, "error").saying("--input data differs between nodes").saying("has other bytes on node 1");
}

#[test]
fn a_long_comparison_of_inputs_gives_way_to_a_signal_on_any_node_and_to_the_timeout() {
    let job = Job::on_loopback(2);
    let copies = [0, 1].map(|rank| job.file(&format!("copy-{rank}"), ""));
    for copy in &copies {
        fs::File::create(copy).unwrap().set_len(1 << 40).unwrap();
    }
    let host = |rank: usize| Host::guest("print").on(Device::Cpu).input("data", &copies[rank]);
    for rank in [0, 1] {
        let nodes = job.start(host);
        eventually("the comparison", || bytes_read(&nodes[rank]) > 1 << 29);
        kill_process(nodes[rank].pid(), Signal::TERM).unwrap();
        job.finish(nodes).exited(130, "interrupted");
    }
    job.run(|rank| host(rank).timeout("5s")).exited(3, "error").saying("compare their inputs within --timeout 5s");
}

fn bytes_read(node: &Running) -> u64 {
    let counts = fs::read_to_string(format!("/proc/{}/io", node.pid().as_raw_pid())).unwrap();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[test]
fn the_shards_beside_an_index_are_compared_too() {
    let job = Job::on_loopback(2);
    let indices = [0, 1].map(|rank| {
        job.file(&format!("{rank}/part.safetensors"), [rank; 9]);
        job.file(&format!("{rank}/model.safetensors.index.json"), r#"{"weight_map": {"w": "part.safetensors"}}"#)
    });
    let ended = job.run(|rank| Host::run("weight-sync").on(Device::Cpu).input("model", &indices[rank]));
    ended.exited(2, "error").saying("part.safetensors has other bytes");
}

#[test]
fn flags_that_make_no_job_are_refused_at_once() {
    let job = Job::on_loopback(2);
    let short = job.private_file("short", "hunter2\n");
    fs::OpenOptions::new().append(true).open(&short).unwrap().write_all(&[b' '; 40]).unwrap();
    let short = short.display().to_string();
    let sound = job.private_file("sound", SECRET).display().to_string();
    for (flags, cause) in [
        ("--nodes 2".into(), "--nodes needs --rank"),
        ("--rank 1".into(), "give --nodes"),
        ("--nodes 2 --rank 2".into(), "rank 2 is not among 2"),
        ("--nodes 2 --rank 0 --interface none9".into(), "has no --interface \"none9\""),
        ("--nodes 2 --rank 0 --coordinator 127.0.0.1:1".into(), "--secret-file"),
        (format!("--nodes 2 --rank 0 --coordinator 127.0.0.1 --secret-file {sound}"), "is not a host and a port"),
        (format!("--nodes 2 --rank 0 --coordinator 127.0.0.1:1 --secret-file {short}"), "needs 16 bytes or more"),
        ("--nodes 2 --rank 0 --coordinator 127.0.0.1:1 --secret-file /dev/zero".into(), "at most 4096 bytes"),
    ] {
        ping_pong().env("HOME", job.home.path()).flags(&flags).finish().exited(2, "error").saying(cause);
    }
}
