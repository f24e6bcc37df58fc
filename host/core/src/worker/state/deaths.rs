//! The deaths that this worker knows of. A fetch of an actor's tensors fails if it begins after news of that death.
//!
//! The news goes ahead of all else on every link, from the coordinator and between workers. So no message can tell a
//! guest of a death, or be caused by one who knew, before its worker knows too.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::Error;
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::message::{Death, Object};

#[derive(Debug, Default)]
pub struct Deaths {
    log: Vec<Death>,
    /// Each actor's place in the log.
    places: BTreeMap<ActorId, usize>,
    /// Each actor's place among those that the coordinator has announced.
    announced: BTreeMap<ActorId, usize>,
    /// How much of the log each peer has been sent.
    sent: BTreeMap<WorkerId, usize>,
}

/// How many deaths came before something.
#[derive(Clone, Copy, Debug)]
pub enum Known {
    /// A guest's own fetch comes after all that its worker has heard.
    Heard(usize),
    /// A call has its place in the coordinator's order, even if a peer's news of a later death overtakes it.
    Announced(usize),
}

impl Deaths {
    /// Returns whether it is news.
    pub fn hear(&mut self, death: Death) -> bool {
        let is_news = !self.places.contains_key(&death.actor);
        if is_news {
            self.places.insert(death.actor, self.log.len());
            self.log.push(death);
        }
        is_news
    }

    /// Takes the coordinator's news.
    pub fn announce(&mut self, deaths: Vec<Death>) {
        for death in deaths {
            self.announced.insert(death.actor, self.announced.len());
            self.hear(death);
        }
    }

    pub fn heard(&self) -> Known {
        Known::Heard(self.log.len())
    }

    /// The error for a fetch of an object whose tensors had gone with their maker.
    pub fn of_maker(&self, id: ObjectId, object: &Object, known: Known) -> Option<Error> {
        let maker = object.maker.id;
        let place = *self.places.get(&maker)?;
        let was_dead = match known {
            Known::Heard(count) => place < count,
            Known::Announced(count) => self.announced.get(&maker).is_some_and(|&place| place < count),
        };
        if !was_dead || object.tensors.is_empty() {
            return None;
        }
        let cause = self.log[place].cause.clone();
        Some(if object.may_be_remade { cause.losing(id) } else { cause })
    }

    /// Those that the peer has not been sent. They count as sent from now on.
    pub fn take_news_for(&mut self, peer: WorkerId) -> Vec<Death> {
        if self.log.is_empty() {
            return Vec::new();
        }
        let sent = self.sent.insert(peer, self.log.len()).unwrap_or(0);
        self.log[sent..].to_vec()
    }
}
