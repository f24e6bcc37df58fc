//! Which pairs may have a communicator. Each takes hundreds of MiB of the card, which the pool needs too.
//!
//! Halves are admitted in their order, and a peer hears only of those that have been. So a communicator with no
//! admitted half can be evicted without asking, and the earliest transfer of the run can always evict all the others.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdt_core::id::WorkerId;

use super::dispatcher::Drivers;
use super::driver::Driver;
use super::rounds::STAGE_BYTES;
use crate::devices::cuda::device::Shared;

/// What is counted for a communicator until it has connected, and the card's own figure includes it.
const ALLOWANCE: u64 = 576 << 20;
/// On a small card it is no more than this fraction.
const ALLOWANCES_IN_A_CARD: u64 = 8;
/// NCCL starts threads for each.
const MOST_SETUPS: usize = 16;

pub(super) struct Admission {
    card: Arc<Shared>,
    idle_timeout: Duration,
    /// The peer of each half that has yet to be admitted.
    waiting: VecDeque<WorkerId>,
    /// Those who wait for evicted communicators to be freed.
    releases: Vec<mpsc::Sender<bool>>,
}

impl Admission {
    pub fn new(card: Arc<Shared>, idle_timeout: Duration) -> Self {
        Self { card, idle_timeout, waiting: VecDeque::new(), releases: Vec::new() }
    }

    pub fn push(&mut self, peer: WorkerId) {
        self.waiting.push_back(peer);
    }

    /// Admits as many halves as there is room for. Says whether there were any.
    pub fn admit(&mut self, drivers: &mut Drivers) -> bool {
        let before = self.waiting.len();
        while let Some(peer) = self.waiting.front() {
            if drivers.get(peer).is_some_and(Driver::needs_room) && !self.make_room(drivers) {
                break;
            }
            if let Some(driver) = drivers.get_mut(peer) {
                driver.admit();
            }
            self.waiting.pop_front();
        }
        self.waiting.len() < before
    }

    /// Whether one more communicator may be set up now. If not, memory is on its way back or a transfer is moving.
    fn make_room(&self, drivers: &mut Drivers) -> bool {
        if drivers.values().filter(|driver| driver.is_setting_up() && !driver.is_silent()).count() >= MOST_SETUPS {
            return false;
        }
        // A silent peer may only be slow, and then its setup still takes the room that it was given.
        let setups = drivers.values().filter(|driver| driver.is_setting_up()).count();
        // With nothing left to wait for, it is tried, since it may need less than its allowance.
        self.fits_beside(setups) || !free_one(drivers) && !drivers.values().any(Driver::has_admitted_halves)
    }

    /// The same for a group's communicator, whose turn has come. It cannot wait for the transfers behind it.
    pub fn make_room_for_group(&self, drivers: &mut Drivers) -> bool {
        self.fits_beside(drivers.values().filter(|driver| driver.is_setting_up()).count()) || !free_one(drivers)
    }

    fn fits_beside(&self, setups: usize) -> bool {
        // The setup will report a driver that fails.
        let Ok((free, total)) = self.card.context.free_and_total_bytes() else { return true };
        free / (ALLOWANCE.min(total / ALLOWANCES_IN_A_CARD) + STAGE_BYTES) > setups as u64
    }

    pub fn release(&mut self, drivers: &mut Drivers, answer: mpsc::Sender<bool>) {
        drivers.values_mut().filter(|driver| driver.idle_for().is_some()).for_each(Driver::evict);
        if drivers.values().any(Driver::is_freeing) {
            self.releases.push(answer);
        } else {
            _ = answer.send(false);
        }
    }

    /// Evicts the communicators that have been idle for too long, and answers those who waited for memory.
    pub fn evict(&mut self, drivers: &mut Drivers) {
        drivers.values_mut().filter(|driver| driver.idle_for() >= Some(self.idle_timeout)).for_each(Driver::evict);
        if !self.releases.is_empty() && !drivers.values().any(Driver::is_freeing) {
            for answer in self.releases.drain(..) {
                _ = answer.send(true);
            }
        }
    }

    /// How long the dispatcher may sleep if no pair needs polling.
    pub fn until_next_eviction(&self, drivers: &Drivers) -> Duration {
        let longest = drivers.values().filter_map(Driver::idle_for).max();
        longest.map_or(Duration::MAX, |idle| self.idle_timeout.saturating_sub(idle))
    }
}

/// Evicts the communicator that has been idle longest, unless one is being freed. Says whether memory is on its way back.
fn free_one(drivers: &mut Drivers) -> bool {
    if drivers.values().any(Driver::is_freeing) {
        return true;
    }
    let idle = drivers.values_mut().filter(|driver| driver.idle_for().is_some());
    let Some(longest_idle) = idle.max_by_key(|driver| driver.idle_for()) else { return false };
    longest_idle.evict();
    true
}
