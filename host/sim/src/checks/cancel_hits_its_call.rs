//! Rule 6: a cancel hits the call that it names, and no other.

use std::collections::BTreeSet;

use rdt_core::id::{ActorId, ObjectId};
use rdt_core::message::ToWorker;
use rdt_core::trace::Note;

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    named: BTreeSet<ObjectId>,
    /// The actor of the cancel that is being handled, and whether it must die of it.
    target: Option<(ActorId, bool)>,
}

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        match event {
            Event::Told(ToWorker::Cancel { actor, object, force, .. }) => {
                self.named.insert(*object);
                self.target = Some((*actor, *force && scene.ledger.running.get(actor) == Some(&Some(*object))));
            }
            Event::Entered(actor, Some(object)) => {
                require!(
                    !self.named.contains(&object),
                    "{} began a call that had been cancelled",
                    scene.ledger.name(actor)
                );
            }
            Event::Noted(Note::Cancelled { actor }) => {
                let named = scene.ledger.running[actor].is_some_and(|object| self.named.contains(&object));
                require!(named, "a call of {} was hit by the cancel of another", scene.ledger.name(*actor));
            }
            Event::Dismissed(actor) => {
                if let Some((_, must_die)) = self.target.take_if(|target| target.0 == actor) {
                    require!(
                        must_die,
                        "{} was killed by the cancel of a call that it was not running",
                        scene.ledger.name(actor)
                    );
                }
            }
            Event::Settled => {
                if let Some((actor, must_die)) = self.target.take() {
                    require!(!must_die, "{} outlived the forced cancel of its running call", scene.ledger.name(actor));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
