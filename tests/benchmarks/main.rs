//! Holds the real binary against the project's targets. `README.md` has the method.
//!
//! A job is a file with a `measure` function and a line in [`JOBS`]. A miss is a row, never a failed exit.

mod all_to_all;
#[path = "../e2e/artifacts.rs"]
#[allow(dead_code, reason = "the benchmark needs only the guest")]
mod artifacts;
mod binary;
mod broadcast;
mod busy;
mod calls;
mod cluster;
mod cores;
mod engines;
mod explore;
mod footprint;
mod futex;
mod gpu_plan;
mod growth;
mod languages;
mod load;
mod loss;
mod manual;
mod memory;
mod model;
#[path = "../e2e/cluster/network.rs"]
#[allow(dead_code, reason = "the benchmark cuts no links")]
mod network;
mod ping_pong;
mod prediction;
mod recording;
mod release;
mod row;
mod scale;
mod start;
mod transfer;
mod weight_sync;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::load::Load;
use crate::row::Row;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Job = fn(&Settings) -> Result<Vec<Row>>;

const JOBS: &[(&str, Job)] = &[
    ("shm", transfer::measure_shm),
    ("weight-sync", weight_sync::measure_cpu),
    ("ping-pong", ping_pong::measure),
    ("manual", manual::measure),
    ("memory", memory::measure),
    ("start", start::measure),
    ("tcp", transfer::measure_tcp),
    ("cluster", cluster::measure),
    ("nixl", transfer::measure_nixl),
    ("all-to-all", all_to_all::measure),
    ("gpu-ipc", transfer::measure_cuda_ipc),
    ("gpu-host", transfer::measure_pinned),
    ("gpu-nccl", transfer::measure_nccl),
    ("gpu-nixl", transfer::measure_gpu_nixl),
    ("gpu-weights", weight_sync::measure_gpu),
    ("gpu-plan", gpu_plan::measure),
    ("calls", calls::measure),
    ("explore", explore::measure),
    ("loss", loss::measure),
    ("scale", scale::measure),
    ("engines", engines::measure_live),
    ("engines-simulated", engines::measure_simulated),
    ("broadcast", broadcast::measure),
    ("prediction", prediction::measure),
    ("growth", growth::measure),
    ("recording", recording::measure),
    ("languages-bandwidth", languages::measure_bandwidth),
    ("languages-round", languages::measure_round),
    ("busy-guest", busy::measure_guests),
    ("busy-cores", busy::measure_cores),
    ("old-tiny-time", release::tiny_tensors::measure_time),
    ("old-tiny-peak", release::tiny_tensors::measure_memory),
    ("old-one-core", release::small::measure_one_core),
    ("old-message", release::small::measure_message),
    ("old-chaos", release::chaos::measure),
    ("old-simulated", release::all_to_all::measure),
    ("old-python", release::python::measure),
    ("old-python-edit", release::python_loop::measure_edit),
    ("old-python-round", release::python_loop::measure_round),
    ("old-large", release::large::measure),
    ("old-to-exit", release::startup::measure_time),
    ("old-footprint", release::startup::measure_memory),
];

/// Measures rdt-host against its targets
#[derive(Parser)]
#[command(bin_name = "cargo bench --profile dist --bench targets --")]
struct Settings {
    /// Run only the jobs whose names hold one of these words
    words: Vec<String>,
    /// GPT-2's safetensors file, as an absolute path [default: $RDT_BENCH_MODEL, or a made-up model of its size]
    #[arg(long, value_name = "PATH")]
    model: Option<PathBuf>,
    /// The binary of release 0.1.0, as an absolute path; without it, the old-* jobs measure nothing
    #[arg(long, value_name = "PATH")]
    release_binary: Option<PathBuf>,
    /// How many times to time each subject and its baseline, in turns
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true, value_name = "CORE")]
    futex_partner: Option<usize>,
}

fn main() -> ExitCode {
    let settings = Settings::parse();
    let outcome = match settings.futex_partner {
        Some(core) => futex::answer(core),
        None if settings.bench => run(&settings),
        None => Ok(()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(settings: &Settings) -> Result<()> {
    if let Some(word) = settings.words.iter().find(|&word| !JOBS.iter().any(|(name, _)| name.contains(word))) {
        let names: Vec<_> = JOBS.iter().map(|(name, _)| *name).collect();
        return Err(format!("no job has {word:?} in its name; the jobs are {}", names.join(", ")).into());
    }
    if let Some(path) = settings.release_binary.as_ref().filter(|path| !path.is_file()) {
        return Err(format!("--release-binary {} is not a file; give an absolute path", path.display()).into());
    }
    let wanted = |name: &str| settings.words.is_empty() || settings.words.iter().any(|word| name.contains(word));
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for (name, measure) in JOBS.iter().filter(|(name, _)| wanted(name)) {
        eprint!("measuring {name}");
        let start = Load::now()?;
        match measure(settings) {
            Ok(more) => rows.extend(more),
            Err(error) => failed.push(format!("{name}: {error}")),
        }
        eprintln!(": other programs took {:.0}% of the cores", Load::now()?.percent_since(&start));
    }
    println!("{}", row::table(&rows));
    if failed.is_empty() { Ok(()) } else { Err(failed.join("\n").into()) }
}
