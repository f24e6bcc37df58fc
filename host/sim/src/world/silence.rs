//! Runs the core's [`SilenceMonitor`] over the simulated workers.
//!
//! Its ticks are not events. While no worker is frozen or cut off there are none, and otherwise the ticks that are due
//! are replayed before the next event. A worker that could answer a ping counts as heard, with no message.

use std::collections::BTreeMap;
use std::time::Duration;

use rdt_core::cluster::{SilenceAction, SilenceMonitor};
use rdt_core::coordinator::Timeouts;
use rdt_core::id::WorkerId;
use rdt_core::message::ToWorker;

use super::{World, nanoseconds};
use crate::event_queue::EventSource;

#[derive(Debug)]
pub(super) struct Silence {
    pub monitor: SilenceMonitor,
    /// The workers that cannot answer, and when each was last heard.
    silent: BTreeMap<WorkerId, Duration>,
}

impl Silence {
    pub fn new(timeouts: Timeouts) -> Self {
        Self { monitor: SilenceMonitor::new(timeouts, Duration::ZERO), silent: BTreeMap::new() }
    }
}

impl World<'_> {
    fn can_answer(&self, worker: WorkerId) -> bool {
        self.processes[worker].frozen.is_none() && self.can_reach(0, self.node_of(worker))
    }

    /// A worker has started.
    pub(super) fn monitor(&mut self, worker: WorkerId) {
        self.silence.monitor.add(worker);
        if !self.can_answer(worker) {
            self.silence.silent.insert(worker, self.time());
            self.update_silence();
        }
    }

    /// The coordinator knows that a worker is lost.
    pub(super) fn stop_monitoring(&mut self, worker: WorkerId) {
        self.silence.monitor.remove(worker);
        if self.silence.silent.remove(&worker).is_some() {
            self.set_silence_timer();
        }
    }

    /// A message has reached the coordinator. A frozen worker may have sent it before it stopped.
    pub(super) fn heard_from(&mut self, worker: WorkerId) {
        if self.silence.silent.contains_key(&worker) {
            self.silence.silent.insert(worker, self.time());
            self.silence.monitor.heard(worker);
            self.set_silence_timer();
        }
    }

    /// Follows every change in which workers can answer.
    pub(super) fn update_silence(&mut self) {
        let now = self.time();
        self.tick(now);
        for worker in Vec::from_iter(self.silence.monitor.workers()) {
            if self.can_answer(worker) {
                self.silence.silent.remove(&worker);
            } else {
                self.silence.silent.entry(worker).or_insert(now);
            }
        }
        self.set_silence_timer();
    }

    /// Comes before each event.
    #[inline]
    pub(super) fn replay_ticks(&mut self) {
        while !self.silence.silent.is_empty() && self.silence.monitor.next_deadline() <= self.time() {
            self.tick(self.silence.monitor.next_deadline());
        }
    }

    pub(super) fn set_silence_timer(&mut self) {
        let Silence { monitor, silent } = &self.silence;
        match silent.keys().filter_map(|&worker| monitor.next_timeout(worker)).min() {
            Some(timeout) => self.schedule(EventSource::Silence, nanoseconds(timeout)),
            None => self.events.cancel(EventSource::Silence),
        }
    }

    fn tick(&mut self, now: Duration) {
        for process in &mut self.processes.all {
            match self.silence.silent.get(&process.id) {
                Some(&heard) => process.was_silent |= now - heard >= self.config.timeouts.stall,
                None => self.silence.monitor.heard(process.id),
            }
        }
        self.silence.monitor.handle_time(now);
        while let Some(action) = self.silence.monitor.poll_action() {
            match action {
                SilenceAction::Report(worker, silence) => self.coordinator.handle_silence(worker, silence),
                // One ping that waits is as good as many.
                SilenceAction::Ping(worker) => {
                    if !matches!(self.processes[worker].from_coordinator.back(), Some((_, ToWorker::Ping))) {
                        self.send_to_worker(worker, ToWorker::Ping);
                    }
                }
            }
        }
    }
}
