//! `bench` with collectives, casts and `--sim`. Only virtual times are judged.

use serde_json::{Value, json};

use crate::bench::{REPEATS, assert_close, bench, column, number};
use crate::host::{Backend, Device};

const COLLECTIVES: [&str; 5] = ["all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all"];
const WAYS: [&str; 3] = ["", "--planned", "--planned --level manual"];

fn simulated(flags: &str) -> Value {
    bench("--sim --transport tcp --link 1us,1GB/s").flags(flags).passes().report
}

/// One bit is wrong in whatever the second worker receives.
fn wrong_targets(flags: &str) -> Value {
    let host = bench("-b 4K -e 4K -n 3 --depth 2").flags(flags).with_nccl(1);
    let ended = host.env("STAND_IN_NCCL_SERIAL", "2").env("STAND_IN_NCCL_FAIL", "flip:0").finish();
    ended.exited(1, "failed").of_kind("mismatch").saying("4 KiB gave wrong bytes").report["rows"][0]["wrong"].clone()
}

#[test]
fn each_collective_passes_its_checks_in_each_way() {
    for backend in Backend::EACH_KIND.into_iter().chain([Backend::Over(Device::Cpu, "tcp")]) {
        for pattern in COLLECTIVES {
            for way in WAYS {
                let root = if pattern == "broadcast" { "--root 2" } else { "" };
                let flags = format!("--pattern {pattern} {way} {root} --workers 3 -b 12 -e 1M -f 5000");
                let report = bench(&flags).flags("-n 3 -w 0 -m 2 --depth 2").at(backend).passes().report;
                assert_eq!(column(&report, "bytes"), json!([12, 60_000]));
                assert_eq!(column(&report, "wrong"), json!([0, 0]));
                assert_eq!(report["planned"], !way.is_empty());
                assert_eq!(report["level"], if way.ends_with("manual") { "manual" } else { "managed" });
            }
        }
    }
}

#[test]
fn the_columns_of_a_collective_are_those_of_nccl_tests() {
    const BYTES: u64 = 4_000_000;
    for (pattern, count, bus, received) in [
        ("all-reduce", 1_000_000, 1.5, 6),
        ("all-gather", 250_000, 0.75, 3),
        ("reduce-scatter", 250_000, 0.75, 3),
        ("broadcast", 1_000_000, 1.0, 3),
        ("all-to-all", 250_000, 0.75, 3),
    ] {
        let report = simulated(&format!("--pattern {pattern} -b {BYTES} -e {BYTES} -n 2 -m 3 -c 0 --depth 1"));
        let figure = |key: &str| number(&report["rows"][0][key]);
        assert_eq!([&report["workers"], &report["rows"][0]["count"]], [4, count]);
        assert_eq!(report["dtype"], "F32");
        assert_close(figure("algbw_gb_per_s") * 1e3, BYTES as f64 / figure("time_us"));
        assert_close(figure("busbw_gb_per_s"), figure("algbw_gb_per_s") * bus);
        assert_close(figure("gb_per_s"), figure("algbw_gb_per_s") * received as f64);
        // One iteration warms up, and two phases have two each.
        assert_eq!(report["transfers"]["bytes"], BYTES * received * 3 * 5, "{pattern}");
        assert!(figure("busbw_gb_per_s") <= 1.0, "{pattern} is faster than its link");
        // The latency is that of a whole iteration, and the time that of one collective.
        let in_an_iteration = figure("p99_us") / figure("time_us");
        assert!((2.5..4.0).contains(&in_an_iteration), "{pattern}: {in_an_iteration}");
    }
}

#[test]
fn a_size_is_rounded_down_to_whole_elements_for_each_worker() {
    let report = simulated("--pattern all-gather --workers 3 -b 8 -i 8 -e 40");
    assert_eq!(column(&report, "bytes"), json!([12, 24, 36]));
    assert_eq!(column(&report, "count"), json!([1, 2, 3]));
}

#[test]
fn every_reduction_of_every_type_passes_its_check() {
    let floats = ["double", "float", "half", "bfloat16", "f8e4m3", "f8e5m2"];
    for dtype in floats.into_iter().chain(["int8", "uint32", "int64"]) {
        for op in ["sum", "prod", "min", "max", "avg"].into_iter().filter(|&op| op != "avg" || floats.contains(&dtype))
        {
            let report = simulated(&format!("--pattern all-reduce --workers 7 --dtype {dtype} --op {op} -b 64 -e 64"));
            assert_eq!(report["op"], op);
            assert_eq!(column(&report, "wrong"), json!([0]));
        }
    }
}

