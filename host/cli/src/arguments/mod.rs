//! The command line.

pub mod bench;
mod cluster;
mod hardware;
mod helper;
mod measurement;
mod nccl_tests;
pub mod network;
pub mod tips;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};

use rdt_build::LANGUAGES;
use rdt_core::coordinator::Timeouts;
use rdt_core::limits::Limit;
use rdt_sim::{Schedule, StoryLength};

use self::bench::Bench;
pub use self::cluster::{Cluster, MOST_NODES};
pub use self::hardware::{Device, Hardware, Plugins};
pub use self::helper::Task;
use crate::arguments::network::Network;
use crate::arguments::values::{Faults, SIMULATOR, faults, limit, named_path, percent, positive_time, size, time};

/// Seeds lie below this, so that JSON keeps them.
pub const SEEDS: u64 = 1 << 53;

/// Moves tensors between processes, and finds the bugs in programs that do
#[derive(Debug, Parser)]
#[command(name = "rdt-host", version)]
#[command(after_help = "Examples:
  rdt-host run weight-sync
  rdt-host explore early-release -- --buggy

Set RDT_LOG=info, debug or trace for logs.")]
pub struct Cli {
    /// Print one JSON document on stdout, and all else on stderr
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Start a project with a small workload that runs at once
    #[command(after_help = "Example:\n  rdt-host new demo --lang python && rdt-host run demo")]
    New(New),
    /// Start a transport plugin: write its C header and two examples into a folder
    #[command(after_help = "Example:
  rdt-host new-transport engine
  cc -O2 -shared -fPIC -pthread engine/two_sided.c -o sockets.so
  rdt-host doctor --self-test --transport-plugin sockets.so --transport sockets")]
    NewTransport {
        /// The folder, which is made if it is missing; no file in it is replaced
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Build a project or a script into a workload, unless nothing has changed
    #[command(after_help = "Examples:
  rdt-host build
  rdt-host build demo -o demo.wasm
  rdt-host build sync.py

The first build in a language fetches its toolchain, or says how to get it. `rdt-host doctor` shows them all.")]
    Build(Build),
    /// Run a workload; a project or a script is built first
    #[command(after_help = "Examples:
  rdt-host run ping-pong
  rdt-host run script.py
  rdt-host run train.py --native
  rdt-host run train.py --nproc 4 -- --epochs 1
  rdt-host run -m pkg.train --nproc 4
  rdt-host run weight-sync --input model=gpt2/model.safetensors --output shards=out -- --split columns
  srun -N 4 rdt-host run weight-sync -- --trainers 8 --rollouts 24
  rdt-host run weight-sync --sim --link infiniband -- --size 1T --rollouts 100
  rdt-host run weight-sync -- --help")]
    Run(Box<Run>),
    /// Simulate many schedules of a workload, and shrink the first that fails
    #[command(after_help = "Examples:
  rdt-host explore chaos --faults all
  rdt-host explore script.py
  rdt-host explore train.py --nproc 4 --runs 100
  rdt-host explore ./mine.wasm --runs 100000 --faults death,freeze -- --rounds 3")]
    Explore(Explore),
    /// Run a recording's guests again, with no device and no input
    #[command(after_help = "Examples:
  rdt-host run weight-sync --record sync.rdt && rdt-host replay sync.rdt
  rdt-host replay failure.rdt --trace failure.json")]
    Replay(Replay),
    /// Measure transfers and collectives between workers against the best plain copy
    #[command(after_help = bench::EXAMPLES, args_override_self = true)]
    Bench {
        #[command(flatten)]
        bench: Bench,
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Show what changed between two results of `run --json` or `bench --json`, and fail on a regression
    #[command(after_help = "Example:
  for run in 1 2 3 4 5; do rdt-host bench --json; done > base.json
  for run in 1 2 3 4 5; do rdt-host bench --json; done > new.json
  rdt-host compare base.json new.json")]
    Compare(Compare),
    /// List the bundled workloads
    #[command(after_help = "Example:\n  rdt-host list --json")]
    List,
    /// Show the devices, transports and toolchains of this machine
    #[command(after_help = "Examples:
  rdt-host doctor
  rdt-host doctor --self-test
  rdt-host doctor --self-test --transport nixl
  rdt-host doctor --self-test --transport-plugin sockets.so --transport sockets")]
    Doctor {
        #[command(flatten)]
        self_test: SelfTest,
        #[command(flatten)]
        plugins: Plugins,
    },
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Examples:
  source <(rdt-host completions bash)
  rdt-host completions fish > ~/.config/fish/completions/rdt-host.fish")]
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    #[command(hide = true, subcommand)]
    Helper(Task),
}

#[derive(Debug, Args)]
pub struct New {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The project's language
    #[arg(long, value_name = "LANGUAGE", value_parser = PossibleValuesParser::new(LANGUAGES.map(|it| it.name())))]
    pub lang: String,
}

#[derive(Debug, Args)]
pub struct Build {
    /// A folder with a Cargo.toml, main.py, main.js, main.ts or main.c, or a source file
    #[arg(value_name = "DIR|FILE", default_value = ".")]
    pub source: PathBuf,
    /// The component to write [default: the folder's or the file's name with .wasm, in the working folder]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub hardware: Hardware,
    /// A file or folder that the workload may write; it appears when the run has passed, and may not overlap an input
    #[arg(long = "output", value_name = "NAME=PATH", value_parser = named_path())]
    pub outputs: Vec<(String, PathBuf)>,
    /// Write the run to a file that `replay` takes; it holds every byte that a guest read
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub page: Page,
    /// Run in the simulator, in virtual time; the seed decides the schedule and the faults, and seed 0
    /// without faults is the undisturbed run
    #[arg(long, conflicts_with = "device", help_heading = SIMULATOR)]
    pub sim: bool,
    #[command(flatten)]
    pub simulator: Simulator,
    /// Follow a shrunk schedule that `explore` printed, and tell the run's story
    #[arg(long, value_name = "TEXT", help_heading = SIMULATOR)]
    pub schedule: Option<Schedule>,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Debug, Args)]
pub struct Explore {
    #[command(flatten)]
    pub job: Job,
    /// How many seeds to try, from --seed on
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..=SEEDS))]
    pub runs: u64,
    /// Write the shrunk failure, if there is one, to a file that `replay` takes
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// A file of seeds to try first; a seed that fails is added to it
    #[arg(long, value_name = "FILE")]
    pub corpus: Option<PathBuf>,
    /// The simulated transport [default: each seed takes shm or tcp]
    #[arg(long, value_name = "NAME")]
    pub transport: Option<String>,
    #[command(flatten)]
    pub plugins: Plugins,
    /// The ceiling on each worker's tensors, such as 8G [default: 64T]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// How many nodes to simulate; workers take them in turn
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=i64::from(MOST_NODES)))]
    pub nodes: u32,
    #[command(flatten)]
    pub simulator: Simulator,
}

