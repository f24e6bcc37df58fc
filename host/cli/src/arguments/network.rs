//! The flags that describe the simulated machines, for `run`, `explore` and `bench`.

use std::ffi::OsString;
use std::path::Path;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use rdt_core::{Result, refuse};
use rdt_sim::{Hardware, LINKS, Link};

use crate::arguments::measurement;
use crate::arguments::values::{SIMULATOR, time};

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Network {
    /// The link between nodes, or without --nodes between all workers: memory, nvlink, pcie, infiniband, ethernet,
    /// figures as in 5us,25GB/s or 5us,200Gb/s, or a file that `bench --json` or nccl-tests printed [default: the
    /// transport's own]
    #[arg(long, value_name = "LINK", value_parser = OsStringValueParser::new().try_map(link), help_heading = SIMULATOR)]
    pub link: Option<Link>,
    /// The link within a node, given as for --link [default: nvlink for GPUs, and otherwise memory]
    #[arg(long, value_name = "LINK", value_parser = OsStringValueParser::new().try_map(link), help_heading = SIMULATOR)]
    pub node_link: Option<Link>,
    /// How many links to other nodes a node's devices share [default: each has its own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = SIMULATOR)]
    pub nics: Option<u32>,
    /// Whether guests' own computing takes virtual time [default: on]
    #[arg(long, value_enum, value_name = "on|off", hide_possible_values = true, help_heading = SIMULATOR)]
    pub guest_time: Option<Switch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

impl Network {
    /// The first of them that was given.
    pub fn flag(&self) -> Option<&'static str> {
        let flags = [
            ("--link", self.link.is_some()),
            ("--node-link", self.node_link.is_some()),
            ("--nics", self.nics.is_some()),
            ("--guest-time", self.guest_time.is_some()),
        ];
        flags.into_iter().find(|flag| flag.1).map(|flag| flag.0)
    }

    /// Refuses a flag that would have no effect.
    pub fn check(&self, nodes: u32) -> Result<()> {
        if nodes == 1 && self.nics.is_some() {
            refuse!(Usage, "--nics is for the links between nodes; add --nodes 2 or more");
        }
        if nodes == 1 && self.link.is_some() && self.node_link.is_some() {
            refuse!(Usage, "one node has one kind of link; add --nodes 2 or more, or leave out --link or --node-link");
        }
        Ok(())
    }

    pub fn hardware(&self) -> Hardware {
        let Self { link, node_link, nics, guest_time } = *self;
        Hardware { link, node_link, nics, has_instant_guests: guest_time == Some(Switch::Off) }
    }
}

/// A bare number is in GB/s. Only the case of the B tells bytes from bits, so no other case is taken.
fn gigabytes_per_second(text: &str) -> Option<f64> {
    for (unit, per_byte) in [("GB/s", 1.0), ("Gb/s", 8.0), ("Gbit/s", 8.0), ("Gbps", 8.0)] {
        if let Some(number) = text.strip_suffix(unit) {
            return Some(number.trim().parse::<f64>().ok()? / per_byte);
        }
    }
    text.parse().ok()
}

/// A latency, a rate, and perhaps a time for each message.
fn figures(text: &str) -> Option<Link> {
    let nanoseconds = |text: &str| u64::try_from(time(text.trim()).ok()?.as_nanos()).ok();
    let mut parts = text.splitn(3, ',');
    let latency_ns = nanoseconds(parts.next()?)?;
    let gb_per_s = gigabytes_per_second(parts.next()?.trim())?;
    let message_ns = match parts.next() {
        Some(text) => Some(nanoseconds(text)?),
        None => None,
    };
    Some(Link { latency_ns, gb_per_s, message_ns }).filter(Link::is_within_bounds)
}

fn link(text: OsString) -> Result<Link, String> {
    if let Some(preset) = LINKS.iter().find(|preset| preset.0 == text) {
        return Ok(preset.1);
    }
    if let Some(link) = text.to_str().and_then(figures) {
        return Ok(link);
    }
    if Path::new(&text).exists() {
        return measurement::fit(Path::new(&text));
    }
    let known = LINKS.map(|preset| preset.0).join(", ");
    Err(format!(
        "there is no such file; give one of {known}, or a latency and a bandwidth, as in 5us,25GB/s (bytes) or \
         5us,200Gb/s (bits), or a file that `bench --json` or nccl-tests printed"
    ))
}
