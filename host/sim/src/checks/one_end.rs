//! Rule 8: each call is answered exactly once, and each buffer is released exactly once.

use std::collections::BTreeMap;

use rdt_core::id::{ObjectId, WorkerId};
use rdt_core::message::{Call, ToCoordinator, ToWorker};
use rdt_core::trace::Note;

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    owed: BTreeMap<ObjectId, WorkerId>,
}

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        match event {
            Event::Told(ToWorker::Call(Call { result: Some(object), .. }, _))
            | Event::Said(ToCoordinator::Promise(object)) => {
                self.owed.insert(*object, scene.at);
            }
            Event::Said(ToCoordinator::Made(object, _)) => {
                require!(self.owed.remove(object).is_some(), "{} answered a call twice", scene.at);
            }
            Event::Noted(Note::Released { memory, range }) if !range.is_empty() => {
                let allocation = scene.ledger.allocations.get(&(scene.at, *memory, range.start));
                require!(
                    allocation.is_some_and(|it| it.end == range.end),
                    "{} released bytes {range:?}, which it had not allocated",
                    scene.at
                );
            }
            Event::Finished(_) => {
                if let Some(worker) = self.owed.values().find(|&&worker| !scene.machines[worker].is_dead()) {
                    return Err(format!("{worker} never answered a call"));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
