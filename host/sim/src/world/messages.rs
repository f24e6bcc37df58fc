//! Control messages between simulated processes. Each pair has an ordered queue of its own, with a latency.

use rdt_core::coordinator::Ending;
use rdt_core::id::WorkerId;
use rdt_core::message::peer::ToPeer;
use rdt_core::message::{ToCoordinator, ToWorker};

use super::{Flow, World};
use crate::agenda::Agent;
use crate::event::Event;

impl World<'_> {
    /// The driver shares the coordinator's process.
    fn arrival(&self, worker: WorkerId) -> u64 {
        self.agenda.now().saturating_add(if worker == WorkerId::DRIVER { 0 } else { self.setup.link.latency_ns })
    }

    pub(super) fn deliver_up(&mut self, worker: WorkerId) -> Flow {
        let up = &mut self.machines[worker].up;
        let (_, message) = up.pop_front().expect("the event is for a message");
        if let Some(&(arrival, _)) = up.front() {
            self.plan(Agent::Up(worker), arrival);
        }
        self.heard_from(worker);
        let running = self.coordinator.is_running();
        self.coordinator.handle_message(worker, message);
        if running && self.coordinator.ending() == Some(&Ending::Deadlock) {
            self.see(worker, Event::Deadlocked)?;
        }
        Ok(())
    }

    pub(super) fn deliver_down(&mut self, worker: WorkerId) -> Flow {
        let down = &mut self.machines[worker].down;
        let (_, message) = down.pop_front().expect("the event is for a message");
        if let Some(&(arrival, _)) = down.front() {
            self.plan(Agent::Down(worker), arrival);
        }
        self.see(worker, Event::Told(&message))?;
        self.machines[worker].core().handle_message(message);
        Ok(())
    }

    pub(super) fn send_down(&mut self, worker: WorkerId, message: ToWorker) {
        let arrival = self.arrival(worker);
        let machine = &mut self.machines[worker];
        if !machine.is_dead() {
            machine.down.push_back((arrival, message));
            if machine.down.len() == 1 {
                self.plan(Agent::Down(worker), arrival);
            }
        }
    }

    pub(super) fn send_up(&mut self, worker: WorkerId, message: ToCoordinator) -> Flow {
        self.see(worker, Event::Said(&message))?;
        let arrival = self.arrival(worker);
        let up = &mut self.machines[worker].up;
        up.push_back((arrival, message));
        if up.len() == 1 {
            self.plan(Agent::Up(worker), arrival);
        }
        Ok(())
    }

    pub(super) fn send_across(&mut self, from: WorkerId, to: WorkerId, message: ToPeer) {
        if !self.machines[to].is_dead() {
            let arrival = self.arrival(from);
            let queue = self.machines[to].across.entry(from).or_default();
            queue.push_back((arrival, message));
            if queue.len() == 1 {
                self.plan(Agent::Across(from, to), arrival);
            }
        }
    }

    pub(super) fn deliver_across(&mut self, from: WorkerId, to: WorkerId) {
        let queue = self.machines[to].across.get_mut(&from).expect("the event is for a message");
        let (_, message) = queue.pop_front().expect("no queue is empty");
        match queue.front() {
            Some(&(arrival, _)) => self.plan(Agent::Across(from, to), arrival),
            None => _ = self.machines[to].across.remove(&from),
        }
        self.machines[to].core().handle_peer_message(from, message);
    }
}