#[test]
fn wrong_bytes_of_a_collective_fail_the_run() {
    for pattern in COLLECTIVES {
        // With bytes for elements, no rounding can take the wrong bit away.
        let wrong = wrong_targets(&format!("--pattern {pattern} --workers 2 -d uint8"));
        if pattern == "all-reduce" {
            assert_eq!(wrong, 1);
        } else {
            assert_eq!(wrong, 2 + REPEATS * 2 + 1, "{pattern}");
        }
    }
}

#[test]
fn a_cast_arrives_whole_or_in_segments() {
    for backend in Backend::EACH_KIND {
        for way in WAYS {
            for flags in ["--cast bfloat16", "-d half --cast double --segment 1K --pattern many-to-one"] {
                let report = bench("-b 8K -e 8K -n 2 -m 2").flags(flags).flags(way).at(backend).passes().report;
                assert_eq!(column(&report, "wrong"), json!([0]));
            }
        }
    }
}

#[test]
fn the_size_of_a_cast_is_that_of_its_source() {
    let report = simulated("--cast bfloat16 --planned -b 1M -e 1M -c 0 --depth 1");
    assert_eq!([&report["dtype"], &report["cast"]], ["F32", "BF16"]);
    assert_eq!(column(&report, "count"), json!([1 << 18]));
    // Only half of those bytes cross the link.
    let rate = number(&report["rows"][0]["algbw_gb_per_s"]);
    assert!((1.5..2.0).contains(&rate), "{rate}");
}

#[test]
fn wrong_bytes_of_a_cast_fail_the_run() {
    assert_eq!(wrong_targets("--cast bfloat16"), 2 + REPEATS * 2 + 1);
}

#[test]
fn a_simulated_broadcast_of_a_tebibyte_is_checked_and_labelled() {
    let flags = "--pattern broadcast --workers 64 -b 1T -e 1T -n 1 --depth 1 --sim --transport tcp --link 1us,50GB/s";
    let ended = bench(flags).passes();
    assert!(ended.stderr.contains("GB/s, simulated"));
    assert_eq!(ended.report["simulated"], true);
    let row = &ended.report["rows"][0];
    assert_eq!(row["wrong"], 0);
    assert!((40.0..50.0).contains(&number(&row["busbw_gb_per_s"])), "{row}");
    assert!((49.9..50.0).contains(&number(&row["baseline_gb_per_s"])), "{row}");
}

#[test]
fn the_simulator_gives_each_node_the_workers_of_the_flags() {
    let report = simulated("--pattern all-to-all --nodes 2 -g 3 -b 24 -e 24");
    assert_eq!([&report["nodes"], &report["workers"]], [2, 6]);
}

#[test]
fn flags_that_do_not_go_with_a_collective_or_a_cast_are_refused() {
    for (flags, cause) in [
        ("--pattern all-reduce --operation send", "leave out --operation"),
        ("--pattern broadcast --segment 1K", "leave out --segment"),
        ("--pattern all-gather --cast half", "leave out --cast"),
        ("--pattern all-to-all --level manual", "add --planned"),
        ("--pattern all-reduce --root 1", "all-reduce has no root"),
        ("--pattern broadcast --root 4", "not one of the 4 workers"),
        ("--pattern all-reduce -o all", "there is no reduction \"all\""),
        ("--pattern reduce-scatter -o avg -d int32", "take their sum"),
        ("--pattern all-reduce -d bool", "not BOOL"),
        ("--pattern all-gather -d f4", "whole bytes"),
        ("--pattern all-gather -e 8", "takes 16 bytes; raise -e"),
        ("--pattern all-gather -e 1M --memory 4M", "worker 0 needs 4456448 bytes"),
        ("--pattern broadcast -e 1M --memory 3M --sim", "worker 1 needs 4194304 bytes"),
        ("--cast int8", "F32 cannot be cast to I8"),
        ("--cast half --operation write", "only fetches and plans cast"),
        ("--link nvlink", "--sim"),
        ("--sim --rank 1", "no flag of a cluster but --nodes"),
    ] {
        let ended = bench(flags).finish().exited(2, "error").of_kind("usage").saying(cause);
        assert_eq!(ended.report["workers"], 0);
    }
}
