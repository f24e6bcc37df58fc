//! Rule 7: a run never stands still, and a timeout, a stall or a deadlock is declared only when it is one.

use std::collections::BTreeSet;

use rdt_core::id::WorkerId;
use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::trace::Note;

use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    /// The workers whose pools are full, and that wait to hear of their readers. A lucky free can hide such a wait.
    reclaiming: BTreeSet<WorkerId>,
}

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        match event {
            Event::Stuck => {
                return Err("nothing is left to happen, and the run is neither over nor known to be in deadlock".into());
            }
            Event::Deadlocked => {
                if let Some(process) = context.processes.iter().find(|process| process.is_active()) {
                    return Err(format!("a deadlock was declared while {} could go on", process.id));
                }
            }
            Event::Traced(Note::TimedOut { actor, deadline }) => {
                let now = context.now();
                require!(
                    now >= *deadline,
                    "a wait of {} timed out {} ns early",
                    context.ledger.name(*actor),
                    deadline - now
                );
            }
            Event::Received(ToWorker::Stalled(peer, _)) => {
                require!(context.processes[*peer].was_silent, "{peer} was declared stalled, and had not been silent");
            }
            Event::Sent(ToCoordinator::Reclaim) => _ = self.reclaiming.insert(context.at),
            Event::Received(ToWorker::Reclaimed) | Event::Died => _ = self.reclaiming.remove(&context.at),
            Event::Finished(_) if let Some(worker) = self.reclaiming.first() => {
                return Err(format!("the pool of {worker} was full, and it never heard that its readers had settled"));
            }
            _ => {}
        }
        Ok(())
    }
}
