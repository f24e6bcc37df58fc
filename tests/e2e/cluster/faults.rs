//! A node dies or is cut off in mid-run: its transfers fail by name, the others go on, and nothing is left.

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use super::job::Job;
use super::network::Network;
use crate::host::{Device, Ended, Host, Running};
use crate::processes::{Process, listening};

/// Three nodes with one worker each, at the checkpoint `polling`.
struct Polling {
    nodes: Vec<Running>,
    workers: Vec<Process>,
}

impl Polling {
    fn start(job: &Job, host: impl Fn() -> Host) -> Self {
        let mut nodes = job.start(|rank| if rank == 0 { host().with_checkpoints() } else { host() });
        nodes[0].reach("polling");
        let workers = Vec::from_iter(nodes.iter().flat_map(|node| Process::children_of(node.pid())));
        assert_eq!(workers.len(), 3);
        Self { nodes, workers }
    }

    fn until_a_transfer_fails(&mut self) {
        self.nodes[0].release("polling");
        self.nodes[0].reach("failed");
    }

    /// Returns the ends of node 0 and of node 2.
    fn finish_without_node_2(mut self, job: &Job) -> (Ended, Ended) {
        self.nodes[0].release("failed");
        let last = self.nodes.pop().unwrap().finish();
        let first = job.finish(self.nodes);
        self.workers.iter().for_each(Process::goes_away);
        (first, last)
    }
}

fn outlive(timeouts: &str) -> Host {
    Host::guest("outlive-a-node").on(Device::Cpu).flags(timeouts)
}

#[track_caller]
fn mentions(text: &Value, part: &str) {
    assert!(text.as_str().unwrap().contains(part), "{text} does not mention {part:?}");
}

#[test]
fn a_killed_node_fails_its_transfers_and_takes_its_workers_along() {
    let job = Job::in_namespaces_if_possible(3);
    let mut run = Polling::start(&job, || outlive(""));
    kill_process(run.nodes[2].pid(), Signal::KILL).unwrap();
    run.until_a_transfer_fails();
    let results = run.finish_without_node_2(&job).0.passed().report["results"].take();
    assert_eq!(results["first"][0], "peer-lost");
    mentions(&results["first"][1], "worker 2 was lost");
    mentions(&results["loss"], "worker 2 was lost: node 2 (");
}

#[test]
fn the_target_of_a_writer_on_a_lost_node_stays_withheld_and_the_result_says_so() {
    let job = Job::on_loopback(3);
    let host = || Host::guest("outlive-a-node frozen").on(Device::Cuda(1)).over("nccl");
    let mut run = Polling::start(&job, || host().flags("--stall-timeout 2s --fence-timeout 50s"));
    run.until_a_transfer_fails();
    kill_process(run.nodes[2].pid(), Signal::KILL).unwrap();
    let (ended, _) = run.finish_without_node_2(&job);
    let status = &ended.report["status"];
    let memory = &ended.report["memory"];
    assert_eq!(
        (status, &memory["withheld_bytes"], &memory["leaked_bytes"]),
        (&"passed".into(), &(4 << 20).into(), &0.into())
    );
    assert!(ended.each("warnings", "kind").contains(&"withheld-memory"));
}

#[test]
fn the_death_of_node_0_ends_every_node() {
    let job = Job::on_loopback(3);
    let run = Polling::start(&job, || outlive(""));
    kill_process(run.nodes[0].pid(), Signal::KILL).unwrap();
    for ended in Vec::from_iter(run.nodes.into_iter().map(Running::finish)).split_off(1) {
        assert!(ended.status.code() == Some(3) && ended.stderr.contains("node 0 has ended"));
    }
    run.workers.iter().for_each(Process::goes_away);
}

#[test]
fn sigterm_to_any_node_or_to_every_process_ends_the_job_in_order() {
    for (ranks, workers_too) in [(0..1, false), (2..3, false), (0..3, true)] {
        let job = Job::on_loopback(3);
        let run = Polling::start(&job, || outlive(""));
        if workers_too {
            for worker in &run.workers {
                worker.signal(Signal::TERM);
            }
        }
        for node in &run.nodes[ranks] {
            kill_process(node.pid(), Signal::TERM).unwrap();
        }
        let ended = job.finish(run.nodes).exited(130, "interrupted");
        assert_eq!(ended.each("warnings", "kind"), [""; 0]);
        assert!(run.workers.iter().all(Process::is_gone));
    }
}

