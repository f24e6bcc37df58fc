//! Rule 2: work touches only allocated memory, and memory is released only when no work can touch it.

use std::ops::Range;

use rdt_core::id::WorkerId;
use rdt_core::trace::Note;
use rdt_core::work::Memory;

use super::ledger::touched_ranges;
use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::Traced(Note::Released { memory, range }) => {
                for (_, allocation) in context.ledger.over(context.at, *memory, range.clone()) {
                    let owner = context.ledger.name(allocation.owner);
                    require!(
                        allocation.users == 0,
                        "{} released bytes {range:?} of {owner} under pending work",
                        context.at
                    );
                }
            }
            Event::Traced(Note::Trimmed { memory, range }) => {
                for (start, _) in context.ledger.over(context.at, *memory, range.clone()) {
                    require!(
                        !context.ledger.reaches_past((context.at, *memory, start), range.start),
                        "{} cut bytes {range:?} off an allocation under pending work",
                        context.at
                    );
                }
            }
            Event::Submitted(_, _, work) => {
                for (worker, memory, range) in touched_ranges(context.processes, context.at, work) {
                    require_allocated(context, worker, memory, range)?;
                }
            }
            Event::Touches(gather) => {
                require_allocated(context, context.at, Memory::Host, gather.from.offset..gather.reach().0)?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn require_allocated(context: &Context<'_>, worker: WorkerId, memory: Memory, range: Range<u64>) -> CheckResult {
    let mut allocations = context.ledger.over(worker, memory, range.clone());
    let start = allocations.try_fold(range.end, |end, (start, it)| (it.end >= end).then_some(start));
    require!(
        start.is_some_and(|start| start <= range.start),
        "work of {} touches bytes {range:?} of {worker}, which are free",
        context.at
    );
    Ok(())
}
