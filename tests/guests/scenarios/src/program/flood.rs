//! Callers that queue payloads faster than their callee takes them.

use std::time::Duration;

use rdt::{Error, Ref, Result};

use crate::latch::Latch;
use crate::peer::Role::A;

const PAYLOAD: usize = 10_000;
const CALLS: usize = 200;

#[derive(Default)]
struct Sink;

#[rdt::actor]
impl Sink {
    pub fn take(&self, _payload: String) -> Result<()> {
        rdt::sleep(Duration::from_millis(1))
    }

    pub fn pause(&self, _until: ()) {}
}

/// Reports the most calls that were ever unfinished. The second argument says how the payloads travel, or what else.
pub fn flood() -> Result<()> {
    rdt::start_workers(3)?;
    let (sink, latch, payload) = (Sink::spawn_with(A.options())?, Latch::new()?, "x".repeat(PAYLOAD));
    let how = rdt::arguments().get(2).cloned().ok_or_else(|| Error::usage("say inline, put, held or lost"))?;
    if how == "held" || how == "lost" {
        sink.pause(&latch.opened)?;
    }
    if how == "lost" {
        A.freeze_worker()?;
    }
    let (mut ends, mut most) = (Vec::new(), 0);
    for _ in 0..CALLS {
        let call: Ref<()> = if how == "put" { sink.take(rdt::put(&payload)?)? } else { sink.take(&payload)? };
        ends.push(call.meta()?);
        most = most.max(ends.iter().filter(|end| !end.done()).count());
    }
    latch.open();
    rdt::observe("unfinished", "calls", most as f64)?;
    rdt::wait_all(&ends)
}
