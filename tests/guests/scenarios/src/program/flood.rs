//! Callers that queue payloads faster than their callee takes them.

use std::time::Duration;

use rdt::{Error, Ref, Result};

use crate::expect::fails;
use crate::latch::Latch;
use crate::peer::Role::{A, B};

const PAYLOAD: usize = 10_000;
const CALLS: usize = 200;

#[derive(Default)]
struct Eater;

#[rdt::actor]
impl Eater {
    pub fn take(&self, _payload: String) -> Result<()> {
        rdt::sleep(Duration::from_millis(1))
    }

    pub fn pause(&self, _until: ()) {}

    pub fn block(&self, until: Ref<()>) -> Result<()> {
        until.get()
    }
}

/// Reports the most calls that were ever unfinished. The second argument says how the payloads travel, or what else.
pub fn flood() -> Result<()> {
    rdt::start_workers(3)?;
    let (eater, latch, payload) = (Eater::spawn_with(A.options())?, Latch::new()?, "x".repeat(PAYLOAD));
    let how = rdt::arguments().get(2).cloned().ok_or_else(|| Error::usage("say inline, put, same, held or lost"))?;
    if how == "held" || how == "lost" {
        eater.pause(&latch.opened)?;
    }
    if how == "lost" {
        A.freeze_worker()?;
    }
    let (mut ends, mut most) = (Vec::new(), 0);
    let object = rdt::put(&payload)?;
    for _ in 0..CALLS {
        let call: Ref<()> = match how.as_str() {
            "put" => eater.take(rdt::put(&payload)?)?,
            "same" => eater.take(&object)?,
            _ => eater.take(&payload)?,
        };
        ends.push(call.meta()?);
        most = most.max(ends.iter().filter(|end| !end.done()).count());
    }
    latch.open();
    rdt::observe("unfinished", "calls", most as f64)?;
    rdt::wait_all(&ends)
}

#[derive(Default)]
struct Feeder;

#[rdt::actor]
impl Feeder {
    pub fn feed(&self, eater: EaterHandle) -> Result<()> {
        loop {
            eater.take("x".repeat(PAYLOAD))?;
        }
    }

    pub fn ping(&self) {}
}

/// A caller that waits for room is cancelled, or loses its worker. The driver then waits for what never comes.
pub fn flood_cut_short() -> Result<()> {
    rdt::start_workers(3)?;
    let (eater, feeder, latch) = (Eater::spawn_with(A.options())?, Feeder::spawn_with(B.options())?, Latch::new()?);
    eater.block(&latch.opened)?;
    let feeding = feeder.feed(&eater)?;
    rdt::sleep(Duration::from_millis(200))?;
    if rdt::arguments()[2] == "cancel" {
        feeding.cancel();
        return feeder.ping()?.get_timeout(Duration::from_secs(60));
    }
    B.kill_worker()?;
    latch.opened.get()
}

/// Polls for a constructor more often than calls may be unfinished.
pub fn poll_readiness() -> Result<()> {
    rdt::start_workers(3)?;
    let latch = Latch::new()?;
    let late = Late::spawn(&latch.opened)?;
    for _ in 0..200 {
        fails("timeout", late.ready()?.wait_timeout(Duration::ZERO));
    }
    latch.open();
    late.ready()?.wait()
}

struct Late;

#[rdt::actor]
impl Late {
    pub fn new(_until: ()) -> Self {
        Self
    }
}
