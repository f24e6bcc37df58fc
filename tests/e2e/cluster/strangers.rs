//! Callers that are not of the job get nowhere, and harm nothing.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Pid;

use super::job::{Job, SECRET};
use super::network::Network;
use crate::host::{Device, Host, eventually};
use crate::processes::{Process, listening};

/// Calls each `HOST:PORT` three times: with garbage, with half a handshake, and with nothing. Says when it has, and
/// then waits for each to be dropped with no answer but a refusal.
const STRANGER: &str = "
import random, socket, sys
callers = []
for host, port in (word.rsplit(':', 1) for word in sys.argv[1:]):
    for words in (random.Random(1).randbytes(4000), b'GET / HTTP/1.1', b''):
        callers.append(socket.create_connection((host, int(port)), timeout=60))
        callers[-1].sendall(words)
print(flush=True)
for caller in callers:
    try:
        assert not any(caller.makefile('rb').read())
    except ConnectionResetError:
        pass
";

fn with_workers(node: Pid) -> Vec<(String, u16)> {
    Process::children_of(node).iter().map(|worker| worker.pid).chain([node]).flat_map(listening).collect()
}

fn send_garbage(network: &Network, from: usize, addresses: &[String]) -> std::process::Child {
    let mut python = network.command(from, "python3");
    let mut stranger = python.args(["-c", STRANGER]).args(addresses).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(stranger.stdout.as_mut().unwrap()).lines().next().is_some());
    stranger
}

#[test]
fn a_run_on_one_machine_listens_on_loopback_alone() {
    let job = Job::on_loopback(2);
    let host = || Host::guest("between-two-nodes").on(Device::Cpu).over("tcp").env("HOME", job.home.path());
    let local_rank = |rank: u32| {
        let host = host().env("WORLD_SIZE", "2").env("LOCAL_WORLD_SIZE", "2").env("RANK", rank.to_string());
        let host = host.env("TORCHELASTIC_RUN_ID", "none");
        if rank == 0 { host.with_checkpoints() } else { host.without_json() }.start()
    };
    for (mut nodes, ports) in [(vec![host().with_checkpoints().start()], 2), (vec![local_rank(0), local_rank(1)], 4)] {
        nodes[0].reach("linked");
        let addresses = Vec::from_iter(nodes.iter().flat_map(|node| with_workers(node.pid())).map(|it| it.0));
        assert_eq!(addresses, vec!["0100007F"; ports]);
        nodes[0].release("linked");
        for node in nodes {
            assert!(node.finish().status.success());
        }
    }
}

mod needs_namespaces {
    use super::*;

    #[test]
    fn garbage_and_silence_at_every_port_change_nothing() {
        let job = Job::in_namespaces(2);
        let host = || Host::guest("between-two-nodes").on(Device::Cpu);
        let mut first = job.node_with_secret(0, SECRET, host().with_checkpoints()).start();
        eventually("the port of node 0", || !listening(first.pid()).is_empty());
        let early = send_garbage(job.network(), 2, &[format!("{}:29600", Network::address(0))]);
        // As an editor on Windows saves it.
        let second = job.node_with_secret(1, &format!("\u{feff}{SECRET}\r\n"), host()).start();
        first.reach("linked");

        let ports = |(rank, node)| {
            with_workers(node).into_iter().map(move |(_, port)| format!("{}:{port}", Network::address(rank)))
        };
        let addresses = Vec::from_iter([first.pid(), second.pid()].into_iter().enumerate().flat_map(ports));
        assert_eq!(addresses.len(), 4, "each node has one port, and so has each worker");
        for mut stranger in [early, send_garbage(job.network(), 2, &addresses)] {
            assert!(stranger.wait().unwrap().success());
        }
        first.release("linked");
        let ended = job.finish(vec![first, second]).passed();
        assert_eq!((&ended.report["transfers"]["failed"], ended.each("warnings", "kind").len()), (&0.into(), 0));
    }

    #[test]
    fn a_node_with_another_secret_is_told_so_and_the_right_one_can_still_come() {
        let job = Job::in_namespaces(2);
        let host = || Host::run("ping-pong").on(Device::Cpu).arguments("--rounds 3");
        let impostor = || {
            let ended = job.node_with_secret(1, &SECRET.replace('0', "1"), host()).finish();
            assert!(ended.status.code() == Some(3) && ended.stderr.contains("has another secret"));
        };
        let first = job.node_with_secret(0, SECRET, host()).start();
        impostor();
        job.finish(vec![first, job.node_with_secret(1, SECRET, host()).start()]).passed();

        let first = job.node_with_secret(0, SECRET, host().flags("--join-timeout 5s")).start();
        impostor();
        first.finish().exited(3, "error").saying("turned away because it had another secret");
    }
}
