//! The flags of `bench`. Those that nccl-tests has too keep its letters and its long names.

use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use rdt_core::tensor::Dtype;

use super::hardware::Hardware;
use super::nccl_tests::Unused;
use crate::arguments::network::Network;
use crate::arguments::values::{SIMULATOR, size, time};

pub const EXAMPLES: &str = "Examples:
  rdt-host bench -b 1M -e 256M -f 4
  rdt-host bench -b 8 -e 128M -f 2 -g 8
  rdt-host bench --pattern one-to-many --workers 8 -e 16M
  rdt-host bench -b 64M -e 64M --segment 16K
  rdt-host bench --planned -e 1M -n 1000
  rdt-host bench --pattern all-reduce --workers 4 -e 64M --planned
  rdt-host bench -b 256M -d float --cast bfloat16
  rdt-host bench --pattern broadcast --workers 64 -b 1T -e 1T --sim --link infiniband
  rdt-host bench --operation write -e 4K -n 10000 --depth 64";

pub const MOST_WORKERS: u32 = 4096;

const SIZES: &str = "Sizes";
const TRAFFIC: &str = "Traffic";
const TIMING: &str = "Timing and checking";

#[derive(Clone, Debug, Args)]
pub struct Bench {
    #[command(flatten)]
    pub hardware: Hardware,

    /// The first size [default: 8, or one segment]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size, help_heading = SIZES)]
    pub minbytes: Option<u64>,
    /// The largest size
    #[arg(short = 'e', long, value_name = "SIZE", default_value = "256M", value_parser = size, help_heading = SIZES)]
    pub maxbytes: u64,
    /// Each size is this many times the last; 1 leaves the step to -i [default: 2, or 1 with -i]
    #[arg(short = 'f', long, value_name = "N", help_heading = SIZES)]
    #[arg(value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub stepfactor: Option<u64>,
    /// Each size is this much more than the last, unless -f is above 1 [default: 1M]
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = size, help_heading = SIZES)]
    pub stepbytes: Option<u64>,
    /// The type of the elements, by its name in nccl-tests or in safetensors [default: uint8, or float for a collective
    /// or a cast]
    #[arg(short = 'd', long, alias = "dtype", value_name = "TYPE", value_parser = dtype, help_heading = SIZES)]
    pub datatype: Option<Dtype>,
    /// Cast each transfer from -d to this type; sizes are those of the source
    #[arg(long, value_name = "TYPE", value_parser = dtype, help_heading = SIZES)]
    pub cast: Option<Dtype>,
    /// Make each transfer a batch of segments of this size, scattered at both ends
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = SIZES)]
    pub segment: Option<u64>,

    /// Which workers the bytes go between [default: one-to-one, or one-to-many for an odd -g times -t]
    #[arg(long, value_enum, help_heading = TRAFFIC)]
    pub pattern: Option<Pattern>,
    /// How all-reduce and reduce-scatter combine elements: sum, prod, min, max or avg
    #[arg(short = 'o', long, value_name = "NAME", default_value = "sum", help_heading = TRAFFIC)]
    pub op: String,
    /// The number of workers [default: 2 for pairs, and otherwise 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=i64::from(MOST_WORKERS)), help_heading = TRAFFIC)]
    pub workers: Option<u32>,
    /// As in nccl-tests, each node has -g times -t workers
    #[arg(short = 'g', long, value_name = "N", conflicts_with = "workers", help_heading = TRAFFIC)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub ngpus: Option<u16>,
    /// See -g
    #[arg(short = 't', long, value_name = "N", conflicts_with = "workers", help_heading = TRAFFIC)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub nthreads: Option<u16>,
    /// The one worker of one-to-many, many-to-one and broadcast [default: 0]
    #[arg(short = 'r', long, value_name = "N", value_parser = root, allow_negative_numbers = true)]
    #[arg(help_heading = TRAFFIC)]
    pub root: Option<u32>,
    /// The level of the interface to measure [default: managed with --planned, or the operation's, or managed]
    #[arg(long, value_enum, help_heading = TRAFFIC)]
    pub level: Option<Level>,
    /// What moves the bytes [default: fetch, or send with --level manual or --planned]
    #[arg(long, value_enum, help_heading = TRAFFIC)]
    pub operation: Option<Operation>,
    /// Make each iteration one launch of a plan of sends and receives, or of a collective, at either level
    #[arg(long, help_heading = TRAFFIC)]
    pub planned: bool,
    /// Pipelined iterations in flight on each link, each with a target of its own
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = TRAFFIC)]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    pub depth: u32,
    /// As in nccl-tests, all but 0 wait for each iteration, as --depth 1 does
    #[arg(short = 'z', long, value_name = "N", default_value_t = 0, help_heading = TRAFFIC)]
    #[arg(value_parser = value_parser!(u8).range(..=3))]
    pub blocking: u8,

    /// Timed iterations of each size [default: 20, or 4 with --sim]
    #[arg(short = 'n', long, value_name = "N", help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub iters: Option<u32>,
    /// Untimed iterations before them [default: 5, or 1 with --sim]
    #[arg(short = 'w', long, alias = "warmup_iters", value_name = "N", help_heading = TIMING)]
    pub warmup_iters: Option<u32>,
    /// Transfers that one iteration starts together on each link
    #[arg(short = 'm', long, alias = "agg_iters", value_name = "N", default_value_t = 1, help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 16))]
    pub agg_iters: u32,
    /// Go through all the sizes this many times; a row covers every time
    #[arg(short = 'N', long, alias = "run_cycles", value_name = "N", default_value_t = 1, help_heading = TIMING)]
    #[arg(value_parser = cycles)]
    pub run_cycles: u32,
    /// Further iterations that are checked one by one; with 0, nothing is checked
    #[arg(short = 'c', long, value_name = "N", default_value_t = 1, help_heading = TIMING)]
    pub check: u32,
    /// End after this much real time, such as 90s or 5m; 0 is no limit
    #[arg(short = 'T', long, value_name = "TIME", value_parser = timeout, help_heading = TIMING)]
    pub timeout: Option<Duration>,

    /// Run in the simulator, so that every figure is of virtual time
    #[arg(long, conflicts_with = "device", help_heading = SIMULATOR)]
    pub sim: bool,
    #[command(flatten)]
    pub network: Network,

    #[command(flatten)]
    pub unused: Unused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Pattern {
    /// In each pair of workers, the first to the second
    OneToOne,
    /// In each pair of workers, each to the other at once
    BothWays,
    /// The root to each of the others
    OneToMany,
    /// Each of the others to the root
    ManyToOne,
    /// A collective: every worker gets the reduction of all, in place
    AllReduce,
    /// A collective: every worker gets the parts of all
    AllGather,
    /// A collective: each worker gets its part of the reduction of all
    ReduceScatter,
    /// A collective: every worker gets the root's tensor
    Broadcast,
    /// A collective: every worker sends a part to each
    AllToAll,
}

