//! The one thread of a worker that issues NCCL's work, for all its pairs.
//!
//! A kernel that waits for its peer can hold up frees, allocations and other kernels on its card, so workers that
//! launch in different orders can deadlock in a ring. Halves are therefore launched in the order in which they were
//! posted, across pairs too: the earliest unfinished transfer of the run then has nothing ahead of it at either end
//! (rule 1). A kernel leaves that order only where its peer's is sure to run:
//!
//! - A pair whose peer has fallen silent is passed over. The other ends of the halves that overtake it are asked to
//!   launch theirs at once.
//! - A pair connects early if its peer is waiting for just that, with no transfer on its card.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdt_core::id::WorkerId;

use super::admission::Admission;
use super::link::Link;
use super::pair::Pair;
use super::paths::Paths;
use crate::transport::Half;

/// After any progress, the card is polled without a pause for this long, which covers most transfers.
const EAGER: Duration = Duration::from_millis(2);
/// Then pauses are this fraction of the time waited, up to the longest.
const PAUSES: u32 = 64;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

pub(super) type Links = BTreeMap<WorkerId, Link>;

pub(super) enum Note {
    Half(Arc<Pair>, Half),
    /// Some pair's peer has been marked as lost.
    Loss,
    /// A peer has evicted the pair's communicator of this epoch.
    Evicted(WorkerId, u64),
    /// The pool needs the memory of idle communicators. The answer says whether any has come back.
    Release(mpsc::Sender<bool>),
}

pub(super) struct Dispatcher {
    links: Links,
    admission: Admission,
    paths: Paths,
    /// The pairs whose kernels fit on the card together.
    slots: usize,
    /// Counts all halves.
    turns: u64,
}

impl Dispatcher {
    pub fn start(admission: Admission, paths: Paths, slots: usize) -> mpsc::Sender<Note> {
        let (sender, notes) = mpsc::channel();
        super::spawn("nccl", move || Self { links: Links::new(), admission, paths, slots, turns: 0 }.serve(&notes));
        sender
    }

    fn serve(mut self, notes: &mpsc::Receiver<Note>) {
        let mut progressed = Instant::now();
        loop {
            let waited = progressed.elapsed();
            let pause = if !self.links.values().any(Link::needs_polling) {
                self.admission.until_next_eviction(&self.links)
            } else if waited < EAGER {
                Duration::ZERO
            } else {
                (waited / PAUSES).min(LONGEST_PAUSE)
            };
            let first = match notes.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                note => note.ok(),
            };
            let mut moved = first.is_some();
            for note in first.into_iter().chain(notes.try_iter()) {
                self.take(note);
            }
            moved |= self.admission.admit(&mut self.links);
            for link in self.links.values_mut().filter(|link| link.needs_polling()) {
                moved |= link.poll(&mut self.paths);
            }
            self.admission.evict(&mut self.links);
            self.links.retain(|_, link| !link.is_over());
            moved |= self.launch();
            if moved {
                progressed = Instant::now();
            } else {
                std::thread::yield_now();
            }
        }
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::Half(pair, half) => {
                self.turns += 1;
                self.admission.push(pair.peer);
                self.links.entry(pair.peer).or_insert_with(|| Link::new(pair)).push(self.turns, half);
            }
            Note::Loss => {}
            Note::Evicted(peer, epoch) => {
                if let Some(link) = self.links.get_mut(&peer) {
                    link.note_eviction(epoch);
                }
            }
            Note::Release(answer) => self.admission.release(&mut self.links, answer),
        }
    }

    /// Takes a step with each pair that may put work on the card. Says whether any could.
    fn launch(&mut self) -> bool {
        let earliest = self.links.values().filter_map(Link::turn).min();
        let next = self.links.values().filter(|link| !link.is_silent()).filter_map(Link::turn).min();
        let is_quiet = !self.links.values().any(Link::is_transferring);
        let mut taken = self.links.values().filter(|link| link.takes_a_slot()).count();
        let mut moved = false;
        for link in self.links.values_mut().filter(|link| link.turn().is_some()) {
            let others = taken - usize::from(link.takes_a_slot());
            // The last slot is for kernels whose peers wait for them, since those are sure to end.
            if link.turn() == next && others + 1 < self.slots {
                moved |= link.launch_in_turn(next != earliest, is_quiet, &mut self.paths);
            } else if link.is_midway() || link.is_awaited() && others < self.slots {
                moved |= link.launch(&mut self.paths);
            }
            taken = others + usize::from(link.takes_a_slot());
        }
        moved
    }
}
