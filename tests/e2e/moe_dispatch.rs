//! The `moe-dispatch` workload. The expected counts and checksums come from a separate implementation of its routing.

use serde_json::{Value, json};

use crate::host::{Backend, Device, Ended, Host};
use crate::kv_handoff::config;

/// A token takes 208 bytes in FP8, and its output 400.
const SMALL: &str = "--ranks 6 --tokens 20 --hidden 200 --experts 24 --top-k 4 --groups 4 --top-groups 2";

fn small() -> Host {
    Host::run("moe-dispatch").arguments(SMALL)
}

fn simulated() -> Host {
    Host::run("moe-dispatch").flags("--sim")
}

fn with_config(host: Host, keys: &Value) -> Ended {
    let file = config(keys);
    host.input("config", file.path()).finish()
}

/// Those of `SMALL` after 2 rounds.
fn small_results() -> Value {
    json!({
        "tokens_received": 324, "busiest_rank": 61, "busiest_expert": 25,
        "dispatch_bytes": 324 * 208, "combine_bytes": 324 * 400, "checksum": "0643acba32c56a86",
    })
}

fn median(report: &Value, metric: &str) -> f64 {
    report["metrics"][metric]["p50"].as_f64().unwrap()
}

#[test]
fn the_results_are_the_same_on_every_device_and_on_any_nodes() {
    let results = |host: Host| host.arguments("--rounds 2").passes().report["results"].take();
    for backend in Backend::EACH_KIND.into_iter().chain([Backend::Over(Device::Cpu, "tcp")]) {
        assert_eq!(results(small().at(backend)), small_results());
    }
    // Even nodes, uneven ones, one rank on each, and ranks that share workers.
    for nodes in ["--nodes 2", "--nodes 4", "--nodes 6", "--nodes 2 --workers 3"] {
        assert_eq!(results(small().at(Backend::Simulated("nccl")).flags(nodes)), small_results());
    }
}

#[test]
fn a_token_goes_once_to_each_node_and_from_there_once_to_each_rank() {
    let bytes_per_round = |flags: &str| {
        let moved = |rounds| {
            let report = small().flags("--sim --transport nccl").flags(flags).arguments(rounds).passes().report;
            report["transfers"]["bytes"].as_u64().unwrap()
        };
        moved("--rounds 2") - moved("--rounds 1")
    };
    // Of the 324 copies, 269 are for other ranks. With two nodes, 102 tokens cross, and 215 copies move within one.
    assert_eq!(bytes_per_round(""), 269 * (208 + 400));
    assert_eq!(bytes_per_round("--nodes 2"), (102 + 215) * (208 + 400));
}

#[test]
fn bandwidths_count_bytes_as_deepep_does() {
    let run = |flags| small().flags("--sim --transport nccl").flags(flags).arguments("--rounds 1");
    let counted = |report: &Value, phase: &str, link: &str| {
        (6.0 * 1e9 * median(report, &format!("{phase}_{link}")) * median(report, phase)).round() as u64
    };
    let normal = run("--nodes 2").passes().report;
    // With those that stay in their own node, 199 tokens go to one.
    assert_eq!(counted(&normal, "dispatch", "rdma"), 199 * 208);
    assert_eq!(counted(&normal, "combine", "rdma"), 199 * 400);
    assert_eq!(counted(&normal, "dispatch", "nvlink"), 324 * 208);
    assert!(run("").passes().report["metrics"]["dispatch_rdma"].is_null());

    let low_latency = run("--nodes 2").arguments("--mode low-latency").passes().report;
    assert_eq!(counted(&low_latency, "dispatch", "rdma"), 6 * 20 * 4 * (208 + 16));
    assert!(low_latency["metrics"]["dispatch_nvlink"].is_null());
}

#[test]
fn skew_mode_and_dtype_change_what_is_sent() {
    for (arguments, received, busiest_expert, token_bytes, checksum) in [
        ("--skew 1 --routing-seed 3", 333, 78, 208, "988076b55e0cc7fd"),
        ("--skew 8 --dtype BF16", 245, 6 * 20, 400, "da0e483780967c1d"),
        ("--mode low-latency", 6 * 20 * 4, 25, 224, "1f7d6bdb309ef117"),
    ] {
        for flags in ["--device cpu", "--sim --transport tcp --nodes 3"] {
            let results =
                small().flags(flags).arguments("--rounds 2").arguments(arguments).passes().report["results"].take();
            assert_eq!(results["tokens_received"], received);
            assert_eq!(results["busiest_expert"], busiest_expert);
            assert_eq!(results["dispatch_bytes"], received * token_bytes);
            assert_eq!(results["checksum"], checksum);
        }
    }
}

