//! Rule 2: work touches only allocated memory, and memory is released only when no work can touch it.

use rdt_core::trace::Note;

use super::ledger::touched_ranges;
use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        match event {
            Event::Noted(Note::Released { memory, range }) => {
                for (_, allocation) in scene.ledger.over(scene.at, *memory, range.clone()) {
                    let owner = scene.ledger.name(allocation.owner);
                    require!(
                        allocation.users == 0,
                        "{} released bytes {range:?} of {owner} under pending work",
                        scene.at
                    );
                }
            }
            Event::Noted(Note::Trimmed { memory, range }) => {
                for (start, _) in scene.ledger.over(scene.at, *memory, range.clone()) {
                    require!(
                        !scene.ledger.reaches_past((scene.at, *memory, start), range.start),
                        "{} cut bytes {range:?} off an allocation under pending work",
                        scene.at
                    );
                }
            }
            Event::Submitted(_, _, work) => {
                for (worker, memory, range) in touched_ranges(scene.machines, scene.at, work) {
                    let mut allocations = scene.ledger.over(worker, memory, range.clone());
                    let start = allocations.try_fold(range.end, |end, (start, it)| (it.end >= end).then_some(start));
                    require!(
                        start.is_some_and(|start| start <= range.start),
                        "work of {} touches bytes {range:?} of {worker}, which are free",
                        scene.at
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}
