//! Rule 4: a fetch lets go of its targets only when its writers have stopped, and in the end it always does,
//! unless a writer was on a node that is lost.

use std::collections::BTreeMap;

use rdt_core::id::{OpId, WorkId, WorkerId};
use rdt_core::message::ToWorker;
use rdt_core::trace::Note;

use super::{CheckResult, Context, require};
use crate::event::Event;

/// Less than the world takes to reap a process, and more than a message takes to reach the driver.
const LEAST_REAPING_NS: u64 = 50_000;

#[derive(Debug, Default)]
pub(super) struct Checker {
    writers: BTreeMap<OpId, Vec<WorkId>>,
    /// When each process was killed. Reaping it takes time, and only that proves that it has stopped.
    deaths: BTreeMap<WorkerId, u64>,
}

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::Traced(Note::Moving { fetch, work, .. }) => self.writers.entry(*fetch).or_default().push(*work),
            Event::Traced(Note::Quiet { fetch }) => {
                let moving =
                    self.writers.remove(fetch).into_iter().flatten().any(|work| context.ledger.is_pending(work));
                require!(!moving, "{} let go of a fetch's targets while bytes could still land in them", context.at);
            }
            Event::Traced(Note::Released { memory, range }) => require!(
                context.ledger.over(context.at, *memory, range.clone()).all(|(_, allocation)| !allocation.stranded),
                "{} released bytes {range:?}, which a worker on a lost node may yet write",
                context.at
            ),
            Event::Died => _ = self.deaths.insert(context.at, context.now()),
            Event::Received(ToWorker::Lost(peer, _)) => {
                let death =
                    self.deaths.get(peer).ok_or_else(|| format!("{peer} was declared lost while its process lived"))?;
                require!(
                    context.now() - death >= LEAST_REAPING_NS,
                    "{peer} was declared lost as it was killed, before it could be reaped"
                );
            }
            Event::Finished(tally) => {
                for (worker, usage) in &tally.usage {
                    require!(usage.withheld_bytes == 0, "{worker} still withholds {} bytes", usage.withheld_bytes);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
