//! The transport `host`, where it does what no other can, and with a driver that fails under it.

use serde_json::{Value, json};

use crate::host::{Host, transports_used};

/// Each rollout's part is strided in the source.
fn sync(flags: &str) -> Value {
    let host = Host::run("weight-sync").flags(flags).stand_in("SEED", "2");
    host.arguments("--size 24M --rollouts 2 --split columns --rounds 2").passes().report
}

#[test]
fn a_cpu_and_a_gpu_exchange_objects_in_both_directions_with_no_transport_named() {
    let digest = sync("--device cpu")["digest"].take();
    for devices in ["cpu,cuda,cuda", "cuda,cpu,cpu"] {
        let report = sync(&format!("--device {devices}"));
        assert_eq!(transports_used(&report), ["host"]);
        assert_eq!(report["digest"], digest);
    }
}

#[test]
fn one_link_carries_host_and_device_memory() {
    let report =
        Host::guest("mixed-memory").flags("--device cuda --transport host").stand_in("SEED", "1").passes().report;
    assert_eq!(report["results"]["memories"], json!(["host", "cuda"]));
    assert_eq!(report["transfers"]["by_transport"], json!({"host": {"completed": 2, "bytes": 1300}}));
}

/// The CPU's worker makes no driver call, so the failure is at one end only.
#[test]
fn a_driver_call_that_fails_at_either_end_is_named_to_the_receiver() {
    for (devices, call, nth, origin) in [
        ("cuda,cpu", "cuMemHostRegister", 1, "worker 0 failed its half: "),
        ("cuda,cpu", "cuMemcpyDtoHAsync", 3, "worker 0 failed its half: "),
        ("cpu,cuda", "cuMemHostGetDevicePointer", 1, "(host): "),
        ("cpu,cuda", "cuMemcpyHtoDAsync", 3, "(host): "),
    ] {
        let host = Host::run("ping-pong").flags("--device").flags(devices).stand_in("FAIL", format!("{call}:{nth}"));
        let ended = host.arguments("--bytes 20000000 --rounds 1").finish();
        ended.exited(3, "error").of_kind("device").saying(&format!("{origin}{call}: CUDA_ERROR_"));
    }
}

#[test]
fn the_benchmark_on_a_gpu_has_a_baseline() {
    let bench = Host::command("bench -b 1M -e 1M -n 2 -w 1 --device cuda --transport host");
    let report = bench.stand_in("SEED", "1").passes().report;
    assert_eq!(report["transport"], "host");
    assert!(report["rows"][0]["baseline_gb_per_s"].as_f64().unwrap() > 0.0);
}
