//! The faults of processes: deaths and freezes.

use std::ops::RangeInclusive;
use std::time::Duration;

use rdt_core::id::WorkerId;

use super::{Flow, World, nanoseconds};
use crate::agenda::Agent;
use crate::event::Event;
use crate::schedule::{Choice, Site};

/// From a process's end until its parent hears of it.
const REAPING_NS: u64 = 200_000;

impl World<'_> {
    /// How long a freeze or a partition may last: from too short to be noticed, to well past the fence timeout.
    pub(super) fn outage_lengths(&self) -> RangeInclusive<u64> {
        nanoseconds(self.plan.timeouts.stall) / 8..=nanoseconds(self.plan.timeouts.fence).saturating_mul(2)
    }

    /// The indices of the workers that no fault may hit. They wrap around, as a guest's do.
    pub(super) fn spared(&self) -> impl Iterator<Item = u32> {
        self.plan.spared.iter().map(|index| index % self.workers)
    }

    /// Gives the faults of processes their chance, just before a worker's event.
    pub(super) fn strike(&mut self, worker: WorkerId, site: Site) -> Flow {
        if worker.index().is_none_or(|index| self.spared().any(|spared| spared == index))
            || self.machines[worker].is_dead()
            || self.machines[worker].frozen.is_some()
        {
            return Ok(());
        }
        let lengths = self.outage_lengths();
        if let Some(value) = self.agenda.chooser.fault(Choice::Death, site, 1..=3) {
            self.log_fault(format_args!("{worker} dies"));
            self.kill(worker, value as usize - 1)?;
        } else if let Some(length) = self.agenda.chooser.fault(Choice::Freeze, site, lengths) {
            self.log_fault(format_args!("{worker} freezes for {:.1?}", Duration::from_nanos(length)));
            self.freeze(worker, length);
        }
        Ok(())
    }

    /// Ends a process, with the last `unsent` of its messages.
    pub(super) fn kill(&mut self, worker: WorkerId, unsent: usize) -> Flow {
        if self.machines[worker].is_dead() {
            return Ok(());
        }
        self.see(worker, Event::Died)?;
        let machine = &mut self.machines[worker];
        machine.host.trace(|journal, now| journal.loss(now, worker));
        machine.guests = None;
        machine.runnable.clear();
        machine.down.clear();
        machine.across.clear();
        machine.streams.clear();
        machine.up.truncate(machine.up.len().saturating_sub(unsent));
        if machine.up.is_empty() {
            self.agenda.cancel(Agent::Up(worker));
        }
        self.agenda.cancel(Agent::Timers(worker));
        // Peers that waited for it to thaw now find that it is gone.
        self.thaw(worker);
        self.after(Agent::Reaper(worker), REAPING_NS);
        Ok(())
    }

    /// What the process had sent is read before its loss is known.
    pub(super) fn reap(&mut self, worker: WorkerId) -> Flow {
        self.agenda.cancel(Agent::Up(worker));
        for (_, message) in std::mem::take(&mut self.machines[worker].up) {
            self.coordinator.handle_message(worker, message);
        }
        self.stop_monitoring(worker);
        self.coordinator.handle_loss(worker, "it was killed by SIGKILL");
        Ok(())
    }

    pub(super) fn freeze(&mut self, worker: WorkerId, length: u64) {
        if self.machines[worker].is_dead() {
            return;
        }
        self.after(Agent::Thaw(worker), length);
        if self.machines[worker].frozen.is_none() {
            self.machines[worker].frozen = Some(self.agenda.now());
            self.update_silence();
        }
    }

    pub(super) fn thaw(&mut self, worker: WorkerId) {
        if self.machines[worker].frozen.take().is_none() {
            return;
        }
        self.agenda.cancel(Agent::Thaw(worker));
        for agent in std::mem::take(&mut self.machines[worker].parked) {
            // Its own events end with it. A peer's transfer may have been aborted meanwhile.
            let stale = match agent {
                Agent::Stream(owner, stream) => !self.machines[owner].streams.contains_key(&stream),
                _ => self.machines[worker].is_dead(),
            };
            if !stale {
                self.after(agent, 0);
            }
        }
        self.update_silence();
    }
}
