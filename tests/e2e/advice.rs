//! What refusals and summaries tell a user who is new to rdt-host.

use crate::host::{Ended, Host};

fn refusal(line: &str) -> Ended {
    Host::command(line).finish().exited(2, "error").of_kind("usage")
}

/// The first word of each row of the summary.
fn row_names(ended: &Ended) -> Vec<&str> {
    ended.stderr.lines().skip(1).filter_map(|line| line.split_whitespace().next()).collect()
}

#[test]
fn a_device_for_the_simulator_is_refused_with_the_flag_to_give_in_its_place() {
    for line in [
        "run chaos --sim --device cuda",
        "run chaos --device cuda --sim",
        "bench --sim --device cuda",
        "explore chaos --device cuda",
    ] {
        refusal(line).saying("give --transport nccl in place of --device");
    }
    let report = Host::run("ping-pong").flags("--sim --transport nccl").arguments("--rounds 1").passes().report;
    assert_eq!(report["simulation"]["device"], "cuda");
}

#[test]
fn an_unknown_flag_is_shown_where_it_belongs() {
    let ended = refusal("run weight-sync --size 1M").saying("rdt-host run WORKLOAD [FLAGS] -- --size");
    assert!(!ended.message().contains("similar") && !ended.message().contains("run --sim"));
    refusal("explore ping-pong 4").saying("rdt-host explore WORKLOAD [FLAGS] -- 4");
    refusal("run ping-pong --sed 3").saying("the nearest flag is '--seed'");
    refusal("run ping-pong --runs 3").saying("'--runs' is a flag of `explore`");
    refusal("explore ping-pong --trace t.json").saying("'--trace' is a flag of `run`");
    refusal("explore ping-pong --sim").saying("leave --sim out");
}

#[test]
fn a_link_takes_its_rate_in_bits_or_in_bytes() {
    let run = |rate| Host::run("ping-pong").flags("--sim --link").word(format!("5us,{rate}")).arguments("--rounds 1");
    for rate in ["50GB/s", "50", "400Gb/s", "400 Gbit/s", "400Gbps"] {
        assert_eq!(run(rate).passes().report["simulation"]["gb_per_s"], 50.0, "{rate}");
    }
    run("400gb/s").finish().exited(2, "error").saying("5us,25GB/s (bytes) or 5us,200Gb/s (bits)");
}

#[test]
fn the_summary_sorts_the_numbers_in_names_as_numbers() {
    let ended = Host::run("weight-sync").flags("--sim").arguments("--size 1M --rollouts 11 --rounds 1").passes();
    let mut names = row_names(&ended);
    names.retain(|name| name.starts_with("rollout-"));
    assert_eq!(names, Vec::from_iter((0..11).map(|rank| format!("rollout-{rank}"))));
}

#[test]
fn the_summary_has_the_largest_workers_peak_and_says_when_no_gpu_had_a_size() {
    let sync = |flags| {
        let host = Host::run("weight-sync").flags("--sim --transport nccl").flags(flags);
        host.arguments("--size 600G --rollouts 3 --split rows --rounds 1").passes()
    };
    let ended = sync("");
    // The trainer holds the whole model, and each rollout a third.
    let gib = |key: &str| ended.report["memory"][key].as_u64().unwrap() >> 30;
    assert_eq!((gib("peak_bytes"), gib("worker_peak_bytes")), (1200, 600));
    assert!(ended.stderr.contains("at the peak, up to 600") && ended.stderr.contains("add --memory SIZE"));
    assert!(ended.stderr.contains("summed over the whole run"));
    assert!(!sync("--memory 1T").stderr.contains("add --memory"));
}

#[test]
fn explore_keeps_the_hosts_own_probes_out_of_its_summary() {
    let ended = Host::explore("ping-pong").flags("--runs 3").arguments("--rounds 2").passes();
    assert_eq!(row_names(&ended)[..2], ["schedules", "repeated"]);
    assert!(ended.stderr.contains("not tried") && !ended.stderr.contains("reached"));
    assert!(!ended.report["exploration"]["probes"].as_object().unwrap().is_empty());
}