#[derive(Debug, Args)]
pub struct Replay {
    /// What `--record` wrote
    pub file: PathBuf,
    /// Write the recorded run's timeline, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub page: Page,
    /// End after this much real time, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub bounds: Bounds,
}

#[derive(Debug, Args)]
pub struct Bounds {
    /// Change one of the limits on a workload, as in guest-memory-bytes=256M; a wrong name lists them all
    #[arg(long = "limit", value_name = "NAME=N", value_parser = limit)]
    pub limits: Vec<(Limit, u64)>,
}

#[derive(Debug, Args)]
pub struct Page {
    /// Write a report with charts, as one HTML page that needs no network
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

/// What `run` and `explore` share.
#[derive(Debug, Args)]
#[command(group(ArgGroup::new("in_python").multiple(true)))]
pub struct Job {
    /// A bundled name, a `.wasm` file, a source file or a project's folder; with --nproc, a script or a module
    pub workload: PathBuf,
    /// Run a Python workload in CPython, with your own packages and no sandbox
    #[arg(long, group = "in_python")]
    pub native: bool,
    /// Start a torch.distributed script N times on each node, as torchrun does, with the host's process groups
    #[arg(long, value_name = "N", group = "in_python", value_parser = value_parser!(u32).range(1..))]
    #[arg(aliases = ["nproc-per-node", "nproc_per_node"])]
    pub nproc: Option<u32>,
    /// With --nproc: the workload is a module's name, as for `python -m`
    #[arg(short, long, requires = "nproc")]
    pub module: bool,
    /// The interpreter of --native and --nproc [default: the python3 on PATH]
    #[arg(long, value_name = "PATH", requires = "in_python")]
    pub python: Option<PathBuf>,
    /// Use this many workers, whatever the workload asks for
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub workers: Option<u32>,
    /// The seed of the workload and of the simulator, below 2^53; `explore` counts up from it
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u64).range(..SEEDS))]
    pub seed: u64,
    /// End after this much real time, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub timeout: Option<Duration>,
    /// Fail the transfers of a worker that has been silent this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive_time)]
    pub stall_timeout: Duration,
    /// Kill a worker that has been silent this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_time)]
    pub fence_timeout: Duration,
    /// A file or folder that the workload may read
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = named_path())]
    pub inputs: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub bounds: Bounds,
    /// The workload's own arguments
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<String>,
}

