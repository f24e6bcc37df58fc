//! Virtual time, and the flags of `run --sim`.

use crate::host::{Backend, Ended, Host, SIMULATED_TRANSPORTS};

pub const FAULTS: [&str; 12] = [
    "death",
    "freeze",
    "delay",
    "reorder",
    "late-bytes",
    "failed-allocation",
    "failed-free",
    "tiny-pools",
    "tiny-queues",
    "out-of-order",
    "failed-transfer",
    "full-device",
];

/// Of four rounds that each move 10 MB, on the undisturbed schedule.
fn virtual_seconds(transport: &'static str, link: &str) -> f64 {
    let host = Host::run("ping-pong").at(Backend::Simulated(transport)).flags("--link").flags(link);
    host.arguments("--bytes 10000000 --rounds 4").passes().report["virtual_s"].as_f64().unwrap()
}

#[track_caller]
fn refused(host: Host, words: &[&str]) {
    words.iter().copied().fold(host.finish().exited(2, "error").of_kind("usage"), Ended::saying);
}

#[test]
fn an_hour_of_sleep_passes_within_a_timeout_of_a_minute() {
    let report = Host::guest("sleep-an-hour").flags("--sim").timeout("60s").passes().report;
    assert_eq!(report["simulated"], true);
    assert_eq!(report["results"]["seconds"], 3600);
    assert_eq!(report["virtual_s"].as_f64().unwrap().floor(), 3600.0);
}

#[test]
fn a_transfer_takes_its_bytes_over_the_links_bandwidth() {
    for transport in ["shm", "tcp"] {
        let saved = virtual_seconds(transport, "5us,1GB/s") - virtual_seconds(transport, "5us,4GB/s");
        let expected = 40e6 / 1e9 - 40e6 / 4e9;
        assert!((saved - expected).abs() < expected / 1000.0, "{saved} s were saved over {transport}");
    }
}

#[test]
fn a_round_takes_the_links_latency_once_for_each_hop() {
    // To a and back, to b, the bytes, and b's answer. A two-sided transfer is also asked for and then ordered.
    for (transport, hops) in [("shm", 5.0), ("tcp", 7.0)] {
        let round = |link| {
            let host = Host::run("ping-pong").at(Backend::Simulated(transport)).flags("--link").flags(link);
            host.arguments("--rounds 1").passes().report["metrics"]["round"]["max"].as_f64().unwrap()
        };
        let added = round("30ms,1GB/s") - round("10ms,1GB/s");
        assert!((added - hops * 0.02).abs() < 0.001, "{added} s were added over {transport}");
    }
}

#[test]
fn a_named_link_is_its_latency_and_bandwidth() {
    assert_eq!(virtual_seconds("shm", "infiniband"), virtual_seconds("shm", "14us,47GB/s"));
}

#[test]
fn an_unknown_fault_link_or_transport_is_refused_with_the_choices() {
    for host in [|| Host::run("ping-pong").flags("--sim"), || Host::explore("ping-pong")] {
        refused(host().flags("--faults death,gremlins"), &[&["gremlins", "all", "none"][..], &FAULTS].concat());
        for link in ["pigeon", "5us", "5us,0GB/s", "soon,25GB/s"] {
            let choices = [link, "memory", "nvlink", "pcie", "infiniband", "ethernet", "5us,25GB/s"];
            refused(host().flags("--link").flags(link), &choices);
        }
        refused(host().flags("--transport pigeon"), &[&["pigeon"][..], &SIMULATED_TRANSPORTS].concat());
    }
}

#[test]
fn a_malformed_schedule_is_refused_with_where_to_get_one() {
    for schedule in ["soon", "late@zz=1", "gremlins@0123456789=1"] {
        refused(Host::run("ping-pong").flags("--sim --schedule").flags(schedule), &[schedule, "`explore`"]);
    }
}

#[test]
fn a_simulated_run_takes_no_device() {
    refused(Host::run("ping-pong").flags("--sim --device cpu"), &["--sim", "--device"]);
}

#[test]
fn the_simulators_flags_are_refused_in_a_live_run() {
    for (flag, value) in [
        ("--faults", "death"),
        ("--spare", "0"),
        ("--link", "pcie"),
        ("--max-steps", "5"),
        ("--schedule", "late@0123456789=1"),
    ] {
        refused(Host::run("ping-pong").flags(flag).flags(value), &[flag, "add --sim"]);
    }
}
