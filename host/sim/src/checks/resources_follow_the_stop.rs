//! Rule 5: an actor's slots pass on, and its kill ends, only when its guest and its device work have stopped.

use std::collections::BTreeMap;

use rdt_core::id::{ActorId, ObjectId, WorkerId};
use rdt_core::message::{Command, ToCoordinator, ToWorker};

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    slots: u32,
    /// The slots of each actor that has yet to start.
    wanted: BTreeMap<ActorId, u32>,
    holders: BTreeMap<WorkerId, BTreeMap<ActorId, u32>>,
    /// The actors whose guests exist, and where.
    living: BTreeMap<ActorId, WorkerId>,
    /// The actor of each kill that has not been answered.
    kills: BTreeMap<ObjectId, ActorId>,
}

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        match event {
            Event::Said(ToCoordinator::StartWorkers(spec)) => self.slots = spec.slots,
            Event::Told(ToWorker::Call(call, _)) if call.slots > 0 => {
                _ = self.wanted.insert(call.target.id, call.slots)
            }
            Event::Entered(actor, _) => {
                self.living.insert(actor, scene.at);
                if let Some(count) = self.wanted.remove(&actor) {
                    let holders = self.holders.entry(scene.at).or_default();
                    holders.retain(|holder, _| self.living.contains_key(holder) || scene.ledger.has_work(*holder));
                    let taken: u64 = holders.values().copied().map(u64::from).sum();
                    let names = || Vec::from_iter(holders.keys().map(|&holder| scene.ledger.name(holder))).join(", ");
                    require!(
                        taken + u64::from(count) <= self.slots.into(),
                        "{} started in a slot before {} had stopped",
                        scene.ledger.name(actor),
                        names()
                    );
                    holders.insert(actor, count);
                }
            }
            Event::Dismissed(actor) => _ = self.living.remove(&actor),
            Event::Died => self.living.retain(|_, worker| *worker != scene.at),
            Event::Said(&ToCoordinator::Drained(actor)) => {
                let name = || scene.ledger.name(actor);
                require!(
                    self.has_stopped(scene, actor),
                    "{} was said to have stopped, with work still on its device",
                    name()
                );
            }
            Event::Said(&ToCoordinator::Command { result, command: Command::Kill(actor), .. }) => {
                self.kills.insert(result, actor);
            }
            Event::Told(ToWorker::Answer { object, .. }) => {
                let Some(actor) = self.kills.remove(object) else { return Ok(()) };
                let name = || scene.ledger.name(actor);
                require!(
                    self.has_stopped(scene, actor),
                    "the kill of {} ended before its guest and its device work had",
                    name()
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn has_stopped(&self, scene: &Scene<'_>, actor: ActorId) -> bool {
        !self.living.contains_key(&actor) && !scene.ledger.has_work(actor)
    }
}