impl Job {
    /// Where the command line has a Python script that is not built.
    pub fn script(&self) -> Option<&Path> {
        ((self.native || self.nproc.is_some()) && !self.module).then_some(&self.workload)
    }

    pub fn timeouts(&self) -> Timeouts {
        Timeouts { stall: self.stall_timeout, fence: self.fence_timeout }
    }
}

#[derive(Debug, Default, Args)]
pub struct Simulator {
    /// all, none, or some of death, freeze, delay, reorder, late-bytes, failed-allocation, failed-free, tiny-pools,
    /// tiny-queues, out-of-order, failed-transfer, full-device and, with --nodes, node-loss and partition
    #[arg(long, value_name = "LIST", default_value = "none", value_parser = faults, help_heading = SIMULATOR)]
    pub faults: Faults,
    /// Workers that no fault may kill, freeze or cut off, as in 0,1
    #[arg(long, value_name = "WORKERS", value_delimiter = ',', help_heading = SIMULATOR)]
    pub spare: Vec<u32>,
    #[command(flatten)]
    pub network: Network,
    /// Count a run as hung after this many steps, apart from those of polling [default: 2000000 in explore, and none in run]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = SIMULATOR)]
    pub max_steps: Option<u64>,
    /// End the run at its first finding, as explore always does
    #[arg(long, help_heading = SIMULATOR)]
    pub fail_fast: bool,
    /// Tell the causes of the run's end, or all of the run [default: short, in explore and with --schedule]
    #[arg(long, value_name = "LENGTH", value_parser = story_length(), help_heading = SIMULATOR)]
    pub story: Option<StoryLength>,
}

fn story_length() -> impl TypedValueParser<Value = StoryLength> {
    let length = |word: String| if word == "full" { StoryLength::Full } else { StoryLength::Short };
    PossibleValuesParser::new(["short", "full"]).map(length)
}

#[derive(Debug, Args)]
pub struct SelfTest {
    /// Also check each device and transport that is present, end to end, except nixl
    #[arg(long = "self-test")]
    pub wanted: bool,
    /// Check only this transport; nixl opens a port through which any local user can write to the workers' memory
    #[arg(long, value_name = "NAME", requires = "wanted")]
    pub transport: Option<String>,
    /// The conformance scenarios to run after the checks: all, none, or those whose names hold this text [default: all
    /// on a plugin, and none on the others]
    #[arg(long, value_name = "TEXT", requires = "wanted")]
    pub scenarios: Option<String>,
}

#[derive(Debug, Args)]
pub struct Compare {
    /// The result to measure against; live times need three runs or more
    #[arg(value_name = "BASE.json")]
    pub base: PathBuf,
    /// The result to judge, likewise
    #[arg(value_name = "NEW.json")]
    pub new: PathBuf,
    /// How far a time may grow, beyond its spread, before it counts
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent)]
    pub threshold: f64,
}
