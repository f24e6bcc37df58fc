//! The simulated `host` transport: a ring for each direction, which carries its transfers in order.

use std::collections::VecDeque;
use std::rc::Rc;

use rdt_core::Kind;
use rdt_core::transports::{Side, lost};

use super::pair::{Arrival, Context};
use super::{Half, Model, first_after};
use crate::world::StepResult;

/// By their receivers.
#[derive(Default)]
pub(super) struct Rings([Ring; 2]);

#[derive(Default)]
struct Ring {
    sends: VecDeque<Rc<Half>>,
    receives: VecDeque<Rc<Half>>,
    /// The bytes of the first two, once they are moving.
    arrival: Option<Arrival>,
}

impl Ring {
    fn begin_next(&mut self, context: &mut Context<'_, '_>, receiver: usize) -> StepResult {
        if let (None, Some(send), Some(receive)) = (&self.arrival, self.sends.front(), self.receives.front()) {
            self.arrival = Some(context.begin(receiver, send, receive)?);
        }
        Ok(())
    }
}

impl Model for Rings {
    fn post(&mut self, context: &mut Context<'_, '_>, end: usize, half: Rc<Half>) -> StepResult {
        let receiver = if half.side() == Side::Receive { end } else { 1 - end };
        let ring = &mut self.0[receiver];
        match half.side() {
            Side::Send => ring.sends.push_back(half),
            Side::Receive => ring.receives.push_back(half),
        }
        ring.begin_next(context, receiver)
    }

    fn step(&mut self, context: &mut Context<'_, '_>, end: usize) -> StepResult {
        let ring = &mut self.0[end];
        if !ring.arrival.as_ref().is_some_and(|arrival| arrival.is_due(context.now())) || context.wait_for_peer(end) {
            return Ok(());
        }
        let send = ring.sends.pop_front().expect("moving bytes have a send");
        let receive = ring.receives.pop_front().expect("moving bytes have a receive");
        let result = match context.failure(end, &receive, &[((), "fails in a copy")]) {
            Some(()) => Err(Kind::Device.error("the simulated device failed a copy")),
            None => context.carry(end, &send, &receive),
        };
        context.complete(end, &receive, result.clone());
        context.complete_after(context.latency(), 1 - end, &send, result);
        ring.arrival = None;
        ring.begin_next(context, end)
    }

    fn lose_peer(&mut self, context: &mut Context<'_, '_>, end: usize) {
        let error = lost(context.pair.workers[1 - end]);
        for receive in self.0[end].receives.drain(..) {
            context.write_junk(end, &receive);
            context.complete(end, &receive, Err(error.clone()));
        }
        for send in self.0[1 - end].sends.drain(..) {
            context.complete(end, &send, Err(error.clone()));
        }
        for ring in &mut self.0 {
            context.give_up(ring.arrival.take());
        }
    }

    fn next_deadline(&self, end: usize, now: u64) -> Option<u64> {
        first_after(now, [self.0[end].arrival.as_ref().and_then(Arrival::time)])
    }
}
