//! What the command line reads from outside: links, measurements, corpora and launchers' variables.

use std::fmt::Debug;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::fuzz_calls::cases;
use crate::host::{Device, Ended, Host};
use crate::projects::written;

/// Near a bound of some integer or float, or no number at all.
const NUMBERS: [&str; 14] = [
    "0",
    "1",
    "2",
    "-1",
    "0.001",
    "4097",
    "4294967296",
    "9007199254740992",
    "18446744073709551615",
    "1.0e-320",
    "1.0e305",
    "NaN",
    "é\u{1b}",
    "",
];

fn fuzz<T: Debug>(inputs: impl Strategy<Value = T>, check: impl Fn(T)) {
    let cases = cases(16) as u32;
    let config = Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        check(input);
        Ok(())
    });
    outcome.unwrap();
}

fn number() -> impl Strategy<Value = String> {
    prop_oneof![select(&NUMBERS[..]).prop_map(String::from), (1..5000u32).prop_map(|number| number.to_string())]
}

/// The link is refused as the user's mistake, or the simulator can run on it.
fn simulate_on(link: &str, files: &[(&str, &str)]) -> Ended {
    let folder = written(files);
    let host = Host::run("ping-pong").within(folder.path()).flags("--sim").word(format!("--link={link}"));
    let ended = host.arguments("--rounds 1 --bytes 8").finish();
    if ended.status.code() == Some(2) {
        return ended.of_kind("usage").saying("--link");
    }
    // On a slow enough link, the workers count as silent.
    assert!(matches!(ended.status.code(), Some(0 | 1)) && ended.report["error"]["kind"] != "deadline");
    assert!(ended.report["simulation"]["gb_per_s"].as_f64().unwrap() > 0.0);
    ended
}

fn bench_of(pattern: &str) -> Value {
    let rows = [(8, 30.0), (1 << 20, 80.0), (1 << 30, 50e3)];
    json!({
        "status": "passed", "pattern": pattern, "depth": 4, "iters": 20, "transport": "nccl", "workers": 4, "nodes": 2,
        "rows": rows.map(|(bytes, time)| json!({"bytes": bytes, "p50_us": time, "time_us": time})),
    })
}

#[test]
fn fuzz_the_figures_of_a_link() {
    let units = (select(&["us", "ns", "", "days"][..]), select(&["GB/s", "Gb/s", "Gbps", "", ",2us", ",,"][..]));
    fuzz((number(), number(), units), |(latency, rate, (time, rest))| {
        simulate_on(&format!("{latency}{time},{rate}{rest}"), &[]);
    });
}

#[test]
fn fuzz_a_measurement_by_bench() {
    const PLACES: [&str; 9] = [
        "/depth",
        "/iters",
        "/workers",
        "/nodes",
        "/rows/0/bytes",
        "/rows/0/p50_us",
        "/rows/0/time_us",
        "/rows/2/bytes",
        "/rows/2/time_us",
    ];
    let changes = vec((select(&PLACES[..]), number()), 1..3);
    fuzz((select(&["one-to-one", "all-reduce", "broadcast"][..]), changes), |(pattern, changes)| {
        let mut bench = bench_of(pattern);
        for (place, number) in changes {
            *bench.pointer_mut(place).unwrap() = serde_json::from_str(&number).unwrap_or(number.into());
        }
        simulate_on("link", &[("link", &bench.to_string())]);
    });
}

#[test]
fn a_measurement_of_more_ranks_than_any_job_has_is_refused() {
    let mut bench = bench_of("all-reduce");
    simulate_on("link", &[("link", &bench.to_string())]).passed();
    bench["nodes"] = 1.into();
    bench["workers"] = u64::MAX.into();
    simulate_on("link", &[("link", &bench.to_string())]).exited(2, "error").saying("ranks are past the limit");
}

#[test]
fn fuzz_a_log_of_nccl_tests() {
    const LOG: &str = "# Rank 0 on a \n # Rank 1 on b \n # size count type time algbw busbw #wrong \n \
                       8 2 float 30.0 0.01 0.01 0 \n 1048576 262144 float 80.0 13.1 13.1 0 \n \
                       1073741824 268435456 float 50000.0 21.5 21.5 0 \n";
    simulate_on("link", &[("link", LOG)]).passed();
    let words = Vec::from_iter(LOG.split(' '));
    fuzz(vec((0..words.len(), number()), 1..4), |changes| {
        let mut words = words.clone();
        for (place, number) in &changes {
            words[*place] = number.as_str();
        }
        simulate_on("link", &[("link", &words.join(" "))]);
    });
}

#[test]
fn fuzz_a_corpus() {
    let line = (number(), select(&["", " ", "\r", " # 7", "#\u{1b}"][..]));
    fuzz(vec(line, 0..4), |lines| {
        let text = String::from_iter(lines.iter().map(|(seed, rest)| format!("{seed}{rest}\n")));
        let folder = written(&[("seeds", &text)]);
        let explore = Host::explore("ping-pong").within(folder.path()).flags("--corpus seeds --runs 1");
        let ended = explore.arguments("--rounds 1 --bytes 8").finish();
        let is_wrong = |word: &str| !word.is_empty() && !word.parse::<u64>().is_ok_and(|seed| seed < 1 << 53);
        if let Some(place) = lines.iter().position(|(word, _)| is_wrong(word)) {
            ended.exited(2, "error").saying(&format!("line {}:", place + 1));
        } else {
            let seeds = lines.iter().filter(|(word, _)| !word.is_empty()).count();
            assert_eq!(ended.passed().report["runs"], seeds + 1);
        }
    });
}

/// Nodes meet through the home folder, which is new and empty, so a rank finds nobody to connect to.
#[test]
fn fuzz_a_launchers_variables() {
    const LAUNCHERS: [[&str; 4]; 7] = [
        ["RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"],
        ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "I_MPI_HYDRA_UUID"],
        ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_NNODES", "FLUX_JOB_ID"],
        ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES", "SLURM_JOB_ID"],
        ["PET_NODE_RANK", "PET_NNODES", "PET_NPROC_PER_NODE", "PET_MASTER_PORT"],
        ["JOB_COMPLETION_INDEX", "HOSTNAME", "PALS_RANKID", "PALS_APID"],
    ];
    fuzz((select(&LAUNCHERS[..]), vec(number(), 4)), |(names, values)| {
        let home = written(&[]);
        let mut host = Host::run("ping-pong").on(Device::Cpu).flags("--interface lo --join-timeout 1ms");
        for (name, value) in names.into_iter().zip(values) {
            host = host.env(name, value);
        }
        let ended = host.env("HOME", home.path()).arguments("--rounds 1 --bytes 8").without_json().finish();
        assert!(matches!(ended.status.code(), Some(0..=3)));
        assert_eq!(ended.stderr.contains("error: "), !ended.status.success());
        assert!(!ended.stderr.contains('\u{1b}'));
    });
}
