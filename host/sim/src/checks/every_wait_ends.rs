//! Rule 7: a run never stands still, and a timeout, a stall or a deadlock is declared only when it is one.

use std::collections::BTreeSet;

use rdt_core::id::WorkerId;
use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::trace::Note;

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    /// The workers whose pools are full, and that wait to hear of their readers. A lucky free can hide such a wait.
    reclaiming: BTreeSet<WorkerId>,
}

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        match event {
            Event::Stuck => {
                return Err("nothing is left to happen, and the run is neither over nor known to be in deadlock".into());
            }
            Event::Deadlocked => {
                if let Some(machine) = scene.machines.iter().find(|machine| machine.is_active()) {
                    return Err(format!("a deadlock was declared while {} could go on", machine.id));
                }
            }
            Event::Noted(Note::TimedOut { actor, deadline }) => {
                let now = scene.now();
                require!(
                    now >= *deadline,
                    "a wait of {} timed out {} ns early",
                    scene.ledger.name(*actor),
                    deadline - now
                );
            }
            Event::Told(ToWorker::Stalled(peer, _)) => {
                require!(scene.machines[*peer].was_silent, "{peer} was declared stalled, and had not been silent");
            }
            Event::Said(ToCoordinator::Reclaim) => _ = self.reclaiming.insert(scene.at),
            Event::Told(ToWorker::Reclaimed) | Event::Died => _ = self.reclaiming.remove(&scene.at),
            Event::Finished(_) if let Some(worker) = self.reclaiming.first() => {
                return Err(format!("the pool of {worker} was full, and it never heard that its readers had settled"));
            }
            _ => {}
        }
        Ok(())
    }
}
