//! A simulated NCCL under [the protocol of `nccl`](rdt_core::transports::nccl).
//!
//! The kernels of a pair run in the order of their launches. After an abort at either end, those of both ends finish
//! over junk, and the end that did not abort sees no error. Making a communicator takes no time.

use std::collections::VecDeque;
use std::rc::Rc;

use rand::RngExt;
use rdt_core::transports::nccl::{Action, Outcome, Protocol, Status, abort_error, slot};
use rdt_core::transports::{Side, lost};

use super::pair::{Arrival, Context};
use super::{Half, Model, first_after};
use crate::chooser::spread;
use crate::event_queue::site;
use crate::schedule::Choice;
use crate::world::StepResult;

/// How long an abort takes.
const ABORT_NS: u64 = 100_000;
/// How many latencies pass before a sender notices that its bytes were lost. It is more than a commit takes.
const LATENCIES_TO_NOTICE: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// Both kernels end, over junk, and the communicator of one end shows an error.
    AtReceiver,
    AtSender,
    /// The send ends and the receive does not. The sender's communicator shows an error later.
    BytesLost,
    /// Neither kernel ends, and the receiver's communicator shows an error.
    Stall,
}

const FAILURES: [(Failure, &str); 4] = [
    (Failure::BytesLost, "loses its bytes, which NCCL reports late at the sender"),
    (Failure::AtReceiver, "is garbled, which NCCL reports at the receiver"),
    (Failure::Stall, "stalls, which NCCL reports at the receiver"),
    (Failure::AtSender, "is garbled, which NCCL reports at the sender"),
];

pub(super) struct Nccl {
    ends: [End; 2],
    is_remote: bool,
    /// The receiver of the first two kernels, and their bytes, once they are moving.
    moving: Option<(usize, Arrival)>,
    /// The last epoch whose communicator has failed, and runs no more kernels.
    failed: u64,
    error_message: String,
    /// The last epoch whose communicator either end has begun to abort.
    aborted: u64,
}

struct End {
    protocol: Protocol,
    /// Those that have not ended.
    halves: VecDeque<Rc<Half>>,
    /// Those that have been launched, and have yet to run.
    kernels: VecDeque<Rc<Half>>,
    /// The events that have fired since the last poll.
    fired: u64,
    /// When its communicator shows an error.
    error_at: Option<u64>,
    stops_at: Option<u64>,
    evicts_at: Option<u64>,
    causes: [String; 2],
    /// The last status that it has published, and the last that it has of the peer.
    published: Status,
    peer: Status,
    /// The statuses that are on their way from another host, with the times of their arrival.
    inbox: VecDeque<(u64, Status)>,
}

impl End {
    fn new(is_remote: bool) -> Self {
        Self {
            protocol: Protocol::new(is_remote),
            halves: VecDeque::new(),
            kernels: VecDeque::new(),
            fired: 0,
            error_at: None,
            stops_at: None,
            evicts_at: None,
            causes: Default::default(),
            published: Status::default(),
            peer: Status::default(),
            inbox: VecDeque::new(),
        }
    }

    fn end_kernel(&mut self) {
        self.kernels.pop_front();
        self.fired += 1;
    }

    fn end_kernels_over_junk(&mut self, context: &mut Context<'_, '_>, end: usize) {
        while let Some(half) = self.kernels.front() {
            if half.side() == Side::Receive {
                context.write_junk(end, half);
            }
            self.end_kernel();
        }
    }
}

impl Nccl {
    pub fn new(is_remote: bool) -> Self {
        Self {
            ends: [is_remote; 2].map(End::new),
            is_remote,
            moving: None,
            failed: 0,
            error_message: String::new(),
            aborted: 0,
        }
    }

