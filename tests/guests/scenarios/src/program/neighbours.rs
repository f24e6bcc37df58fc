//! Actors that come and go beside one whose waits are short, so that it runs its worker's loop most of the time.

use std::time::Duration;

use rdt::{Dtype, Result, SpawnOptions, Tensor};

#[derive(Default)]
struct Neighbour;

#[rdt::actor]
impl Neighbour {
    /// Until it is cancelled.
    pub fn sleep_often(&self) -> Result<()> {
        loop {
            rdt::sleep(Duration::from_micros(50))?;
        }
    }

    pub fn echo(&self, tensor: Tensor) -> u64 {
        tensor.byte_size()
    }

    pub fn make(&self) -> Result<Tensor> {
        Tensor::zeros(Dtype::U8, &[512 << 10])
    }
}

/// Kills each of many actors at another moment around the start of its call.
pub fn kill_beside_a_waiter() -> Result<()> {
    rdt::start_workers(1)?;
    let spawn = || Neighbour::spawn_with(SpawnOptions::new().worker(0));
    let waiter = spawn()?;
    let object = waiter.make()?;
    let sleeping = waiter.sleep_often()?;
    for round in 0..1500 {
        let victim = spawn()?;
        victim.ready()?.wait()?;
        victim.echo(&object)?;
        rdt::sleep(Duration::from_nanos(round * 67))?;
        victim.kill()?.wait()?;
    }
    sleeping.cancel();
    rdt::result("survivor", &waiter.echo(&object)?.get()?)
}
