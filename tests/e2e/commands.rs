//! `list` and `doctor`.

use serde_json::Value;

use crate::artifacts::STAND_IN;
use crate::host::{Device, Host};

fn rows<'a>(report: &'a Value, key: &str) -> &'a [Value] {
    report[key].as_array().unwrap_or_else(|| panic!("the report has no list of {key}"))
}

fn named<'a>(report: &'a Value, key: &str, name: &str) -> &'a Value {
    rows(report, key).iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("{name} is not among the {key}"))
}

fn has_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.is_empty())
}

#[test]
fn list_names_the_bundled_workloads() {
    let report = Host::command("list").passes().report;
    let plain = Host::command("list").without_json().finish();
    for name in [
        "ping-pong",
        "weight-sync",
        "kv-handoff",
        "pipeline",
        "chaos",
        "free-under-send",
        "crossed-sends",
        "early-release",
        "late-cancel",
    ] {
        assert!(has_text(&named(&report, "workloads", name)["summary"]));
        assert!(plain.stdout.contains(name));
    }
}

#[test]
fn doctor_says_what_is_available_and_why_not() {
    let without = Host::command("doctor").passes().report;
    let with = Host::command("doctor").stand_in("CARDS", "2").passes().report;
    for (report, has_gpu) in [(without, false), (with, true)] {
        for (key, always, gpu) in [("devices", "cpu", "cuda"), ("transports", "shm", "cuda-ipc")] {
            assert_eq!(named(&report, key, always)["available"], true);
            assert_eq!(named(&report, key, gpu)["available"], has_gpu);
            assert!(has_text(&named(&report, key, gpu)["detail"]));
        }
    }
}

#[test]
fn the_self_test_passes_on_every_device_that_is_present() {
    let host = Host::command("doctor --self-test").stand_in("SEED", "1");
    let report = host.env("RDT_NCCL_LIBRARY", STAND_IN.join("nccl")).passes().report;
    let checks = rows(&report, "checks");
    assert!(checks.iter().all(|check| check["passed"] == true && has_text(&check["name"])));
    assert!(checks.iter().any(|check| check["transport"] == "nccl" && check["name"] == "abort-and-rebuild"));
    for device in Device::BOTH {
        assert!(
            checks.iter().any(|check| check["device"] == device.name() && check["transport"] == device.transport())
        );
    }
}

#[test]
fn the_self_test_names_a_device_that_fails() {
    let host = Host::command("doctor --self-test").stand_in("FAIL", "cuLaunchKernel:1");
    let report = host.finish().exited(3, "error").report;
    let failed = Vec::from_iter(rows(&report, "checks").iter().filter(|check| check["passed"] == false));
    assert!(!failed.is_empty());
    assert!(failed.iter().all(|check| check["device"] != "cpu" && has_text(&check["detail"])));
}