#[test]
fn a_node_with_too_few_descriptors_for_its_peers_ends_the_run_and_says_so() {
    for short in [0, 1] {
        let job = Job::on_loopback(2);
        let nodes = job.start(|rank| {
            // How many connections are open at once depends on the schedule, so there are far more pairs than descriptors.
            let host = Host::guest("all-to-all 16").on(Device::Cpu).flags("--memory 16M");
            if rank == short { host.behind(&["prlimit", "--nofile=40"]) } else { host }
        });
        job.finish(nodes).exited(3, "error").of_kind("device").saying("ulimit -n");
    }
}

mod needs_namespaces {
    use super::*;

    #[test]
    fn a_partition_that_heals_stalls_transfers_and_loses_nothing() {
        let job = Job::in_namespaces(3);
        let mut run = Polling::start(&job, || outlive("--stall-timeout 2s --fence-timeout 50s"));
        job.network().cut(2, &[0, 1]);
        run.until_a_transfer_fails();
        job.network().heal(2);
        run.nodes[0].release("failed");
        let results = job.finish(run.nodes).passed().report["results"].take();
        assert_eq!((&results["first"][0], &results["loss"]), (&"stalled".into(), &Value::Null));
        mentions(&results["first"][1], "worker 2 has been silent");
        assert!(run.workers.iter().all(Process::is_gone));
    }

    #[test]
    fn a_node_that_stays_cut_off_is_lost_and_ends_its_own_workers() {
        let job = Job::in_namespaces(3);
        let mut run = Polling::start(&job, || outlive("--stall-timeout 2s --fence-timeout 6s"));
        job.network().cut(2, &[0, 1]);
        run.until_a_transfer_fails();
        let (first, last) = run.finish_without_node_2(&job);
        mentions(&first.passed().report["results"]["loss"], "node 2 (host-2) was silent past --fence-timeout 6s");
        assert_eq!(last.status.code(), Some(3));
        assert!(last.stderr.contains("node 0 was silent"));
    }

    #[test]
    fn of_two_nodes_that_reach_only_node_0_one_is_evicted() {
        one_is_evicted(|network| network.cut(2, &[1]));
    }

    #[test]
    fn of_two_nodes_between_which_only_small_packets_pass_one_is_evicted() {
        one_is_evicted(|network| network.narrow(1, 2));
    }

    fn one_is_evicted(fault: fn(&Network)) {
        let job = Job::in_namespaces(3);
        let mut run = Polling::start(&job, || outlive("--stall-timeout 2s --fence-timeout 6s"));
        fault(job.network());
        run.until_a_transfer_fails();
        let (first, last) = run.finish_without_node_2(&job);
        let cause = "node 2 (host-2) and node 1 cannot reach each other";
        mentions(&first.passed().report["results"]["loss"], cause);
        assert!(last.status.code() == Some(3) && last.stderr.contains(cause));
    }

    #[test]
    fn a_tcp_connection_that_is_dropped_alone_fails_its_transfer_and_the_next_gets_a_new_one() {
        let job = Job::in_namespaces(3);
        let mut run = Polling::start(&job, || outlive("--fence-timeout 6s"));
        let network = job.network();
        let receiver = run.workers[1].pid;
        let ports = listening(receiver);
        let made =
            network.connections(1, receiver, 2).into_iter().filter(|[own, _]| ports.iter().all(|it| it.1 != *own));
        network.forget(1, made);
        run.until_a_transfer_fails();
        run.nodes[0].release("failed");
        let results = job.finish(run.nodes).passed().report["results"].take();
        assert_eq!((&results["first"][0], &results["loss"]), (&"device".into(), &Value::Null));
        mentions(&results["first"][1], "the connection to worker 2 failed: Connection timed out");
    }

    #[test]
    fn a_connection_of_the_manual_level_that_is_dropped_alone_has_a_node_evicted() {
        let job = Job::in_namespaces(3);
        let host = || Host::guest("talk-across-nodes").on(Device::Cpu).flags("--stall-timeout 2s --fence-timeout 6s");
        let mut nodes = job.start(|rank| if rank == 0 { host().with_checkpoints() } else { host() });
        let network = job.network();
        let node = nodes[1].pid();
        nodes[0].reach("linked");
        let earlier = network.connections(1, node, 2);
        nodes[0].release("linked");
        nodes[0].reach("met");
        network.forget(1, network.connections(1, node, 2).difference(&earlier).copied());
        nodes[0].release("met");
        let last = nodes.pop().unwrap().finish();
        assert!(
            last.status.code() == Some(3) && last.stderr.contains("node 2 (host-2) and node 1 cannot reach each other")
        );
        assert_eq!(job.finish(nodes).report["error"]["kind"], "peer-lost");
    }
}
