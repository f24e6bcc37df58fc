//! One member's collectives that are called with no plan, and the programs that it remembers for them.
//!
//! A call whose views and arguments have been seen before launches that program *tentatively*. The program writes
//! nothing until its barrier has shown that every member has begun the same one. Any other call sends its side to the
//! coordinator, which asks all the members for theirs. A tentative launch that is asked, or that hears of another
//! program, is *withdrawn* and sends its side too. So members need never agree on what they remember.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use crate::Error;
use crate::plan::{Collective, Program, Scratch, Side};
use crate::tensor::Layout;
use crate::work::Memory;

/// More than a large model has layers and buckets.
const MOST_PROGRAMS: usize = 1024;
/// The coordinator may ask about a launch that has just failed. For an older one, the others get a vaguer error.
const MOST_FAILURES: usize = 16;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key(Collective, SmallVec<[(Memory, Layout); 2]>);

impl Key {
    fn of(side: &Side) -> Self {
        let views = side.views.iter().map(|view| (view.memory, view.layout.clone()));
        Self(side.collectives[0].collective.clone(), views.collect())
    }
}

/// It holds no memory. If its scratch has been taken since, it is compiled again.
#[derive(Clone, Debug)]
pub struct Remembered {
    pub program: Arc<Program>,
    pub scratch_starts: Scratch,
    pub scratch_sizes: Scratch,
}

/// Launches go by their numbers.
#[derive(Debug, Default)]
pub struct DirectCalls {
    /// Each with the last launch that used it.
    programs: BTreeMap<Key, (Remembered, u64)>,
    /// The launches whose sides the coordinator has asked for, and that the member has yet to make.
    pub asked: BTreeSet<u64>,
    /// The launches whose sides the coordinator has not answered, each with its error if it has failed meanwhile.
    pub sent: BTreeMap<u64, Option<Error>>,
    failures: VecDeque<(u64, Error)>,
}

impl DirectCalls {
    pub fn recall(&mut self, side: &Side, launch: u64) -> Option<Remembered> {
        let (remembered, last_use) = self.programs.get_mut(&Key::of(side))?;
        *last_use = launch;
        Some(remembered.clone())
    }

    pub fn remember(&mut self, side: &Side, launch: u64, remembered: Remembered) {
        self.programs.insert(Key::of(side), (remembered, launch));
        if self.programs.len() > MOST_PROGRAMS {
            // Half at a time, so that a call pays little for the search.
            let mut uses = Vec::from_iter(self.programs.values().map(|&(_, last_use)| last_use));
            let (_, &mut median, _) = uses.select_nth_unstable(MOST_PROGRAMS / 2);
            self.programs.retain(|_, (_, last_use)| *last_use >= median);
        }
    }

    pub fn note_failure(&mut self, launch: u64, cause: &Error) {
        if let Some(failure) = self.sent.get_mut(&launch) {
            *failure = Some(cause.clone());
            return;
        }
        if self.failures.len() == MOST_FAILURES {
            self.failures.pop_front();
        }
        self.failures.push_back((launch, cause.clone()));
    }

    pub fn failure_of(&self, launch: u64) -> Option<&Error> {
        self.failures.iter().find(|failure| failure.0 == launch).map(|failure| &failure.1)
    }
}
