//! `bench`: its traffic, its figures, its checks and its refusals. No test judges a time.

use serde_json::{Value, json};

use crate::artifacts::bundled;
use crate::cluster::job::Job;
use crate::host::{Backend, Device, Host};

/// Each with its number of links among four workers.
const PATTERNS: [(&str, u64); 4] = [("one-to-one", 2), ("both-ways", 4), ("one-to-many", 3), ("many-to-one", 3)];
/// What follows `--operation`.
const OPERATIONS: [&str; 6] = ["fetch", "send", "read", "write", "send --planned", "send --planned --level manual"];
/// The timed phases of a size that are pipelined.
pub const REPEATS: u64 = 5;

pub fn bench(flags: &str) -> Host {
    Host::command("bench").timeout("2m").flags(flags)
}

/// Every pattern with every operation, and the number of links.
fn traffic() -> impl Iterator<Item = (&'static str, &'static str, u64)> {
    PATTERNS.into_iter().flat_map(|(pattern, links)| OPERATIONS.map(|operation| (pattern, operation, links)))
}

pub fn column(report: &Value, key: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
pub fn assert_close(left: f64, right: f64) {
    assert!((left / right - 1.0).abs() < 1e-9, "{left} is not {right}");
}

#[test]
fn each_size_has_a_checked_row() {
    for device in Device::BOTH {
        for (flags, level, operation) in [
            ("--level managed", "managed", "fetch"),
            ("--level manual", "manual", "send"),
            ("--planned", "managed", "send"),
            ("--planned --level manual", "manual", "send"),
        ] {
            let report = bench("-b 8 -e 2M -f 64 -n 3 -w 1").flags(flags).on(device).passes().report;
            assert_eq!(report["planned"], flags.contains("--planned"));
            assert_eq!([&report["level"], &report["operation"], &report["pattern"]], [level, operation, "one-to-one"]);
            assert_eq!(report["transport"], device.transport());
            assert_eq!(column(&report, "bytes"), json!([8, 512, 32 << 10, 2 << 20]));
            for row in report["rows"].as_array().unwrap() {
                assert_eq!(row["wrong"], 0);
                for key in ["p50_us", "p99_us", "gb_per_s", "baseline_gb_per_s"] {
                    assert!(number(&row[key]) > 0.0, "{key} of {row}");
                }
                assert!(number(&row["p50_us"]) <= number(&row["p99_us"]));
            }
        }
    }
}

#[test]
fn every_link_moves_the_bytes_that_the_total_counts() {
    // Far more than all the single bytes that start phases.
    const BYTES: u64 = 64 << 10;
    for (pattern, operation, links) in traffic() {
        let flags = format!("--pattern {pattern} --operation {operation} --workers 4 -b {BYTES} -e {BYTES}");
        let report = bench(&flags).flags("-n 3 -w 4 -m 2 -c 2 --depth 2").on(Device::Cpu).passes().report;
        assert_eq!([&report["pattern"], &report["operation"]], [pattern, operation.split(' ').next().unwrap()]);
        assert_eq!(report["links"], links);
        let latency = if operation.starts_with("send") && pattern != "both-ways" { 2 * (4 + 3) } else { 3 };
        let iterations = 4 + latency + REPEATS * 3 + 2;
        assert_eq!(report["transfers"]["bytes"].as_u64().unwrap() / BYTES, links * iterations * 2);

        let figure = |key: &str| number(&report["rows"][0][key]);
        assert_close(figure("gb_per_s") * 1e9, figure("transfers_per_s") * BYTES as f64);
        assert_close(figure("algbw_gb_per_s") * 1e3, BYTES as f64 / figure("time_us"));
        assert_close(figure("gb_per_s"), figure("algbw_gb_per_s") * links as f64);
        let bus = if pattern == "many-to-one" { "gb_per_s" } else { "algbw_gb_per_s" };
        assert_close(figure("busbw_gb_per_s"), figure(bus));
    }
}

#[test]
fn the_rate_of_several_links_is_over_the_time_that_they_share() {
    // In virtual time, where the root's one link carries a byte a nanosecond.
    let workload = Host::run(bundled("bench")).flags("--sim --transport tcp --link 1us,1GB/s");
    let report = workload.arguments("--pattern one-to-many --workers 5 --bytes 1000000").passes().report;
    let seconds = number(&report["metrics"]["pipelined/1000000"]["p50"]);
    assert!((0.99e-3..1.1e-3).contains(&seconds), "{seconds}");
}

#[test]
fn segments_arrive_with_every_pattern_and_operation_on_every_transport() {
    let backends = [
        Backend::Live(Device::Cpu),
        Backend::Over(Device::Cpu, "tcp"),
        Backend::Over(Device::Cpu, "host"),
        Backend::Over(Device::Cpu, "nixl"),
        Backend::Live(Device::Cuda(3)),
        Backend::Over(Device::Cuda(3), "nccl"),
    ];
    for backend in backends {
        for (pattern, operation, _) in traffic() {
            let workers = if pattern.contains("many") { "--workers 3 --root 1" } else { "" };
            let flags =
                format!("--pattern {pattern} --operation {operation} {workers} --segment 12001 -b 36003 -e 40K");
            let report = bench(&flags).flags("-n 2 -w 0 --depth 2").at(backend).passes().report;
            assert_eq!(report["transport"], backend.transport());
            assert_eq!(report["segment_bytes"], 12001);
            assert_eq!(column(&report, "wrong"), json!([0]));
        }
    }
}

#[test]
fn sixteen_workers_finish_each_pattern() {
    for ((pattern, _), operation) in PATTERNS.into_iter().cycle().zip(OPERATIONS) {
        let flags = format!("--pattern {pattern} --operation {operation} --workers 16 -b 256K -e 256K -n 4");
        let report = bench(&flags).on(Device::Cpu).passes().report;
        assert_eq!(report["workers"], 16);
        assert_eq!(column(&report, "wrong"), json!([0]));
    }
}

#[test]
fn wrong_bytes_fail_the_run_unless_the_check_is_off() {
    // One bit is wrong in whatever the second worker receives.
    let garbled = |flags: &str| {
        let host = bench("-b 4K -e 4K -n 3 --depth 2").flags(flags).with_nccl(1);
        host.env("STAND_IN_NCCL_SERIAL", "2").env("STAND_IN_NCCL_FAIL", "flip:0").finish()
    };
    for operation in OPERATIONS {
        for segment in ["", "--segment 1K"] {
            let ended = garbled(&format!("--operation {operation} {segment}")).exited(1, "failed").of_kind("mismatch");
            let report = ended.saying("transfers of 4 KiB gave wrong bytes").report;
            // A round trip uses one target, and the last phase is one iteration.
            let of_latency = if operation.starts_with("send") { 1 } else { 2 };
            assert_eq!(column(&report, "wrong"), json!([of_latency + REPEATS * 2 + 1]));
        }
    }
    assert_eq!(column(&garbled("-c 0").passed().report, "wrong"), json!([null]));
}

#[test]
fn the_flags_of_nccl_tests_keep_their_names() {
    let flags = "--minbytes 1K --maxbytes 3K --stepbytes 1000 --datatype float --iters 2 --warmup_iters 1";
    let ended = bench(flags).flags("--agg_iters 3 --run_cycles 2 --check 1").on(Device::Cpu).passes();
    let report = &ended.report;
    assert_eq!(column(report, "bytes"), json!([1024, 2024, 3024]));
    assert_eq!(column(report, "count"), json!([256, 506, 756]));
    assert_eq!(report["dtype"], "F32");
    assert_eq!(report["metrics"]["latency/2024"]["count"], 2 * 2);
    assert_eq!(report["metrics"]["pipelined/2024"]["count"], 2 * REPEATS);
    let sum: f64 = column(report, "busbw_gb_per_s").as_array().unwrap().iter().map(number).sum();
    assert_close(number(&report["avg_busbw_gb_per_s"]), sum / 3.0);
    for word in ["size", "count", "type", "time", "algbw", "busbw", "#wrong", "Avg bus bandwidth"] {
        assert!(ended.stderr.contains(word), "{word}");
    }
}

#[test]
fn a_command_line_of_nccl_tests_runs() {
    let pasted = |flags: &str| Host::command("bench -b 8 -e 32 -n 1 -w 0").flags(flags).on(Device::Cpu).passes();
    for (flags, workers, pattern) in [
        ("-f 2 -g 8", 8, "one-to-one"),
        ("--nthreads 2 --ngpus=2", 4, "one-to-one"),
        ("-t2 -g1", 2, "one-to-one"),
        ("-g 1", 2, "one-to-one"),
        ("-g 3 -r 2", 3, "one-to-many"),
    ] {
        let report = pasted(flags).report;
        assert_eq!((&report["workers"], &report["pattern"]), (&json!(workers), &json!(pattern)), "{flags}");
    }
    for (flags, sizes) in
        [("-i 8 -f 4", json!([8, 32])), ("-f 1 -i 12", json!([8, 20, 32])), ("-f 1 -e 1M", json!([8]))]
    {
        assert_eq!(column(&pasted(flags).report, "bytes"), sizes, "{flags}");
    }
    assert_eq!(pasted("-z 1").report["depth"], 1);

    let defaults = "-p 0 -o sum -r 0 -z 0 -y 0 -T 0 -G 0 -C 0 -S 0 -a 1 -R 0 -x 0 -D 0 -M 0 -u 0 -I 0 -K 0 -U 0";
    assert!(!pasted(defaults).stderr.contains("note:"));
    let others = "-p 1 -o max -y 1 -C 1 -S 1 -a 3 -R 1 -x 1 -V 16 -M 1 -I 1 -K 2 -U 1";
    let stderr = pasted(others).stderr;
    for flag in Vec::from_iter(others.split(' ')).chunks(2) {
        assert!(stderr.contains(&format!("note: {} (--", flag.join(" "))), "{flag:?}");
    }
}

#[test]
fn each_rank_of_a_job_has_the_workers_of_its_flags() {
    let report = Job::on_loopback(2).run(|_| Host::command("bench -e 8 -n 1 -g 2").on(Device::Cpu)).passed().report;
    assert_eq!(report["workers"], 4);
}

#[test]
fn a_timeout_ends_it() {
    let endless = Host::command("bench -e 8 -n 4000000000 -T 0.3").on(Device::Cpu);
    assert_eq!(endless.finish().exited(1, "timed-out").report["rows"], json!([]));
}

#[test]
fn the_memory_that_a_refusal_asks_for_is_enough() {
    for (pattern, operation, _) in traffic() {
        let flags = format!("--pattern {pattern} --operation {operation} --segment 1000 -e 8000 -f 8 -n 1 -m 2");
        let with = |memory: u64| bench(&flags).flags(&format!("--memory {memory}")).on(Device::Cpu).finish();
        // Each refusal is for the first worker that lacks room.
        let mut memory = 1;
        let ended = loop {
            let ended = with(memory);
            let Some((_, need)) = ended.stderr.split_once(" needs ") else { break ended };
            memory = need.split(' ').next().unwrap().parse().unwrap();
        };
        assert!(memory > 32_000);
        ended.passed();
    }
}

#[test]
fn flags_that_cannot_work_are_refused_before_a_worker_starts() {
    for (flags, cause) in [
        ("-b 0", "give from 1 byte"),
        ("--segment 0", "give from 1 byte"),
        ("--depth 0", "--depth"),
        ("-b 2K -e 1K", "is above the largest"),
        ("-i 1", "more than 1024 sizes"),
        ("-N 0", "run bench in a loop"),
        ("-d all", "bytes move alike"),
        ("-r -1", "once for each"),
        ("-g 2 --workers 2", "cannot be used with"),
        ("-g 3 --pattern both-ways", "-g times -t on all nodes must be even, not 3"),
        ("-g 65535 -t 65535", "at most 4096"),
        ("-G 100", "leave out nccl-tests' -G 100 (--cudagraph)"),
        ("--unalign 1", "use --segment"),
        ("-D 1 -R 2", "use --operation write"),
        ("-H 1", "use --operation write"),
        ("-J out.json", "use --json"),
        ("--memory 1", "--json reports the memory used"),
        ("-d complex", "give one of int8"),
        ("-d float -b 6", "6 bytes are not a whole number of F32 elements"),
        ("-d float16 -b 3", "3 bytes are not a whole number of F16 elements"),
        ("-d double -b 8 --segment 4", "4 bytes are not a whole number of F64 elements"),
        ("-b 3K -i 1K -e 8K --segment 3K", "4096 bytes are not a whole number of segments of 3072"),
        ("--segment 8", "33554432 segments, and fetch takes at most"),
        ("--segment 1K --operation write", "262144 segments, and write takes at most"),
        ("--workers 1", "--workers"),
        ("--workers 3", "--workers must be even"),
        ("--workers 5 --pattern both-ways", "--workers must be even"),
        ("--root 1", "one-to-one has no root"),
        ("--pattern many-to-one --root 4", "not one of the 4 workers"),
        ("--level managed --operation read", "read is of the manual level"),
        ("--level manual --operation fetch", "fetch is of the managed level"),
        ("--planned --operation fetch", "leave out --operation fetch"),
        ("--planned --pattern many-to-one --workers 66 -m 65536", "4259840 steps"),
        ("--pattern many-to-one --operation read --depth 500", "1502 streams"),
        ("-e 1M --memory 3M", "worker 1 needs 4194304 bytes (4 MiB), and --memory is 3 MiB"),
        ("-e 1T --memory 64T", "of this machine"),
    ] {
        let ended = bench(flags).on(Device::Cpu).finish().exited(2, "error").of_kind("usage").saying(cause);
        assert_eq!(ended.report["workers"], 0);
    }
}
