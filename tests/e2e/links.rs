//! The flags of the simulated network, and links that are fitted to measurements.

use std::fmt::Write;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::bench::number;
use crate::host::{Ended, Host};

fn sync(flags: &str) -> Host {
    Host::run("weight-sync")
        .flags("--sim --transport nccl")
        .flags(flags)
        .arguments("--size 30G --rounds 1 --split rows")
}

#[track_caller]
fn assert_near(value: &Value, wanted: f64) {
    assert!((number(value) / wanted - 1.0).abs() < 0.02, "{value}, not {wanted}");
}

struct Saved(TempDir);

impl Saved {
    fn of(bytes: impl AsRef<[u8]>) -> Self {
        let saved = Self(TempDir::new().unwrap());
        std::fs::write(saved.path(), bytes).unwrap();
        saved
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("my link, measured.txt")
    }

    fn run(&self) -> Ended {
        Host::run("ping-pong").flags("--sim --transport nccl --link").word(self.path()).finish()
    }

    fn link(&self) -> [f64; 3] {
        let simulation = self.run().passed().report["simulation"].take();
        ["latency_s", "gb_per_s", "message_s"].map(|key| number(&simulation[key]))
    }
}

/// A log of an all-reduce that takes 30 µs, and has a bus bandwidth of 200 GB/s.
fn log(hosts: &[&str]) -> String {
    let mut text = "# Collective test starting: all_reduce_perf\n# Using devices\n".to_owned();
    for (rank, host) in hosts.iter().enumerate() {
        writeln!(text, "#  Rank {rank:2} Group  0 Pid   77 on {host} device  0 [0x07] A card").unwrap();
    }
    text += "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n";
    let load = 2.0 - 2.0 / hosts.len() as f64;
    for size in (3..34).map(|power| 1u64 << power) {
        let time = 30.0 + load * size as f64 / 200e3;
        let algbw = size as f64 / time / 1e3;
        let figures = format!("{time:.2} {algbw:.2} {:.2} 0", algbw * load);
        writeln!(text, "{size:12} {:12} float sum -1 {figures} {figures}", size / 4).unwrap();
    }
    text + "# Out of bounds values : 0 OK\n"
}

#[test]
fn the_summary_names_the_busiest_link_which_is_the_floor() {
    let bytes = (30u64 << 30) as f64;
    // Worker 2 shares the trainer's node, so two thirds of the model leave that node.
    let ended = sync("--nodes 2 --nics 1 --link 1us,10GB/s").passes();
    let busiest = &ended.report["simulation"]["busiest_link"];
    assert_eq!(busiest["name"], "NIC 0 out of node 0");
    assert_near(&busiest["busy_s"], bytes * 2.0 / 3.0 / 10e9);
    assert_near(&ended.report["metrics"]["sync"]["p50"], number(&busiest["busy_s"]));
    assert!(ended.stderr.contains("NIC 0 out of node 0, for 2.1s"));

    let report = sync("--nodes 2 --node-link 1us,1GB/s").passes().report;
    assert_eq!(report["simulation"]["busiest_link"]["name"], "the link out of worker 0 within node 0");
    assert_near(&report["metrics"]["sync"]["p50"], bytes / 3.0 / 1e9);
}

#[test]
fn a_flag_of_the_network_that_would_do_nothing_is_refused() {
    let refused = |host: Host, text| drop(host.finish().exited(2, "error").saying(text));
    refused(sync("--nics 2"), "add --nodes");
    refused(sync("--link pcie --node-link nvlink"), "one node has one kind of link");
    refused(sync("--link no-such-file"), "there is no such file");
    for flag in ["--node-link pcie", "--nics 1", "--guest-time off"] {
        refused(Host::run("ping-pong").flags(flag), "add --sim");
        refused(Host::command("bench").flags(flag), "add --sim");
    }
}

#[test]
fn a_link_that_is_fitted_to_a_simulated_bench_is_the_one_that_it_ran_on() {
    for flags in
        ["--transport tcp", "--transport nccl --operation read", "--transport nccl --pattern all-gather -n 200"]
    {
        let bench = Host::command("bench --sim -b 2K -e 1G -f 8 -c 0 --link 40us,3GB/s,8400ns").flags(flags).passes();
        let [latency, rate, message] = Saved::of(bench.stdout).link();
        assert!((rate / 3.0 - 1.0).abs() < 0.02, "{flags}: {rate}");
        assert!((latency - 40e-6).abs() < 2e-6 && (message - 8.4e-6).abs() < 3e-6, "{flags}: {latency}, {message}");
    }
}

#[test]
fn a_log_that_names_its_test_is_believed_over_its_bus_bandwidth() {
    let all_reduce = log(&["a"; 4]);
    let unnamed = all_reduce.replace("# Collective test starting: all_reduce_perf\n", "");
    assert_eq!(Saved::of(unnamed).link(), Saved::of(&all_reduce).link());
    // An all-gather of that size puts half as many bytes on each link.
    let [_, rate, _] = Saved::of(all_reduce.replace("all_reduce", "all_gather")).link();
    assert!((rate / 100.0 - 1.0).abs() < 0.02, "{rate}");
}

#[test]
fn fitted_to_a_log_of_nccl_tests_the_simulator_gives_its_times() {
    for (hosts, nodes) in [(&["a"; 4][..], 1), (&["a", "a", "b", "b"], 2)] {
        let saved = Saved::of(log(hosts));
        let bench = Host::command("bench --sim --transport nccl --pattern all-reduce -b 8 -e 8G -f 1024 -c 0 -n 200");
        let report = bench.flags(&format!("--nodes {nodes} --link")).word(saved.path()).passes().report;
        for row in report["rows"].as_array().unwrap() {
            assert_near(&row["time_us"], 30.0 + 1.5 * number(&row["bytes"]) / 200e3);
        }
    }
}

#[test]
fn a_log_gives_the_same_link_however_it_was_saved() {
    let clean = log(&["a"; 4]);
    let each_line = |change: fn(&str) -> String| String::from_iter(clean.lines().map(change));
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        each_line(|line| format!("0: {line}\n")),
        each_line(|line| format!("[1,0]<stdout>:{line}\n")),
        each_line(|line| format!("a:77:77 [0] NCCL INFO Rank 9 on b has 4 2 channels 1.0 2.0 3.0 x\n{line}\n")),
        clean.replace(" sum -1 ", " sum ").replace("# Collective test starting: all_reduce_perf\n", ""),
        clean.replace(" 0\n", " N/A\n"),
    ];
    let link = Saved::of(&clean).link();
    for variant in variants {
        assert_eq!(Saved::of(&variant).link(), link, "{variant}");
    }
}

#[test]
fn a_file_that_measures_no_link_is_refused_with_the_cause() {
    let clean = log(&["a"; 4]);
    let bench = |flags: &str| Host::command("bench --sim -c 0").flags(flags).passes().stdout;
    let files = [
        (String::new(), "it is neither"),
        (clean.repeat(2), "the tables of 2 tests"),
        (clean.replace("all_reduce_perf", "alltoall_perf"), "its test is not one of"),
        (clean.replace("Rank", "rank"), "fewer than two ranks"),
        (String::from_iter(clean.split_inclusive('\n').take(12)), "it shows no rate"),
        (bench("-b 1M -e 1M"), "two sizes or more"),
        (bench("-e 1K --pattern many-to-one"), "measure with --pattern one-to-one"),
        (Host::run("ping-pong").flags("--sim").passes().stdout, "not the output of one `bench --json`"),
    ];
    for (text, cause) in files {
        Saved::of(text).run().exited(2, "error").saying(cause);
    }
}