impl Pattern {
    pub fn is_collective(self) -> bool {
        !matches!(self, Self::OneToOne | Self::BothWays | Self::OneToMany | Self::ManyToOne)
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }

    /// Whether its size is that of an equal part for each worker, all together.
    pub fn has_parts(self) -> bool {
        matches!(self, Self::AllGather | Self::ReduceScatter | Self::AllToAll)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Level {
    /// Objects, refs and plans
    Managed,
    /// Work on streams, with every check on
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    /// Fetches of an object into the receiver's own tensors
    Fetch,
    /// Sends and receives, manual unless --planned; latency is half a round trip
    Send,
    /// Manual one-sided reads by the receiver
    Read,
    /// Manual one-sided writes by the sender
    Write,
}

/// A value as it is typed.
pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

fn root(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "give one worker's number, from 0; for every root, run bench once for each")
}

/// As in nccl-tests, 0 is no limit.
fn timeout(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    time(text).map(|time| if time.is_zero() { CENTURY } else { time })
}

fn cycles(text: &str) -> Result<u32, &'static str> {
    let cycles = text.parse().ok().filter(|&cycles| cycles > 0);
    cycles.ok_or("give a number from 1, since the table is printed at the end; for no end, run bench in a loop")
}

fn dtype(text: &str) -> Result<Dtype, String> {
    const NCCL_NAMES: [(&str, &str); 12] = [
        ("int8", "I8"),
        ("uint8", "U8"),
        ("int32", "I32"),
        ("uint32", "U32"),
        ("int64", "I64"),
        ("uint64", "U64"),
        ("half", "F16"),
        ("float", "F32"),
        ("double", "F64"),
        ("bfloat16", "BF16"),
        ("f8e4m3", "F8_E4M3"),
        ("f8e5m2", "F8_E5M2"),
    ];
    const TORCH_NAMES: [(&str, &str); 7] = [
        ("float16", "F16"),
        ("fp16", "F16"),
        ("float32", "F32"),
        ("fp32", "F32"),
        ("float64", "F64"),
        ("float8_e4m3fn", "F8_E4M3"),
        ("float8_e5m2", "F8_E5M2"),
    ];
    let mut known = NCCL_NAMES.iter().chain(&TORCH_NAMES);
    let ours = known.find(|names| names.0.eq_ignore_ascii_case(text)).map_or(text, |names| names.1);
    ours.to_ascii_uppercase().parse().map_err(|_| {
        let names = NCCL_NAMES.map(|names| names.0).join(", ");
        format!("give one of {names}, or a safetensors name such as BF16; bytes move alike in all of them")
    })
}
