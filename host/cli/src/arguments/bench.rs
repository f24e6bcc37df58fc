//! The flags of `bench`. Those that nccl-tests has too keep its letters and its long names.

use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use rdt_core::tensor::Dtype;

use super::Hardware;
use crate::values::{positive_time, size};

pub const EXAMPLES: &str = "Examples:
  rdt-host bench -b 1M -e 256M -f 4
  rdt-host bench --pattern one-to-many --workers 8 -e 16M
  rdt-host bench -b 64M -e 64M --segment 16K
  rdt-host bench --operation write -e 4K -n 10000 --depth 64";

const SIZES: &str = "Sizes";
const TRAFFIC: &str = "Traffic";
const TIMING: &str = "Timing and checking";

#[derive(Debug, Args)]
pub struct Bench {
    #[command(flatten)]
    pub hardware: Hardware,

    /// The first size [default: 8, or one segment]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size, help_heading = SIZES)]
    pub minbytes: Option<u64>,
    /// The largest size
    #[arg(short = 'e', long, value_name = "SIZE", default_value = "256M", value_parser = size, help_heading = SIZES)]
    pub maxbytes: u64,
    /// Each size is this many times the last
    #[arg(short = 'f', long, value_name = "N", default_value_t = 2, help_heading = SIZES)]
    #[arg(value_parser = value_parser!(u64).range(2..=1 << 40))]
    pub stepfactor: u64,
    /// Each size is this much more than the last, in place of -f
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = size, help_heading = SIZES)]
    #[arg(conflicts_with = "stepfactor")]
    pub stepbytes: Option<u64>,
    /// The type of the elements, by its name in nccl-tests or in safetensors
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "uint8", value_parser = dtype, help_heading = SIZES)]
    pub datatype: Dtype,
    /// Make each transfer a batch of segments of this size, scattered at both ends
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = SIZES)]
    pub segment: Option<u64>,

    /// Which workers the bytes go between
    #[arg(long, value_enum, default_value_t, help_heading = TRAFFIC)]
    pub pattern: Pattern,
    /// The number of workers [default: 2 for pairs, and otherwise 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=4096), help_heading = TRAFFIC)]
    pub workers: Option<u32>,
    /// The one worker of one-to-many and many-to-one [default: 0]
    #[arg(short = 'r', long, value_name = "N", help_heading = TRAFFIC)]
    pub root: Option<u32>,
    /// The level of the interface to measure [default: the operation's, or managed]
    #[arg(long, value_enum, help_heading = TRAFFIC)]
    pub level: Option<Level>,
    /// What moves the bytes [default: fetch, or send with --level manual]
    #[arg(long, value_enum, help_heading = TRAFFIC)]
    pub operation: Option<Operation>,
    /// Pipelined iterations in flight on each link, each with a target of its own
    #[arg(long, value_name = "N", default_value_t = 4, help_heading = TRAFFIC)]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    pub depth: u32,

    /// Timed iterations of each size
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub iters: u32,
    /// Untimed iterations before them
    #[arg(short = 'w', long, alias = "warmup_iters", value_name = "N", default_value_t = 5, help_heading = TIMING)]
    pub warmup_iters: u32,
    /// Transfers that one iteration starts together on each link
    #[arg(short = 'm', long, alias = "agg_iters", value_name = "N", default_value_t = 1, help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 16))]
    pub agg_iters: u32,
    /// Go through all the sizes this many times; a row covers every time
    #[arg(short = 'N', long, alias = "run_cycles", value_name = "N", default_value_t = 1, help_heading = TIMING)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub run_cycles: u32,
    /// Further iterations that are checked one by one; with 0, nothing is checked
    #[arg(short = 'c', long, value_name = "N", default_value_t = 1, help_heading = TIMING)]
    pub check: u32,
    /// End after this much real time, such as 90s or 5m
    #[arg(short = 'T', long, value_name = "TIME", value_parser = positive_time, help_heading = TIMING)]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Pattern {
    /// In each pair of workers, the first to the second
    #[default]
    OneToOne,
    /// In each pair of workers, each to the other at once
    BothWays,
    /// The root to each of the others
    OneToMany,
    /// Each of the others to the root
    ManyToOne,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Level {
    /// Objects and refs
    Managed,
    /// Work on streams, with every check on
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    /// Fetches of an object into the receiver's own tensors
    Fetch,
    /// Manual sends and receives; latency is half a round trip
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
    let ours = NCCL_NAMES.iter().find(|names| names.0.eq_ignore_ascii_case(text)).map_or(text, |names| names.1);
    ours.to_ascii_uppercase().parse().map_err(|_| {
        format!("give one of {}, or a safetensors name such as BF16", NCCL_NAMES.map(|names| names.0).join(", "))
    })
}
