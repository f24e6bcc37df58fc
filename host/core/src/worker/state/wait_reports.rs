//! What the coordinator has been told of the actors' waits. It hears only of those that have lasted from one look to
//! the next, so a busy run sends it nothing.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::id::ActorId;
use crate::waits::Waits;

/// For each this many items that a look has gone through, one later look is skipped.
const ITEMS_PER_LOOK: usize = 32;
const MOST_SKIPPED: usize = 50;

#[derive(Debug, Default)]
pub struct WaitReports {
    /// As of the last look, each with whether the coordinator has it.
    last: BTreeMap<ActorId, (Waits, bool)>,
    to_skip: usize,
    /// There has been a survey. The coordinator may now be waiting for an actor that could break a deadlock to end its
    /// call, so it hears of all actors.
    covers_all: bool,
}

impl WaitReports {
    pub fn covers_all(&self) -> bool {
        self.covers_all
    }

    /// Returns whether this look is to be skipped.
    pub fn skip(&mut self) -> bool {
        let is_skipped = self.to_skip > 0;
        self.to_skip -= usize::from(is_skipped);
        is_skipped
    }

    /// Takes what a look has found. Gives the news, in which `None` takes an earlier report back.
    pub fn update(&mut self, found: BTreeMap<ActorId, Waits>, items: usize) -> Vec<(ActorId, Option<Waits>)> {
        self.to_skip = (items / ITEMS_PER_LOOK).min(MOST_SKIPPED);
        let mut earlier = core::mem::take(&mut self.last);
        let mut news = Vec::new();
        for (actor, waits) in found {
            let (has_lasted, was_reported) = match earlier.remove(&actor) {
                Some((last, was_reported)) => (last == waits, was_reported),
                None => (false, false),
            };
            if has_lasted != was_reported {
                news.push((actor, has_lasted.then(|| waits.clone())));
            }
            self.last.insert(actor, (waits, has_lasted));
        }
        for (actor, (_, was_reported)) in earlier {
            if was_reported {
                news.push((actor, None));
            }
        }
        news
    }

    /// Whether another look could bring news though nothing happens before it.
    pub fn has_unreported(&self) -> bool {
        self.last.values().any(|&(_, is_reported)| !is_reported)
    }

    /// The coordinator has been sent these, in answer to its survey.
    pub fn note_survey(&mut self, found: &BTreeMap<ActorId, Waits>) {
        self.covers_all = true;
        self.last.extend(found.iter().map(|(&actor, waits)| (actor, (waits.clone(), true))));
    }
}
