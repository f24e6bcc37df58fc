//! Waits for a peer that does not answer.

use std::time::Duration;

use rdt::{Dtype, Error, Ref, Result, SpawnOptions, Tensor};

use super::checkpoint::checkpoint;
use crate::expect::{MOMENT, fails, holds};
use crate::latch::Latch;
use crate::peer::Role::{A, B, C};

#[derive(Default)]
pub struct Watcher;

#[rdt::actor]
impl Watcher {
    pub fn announce(&self, name: &str) -> Result<()> {
        checkpoint(name)
    }

    /// Has the host sort a long index list again and again, until one such call has outlasted `longest`.
    pub fn sort(&self, longest: Duration) -> Result<()> {
        const ROWS: u64 = 1 << 17;
        let scattered = Vec::from_iter((0..ROWS).map(|row| row * 7919 % ROWS));
        let view = Tensor::zeros(Dtype::U8, &[ROWS])?.take(&scattered)?;
        let object = rdt::put(&())?;
        // Each target is checked and claimed in one call to the host, and the fetch is then refused.
        let mut count = 1;
        loop {
            let targets = vec![&view; count];
            let start = rdt::now();
            fails("mismatch", object.get_into(&targets));
            let took = rdt::now() - start;
            if took > longest {
                break;
            }
            let growth = (1.1 * longest.div_duration_f64(took)).min(4.0);
            count = (count as f64 * growth).ceil() as usize;
        }
        Ok(())
    }

    /// Gets an object of pattern 1 until that fails.
    pub fn poll(&self, object: Ref<Tensor>) -> Result<()> {
        loop {
            holds(&object.get()?, 1);
            rdt::sleep(MOMENT)?;
        }
    }
}

/// The driver waits for b, which waits for c, which spins, and a is idle.
pub fn stuck() -> Result<()> {
    rdt::start_workers(3)?;
    let (a, b, c) = (A.spawn()?, B.spawn()?, C.spawn()?);
    let x = a.make(1)?;
    b.keep(&x)?.get()?;
    let spin = c.set_spinning()?;
    let blocked = Latch::until_begun(|begun| b.block(begun, &spin))?;
    // From an actor, so that the driver is waiting by the time that the test hears of it.
    Watcher::spawn_with(SpawnOptions::new().worker(B.worker()))?.announce("stuck")?;
    blocked.get()
}

/// Each of two workers keeps fetching from the other, and the test stops either.
pub fn lose_touch() -> Result<()> {
    rdt::start_workers(2)?;
    let objects = [A.spawn()?.made(1, 4096)?, B.spawn()?.made(1, 4096)?];
    let poll =
        |worker: usize| Watcher::spawn_with(SpawnOptions::new().worker(worker as u32))?.poll(&objects[1 - worker]);
    let polls = [poll(0)?, poll(1)?];
    checkpoint("polling")?;

    let awake = rdt::wait_any(&[polls[0].fetch()?, polls[1].fetch()?])?;
    rdt::result("first", &fails("stalled", polls[awake].get()).message())?;
    polls[1 - awake].get()
}

/// One call to the host takes longer than a stall timeout of 2 s, on each of two workers in turn.
pub fn compute_in_the_host() -> Result<()> {
    rdt::start_workers(2)?;
    [A, B]
        .into_iter()
        .try_for_each(|role| Watcher::spawn_with(role.options())?.sort(Duration::from_millis(2500))?.get())
}

/// Ends with the error of a wait for a peer that is as the second argument says.
pub fn give_up() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (A.spawn()?, Watcher::spawn_with(B.options())?);
    let x = a.made(1, 4096)?;
    match rdt::arguments().get(2).map(String::as_str) {
        Some("dead") => A.kill_worker()?,
        Some("frozen") => A.freeze_worker()?,
        Some("slow") => return a.hang()?.get_timeout(Duration::from_millis(50)),
        _ => return Err(Error::usage("say dead, frozen or slow")),
    }
    b.poll(&x)?.get()
}
