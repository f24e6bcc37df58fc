//! Control messages between simulated processes. Each pair has an ordered queue of its own, with a latency.

use rdt_core::coordinator::Ending;
use rdt_core::id::WorkerId;
use rdt_core::message::peer::ToPeer;
use rdt_core::message::{ToCoordinator, ToWorker};

use super::{StepResult, World};
use crate::event::Event;
use crate::event_queue::EventSource;

impl World<'_> {
    /// The driver shares the coordinator's process, and stands for it here.
    fn arrival(&self, from: WorkerId, to: WorkerId) -> u64 {
        let is_local = from == WorkerId::DRIVER && to == WorkerId::DRIVER;
        self.events.now().saturating_add(if is_local { 0 } else { self.link_between(from, to).latency_ns })
    }

    pub(super) fn deliver_to_coordinator(&mut self, worker: WorkerId) -> StepResult {
        let to_coordinator = &mut self.processes[worker].to_coordinator;
        let (_, message) = to_coordinator.pop_front().expect("the event is for a message");
        if let Some(&(arrival, _)) = to_coordinator.front() {
            self.schedule(EventSource::ToCoordinator(worker), arrival);
        }
        self.heard_from(worker);
        let running = self.coordinator.is_running();
        self.coordinator.handle_message(worker, message);
        if let Some(stuck) = self.coordinator.take_survey_verdict() {
            self.observe(worker, Event::Surveyed(&stuck))?;
        } else if running && self.coordinator.ending() == Some(&Ending::Deadlock) {
            self.observe(worker, Event::Deadlocked)?;
        }
        Ok(())
    }

    pub(super) fn deliver_to_worker(&mut self, worker: WorkerId) -> StepResult {
        let from_coordinator = &mut self.processes[worker].from_coordinator;
        let (_, message) = from_coordinator.pop_front().expect("the event is for a message");
        if let Some(&(arrival, _)) = from_coordinator.front() {
            self.schedule(EventSource::ToWorker(worker), arrival);
        }
        self.observe(worker, Event::Received(&message))?;
        self.processes[worker].core().handle_message(message);
        Ok(())
    }

    pub(super) fn send_to_worker(&mut self, worker: WorkerId, message: ToWorker) {
        let arrival = self.arrival(WorkerId::DRIVER, worker);
        let process = &mut self.processes[worker];
        if !process.is_dead() {
            process.from_coordinator.push_back((arrival, message));
            if process.from_coordinator.len() == 1 {
                self.schedule(EventSource::ToWorker(worker), arrival);
            }
        }
    }

    pub(super) fn send_to_coordinator(&mut self, worker: WorkerId, message: ToCoordinator) -> StepResult {
        self.observe(worker, Event::Sent(&message))?;
        let arrival = self.arrival(worker, WorkerId::DRIVER);
        let to_coordinator = &mut self.processes[worker].to_coordinator;
        to_coordinator.push_back((arrival, message));
        if to_coordinator.len() == 1 {
            self.schedule(EventSource::ToCoordinator(worker), arrival);
        }
        Ok(())
    }

    pub(super) fn send_to_peer(&mut self, from: WorkerId, to: WorkerId, message: ToPeer) {
        if !self.processes[to].is_dead() {
            let arrival = self.arrival(from, to);
            let queue = self.processes[to].from_peers.entry(from).or_default();
            queue.push_back((arrival, message));
            if queue.len() == 1 {
                self.schedule(EventSource::ToPeer(from, to), arrival);
            }
        }
    }

    pub(super) fn deliver_to_peer(&mut self, from: WorkerId, to: WorkerId) {
        let queue = self.processes[to].from_peers.get_mut(&from).expect("the event is for a message");
        let (_, message) = queue.pop_front().expect("no queue is empty");
        match queue.front() {
            Some(&(arrival, _)) => self.schedule(EventSource::ToPeer(from, to), arrival),
            None => _ = self.processes[to].from_peers.remove(&from),
        }
        self.processes[to].core().handle_peer_message(from, message);
    }
}
