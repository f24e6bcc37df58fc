//! `--native`. `tests/native` has the programs.

mod endings;
mod fuzz;
mod needs_torch;
mod ranks;
mod ranks_bugs;
mod ranks_explore;
mod ranks_fuzz;
mod ranks_reports;
mod ranks_training;
mod starting;
mod workloads;

use crate::artifacts::ROOT;
use crate::host::{Backend, Device, Host};

const LIVE_AND_SIMULATED: [Backend; 2] = [Backend::Live(Device::Cpu), Backend::Simulated("nccl")];

fn native(path: &str) -> Host {
    Host::run(ROOT.join(path)).flags("--native")
}

/// A program that needs no package.
fn plain(words: &str) -> Host {
    native("tests/native/plain").arguments(words)
}
