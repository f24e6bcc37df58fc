//! What the models of all two-sided transports share: moving bytes, ending halves, and the faults of both.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use rdt_core::Result;
use rdt_core::id::{WorkId, WorkerId};
use rdt_core::work::{Output, TransportId};

use super::{Half, first_after};
use crate::checks::Violation;
use crate::event::Event;
use crate::event_queue::{EventSource, site};
use crate::network::FlowId;
use crate::schedule::Choice;
use crate::world::links::Waiter;
use crate::world::{StepResult, World};

pub(super) struct Pair {
    pub workers: [WorkerId; 2],
    transport: TransportId,
    pub ends: [End; 2],
}

#[derive(Default)]
pub(super) struct End {
    /// The halves whose counterparts the peer has yet to post.
    unmatched: VecDeque<Rc<Half>>,
    last_posted: Option<WorkId>,
    /// Halves that have ended, each with the time at which its worker hears of it.
    completions: Vec<(u64, WorkId, Result<()>)>,
    /// Its worker has given the peer up, which takes effect at this time.
    pub gives_up_at: Option<u64>,
    is_woken: bool,
}

/// The bytes of a send, on their way to its receive.
pub(super) struct Arrival {
    flow: FlowId,
    time: Rc<Cell<Option<u64>>>,
}

impl Arrival {
    /// It is known once the last byte has left.
    pub fn time(&self) -> Option<u64> {
        self.time.get()
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.time().is_some_and(|time| time <= now)
    }
}

impl Pair {
    pub fn new(workers: [WorkerId; 2], transport: TransportId) -> Self {
        Self { workers, transport, ends: Default::default() }
    }
}

impl End {
    /// When it next needs a step, apart from its model's deadlines.
    pub fn take_deadline(&mut self, now: u64) -> Option<u64> {
        if std::mem::take(&mut self.is_woken) {
            return Some(now);
        }
        let completion = self.completions.iter().map(|&(time, ..)| time).min();
        [completion, first_after(now, [self.gives_up_at])].into_iter().flatten().min()
    }
}

/// The world as one pair's model sees it.
pub(super) struct Context<'a, 'w> {
    pub world: &'a mut World<'w>,
    pub pair: &'a mut Pair,
}

impl Context<'_, '_> {
    pub fn now(&self) -> u64 {
        self.world.events.now()
    }

    /// A deadline, which always lies ahead.
    pub fn after(&self, wait: u64) -> u64 {
        self.now().saturating_add(wait.max(1))
    }

    pub fn latency(&self) -> u64 {
        self.world.link_between(self.pair.workers[0], self.pair.workers[1]).latency_ns
    }

    /// Gives an end a step as soon as may be.
    pub fn wake(&mut self, end: usize) {
        self.pair.ends[end].is_woken = true;
    }

    fn event_source(&self, end: usize) -> EventSource {
        EventSource::Pair(self.pair.workers[end], self.pair.workers[1 - end], self.pair.transport)
    }

    /// Whether a partition lies between the two. If so, this end gets a step when it heals.
    pub fn wait_for_network(&mut self, end: usize) -> bool {
        let [one, other] = self.pair.workers;
        self.world.park_at_partition(self.event_source(end), one, other)
    }

    /// Whether the peer is cut off, frozen or dead. If so, this end gets a step when it is back.
    pub fn wait_for_peer(&mut self, end: usize) -> bool {
        if self.wait_for_network(end) {
            return true;
        }
        let event_source = self.event_source(end);
        let peer = &mut self.world.processes[self.pair.workers[1 - end]];
        if peer.frozen.is_some() && !peer.parked.contains(&event_source) {
            peer.parked.push(event_source);
        }
        peer.frozen.is_some() || peer.is_dead()
    }

    /// Shows the checkers each half beside the one that has its place in the peer's order.
    pub fn check_order(&mut self, end: usize, half: &Rc<Half>) -> StepResult {
        self.pair.ends[end].last_posted = Some(half.id);
        match self.pair.ends[1 - end].unmatched.pop_front() {
            Some(theirs) => self.world.observe(self.pair.workers[end], Event::Matched(&half.work, &theirs.work)),
            None => {
                self.pair.ends[end].unmatched.push_back(half.clone());
                Ok(())
            }
        }
    }

    /// Begins to move the bytes of a send into a receive. The receiver gets a step when they arrive.
    pub fn begin(&mut self, receiver: usize, send: &Half, receive: &Half) -> Result<Arrival, Violation> {
        let worker = self.pair.workers[receiver];
        self.world.observe(worker, Event::Matched(&receive.work, &send.work))?;
        self.write_junk(receiver, receive);
        let time = Rc::new(Cell::new(None));
        let waiter = Waiter::Pair(worker, self.pair.workers[1 - receiver], self.pair.transport, time.clone(), send.id);
        Ok(Arrival { flow: self.world.start_flow((worker, receive.id), receive.transfer(), waiter), time })
    }

    /// Takes the bytes off their links, if they are still there.
    pub fn give_up(&mut self, arrival: Option<Arrival>) {
        if let Some(arrival) = arrival.filter(|arrival| arrival.time().is_none()) {
            self.world.stop_flow(arrival.flow);
        }
    }

    /// Puts the bytes in place.
    pub fn carry(&mut self, receiver: usize, send: &Half, receive: &Half) -> Result<()> {
        let workers = self.pair.workers;
        self.world.carry(workers[1 - receiver], &send.transfer().copy_plans, workers[receiver], receive.transfer())
    }

    pub fn write_junk(&mut self, receiver: usize, receive: &Half) {
        self.world.write_junk(self.pair.workers[receiver], receive.transfer());
    }

    /// Whether the transfer fails now that its bytes are due, and if so in which of these ways.
    pub fn failure<T: Copy>(&mut self, receiver: usize, receive: &Half, ways: &[(T, &str)]) -> Option<T> {
        let worker = self.pair.workers[receiver];
        self.world.transfer_failure(worker, receive.stream, receive.id, &receive.work, ways)
    }

    pub fn complete(&mut self, end: usize, half: &Half, result: Result<()>) {
        self.complete_after(0, end, half, result);
    }

    /// Ends a half, of which its worker hears after `wait`.
    pub fn complete_after(&mut self, mut wait: u64, end: usize, half: &Half, result: Result<()>) {
        let now = self.now();
        let can_be_overtaken = self.pair.ends[end].last_posted != Some(half.id);
        if can_be_overtaken
            && let Some(late) = self.world.events.chooser.fault(Choice::OutOfOrder, site(half.id), 10_000..=10_000_000)
        {
            wait = wait.saturating_add(late);
            if let Some(story) = &mut self.world.story {
                let subject = story.of_work(self.pair.workers[end], half.stream, &half.work);
                story.deviate(now, subject, "ends behind later ones, late by", late);
            }
        }
        self.pair.ends[end].completions.push((now.saturating_add(wait), half.id, result));
    }

    pub fn deliver_completions(&mut self, end: usize) -> StepResult {
        let now = self.now();
        let worker = self.pair.workers[end];
        for (_, id, result) in self.pair.ends[end].completions.extract_if(.., |(time, ..)| *time <= now) {
            let process = &mut self.world.processes[worker];
            process.halves.remove(&id);
            process.host.trace(|journal, now| journal.finish(now, id.0, result.is_ok()));
            self.world.observe(worker, Event::Completed(id))?;
            self.world.processes[worker].core().handle_completion(id, result.map(|()| Output::Nothing));
        }
        Ok(())
    }
}
