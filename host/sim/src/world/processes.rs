//! Simulated processes die and freeze, and the coordinator comes to notice.

use std::time::Duration;

use rdt_core::id::WorkerId;

use super::{Flow, World, nanoseconds};
use crate::agenda::Agent;
use crate::event::Event;
use crate::schedule::{Choice, Site};

/// From a process's end until its parent hears of it.
const REAPING_NS: u64 = 200_000;

impl World<'_> {
    /// Their numbers wrap around, as a guest's do.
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
        let (now, timeouts) = (self.agenda.now(), self.plan.timeouts);
        let lengths = nanoseconds(timeouts.stall) / 8..=nanoseconds(timeouts.fence).saturating_mul(2);
        if let Some(value) = self.agenda.chooser.fault(Choice::Death, site, 1..=3) {
            self.story.iter_mut().for_each(|story| story.fault(now, format!("{worker} dies")));
            self.kill(worker, value as usize - 1)?;
        } else if let Some(length) = self.agenda.chooser.fault(Choice::Freeze, site, lengths) {
            let text = || format!("{worker} freezes for {:.1?}", Duration::from_nanos(length));
            self.story.iter_mut().for_each(|story| story.fault(now, text()));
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
        (machine.guests, machine.runnable, machine.down, machine.across, machine.streams) = Default::default();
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
            self.after(Agent::Silence(worker), nanoseconds(self.plan.timeouts.stall.min(self.plan.timeouts.fence)));
        }
    }

    pub(super) fn notice_silence(&mut self, worker: WorkerId) {
        let (machine, fence) = (&mut self.machines[worker], self.plan.timeouts.fence);
        let since = machine.frozen.expect("a thaw ends the silence");
        let silence = Duration::from_nanos(self.agenda.now() - since);
        machine.was_silent = true;
        self.coordinator.handle_silence(worker, silence);
        if silence < fence {
            self.plan(Agent::Silence(worker), since.saturating_add(nanoseconds(fence)));
        }
    }

    pub(super) fn thaw(&mut self, worker: WorkerId) {
        if self.machines[worker].frozen.take().is_none() {
            return;
        }
        self.agenda.cancel(Agent::Thaw(worker));
        self.agenda.cancel(Agent::Silence(worker));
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
        // The answer is the sign of life that a live worker would give.
        self.coordinator.ping(worker);
    }
}
