//! The flags of `bench`.

use clap::{Args, ValueEnum, value_parser};

use super::Hardware;
use crate::values::size;

pub const EXAMPLES: &str = "Example:\n  rdt-host bench -b 1M -e 256M -f 4";

#[derive(Debug, Args)]
pub struct Bench {
    /// The first size
    #[arg(short = 'b', long, value_name = "SIZE", default_value = "8", value_parser = size)]
    pub minbytes: u64,
    /// The largest size
    #[arg(short = 'e', long, value_name = "SIZE", default_value = "256M", value_parser = size)]
    pub maxbytes: u64,
    /// Each size is this many times the last
    #[arg(short = 'f', long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u64).range(2..=1 << 40))]
    pub stepfactor: u64,
    /// Timed transfers of each size
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    pub iters: u32,
    /// Untimed transfers before them
    #[arg(short = 'w', long, value_name = "N", default_value_t = 5)]
    pub warmup_iters: u32,
    /// The level of the interface to measure
    #[arg(long, value_enum, default_value_t)]
    pub level: Level,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum Level {
    /// Fetches of an object into the receiver's own tensors
    #[default]
    Managed,
    /// Sends and receives on streams, with every check on; latency is half a round trip
    Manual,
}
