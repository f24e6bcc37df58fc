//! Rule 9: no byte or id has two owners, no work reaches past its pool, and no guest sees an earlier owner's bytes.

use std::collections::{BTreeMap, BTreeSet};

use rdt_core::id::{ObjectId, WorkId, WorkerId};
use rdt_core::message::ToCoordinator;
use rdt_core::trace::Note;
use rdt_core::work::{Memory, Work};

use super::ledger::touched_ranges;
use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    objects: BTreeSet<ObjectId>,
    growing: BTreeMap<WorkId, (Memory, u64)>,
    /// How far each pool has grown.
    ends: BTreeMap<(WorkerId, Memory), u64>,
}

fn promised(message: &ToCoordinator) -> Option<ObjectId> {
    match message {
        ToCoordinator::Promise(object) => Some(*object),
        ToCoordinator::Call(call) => call.result,
        _ => None,
    }
}

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::Traced(Note::Allocated { owner, memory, range }) => {
                let taken = context.ledger.over(context.at, *memory, range.clone()).next().is_some();
                require!(
                    !taken,
                    "{} was given bytes {range:?}, some of which were in use",
                    context.ledger.name(*owner)
                );
            }
            Event::Sent(message) if let Some(object) = promised(message) => {
                require!(self.objects.insert(object), "{} gave a new object the id of an earlier one", context.at);
            }
            Event::Submitted(_, id, &Work::Grow { memory, to }) => _ = self.growing.insert(id, (memory, to)),
            Event::Completed(id) => {
                if let Some((memory, to)) = self.growing.remove(&id) {
                    let end = self.ends.entry((context.at, memory)).or_default();
                    *end = to.max(*end);
                }
            }
            Event::Submitted(_, _, work) => {
                for (worker, memory, range) in touched_ranges(context.processes, context.at, work) {
                    let end = self.ends.get(&(worker, memory)).copied().unwrap_or(0);
                    require!(
                        range.end <= end,
                        "work touches bytes {range:?} of {worker}, whose pool has grown to {end}"
                    );
                }
            }
            Event::ReadStale(stream) if let Some(actor) = stream.actor() => {
                return Err(format!("{} read bytes that an earlier owner had left", context.ledger.name(actor)));
            }
            _ => {}
        }
        Ok(())
    }
}
