//! One slot of device memory passes from `a`, which is killed in the middle of a call, to `b`, which waits for it.
//!
//! A killed actor's call fails at once, but the work that it queued still runs. So the slot is free only when the
//! kill's op has ended.

use std::time::Duration;

use clap::Parser;
use rdt::manual::{self, Region, Stream};
use rdt::{Actor, Checksum, Dtype, Error, Op, Ref, Result, SpawnOptions, Tensor};

const BYTES: u64 = 4096;
const A_SEED: u64 = 1;
const B_SEED: u64 = 2;

/// Hands a slot of device memory on from an actor that is killed with work queued.
#[derive(Parser)]
struct Args {
    /// Hand the slot on as soon as its holder's call has failed
    #[arg(long)]
    buggy: bool,
}

struct Device {
    slot: Tensor,
    region: Region,
    kills: Vec<Op>,
}

#[rdt::actor]
impl Device {
    pub fn new() -> Result<Self> {
        let slot = manual::allocate(Dtype::U8, &[BYTES])?;
        Ok(Self { region: manual::expose(&slot)?, slot, kills: Vec::new() })
    }

    pub fn grant(&self) -> &Region {
        &self.region
    }

    /// Kills the slot's holder once it is at work, and grants the slot again.
    pub fn preempt(&mut self, holder: Actor, call: Ref<()>, buggy: bool) -> Result<&Region> {
        manual::notification()?.wait()?;
        let stopped = holder.kill()?;
        if buggy {
            let _killed = call.get();
        } else {
            stopped.wait()?;
        }
        self.kills.push(stopped);
        Ok(&self.region)
    }

    /// Looks at the slot after the last write that anyone queued.
    pub fn inspect(&self) -> Result<Checksum> {
        rdt::wait_all(&self.kills)?;
        let stream = Stream::new()?;
        if !stream.matches(&self.slot, B_SEED, 0)? {
            return Err(Error::failed("the slot does not hold what b wrote"));
        }
        stream.checksum(&self.slot)
    }
}

#[derive(Default)]
struct Tenant;

#[rdt::actor]
impl Tenant {
    /// Queues two steps, of which the first says that it has begun, and stays in the call.
    pub fn hold(&self, slot: Region) -> Result<()> {
        let (stream, output) = (Stream::new()?, manual::allocate(Dtype::U8, &[slot.size])?);
        let all_queued = stream.gate()?;
        stream.fill(&output, A_SEED, 0)?;
        stream.write_remote_notify(&output, &slot, 0, b"begun")?;
        stream.compute(Duration::from_millis(5))?;
        stream.write_remote(&output, &slot, 0)?;
        all_queued.open();
        rdt::sleep(Duration::from_secs(3600))
    }

    pub fn write(&self, slot: Region) -> Result<()> {
        let (stream, output) = (Stream::new()?, manual::allocate(Dtype::U8, &[slot.size])?);
        stream.fill(&output, B_SEED, 0)?;
        stream.write_remote(&output, &slot, 0)?;
        stream.synchronize()
    }
}

#[rdt::main]
fn main(args: Args) -> Result<()> {
    rdt::start_workers(3)?;
    let on = |worker, name: &str| SpawnOptions::new().worker(worker).name(name);
    let device = Device::spawn_with(on(0, "device"))?;
    let (a, b) = (Tenant::spawn_with(on(1, "a"))?, Tenant::spawn_with(on(2, "b"))?);
    rdt::ready([&*device, &*a, &*b])?;

    let call = a.hold(device.grant()?)?;
    // A call does not start before its argument exists, so b waits for the slot.
    b.write(device.preempt(&*a, &call, args.buggy)?)?.get()?;
    rdt::result("checksum", &device.inspect()?.get()?)
}
