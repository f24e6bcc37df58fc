//! The checks behind `rdt-host doctor --self-test`. Each runs in a receiver on one worker, with a sender on another.

/// Fails the check with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(rdt::Error::failed(format!($($message)+)));
        }
    };
}

mod device;
mod memory;
mod reference;
mod sender;
mod transfer;
mod trouble;
mod view;

use std::time::Duration;

use clap::Parser;
use rdt::{Error, Result, SpawnOptions};

use crate::sender::{Sender, SenderHandle};

/// Far more than any check needs. It only turns a hang into a report.
const TIMEOUT: Duration = Duration::from_secs(20);

/// The kind of error with which a check passes, and has something to say.
const REMARK: &str = "remark";

type Check = fn(&SenderHandle) -> Result<()>;

/// The first two need pools that nothing else has used.
const CHECKS: &[(&str, Check)] = &[
    ("memory-returns", memory::returns_after_drop),
    ("pool-growth", memory::pool_growth),
    ("fresh-memory", memory::reused_memory_is_zero),
    ("pattern", device::pattern),
    ("checksum", device::checksum),
    ("write-read", device::write_read),
    ("contiguous", transfer::contiguous),
    ("views", transfer::views),
    ("batch", transfer::batch),
    ("source-order", transfer::after_source_work),
    ("target-order", transfer::after_target_work),
];

const CUDA_CHECKS: &[(&str, Check)] = &[("host-memory", memory::host_memory)];

const LAST_CHECKS: &[(&str, Check)] = &[
    ("abort", trouble::abort),
    ("growth-beside-receive", trouble::growth_beside_a_receive),
    ("new-stream-beside-receive", trouble::new_stream_beside_a_receive),
    ("kernels-beside-receive", trouble::kernels_beside_a_receive),
    ("exporter-killed", trouble::exporter_killed),
    ("abort-and-rebuild", trouble::abort_and_rebuild),
    ("held-stream", trouble::held_stream),
];

/// Checks a device and a transport end to end. Each result is `ok`, perhaps with a remark, or says what went wrong.
#[derive(Parser)]
struct Args {}

fn checks() -> Vec<(&'static str, Check)> {
    let on_gpus = [0, 1].into_iter().all(|worker| rdt::worker_device(worker) == "cuda");
    [CHECKS, if on_gpus { CUDA_CHECKS } else { &[] }, LAST_CHECKS].concat()
}

#[derive(Default)]
struct Receiver;

#[rdt::actor]
impl Receiver {
    pub fn check(&self, index: usize, sender: SenderHandle) -> Result<()> {
        checks()[index].1(&sender)
    }
}

/// Each check gets new actors, so that one that traps or hangs does not fail the rest.
fn run(index: usize, name: &str) -> Result<()> {
    let sender = Sender::spawn_with(SpawnOptions::new().worker(0).name(format!("{name}-sender")))?;
    let receiver = Receiver::spawn_with(SpawnOptions::new().worker(1).name(format!("{name}-receiver")))?;
    receiver.check(index, sender)?.get_timeout(TIMEOUT)
}

#[rdt::main]
fn main(_: Args) -> Result<()> {
    rdt::start_workers(2)?;
    let checks = checks();
    let mut failed = Vec::new();
    for (index, &(name, _)) in checks.iter().enumerate() {
        match run(index, name) {
            Ok(()) => rdt::result(name, "ok")?,
            Err(error) if error.kind() == REMARK => rdt::result(name, &format!("ok: {}", error.message()))?,
            Err(error) => {
                rdt::result(name, error.message())?;
                failed.push(name);
                // Either may be frozen, or stuck in its driver.
                (0..2).try_for_each(|worker| rdt::faults::restart_worker(worker)?.wait())?;
            }
        }
        rdt::progress(index as u64 + 1, checks.len() as u64);
    }
    if failed.is_empty() { Ok(()) } else { Err(Error::failed(format!("checks failed: {}", failed.join(", ")))) }
}