#[test]
fn ranks_may_have_nothing_to_exchange() {
    for flags in ["--device cpu", "--sim --transport nccl --nodes 2"] {
        let report = Host::run("moe-dispatch").flags(flags).arguments("--ranks 8 --tokens 1 --top-k 1").passes().report;
        assert_eq!(report["results"]["checksum"], "7ad6868a51cfeed7");
    }
    assert_eq!(
        simulated().arguments("--ranks 1 --hidden 1 --tokens 1").passes().report["results"]["dispatch_bytes"],
        5
    );
}

#[test]
fn a_config_gives_the_sizes() {
    let deepseek =
        json!({"hidden_size": 200, "n_routed_experts": 24, "num_experts_per_tok": 4, "n_group": 4, "topk_group": 2});
    let mixtral = json!({"hidden_size": 200, "num_local_experts": 24, "num_experts_per_tok": 2});
    let multimodal = json!({"hidden_size": 7, "text_config": deepseek});
    for (keys, arguments) in [(&deepseek, ""), (&multimodal, ""), (&mixtral, "--top-k 4 --groups 4 --top-groups 2")] {
        let host = simulated().arguments("--ranks 6 --tokens 20 --rounds 2").arguments(arguments);
        assert_eq!(with_config(host, keys).passed().report["results"], small_results());
    }
}

#[test]
fn a_real_batch_is_bound_by_the_link_and_keeps_to_its_groups() {
    let host = simulated().flags("--transport tcp --link 1us,1GB/s").arguments("--ranks 8 --tokens 4096 --rounds 1");
    let report = host.passes().report;
    // Each rank has one group, and nearly every token uses the 4 that it may.
    let received = report["results"]["tokens_received"].as_u64().unwrap();
    assert!((8 * 4000 * 4..=8 * 4096 * 4).contains(&received));
    assert_eq!(report["results"]["dispatch_bytes"], received * (7168 + 56 * 4));
    // An eighth of the bytes that count use no link.
    for metric in ["dispatch_nvlink", "combine_nvlink"] {
        assert!((1.0..8.0 / 7.0).contains(&median(&report, metric)), "{}", report["metrics"]);
    }
}

#[test]
fn it_passes_under_any_schedule() {
    for flags in ["", "--transport nccl --nodes 2", "--transport tcp --nodes 4"] {
        let explore = Host::explore("moe-dispatch").flags("--runs 30").flags(flags).arguments(SMALL);
        assert_eq!(explore.arguments("--rounds 2").passes().report["runs"], 30);
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_choices() {
    for (arguments, cause) in [
        ("--ranks 5 --experts 24", "--ranks 5 does not divide the 24 experts; choose from 1, 2, 3, 4, 6, 8, 12, 24"),
        ("--experts 12", "--groups 8 does not divide the 12 experts"),
        ("--experts 8", "--top-k 8 is more than the 4 experts"),
        ("--groups 2 --top-groups 3", "--top-groups 3 is more than the 2 of --groups"),
        ("--ranks 256 --tokens 65536", "the limit is 67108864"),
    ] {
        assert_eq!(simulated().arguments(arguments).finish().saying(cause).status.code(), Some(2));
    }
    for (keys, cause) in [
        (json!({"model_type": "llama", "hidden_size": 64}), "it names no experts"),
        (json!({"num_experts": 8, "hidden_size": 64}), "it has no num_experts_per_tok"),
        (json!({"num_experts": 1 << 20}), "num_experts is 1048576, and the limit is 65536"),
    ] {
        assert_eq!(with_config(simulated(), &keys).saying(cause).status.code(), Some(2));
    }
    let ended = simulated().arguments("--skew nan").finish();
    assert!(ended.status.code() == Some(2) && ended.stderr.contains("give a number from 0 to 8"));
}
