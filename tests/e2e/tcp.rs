//! `tcp` between real processes: its ports, and peers that freeze or die with bytes on the way.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use rustix::process::{Pid, Signal};

use crate::host::{Device, Host, Running, eventually};
use crate::processes::Process;

const LISTENING: &str = "0A";

struct Socket {
    local: SocketAddr,
    listens: bool,
}

/// A process's own IPv4 TCP sockets.
fn sockets(pid: Pid) -> Vec<Socket> {
    let folder = format!("/proc/{}", pid.as_raw_nonzero());
    let descriptors = fs::read_dir(format!("{folder}/fd")).unwrap().flatten();
    let held: HashSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let table = fs::read_to_string(format!("{folder}/net/tcp")).unwrap();
    let rows = table.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()));
    let socket = |row: Vec<&str>| {
        let (ip, port) = row[1].split_once(':').unwrap();
        let ip = u32::from_str_radix(ip, 16).unwrap().to_ne_bytes();
        Socket { local: (ip, u16::from_str_radix(port, 16).unwrap()).into(), listens: row[3] == LISTENING }
    };
    rows.filter(|row| held.contains(std::path::Path::new(&format!("socket:[{}]", row[9])))).map(socket).collect()
}

/// Waits until two workers are connected, and gives the sender and the receiver.
fn connected(running: &mut Running) -> [Process; 2] {
    let mut workers = Vec::new();
    eventually("a connection", || {
        assert!(!running.has_ended());
        workers = Process::children_of(running.pid());
        workers.len() == 2 && workers.iter().all(|worker| sockets(worker.pid).iter().any(|socket| !socket.listens))
    });
    workers.sort_by_key(|worker| !sockets(worker.pid).iter().any(|socket| socket.listens));
    [workers[0], workers[1]]
}

fn ping_pong(device: Device, rounds: u64) -> Host {
    Host::run("ping-pong").on(device).arguments(&format!("--bytes 9M --rounds {rounds}"))
}

#[test]
fn a_run_that_does_not_use_tcp_opens_no_port() {
    let mut running = Host::guest("end-with pass").with_checkpoints().start();
    running.reach("busy");
    let workers = Process::children_of(running.pid());
    assert!(workers.iter().map(|worker| worker.pid).chain([running.pid()]).all(|pid| sockets(pid).is_empty()));
    running.release("busy");
    assert_eq!(running.finish().passed().report["transfers"]["completed"], 1);
}

#[test]
fn only_a_sender_listens_and_only_on_loopback_and_it_drops_strangers() {
    let mut running = Host::guest("end-with pass").flags("--transport tcp").with_checkpoints().start();
    running.reach("busy");
    let all = Process::children_of(running.pid()).into_iter().flat_map(|worker| sockets(worker.pid));
    let ports = Vec::from_iter(all.filter(|socket| socket.listens).map(|socket| socket.local));
    assert_eq!(Vec::from_iter(ports.iter().map(SocketAddr::ip)), [Ipv4Addr::LOCALHOST]);

    let mut stranger = TcpStream::connect(ports[0]).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    running.release("busy");
    assert_eq!(running.finish().passed().report["transfers"]["by_transport"]["tcp"]["completed"], 1);
}

#[test]
fn a_run_goes_on_after_either_end_is_frozen_and_resumed() {
    let digest = ping_pong(Device::Cpu, 60).passes().report["digest"].take();
    let mut running = ping_pong(Device::Cpu, 60).flags("--transport tcp").start();
    let workers = connected(&mut running);
    let mut freezes = 0;
    eventually("the end of the run", || {
        freezes += 1;
        workers[freezes % 2].stop();
        workers[freezes % 2].signal(Signal::CONT);
        running.has_ended()
    });
    assert!(freezes > 2);
    assert_eq!(running.finish().passed().report["digest"], digest);
}

#[test]
fn the_death_of_either_end_is_a_lost_peer() {
    for device in Device::BOTH {
        for victim in [0, 1] {
            let mut running = ping_pong(device, u64::MAX).flags("--transport tcp").start();
            let workers = connected(&mut running);
            workers[victim].signal(Signal::KILL);
            running.finish_without(&workers).exited(1, "failed").of_kind("peer-lost");
        }
    }
}

#[test]
fn tcp_and_the_example_give_the_digest_of_shared_memory() {
    let digest = ping_pong(Device::Cpu, 2).passes().report["digest"].take();
    for (transport, device) in [("tcp", Device::Cpu), ("tcp", Device::Cuda(1)), ("example", Device::Cpu)] {
        let report = ping_pong(device, 2).flags("--transport").flags(transport).passes().report;
        assert_eq!(report["digest"], digest);
        assert_eq!(report["transfers"]["by_transport"][transport]["completed"], 2);
    }
}
