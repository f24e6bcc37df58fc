//! Rule 11: at the end no memory is allocated but what rule 4 withholds, and no table holds anything.

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        let Event::Finished(tally) = event else { return Ok(()) };
        if let Some(((worker, _, start), allocation)) = scene.ledger.allocations.iter().find(|(_, it)| !it.stranded) {
            return Err(format!(
                "{worker} never released bytes {start}..{} of {}",
                allocation.end,
                scene.ledger.name(allocation.owner)
            ));
        }
        for machine in scene.machines.iter().filter(|machine| !machine.is_dead()) {
            if let Some((table, count)) = machine.core().leftovers().next() {
                return Err(format!("{} still has {count} {table}", machine.id));
            }
        }
        require!(tally.leaked_objects == 0, "the coordinator still has {} objects", tally.leaked_objects);
        Ok(())
    }
}
