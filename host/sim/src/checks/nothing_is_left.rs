//! Rule 11: at the end no memory is allocated but what rule 4 withholds, and no table holds anything.

use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        let Event::Finished(tally) = event else { return Ok(()) };
        if let Some(((worker, _, start), allocation)) = context.ledger.allocations.iter().find(|(_, it)| !it.stranded) {
            return Err(format!(
                "{worker} never released bytes {start}..{} of {}",
                allocation.end,
                context.ledger.name(allocation.owner)
            ));
        }
        for process in context.processes.iter().filter(|process| !process.is_dead()) {
            if let Some((table, count)) = process.core().leftovers().next() {
                return Err(format!("{} still has {count} {table}", process.id));
            }
        }
        require!(tally.leaked_objects == 0, "the coordinator still has {} objects", tally.leaked_objects);
        Ok(())
    }
}
