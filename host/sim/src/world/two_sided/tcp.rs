//! Simulated sockets under [the queues of `tcp`](rdt_core::transports::tcp).

use std::collections::BTreeMap;
use std::rc::Rc;

use rdt_core::transports::tcp::{Action, Class, Queue};
use rdt_core::transports::{Side, lost};
use rdt_core::{Error, Kind};

use super::pair::{Arrival, Context};
use super::{Half, Model, first_after};
use crate::world::StepResult;

/// As in a live run.
const PAUSE_NS: u64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Break {
    SeenByBoth,
    /// The sender's kernel goes on taking bytes, so its sends succeed until the receiver calls again.
    SeenByReceiver,
    /// The next call fails too.
    Lasting,
}

const BREAKS: [(Break, &str); 3] = [
    (Break::SeenByBoth, "fails, as its connection breaks"),
    (Break::SeenByReceiver, "fails, as its connection breaks unknown to the sender"),
    (Break::Lasting, "fails, as its connection breaks and cannot be made again at once"),
];

/// The connections, by their receivers and classes.
#[derive(Default)]
pub(super) struct Tcp(BTreeMap<(usize, Class), Connection>);

struct Connection {
    /// The receiver's end of the pair.
    receiver: usize,
    sends: Queue<Rc<Half>>,
    receives: Queue<Rc<Half>>,
    /// The halves that are on the sockets, and their bytes once there are both.
    send: Option<Rc<Half>>,
    receive: Option<Rc<Half>>,
    arrival: Option<Arrival>,
    /// When the receiver's call ends, and the count in it.
    call: Option<(u64, u64)>,
    /// How it has broken, until it is made again.
    broken: Option<Break>,
}

fn broken() -> Error {
    Kind::Device.error("the simulated connection broke")
}

impl Connection {
    fn new(context: &Context<'_, '_>, receiver: usize) -> Self {
        Self {
            receiver,
            sends: Queue::new(context.pair.workers[receiver], Side::Send),
            receives: Queue::new(context.pair.workers[1 - receiver], Side::Receive),
            send: None,
            receive: None,
            arrival: None,
            call: None,
            broken: None,
        }
    }

    /// Carries out the actions of both queues.
    fn carry_out(&mut self, context: &mut Context<'_, '_>) -> StepResult {
        let sender = 1 - self.receiver;
        while let Some(action) = self.receives.poll_action() {
            match action {
                // The first connection takes no time, so that a run's times do not depend on its first transfers.
                Action::Connect { passed, .. } if self.broken.is_none() => self.connect(context, passed),
                Action::Connect { passed, pauses } => {
                    let wait = context.latency().saturating_mul(2).saturating_add(if pauses { PAUSE_NS } else { 0 });
                    self.call = Some((context.after(wait), passed));
                }
                Action::Move(half) => self.receive = Some(half),
                Action::Fail(half, error) => context.complete(self.receiver, &half, Err(error)),
                Action::FailRun(_) => unreachable!("no fault lasts that long"),
            }
        }
        while let Some(action) = self.sends.poll_action() {
            match action {
                Action::Move(half) if self.broken == Some(Break::SeenByReceiver) => {
                    context.complete(sender, &half, Ok(()));
                    self.sends.handle_moved();
                }
                Action::Move(half) => self.send = Some(half),
                Action::Fail(half, error) => context.complete(sender, &half, Err(error)),
                Action::Connect { .. } | Action::FailRun(_) => unreachable!("only a receiver connects"),
            }
        }
        if let (None, Some(send), Some(receive)) = (&self.arrival, &self.send, &self.receive) {
            self.arrival = Some(context.begin(self.receiver, send, receive)?);
        }
        Ok(())
    }

    fn connect(&mut self, context: &mut Context<'_, '_>, passed: u64) {
        if let Some(send) = self.send.take() {
            context.complete(1 - self.receiver, &send, Err(broken()));
        }
        self.receives.handle_connected(self.sends.handle_call(passed));
        self.broken = None;
    }

    fn end_call(&mut self, context: &mut Context<'_, '_>, passed: u64) {
        self.call = None;
        if self.broken == Some(Break::Lasting) {
            self.broken = Some(Break::SeenByBoth);
            self.receives.handle_connect_failure(broken());
        } else {
            self.connect(context, passed);
        }
    }

    fn land(&mut self, context: &mut Context<'_, '_>) {
        let send = self.send.take().expect("moving bytes have a send");
        let receive = self.receive.take().expect("moving bytes have a receive");
        self.arrival = None;
        self.broken = context.failure(self.receiver, &receive, &BREAKS);

        let received = if self.broken.is_some() {
            self.receives.handle_break();
            Err(broken())
        } else {
            self.receives.handle_moved();
            context.carry(self.receiver, &send, &receive)
        };
        let sent = if matches!(self.broken, Some(Break::SeenByBoth | Break::Lasting)) {
            self.sends.handle_break();
            Err(broken())
        } else {
            self.sends.handle_moved();
            Ok(())
        };
        context.complete(self.receiver, &receive, received);
        context.complete_after(context.latency(), 1 - self.receiver, &send, sent);
    }
}

impl Model for Tcp {
    fn post(&mut self, context: &mut Context<'_, '_>, end: usize, half: Rc<Half>) -> StepResult {
        let receiver = if half.side() == Side::Receive { end } else { 1 - end };
        let class = Class::of(half.transfer().bytes());
        let connection = self.0.entry((receiver, class)).or_insert_with(|| Connection::new(context, receiver));
        match half.side() {
            Side::Send => connection.sends.post(half),
            Side::Receive => connection.receives.post(half),
        }
        connection.carry_out(context)
    }

    fn step(&mut self, context: &mut Context<'_, '_>, end: usize) -> StepResult {
        let now = context.now();
        for connection in self.0.values_mut() {
            if connection.receiver == end {
                if let Some((time, passed)) = connection.call
                    && time <= now
                    && !context.wait_for_peer(end)
                {
                    connection.end_call(context, passed);
                }
                if connection.arrival.as_ref().is_some_and(|arrival| arrival.is_due(now)) && !context.wait_for_peer(end)
                {
                    connection.land(context);
                }
            }
            connection.carry_out(context)?;
        }
        Ok(())
    }

    fn lose_peer(&mut self, context: &mut Context<'_, '_>, end: usize) {
        let error = lost(context.pair.workers[1 - end]);
        for connection in self.0.values_mut() {
            context.give_up(connection.arrival.take());
            connection.call = None;
            if connection.receiver == end {
                connection.receives.handle_peer_loss();
                if let Some(receive) = connection.receive.take() {
                    context.write_junk(end, &receive);
                    context.complete(end, &receive, Err(error.clone()));
                }
            } else {
                connection.sends.handle_peer_loss();
                if let Some(send) = connection.send.take() {
                    context.complete(end, &send, Err(error.clone()));
                }
            }
        }
    }

    fn next_deadline(&self, end: usize, now: u64) -> Option<u64> {
        let inbound = self.0.values().filter(|connection| connection.receiver == end);
        first_after(
            now,
            inbound.flat_map(|connection| {
                [connection.arrival.as_ref().and_then(Arrival::time), connection.call.map(|(time, _)| time)]
            }),
        )
    }
}