    /// What the live dispatcher does in a loop, until nothing changes.
    fn poll(&mut self, context: &mut Context<'_, '_>, end: usize) -> StepResult {
        let now = context.now();
        let own = &mut self.ends[end];
        while own.inbox.front().is_some_and(|&(time, _)| time <= now) && !context.wait_for_network(end) {
            own.peer = own.inbox.pop_front().expect("it was just looked at").1;
        }
        self.carry_out(context, end);
        while self.ends[end].protocol.needs_polling() {
            self.poll_card(context, end);
            let own = &mut self.ends[end];
            own.protocol.handle_peer_status(&own.peer);
            let mut moved = self.carry_out(context, end);
            let own = &mut self.ends[end];
            while own.protocol.can_launch() {
                own.protocol.begin();
                own.kernels.push_back(own.halves[own.protocol.in_flight()].clone());
                own.protocol.handle_launched();
                moved = true;
            }
            if !moved {
                break;
            }
        }
        self.publish(context, end);
        self.begin_next(context)
    }

    fn poll_card(&mut self, context: &mut Context<'_, '_>, end: usize) {
        let own = &mut self.ends[end];
        if own.protocol.is_aborting() {
            return;
        }
        if own.protocol.epoch() <= self.aborted {
            own.end_kernels_over_junk(context, end);
        }
        if own.error_at.is_some_and(|time| time <= context.now()) {
            own.protocol.handle_error(format!("on {}, {}", context.pair.workers[end], self.error_message));
        } else {
            own.protocol.handle_fired(std::mem::take(&mut own.fired));
        }
    }

    /// Says whether there were any actions.
    fn carry_out(&mut self, context: &mut Context<'_, '_>, end: usize) -> bool {
        let mut acted = false;
        while let Some(action) = self.ends[end].protocol.poll_action() {
            match action {
                Action::End { count, outcome } => self.end_halves(context, end, count, outcome),
                Action::Abort { epoch, cause } => {
                    let own = &mut self.ends[end];
                    own.causes[slot(epoch)] = cause;
                    own.error_at = None;
                    own.stops_at = Some(context.after(ABORT_NS));
                    self.aborted = self.aborted.max(epoch);
                    context.give_up(self.moving.take().map(|(_, arrival)| arrival));
                    self.wake_if_polling(context, 1 - end);
                }
                Action::NotifyEviction { epoch } => {
                    self.ends[1 - end].protocol.handle_eviction(epoch);
                    self.wake_if_polling(context, 1 - end);
                }
            }
            acted = true;
        }
        acted
    }

    fn end_halves(&mut self, context: &mut Context<'_, '_>, end: usize, count: u64, outcome: Outcome) {
        let result = match outcome {
            Outcome::Succeeded => Ok(()),
            Outcome::Aborted { epoch } => {
                Err(abort_error([end, 1 - end].map(|end| self.ends[end].causes[slot(epoch)].as_str())))
            }
            Outcome::PeerLost => Err(lost(context.pair.workers[1 - end])),
        };
        let own = &mut self.ends[end];
        for _ in 0..count {
            let half = own.halves.pop_front().expect("a transfer begins only when both ends have their halves");
            context.complete(end, &half, result.clone());
            if own.halves.is_empty() {
                own.evicts_at = plan_eviction(context, end, &half);
            }
        }
    }

    /// Lets the peer see this end's status: at once on one host, and a latency later on another.
    fn publish(&mut self, context: &mut Context<'_, '_>, end: usize) {
        let own = &mut self.ends[end];
        let status =
            if self.is_remote { own.protocol.status().answering(own.peer.fired) } else { own.protocol.status() };
        if status == own.published {
            return;
        }
        own.published = status;
        if self.is_remote {
            self.ends[1 - end].inbox.push_back((context.after(context.latency()), status));
        } else {
            self.ends[1 - end].peer = status;
            self.wake_if_polling(context, 1 - end);
        }
    }

    fn wake_if_polling(&self, context: &mut Context<'_, '_>, end: usize) {
        if self.ends[end].protocol.needs_polling() {
            context.wake(end);
        }
    }

    fn arrival_at(&self, end: usize) -> Option<&Arrival> {
        self.moving.as_ref().filter(|(receiver, _)| *receiver == end).map(|(_, arrival)| arrival)
    }

