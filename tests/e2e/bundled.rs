//! The workloads that are built into the binary.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::artifacts::ROOT;
use crate::host::{Backend, Device, Host, SIMULATED_TRANSPORTS};

/// Arguments for a short run that takes the same paths as a long one.
pub fn short_arguments(workload: &str) -> &'static str {
    match workload {
        "weight-sync" => "--size 3M --rounds 2 --trainers 2 --split columns",
        "kv-handoff" => "--requests 12 --prefill 2 --decode 2",
        "moe-dispatch" => "--tokens 20 --hidden 200 --rounds 2 --skew 1",
        "pipeline" => "--bytes 10001 --microbatches 6 --steps 2 --compute 50us",
        "ping-pong" => "--bytes 100001 --rounds 10",
        _ => "",
    }
}

#[test]
fn ping_pong_delivers_the_same_bytes_on_every_device() {
    for device in Device::BOTH {
        let report = Host::run("ping-pong").on(device).arguments("--bytes 1000 --rounds 3").passes().report;
        // The checksums of 1000 bytes of the patterns 0, 1 and 2, added up by a separate implementation.
        assert_eq!(report["results"]["checksum"], "1b5a3feec3c93eef");
        assert_eq!(report["transfers"]["completed"], 3);
        assert_eq!(report["transfers"]["bytes"], 3000);
        assert_eq!(report["metrics"]["round"]["count"], 3);
    }
}

#[test]
fn each_listed_workload_has_one_digest_live_and_simulated() {
    let list = Host::command("list").passes();
    let workloads = list.each("workloads", "name");
    assert!(workloads.len() >= 3);
    for workload in workloads {
        let arguments = short_arguments(workload);
        for seed in 0..3 {
            let run = |backend| Host::run(workload).at(backend).seed(seed).arguments(arguments).passes().report;
            let live = run(Backend::Live(Device::Cpu));
            assert!(!live["results"].as_object().unwrap().is_empty());
            for transport in SIMULATED_TRANSPORTS {
                assert_eq!(run(Backend::Simulated(transport))["digest"], live["digest"]);
            }
        }
    }
}

#[test]
fn each_workload_answers_help() {
    for (workload, flag) in [
        ("ping-pong", "--bytes"),
        ("weight-sync", "--rollouts"),
        ("kv-handoff", "--paced"),
        ("moe-dispatch", "--skew"),
        ("pipeline", "--stages"),
        ("chaos", "--steps"),
    ] {
        let plain = Host::run(workload).arguments("--help").without_json().finish();
        assert!(plain.status.success() && plain.stdout.contains(flag));
        assert!(Host::run(workload).arguments("--help").passes().stderr.contains(flag));
    }
}

#[test]
fn a_flag_of_the_host_among_the_workloads_arguments_is_pointed_out() {
    let refused = |arguments| Host::run("weight-sync").flags("--sim").arguments(arguments).finish().exited(2, "error");
    for (arguments, flag) in [("--sim", "--sim"), ("--rounds 2 --transport=nccl", "--transport")] {
        let ended = refused(arguments).saying(&format!("'{flag}' for the workload")).saying("put it before the `--`");
        assert!(!ended.stderr.contains("similar"));
    }
    refused("--rollout 2").saying("a similar argument exists: '--rollouts'");
}

#[test]
fn a_dtype_may_have_any_of_its_usual_names() {
    let run = |workload, dtype| {
        let host = Host::run(workload).flags("--sim").arguments(short_arguments(workload));
        host.arguments("--dtype").arguments(dtype).finish()
    };
    for (workload, [name, other_name]) in [
        ("weight-sync", ["F32", "torch.float32"]),
        ("kv-handoff", ["F8_E5M2", "fp8_e5m2"]),
        ("moe-dispatch", ["BF16", "bfloat16"]),
        ("moe-dispatch", ["F8_E4M3", "FP8"]),
    ] {
        assert_eq!(run(workload, other_name).passed().report["digest"], run(workload, name).passed().report["digest"]);
    }
    run("weight-sync", "fp8").exited(2, "error").saying("several meanings; choose from F8_E4M3, F8_E5M2");
    run("moe-dispatch", "half").exited(2, "error").saying("choose from F8_E4M3, BF16");
}

/// Adds a line of `sha256sum` for each file under `path`. Links are left out, as `find -type f` leaves them.
fn hash_tree(path: &Path, lines: &mut BTreeSet<String>) {
    let kind = path.symlink_metadata().unwrap().file_type();
    if kind.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            hash_tree(&entry.unwrap().path(), lines);
        }
    } else if kind.is_file() {
        let hash = hex::encode(Sha256::digest(fs::read(path).unwrap()));
        lines.insert(format!("{hash}  {}", path.strip_prefix(&*ROOT).unwrap().display()));
    }
}

#[test]
fn the_bundled_workloads_were_built_from_these_sources() {
    let workloads = fs::read_dir(ROOT.join("workloads")).unwrap().map(|entry| entry.unwrap().path());
    let mut present = BTreeSet::new();
    let others = ["wit", "guests/rust", "tests/guests/scenarios"].map(|folder| ROOT.join(folder));
    for folder in workloads.filter(|path| path.is_dir()).chain(others) {
        hash_tree(&folder, &mut present);
    }
    let listed = fs::read_to_string(ROOT.join("host/cli/bundled/sources.sha256")).unwrap();
    let listed: BTreeSet<_> = listed.lines().map(String::from).collect();
    let stale = Vec::from_iter(present.symmetric_difference(&listed));
    assert!(stale.is_empty(), "run workloads/build.sh; these differ: {stale:#?}");
}
