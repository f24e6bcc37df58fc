//! A worker's threads do not grow with its peers.

use std::fs;

use crate::cluster::job::Job;
use crate::host::{Backend, Device, Host, Running, eventually};
use crate::processes::{Process, Resources};
use crate::scenarios::CONFORMING;

const FEW: usize = 2;
const MANY: usize = 20;
/// Pools of threads fill up to their bounds as more happens at once. That adds well under one thread for each peer.
const POOLED: usize = 10;
/// A connection of `tcp` or a socket of `host` each way, or the connections of UCX.
const DESCRIPTORS_PER_PEER: usize = 8;

/// The most that any one worker had.
#[derive(Debug)]
struct Most {
    threads: usize,
    descriptors: usize,
}

fn all_to_all(workers: usize, how: &str) -> Host {
    Host::guest(&format!("all-to-all {workers} {how}")).flags("--memory 16M").timeout("5m")
}

/// Threads are counted all through the exchange, since some do not last. Descriptors are counted after it.
fn watch(nodes: &mut [Running]) -> Most {
    let mut threads = 0;
    let mut workers = Vec::new();
    eventually("the end of the exchange", || {
        let is_over = nodes[0].has_ended() || nodes[0].stream("stderr").contains("checkpoint exchanged\n");
        workers = Vec::from_iter(nodes.iter().flat_map(|node| Process::children_of(node.pid())));
        for pid in workers.iter().map(|worker| worker.pid).chain(nodes.iter().map(Running::pid)) {
            let tasks = fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero()));
            threads = threads.max(tasks.into_iter().flatten().filter(|task| !is_watcher(task)).count());
        }
        is_over
    });
    nodes[0].reach("exchanged");
    let descriptors = workers.iter().map(|worker| Resources::of(worker.pid).descriptors).max().unwrap();
    nodes[0].release("exchanged");
    Most { threads, descriptors }
}

/// A node's own process has such a thread for each worker that it has started.
fn is_watcher(task: &std::io::Result<fs::DirEntry>) -> bool {
    task.as_ref().is_ok_and(|task| fs::read(task.path().join("comm")).is_ok_and(|name| name == b"watcher\n"))
}

fn does_not_grow(what: &str, most: impl Fn(usize) -> Most) {
    let few = most(FEW);
    let many = most(MANY);
    eprintln!("{what}: {few:?} with {FEW} workers, and {many:?} with {MANY}");
    assert!(many.threads <= few.threads + POOLED, "{what}");
    assert!(many.descriptors <= few.descriptors + DESCRIPTORS_PER_PEER * MANY, "{what}");
}

fn on_one_node(host: Host) -> Most {
    let mut running = [host.with_checkpoints().start()];
    let most = watch(&mut running);
    let [running] = running;
    running.finish().passed();
    most
}

#[test]
fn in_an_all_to_all_on_any_transport() {
    for &backend in CONFORMING.iter().filter(|backend| !matches!(backend, Backend::Simulated(_))) {
        // The stand-in's 380 communicators would take gigabytes.
        let how = if backend.transport() == "nccl" { "gather" } else { "" };
        does_not_grow(&format!("{backend:?}"), |workers| on_one_node(all_to_all(workers, how).at(backend)));
    }
}

#[test]
fn when_nixl_falls_back_to_sockets() {
    let host = |workers| all_to_all(workers, "").on(Device::Cpu).over("nixl").env("UCX_TLS", "tcp");
    does_not_grow("nixl's sockets", |workers| on_one_node(host(workers)));
}

#[test]
fn when_all_peers_write_to_it() {
    for device in Device::BOTH {
        does_not_grow(device.name(), |workers| on_one_node(all_to_all(workers, "writes").on(device)));
    }
}

#[test]
fn with_peers_on_another_node() {
    let tcp = Backend::Over(Device::Cpu, "tcp");
    for (backend, how) in [(tcp, ""), (tcp, "writes"), (Backend::Over(Device::Cuda(1), "nccl"), "gather")] {
        does_not_grow(&format!("{backend:?} {how}"), |workers| {
            let job = Job::on_loopback(2);
            let mut nodes = job.start(|rank| {
                let host = all_to_all(workers, how).at(backend);
                if rank == 0 { host.with_checkpoints() } else { host }
            });
            let most = watch(&mut nodes);
            job.finish(nodes).passed();
            most
        });
    }
}