    fn begin_next(&mut self, context: &mut Context<'_, '_>) -> StepResult {
        let is_sound = self.ends.iter().all(|end| end.protocol.epoch() > self.failed.max(self.aborted));
        let [Some(first), Some(second)] = self.ends.each_ref().map(|end| end.kernels.front()) else { return Ok(()) };
        if is_sound && self.moving.is_none() {
            let receiver = usize::from(second.side() == Side::Receive);
            let halves = [first, second];
            self.moving = Some((receiver, context.begin(receiver, halves[1 - receiver], halves[receiver])?));
        }
        Ok(())
    }

    fn land(&mut self, context: &mut Context<'_, '_>, receiver: usize) {
        let sender = 1 - receiver;
        let [send, receive] = [sender, receiver].map(|end| self.ends[end].kernels[0].clone());
        self.moving = None;
        let mut failure = context.failure(receiver, &receive, &FAILURES);
        let mut message = String::from("the simulated communicator failed");
        if failure.is_none()
            && let Err(error) = context.carry(receiver, &send, &receive)
        {
            message = error.message().into();
            failure = Some(Failure::AtReceiver);
        }
        if failure != Some(Failure::Stall) {
            self.ends[sender].end_kernel();
            context.wake(sender);
        }
        if !matches!(failure, Some(Failure::Stall | Failure::BytesLost)) {
            self.ends[receiver].end_kernel();
        }
        let Some(failure) = failure else { return };
        self.failed = self.ends[receiver].protocol.epoch();
        self.error_message = message;
        match failure {
            Failure::AtReceiver | Failure::Stall => self.ends[receiver].error_at = Some(context.now()),
            Failure::AtSender => self.ends[sender].error_at = Some(context.now()),
            Failure::BytesLost => {
                self.ends[sender].error_at = Some(context.after(context.latency().saturating_mul(LATENCIES_TO_NOTICE)));
            }
        }
    }
}

/// A live end evicts when its card is full or its time is up. This one now and then does so soon after its last half.
fn plan_eviction(context: &mut Context<'_, '_>, end: usize, last: &Half) -> Option<u64> {
    let wait = context.world.events.chooser.vary(Choice::Eviction, site(last.id), |random, _| {
        if random.random_ratio(1, 8) { spread(random, 1_000..=1_000_000) } else { 0 }
    });
    if wait == 0 {
        return None;
    }
    let [worker, peer] = [end, 1 - end].map(|end| context.pair.workers[end]);
    context
        .world
        .log_fault(format_args!("{worker} will soon evict its communicator with {peer}, if that is still idle"));
    Some(context.after(wait))
}

impl Model for Nccl {
    fn post(&mut self, context: &mut Context<'_, '_>, end: usize, half: Rc<Half>) -> StepResult {
        let own = &mut self.ends[end];
        own.halves.push_back(half);
        own.protocol.post();
        own.protocol.admit();
        self.poll(context, end)
    }

    fn step(&mut self, context: &mut Context<'_, '_>, end: usize) -> StepResult {
        let now = context.now();
        if self.arrival_at(end).is_some_and(|arrival| arrival.is_due(now)) && !context.wait_for_peer(end) {
            self.land(context, end);
        }
        let own = &mut self.ends[end];
        if own.stops_at.take_if(|time| *time <= now).is_some() {
            own.end_kernels_over_junk(context, end);
            own.fired = 0;
            own.protocol.handle_stopped();
        }
        if own.evicts_at.take_if(|time| *time <= now).is_some() {
            own.protocol.evict();
        }
        self.poll(context, end)
    }

    fn lose_peer(&mut self, _context: &mut Context<'_, '_>, end: usize) {
        self.ends[end].protocol.handle_peer_loss();
    }

    fn next_deadline(&self, end: usize, now: u64) -> Option<u64> {
        let own = &self.ends[end];
        let arrival = self.arrival_at(end).and_then(Arrival::time);
        // An idle end takes its messages in with its next half.
        let message = own.inbox.iter().map(|&(time, _)| time).find(|&time| time > now);
        let message = message.filter(|_| own.protocol.needs_polling());
        first_after(now, [arrival, message, own.error_at, own.stops_at, own.evicts_at])
    }
}
