//! The faults of processes: deaths and freezes.

use std::ops::RangeInclusive;

use rdt_core::id::WorkerId;

use super::{StepResult, World, nanoseconds};
use crate::event::Event;
use crate::event_queue::EventSource;
use crate::schedule::{Choice, Site};

/// From a process's end until its parent hears of it.
const REAPING_NS: u64 = 200_000;

impl World<'_> {
    /// How long a freeze or a partition may last: from too short to be noticed, to well past the fence timeout.
    pub(super) fn outage_lengths(&self) -> RangeInclusive<u64> {
        nanoseconds(self.config.timeouts.stall) / 8..=nanoseconds(self.config.timeouts.fence).saturating_mul(2)
    }

    /// The indices of the workers that no fault may hit. They wrap around, as a guest's do.
    pub(super) fn spared(&self) -> impl Iterator<Item = u32> {
        self.config.spared.iter().map(|index| index % self.workers)
    }

    /// Gives the faults of processes their chance, just before a worker's event.
    pub(super) fn inject_process_faults(&mut self, worker: WorkerId, site: Site) -> StepResult {
        if worker.index().is_none_or(|index| self.spared().any(|spared| spared == index))
            || self.processes[worker].is_dead()
            || self.processes[worker].frozen.is_some()
        {
            return Ok(());
        }
        let lengths = self.outage_lengths();
        if let Some(value) = self.events.chooser.fault(Choice::Death, site, 1..=3) {
            if let Some(story) = &mut self.story {
                story.worker_killed(self.events.now(), worker);
            }
            self.kill(worker, value as usize - 1)?;
        } else if let Some(length) = self.events.chooser.fault(Choice::Freeze, site, lengths) {
            if let Some(story) = &mut self.story {
                story.worker_frozen(self.events.now(), worker, length);
            }
            self.freeze(worker, length);
        }
        Ok(())
    }

    /// Ends a process, with the last `unsent` of its messages.
    pub(super) fn kill(&mut self, worker: WorkerId, unsent: usize) -> StepResult {
        if self.processes[worker].is_dead() {
            return Ok(());
        }
        self.observe(worker, Event::Died)?;
        let process = &mut self.processes[worker];
        process.host.trace(|journal, now| journal.loss(now, worker));
        process.guests = None;
        process.runnable.clear();
        process.from_coordinator.clear();
        process.from_peers.clear();
        let streams = std::mem::take(&mut process.streams);
        process.to_coordinator.truncate(process.to_coordinator.len().saturating_sub(unsent));
        if process.to_coordinator.is_empty() {
            self.events.cancel(EventSource::ToCoordinator(worker));
        }
        self.events.cancel(EventSource::Timers(worker));
        for flow in streams.into_values().flatten().filter_map(|job| job.flow) {
            self.stop_flow(flow);
        }
        // Peers that waited for it to thaw now find that it is gone.
        self.thaw(worker);
        self.schedule_in(EventSource::Reaper(worker), REAPING_NS);
        Ok(())
    }

    /// What the process had sent is read before its loss is known.
    pub(super) fn reap(&mut self, worker: WorkerId) -> StepResult {
        self.events.cancel(EventSource::ToCoordinator(worker));
        for (_, message) in std::mem::take(&mut self.processes[worker].to_coordinator) {
            self.coordinator.handle_message(worker, message);
        }
        self.stop_monitoring(worker);
        self.coordinator.handle_loss(worker, "it was killed by SIGKILL");
        Ok(())
    }

    pub(super) fn freeze(&mut self, worker: WorkerId, length: u64) {
        if self.processes[worker].is_dead() {
            return;
        }
        self.schedule_in(EventSource::Thaw(worker), length);
        if self.processes[worker].frozen.is_none() {
            self.processes[worker].frozen = Some(self.events.now());
            self.update_silence();
        }
    }

    pub(super) fn thaw(&mut self, worker: WorkerId) {
        if self.processes[worker].frozen.take().is_none() {
            return;
        }
        self.events.cancel(EventSource::Thaw(worker));
        for event_source in std::mem::take(&mut self.processes[worker].parked) {
            // Its own events end with it. A peer's transfer may have been aborted meanwhile.
            let stale = match event_source {
                EventSource::Stream(owner, stream) => !self.processes[owner].streams.contains_key(&stream),
                _ => self.processes[worker].is_dead(),
            };
            if !stale {
                self.schedule_in(event_source, 0);
            }
        }
        self.update_silence();
    }
}
