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

use rdt_core::Result;
use rdt_core::fabric::Fabric;
use rdt_core::id::WorkerId;
use rdt_core::work::CommunicatorId;

use super::admission::Admission;
use super::collectives::Collectives;
use super::driver::Driver;
use super::groups::Groups;
use super::pair::Pair;
use super::paths::Paths;
use super::sizing::Sizing;
use crate::transports::{Collective, Half};

/// After any progress, the card is polled without a pause for this long, which covers most transfers.
const EAGER: Duration = Duration::from_millis(2);
/// Then pauses are this fraction of the time waited, up to the longest.
const PAUSES: u32 = 64;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// How long to pause between polls after this long with no progress.
pub(super) fn pause_after(waited: Duration) -> Duration {
    if waited < EAGER { Duration::ZERO } else { (waited / PAUSES).min(LONGEST_PAUSE) }
}

pub(super) type Drivers = BTreeMap<WorkerId, Driver>;

pub(super) enum Command {
    Half(Arc<Pair>, Half),
    Collective(Collective),
    CollectiveEnded(Collective, Result<()>),
    /// Its entry has been marked.
    CloseCommunicator(CommunicatorId),
    /// Some pair's peer has been marked as lost.
    Loss,
    /// A peer has evicted the pair's communicator of this epoch.
    Evicted(WorkerId, u64),
    /// The pool needs the memory of idle communicators. The answer says whether any has come back.
    Release(mpsc::Sender<bool>),
}

pub(super) struct Dispatcher {
    drivers: Drivers,
    admission: Admission,
    paths: Paths,
    sizing: Sizing,
    /// Counts all halves and collectives.
    turns: u64,
    collectives: Collectives,
}

impl Dispatcher {
    pub fn start(
        admission: Admission,
        paths: Paths,
        sizing: Sizing,
        groups: Groups,
        fabric: Arc<Fabric>,
    ) -> mpsc::Sender<Command> {
        let (sender, commands) = mpsc::channel();
        let own = sender.clone();
        super::spawn("nccl", move || {
            let collectives = Collectives::new(groups, fabric, own);
            Self { drivers: Drivers::new(), admission, paths, sizing, turns: 0, collectives }.serve(&commands)
        });
        sender
    }

    fn serve(mut self, commands: &mpsc::Receiver<Command>) {
        let mut progressed = Instant::now();
        loop {
            let pause = if self.drivers.values().any(Driver::needs_polling) {
                pause_after(progressed.elapsed())
            } else {
                self.admission.until_next_eviction(&self.drivers)
            };
            let first = match commands.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                command => command.ok(),
            };
            let mut moved = first.is_some();
            for command in first.into_iter().chain(commands.try_iter()) {
                self.take(command);
            }
            moved |= self.admission.admit(&mut self.drivers);
            for driver in self.drivers.values_mut().filter(|driver| driver.needs_polling()) {
                moved |= driver.poll(&mut self.paths);
            }
            self.admission.evict(&mut self.drivers);
            self.drivers.retain(|_, driver| !driver.is_over());
            moved |= self.collectives.start_next(&mut self.drivers, &self.admission, &mut self.paths);
            moved |= self.launch();
            if moved {
                progressed = Instant::now();
            } else {
                std::thread::yield_now();
            }
        }
    }

    fn take(&mut self, command: Command) {
        match command {
            Command::Half(pair, half) => {
                self.turns += 1;
                self.admission.push(pair.peer);
                self.drivers.entry(pair.peer).or_insert_with(|| Driver::new(pair)).push(self.turns, half);
            }
            Command::Collective(collective) => {
                self.turns += 1;
                self.collectives.push(self.turns, collective);
            }
            Command::CollectiveEnded(collective, result) => self.collectives.end(collective, result, &mut self.paths),
            Command::CloseCommunicator(communicator) => self.collectives.close(communicator),
            Command::Loss => {}
            Command::Evicted(peer, epoch) => {
                if let Some(driver) = self.drivers.get_mut(&peer) {
                    driver.note_eviction(epoch);
                }
            }
            Command::Release(answer) => self.admission.release(&mut self.drivers, answer),
        }
    }

    /// Takes a step with each pair that may put work on the card. Says whether any could.
    fn launch(&mut self) -> bool {
        let earliest = self.drivers.values().filter_map(Driver::turn).min();
        let next = self.drivers.values().filter(|driver| !driver.is_silent()).filter_map(Driver::turn).min();
        let next = next.filter(|&next| self.collectives.turn().is_none_or(|collective| next < collective));
        let is_quiet = !self.collectives.is_running() && !self.drivers.values().any(Driver::is_transferring);
        let mut taken = self.drivers.values().filter(|driver| driver.takes_a_slot()).count();
        taken += usize::from(self.collectives.is_running()) * self.sizing.collective_slots();
        let mut moved = false;
        for driver in self.drivers.values_mut().filter(|driver| driver.turn().is_some()) {
            let others = taken - usize::from(driver.takes_a_slot());
            // The last slot is for kernels whose peers wait for them, since those are sure to end.
            if driver.turn() == next && others + 1 < self.sizing.slots {
                moved |= driver.launch_in_turn(next != earliest, is_quiet, &mut self.paths);
            } else if driver.is_midway() || driver.is_awaited() && others < self.sizing.slots {
                moved |= driver.launch(&mut self.paths);
            }
            taken = others + usize::from(driver.takes_a_slot());
        }
        moved
    }
}
