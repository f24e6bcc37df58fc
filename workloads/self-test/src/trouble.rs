//! Checks of what happens when a transfer is aborted, either end dies, or it stays pending. The sender's worker is
//! killed in some, so these use no sender after that but one of their own.

use std::time::Duration;

use rdt::manual::{self, Stream};
use rdt::{Dtype, Error, Op, Ref, Result, SpawnOptions, Tensor, faults};

use crate::REMARK;
use crate::sender::{Sender, SenderHandle, filled};

const SENDER: u32 = 0;
const BYTES: u64 = 16 << 20;
/// Far longer than any work beside a receive takes by itself.
const FREEZE: Duration = Duration::from_secs(3);
const FETCHES: usize = 8;
/// Time for a receive to reach the device.
const MOMENT: Duration = Duration::from_millis(20);

fn transfers(sender: &SenderHandle, seed: u64) -> Result<()> {
    ensure!(sender.bytes(BYTES, seed)?.get()?.matches(seed, 0)?, "the next transfer arrived wrong");
    Ok(())
}

/// Fetches whose sender is frozen once the first has ended. `nccl` launches nothing until both ends are ready, so
/// only a freeze with transfers under way can leave a kernel waiting on the device.
fn pending(sender: &SenderHandle) -> Result<Vec<Op<Tensor>>> {
    let fetches = begin_fetches(&sender.bytes(BYTES, 1)?)?;
    faults::freeze_worker(SENDER)?.wait()?;
    rdt::sleep(MOMENT)?;
    Ok(fetches)
}

/// Returns once the first has ended.
fn begin_fetches(source: &Ref<Tensor>) -> Result<Vec<Op<Tensor>>> {
    let targets: Vec<_> = (0..FETCHES).map(|_| filled(BYTES, 2)).collect::<Result<_>>()?;
    source.get_into(&targets[0])?;
    let fetches: Vec<_> = targets.iter().map(|target| source.fetch_into(target)).collect::<Result<_>>()?;
    fetches[0].wait()?;
    Ok(fetches)
}

pub fn abort(sender: &SenderHandle) -> Result<()> {
    let fetches = pending(sender)?;
    fetches.iter().for_each(Op::abort);
    faults::resume_worker(SENDER)?.wait()?;
    fetches.iter().try_for_each(|fetch| fetch.quiet()?.wait())?;
    transfers(sender, 3)
}

/// The receiver has the sender's memory mapped, or a receive pending, as the sender dies.
pub fn exporter_killed(sender: &SenderHandle) -> Result<()> {
    let fetches = pending(sender)?;
    faults::restart_worker(SENDER)?.wait()?;
    for fetch in fetches {
        let quiet = fetch.quiet()?;
        match fetch.get() {
            Ok(copy) => ensure!(copy.matches(1, 0)?, "a transfer from a killed worker ended well, with wrong bytes"),
            Err(error) => ensure!(error.kind() == "peer-lost", "a transfer from a killed worker gave: {error}"),
        }
        quiet.wait()?;
    }
    transfers(&Sender::spawn_with(SpawnOptions::new().worker(SENDER))?, 3)
}

#[derive(Default)]
struct Fetcher {
    fetches: Vec<Op<Tensor>>,
}

#[rdt::actor]
impl Fetcher {
    pub fn begin(&mut self, source: Ref<Tensor>) -> Result<()> {
        self.fetches = begin_fetches(&source)?;
        Ok(())
    }

    pub fn matches(&self, tensor: Tensor, seed: u64) -> Result<bool> {
        tensor.matches(seed, 0)
    }
}

/// The other way round: this worker has sends under way as their receiver dies. On `nccl` it must abort its
/// communicator to get its tensor back, and build another for the worker that takes the receiver's place.
pub fn abort_and_rebuild(_: &SenderHandle) -> Result<()> {
    let on_the_other_worker = || Fetcher::spawn_with(SpawnOptions::new().worker(SENDER));
    let tensor = filled(BYTES, 1)?;
    let source = rdt::put(&tensor)?;
    let fetcher = on_the_other_worker()?;
    fetcher.begin(&source)?.get()?;
    faults::restart_worker(SENDER)?.wait()?;
    source.free();
    tensor.freed()?.wait()?;

    tensor.fill(2, 0)?;
    let has_arrived = on_the_other_worker()?.matches(rdt::put(&tensor)?, 2)?.get()?;
    ensure!(has_arrived, "the first transfer to the restarted worker arrived wrong");
    transfers(&Sender::spawn_with(SpawnOptions::new().worker(SENDER))?, 3)
}

#[derive(Default)]
struct Alarm;

#[rdt::actor]
impl Alarm {
    pub fn resume_sender(&self, after: Duration) -> Result<()> {
        rdt::sleep(after)?;
        faults::resume_worker(SENDER)?.wait()
    }
}

/// A driver may make `work` wait for a pending receive. That is worth knowing, and a failure only if it outlasts it.
fn beside_a_receive(sender: &SenderHandle, work: impl FnOnce() -> Result<bool>) -> Result<()> {
    let alarm = Alarm::spawn_with(SpawnOptions::new().worker(SENDER + 1))?;
    let fetches = pending(sender)?;
    let start = rdt::now();
    alarm.resume_sender(FREEZE)?;
    ensure!(work()?, "work beside a pending receive gave wrong bytes");
    let waited = rdt::now() - start >= FREEZE;
    alarm.kill()?.wait()?;
    faults::resume_worker(SENDER)?.wait()?;
    for fetch in fetches {
        ensure!(fetch.get()?.matches(1, 0)?, "a receive that was pending arrived wrong");
    }
    if waited { Err(Error::new(REMARK, "it took until the frozen sender was resumed")) } else { Ok(()) }
}

pub fn growth_beside_a_receive(sender: &SenderHandle) -> Result<()> {
    // More than any earlier check has left the pool with.
    beside_a_receive(sender, || filled(320 << 20, 4)?.matches(4, 0))
}

pub fn new_stream_beside_a_receive(sender: &SenderHandle) -> Result<()> {
    beside_a_receive(sender, || {
        let (stream, tensor) = (Stream::new()?, manual::allocate(Dtype::U8, &[4 << 20])?);
        stream.fill(&tensor, 4, 0)?;
        stream.matches(&tensor, 4, 0)
    })
}

pub fn kernels_beside_a_receive(sender: &SenderHandle) -> Result<()> {
    beside_a_receive(sender, || {
        let (source, target) = (filled(4096, 4)?, Tensor::zeros(Dtype::U8, &[8192])?.slice_step(0, 0..8192, 2)?);
        target.copy_from(&source)?;
        Ok(target.checksum()? == source.checksum()?)
    })
}

/// The held stream is busy until the run ends, so this comes last.
pub fn held_stream(sender: &SenderHandle) -> Result<()> {
    let held = Stream::new()?;
    held.compute(Duration::from_secs(3600))?;
    rdt::sleep(MOMENT)?;
    ensure!(filled(4 << 20, 1)?.matches(1, 0)?, "a fill beside a held stream gave wrong bytes");
    transfers(sender, 2)
}
