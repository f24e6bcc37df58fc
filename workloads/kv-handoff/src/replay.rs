//! Starts each request when it is due, and collects the answers.

use std::time::Duration;

use rdt::{Op, Result};

use crate::engine::EngineHandle;
use crate::pages::Placed;
use crate::plan::Plan;
use crate::trace::Request;

/// Requests under way for each actor. Later ones wait in the driver.
const DEPTH: usize = 4;

/// Returns the sum of the requests' checksums.
pub fn run(requests: &[Request], plan: &Plan, prefills: &[EngineHandle], decodes: &[EngineHandle]) -> Result<u64> {
    let mut open = Open { calls: Vec::new(), answered: 0, total: requests.len() as u64, checksum: 0 };
    // Each prefill actor takes its pages in a ring.
    let mut rings = Vec::from_iter(plan.prefill_pages.iter().map(|&pages| (0..pages).cycle()));
    let start = rdt::now();
    for (request, handoff) in requests.iter().zip(&plan.handoffs) {
        let due = request.time.map_or_else(rdt::now, |time| start + time);
        while let Some(early) = due.checked_sub(rdt::now()).filter(|early| !early.is_zero()) {
            open.collect(Some(early))?;
        }
        while open.calls.len() >= DEPTH * prefills.len().max(decodes.len()) {
            open.collect(None)?;
        }
        let pages = handoff.missing.iter().zip(&mut rings[handoff.prefill]);
        let blocks = Vec::from_iter(pages.map(|(&Placed(id, _), page)| Placed(id, page)));
        let made = (!blocks.is_empty()).then(|| prefills[handoff.prefill].make(blocks)).transpose()?;
        open.calls.push((decodes[handoff.decode].serve(made, &handoff.missing, &handoff.all)?.fetch()?, due));
    }
    while !open.calls.is_empty() {
        open.collect(None)?;
    }
    Ok(open.checksum)
}

struct Open {
    /// Each with the time when its request was due.
    calls: Vec<(Op<u64>, Duration)>,
    answered: u64,
    total: u64,
    checksum: u64,
}

impl Open {
    /// Takes one answer, unless the time passes first.
    fn collect(&mut self, timeout: Option<Duration>) -> Result<()> {
        if let (Some(time), []) = (timeout, &self.calls[..]) {
            return rdt::sleep(time);
        }
        let (call, due) = match rdt::wait(self.calls.iter().map(|(call, _)| call), 1, timeout) {
            Err(error) if error.kind() == "timeout" => return Ok(()),
            ended => self.calls.swap_remove(ended?[0]),
        };
        self.checksum = self.checksum.wrapping_add(call.get()?);
        self.answered += 1;
        rdt::progress(self.answered, self.total);
        rdt::observe("request", "s", (rdt::now() - due).as_secs_f64())
    }
}
