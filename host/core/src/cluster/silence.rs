//! Measures how long each worker has been silent. The coordinator decides what follows from that.
//!
//! Silence is counted in the ticks that node 0 was awake for. So a pause of the whole machine, or of the coordinator
//! alone, is held against no worker.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use crate::coordinator::Timeouts;
use crate::id::WorkerId;

const TICKS_TO_STALL: u32 = 10;
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// Opening a GPU can take this long, and until then a worker has no transfers to fail.
const STARTUP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SilenceAction {
    Ping(WorkerId),
    /// For [`Coordinator::handle_silence`](crate::coordinator::Coordinator::handle_silence).
    Report(WorkerId, Duration),
}

#[derive(Debug, Default)]
struct Liveness {
    /// It has sent something since the last tick.
    heard: bool,
    /// The time since the first ping that it has not answered.
    silence: Option<Duration>,
    started: bool,
}

impl Liveness {
    /// The silence that is not held against the worker.
    fn allowance(&self) -> Duration {
        if self.started { Duration::ZERO } else { STARTUP }
    }
}

#[derive(Debug)]
pub struct SilenceMonitor {
    timeouts: Timeouts,
    tick: Duration,
    next_tick: Duration,
    workers: BTreeMap<WorkerId, Liveness>,
    actions: VecDeque<SilenceAction>,
}

impl SilenceMonitor {
    pub fn new(timeouts: Timeouts, now: Duration) -> Self {
        let tick = (timeouts.stall.min(timeouts.fence) / TICKS_TO_STALL).clamp(SHORTEST_TICK, STARTUP);
        Self { timeouts, tick, next_tick: now + tick, workers: BTreeMap::new(), actions: VecDeque::new() }
    }

    pub fn add(&mut self, worker: WorkerId) {
        self.workers.insert(worker, Liveness::default());
    }

    pub fn remove(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
    }

    pub fn workers(&self) -> impl Iterator<Item = WorkerId> {
        self.workers.keys().copied()
    }

    /// The worker has sent something, or its node has answered a ping for it.
    pub fn heard(&mut self, worker: WorkerId) {
        if let Some(liveness) = self.workers.get_mut(&worker) {
            *liveness = Liveness { heard: true, silence: None, started: true };
        }
    }

    /// A guest has frozen the worker, so its silence is not a slow start.
    pub fn frozen(&mut self, worker: WorkerId) {
        if let Some(liveness) = self.workers.get_mut(&worker) {
            liveness.started = true;
        }
    }

    pub fn poll_action(&mut self) -> Option<SilenceAction> {
        self.actions.pop_front()
    }

    /// When to call [`Self::handle_time`].
    pub fn next_deadline(&self) -> Duration {
        self.next_tick
    }

    /// The earliest time at which this worker's silence can reach the stall or the fence timeout, whichever it has yet
    /// to reach. The ticks before that have no effect on the run but pings.
    pub fn next_timeout(&self, worker: WorkerId) -> Option<Duration> {
        let liveness = self.workers.get(&worker)?;
        let silence = liveness.silence.unwrap_or_default();
        let limits = [self.timeouts.stall, self.timeouts.fence].map(|it| it.saturating_add(liveness.allowance()));
        let limit = limits.into_iter().filter(|&limit| limit > silence).min()?;
        Some(self.next_tick.saturating_add((limit - silence).saturating_sub(self.tick)))
    }

    /// A late call counts as one tick.
    pub fn handle_time(&mut self, now: Duration) {
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + self.tick;
        for (&worker, liveness) in &mut self.workers {
            if liveness.heard {
                liveness.heard = false;
            } else if let Some(before) = liveness.silence {
                let silence = before + self.tick;
                liveness.silence = Some(silence);
                self.actions.push_back(SilenceAction::Report(worker, silence.saturating_sub(liveness.allowance())));
                // Each ping lets the worker's node answer for it, which it does if the worker is computing.
                if liveness.started {
                    self.actions.push_back(SilenceAction::Ping(worker));
                }
            } else {
                liveness.silence = Some(Duration::ZERO);
                self.actions.push_back(SilenceAction::Ping(worker));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SilenceAction::{Ping, Report};
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// It ticks once a second.
    fn monitor() -> (SilenceMonitor, WorkerId) {
        let mut monitor = SilenceMonitor::new(Timeouts { stall: 10 * SECOND, fence: 30 * SECOND }, Duration::ZERO);
        monitor.add(WorkerId::new(0));
        (monitor, WorkerId::new(0))
    }

    /// Meets this many deadlines, and returns the actions of the last.
    fn tick(monitor: &mut SilenceMonitor, count: u32) -> Vec<SilenceAction> {
        for _ in 0..count {
            monitor.actions.clear();
            monitor.handle_time(monitor.next_deadline());
        }
        core::iter::from_fn(|| monitor.poll_action()).collect()
    }

    #[test]
    fn silence_counts_from_the_first_ping_and_any_message_ends_it() {
        let (mut monitor, worker) = monitor();
        for _ in 0..2 {
            monitor.heard(worker);
            assert_eq!(tick(&mut monitor, 1), []);
            assert_eq!(tick(&mut monitor, 1), [Ping(worker)]);
            assert_eq!(tick(&mut monitor, 7), [Report(worker, 7 * SECOND), Ping(worker)]);
        }
    }

    #[test]
    fn a_pause_counts_as_one_tick_and_an_early_call_as_none() {
        let (mut monitor, worker) = monitor();
        monitor.heard(worker);
        tick(&mut monitor, 2);
        monitor.handle_time(2 * SECOND);
        monitor.handle_time(1000 * SECOND);
        assert_eq!(tick(&mut monitor, 1), [Report(worker, 2 * SECOND), Ping(worker)]);
    }

    #[test]
    fn a_worker_that_is_starting_gets_a_minute_more_unless_a_guest_has_frozen_it() {
        let (mut monitor, worker) = monitor();
        assert_eq!(tick(&mut monitor, 62), [Report(worker, SECOND)]);
        monitor.frozen(worker);
        assert_eq!(tick(&mut monitor, 1), [Report(worker, 62 * SECOND), Ping(worker)]);
    }

    #[test]
    fn the_next_timeout_is_the_stall_and_then_the_fence() {
        let (mut monitor, worker) = monitor();
        monitor.frozen(worker);
        tick(&mut monitor, 1);
        assert_eq!(monitor.next_timeout(worker), Some(11 * SECOND));
        assert_eq!(tick(&mut monitor, 10)[0], Report(worker, 10 * SECOND));
        assert_eq!(monitor.next_timeout(worker), Some(31 * SECOND));
        tick(&mut monitor, 20);
        assert_eq!(monitor.next_timeout(worker), None);
    }
}
