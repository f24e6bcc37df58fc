//! Signals: counters that any actor's stream changes one-sidedly, and that their owner polls or waits for.
//!
//! A wait is ordered after the change that brought the signal far enough, and after no later one that happened to have
//! come already. So a wait for too low a value is a race in every schedule.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::sync::Arc;
use core::task::{Poll, ready};

use super::Manual;
use super::streams::{Accesses, Command, Head};
use crate::actor_state::Awaited;
use crate::id::{ActorId, OpId, StreamKey, WorkerId};
use crate::limits::Limit;
use crate::message::peer::{SignalChange, SignalRequest, ToPeer};
use crate::narration::Detail;
use crate::order::{Clock, Site, Verb};
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::worker::value::Handle;
use crate::{Kind, Result, refuse};

/// How many values a signal remembers. A wait for an older one is ordered after the oldest of them.
const HISTORY: usize = 256;

#[derive(Debug)]
pub(super) struct Signal {
    made_at: Arc<Site>,
    /// Its values since it last fell, each with what is known on seeing it. The last is its value now.
    history: VecDeque<(u64, Clock)>,
    /// By the value that each waits for.
    waits: BTreeMap<(u64, OpId), Arc<Site>>,
    /// The speculative reads that had ended at some poll. A change that the poll did not see comes after them.
    polled: Clock,
}

impl Signal {
    fn latest(&self) -> &(u64, Clock) {
        self.history.back().expect("a signal has a value")
    }

    /// What is known on seeing that it has reached a value, if it has.
    fn clock_at(&self, value: u64) -> Option<&Clock> {
        self.history.get(self.history.partition_point(|entry| entry.0 < value)).map(|entry| &entry.1)
    }

    /// A sum needs all its parts, so an addition keeps what was known before it. A store stands alone.
    fn change(&mut self, change: SignalChange, mut clock: Clock) -> Result<()> {
        let &(old, ref known) = self.latest();
        let new = match change {
            SignalChange::Set(value) => value,
            SignalChange::Add(amount) => {
                clock.join(known);
                let Some(sum) = old.checked_add(amount) else {
                    refuse!(Invalid, "a signal at {old} has no room for {amount} more");
                };
                sum
            }
        };
        if new < old {
            self.history.clear();
        }
        if new != old {
            self.history.push_back((new, clock));
        }
        if self.history.len() > HISTORY {
            self.history.pop_front();
        }
        Ok(())
    }
}

impl Manual {
    fn signal_mut(&mut self, owner: ActorId, key: u64) -> Option<&mut Signal> {
        self.actors.get_mut(&owner)?.signals.get_mut(&key)
    }

    fn own_signal(&mut self, actor: ActorId, key: u64) -> Result<&mut Signal> {
        match self.signal_mut(actor, key) {
            Some(signal) => Ok(signal),
            None => refuse!(Invalid, "this signal has been freed, or is another actor's; only its owner can use it so"),
        }
    }

    pub fn stop_waiting_for_signal(&mut self, actor: ActorId, key: u64, value: u64, op: OpId) {
        if let Some(signal) = self.signal_mut(actor, key) {
            signal.waits.remove(&(value, op));
        }
    }

    pub fn signal_awaited(&self, actor: ActorId, key: u64, value: u64, op: OpId) -> Option<Awaited> {
        let signal = self.actors.get(&actor)?.signals.get(&key)?;
        let (place, made_at, now) = (&signal.waits.get(&(value, op))?.place, &signal.made_at.place, signal.latest().0);
        Some(Awaited::Signal(format!("its signal (made at {made_at}) to go from {now} to {value} ({place})")))
    }
}

impl Worker {
    /// Gives the key.
    pub fn create_signal(&mut self, actor: ActorId, site: u32) -> Result<u64> {
        self.pools.require_device()?;
        let made_at = self.site(actor, site)?;
        let signals = &mut self.manual.of_actor(actor).signals;
        self.config.limits.check(Limit::Signals, "signals in one actor", signals.len() + 1)?;
        let key = self.cx.new_id();
        let history = VecDeque::from([(0, Clock::default())]);
        signals.insert(key, Signal { made_at, history, waits: BTreeMap::new(), polled: Clock::default() });
        Ok(key)
    }

    pub fn poll_signal(&mut self, actor: ActorId, key: u64) -> Result<u64> {
        self.cx.has_polled = true;
        if let Some(polls) = self.ops.polls_mut(actor) {
            polls.reset();
        }
        let signal = self.manual.own_signal(actor, key)?;
        signal.polled.join_speculative(self.actors.clock(actor));
        let &(value, ref clock) = signal.latest();
        self.actors.join_clock(actor, clock);
        self.narrate(|_| Detail::Polled { actor, key, value });
        Ok(value)
    }

    pub fn signal_reached(&mut self, actor: ActorId, key: u64, value: u64, site: u32) -> Result<OpId> {
        let site = self.site(actor, site)?;
        let signal = self.manual.own_signal(actor, key)?;
        let op = self.ops.begin(actor, About::Signal { key, value }, &mut self.cx);
        signal.waits.insert((value, op), site);
        self.end_signal_waits(actor, key);
        Ok(op)
    }

    pub fn free_signal(&mut self, actor: ActorId, key: u64) -> Result<()> {
        let waits = core::mem::take(&mut self.manual.own_signal(actor, key)?.waits);
        self.manual.of_actor(actor).signals.remove(&key);
        for (_, op) in waits.into_keys() {
            self.cut_short(op, Kind::Freed.error("the signal was freed before it had reached the value"));
        }
        Ok(())
    }

    /// Ends the waits for the values that a signal has reached.
    fn end_signal_waits(&mut self, owner: ActorId, key: u64) {
        while let Some(signal) = self.manual.signal_mut(owner, key)
            && let Some(&(value, op)) = signal.waits.keys().next()
            && let Some(clock) = signal.clock_at(value).cloned()
        {
            signal.waits.pop_first();
            if self.ops.is_wanted(op) {
                self.ops.join_clock(op, &clock);
                self.finish_op(op, Ok(Product::Nothing));
            }
        }
    }

    pub fn stream_signal(
        &mut self,
        actor: ActorId,
        stream: Handle,
        owner: Handle,
        key: u64,
        change: SignalChange,
        site: u32,
    ) -> Result<()> {
        let operation = self.next_operation(actor, stream, Verb::Signal, site)?;
        self.open_channel(actor, owner);
        let owner = self.actor_address(actor, owner).id;
        self.enqueue(operation, Accesses::new(), Command::Signal { owner, key, change })
    }

    /// Sends the change at the head of a stream to the owner's worker.
    pub(super) fn begin_signal(&mut self, stream: StreamKey, actor: ActorId, owner: ActorId) -> Poll<Result<()>> {
        let worker = ready!(self.await_route(stream, actor, owner))?;
        let stream = self.manual.stream_mut(stream);
        stream.head = Head::Asked(worker);
        let step = &stream.steps[0];
        let Command::Signal { key, change, .. } = step.command else { unreachable!("the step changes a signal") };
        let request =
            SignalRequest { owner, key, change, operation: step.operation.clone(), clock: step.clock.clone() };
        self.send_to_peer(worker, ToPeer::ChangeSignal(Box::new(request)));
        Poll::Pending
    }

    pub(in crate::worker) fn serve_signal(&mut self, peer: WorkerId, request: SignalRequest) {
        let stream = request.operation.stream;
        let outcome = self.change_signal(request);
        self.send_to_peer(peer, ToPeer::SignalChanged(stream, outcome));
    }

    fn change_signal(&mut self, request: SignalRequest) -> Result<Clock> {
        let SignalRequest { owner, key, change, operation, clock } = request;
        if let Some(cause) = self.actors.cause_of_death(owner) {
            return Err(cause.clone());
        }
        let Some(signal) = self.manual.signal_mut(owner, key) else {
            let name = self.actors.name(owner).unwrap_or("its owner");
            refuse!(Freed, "{operation} names a signal that {name} has freed, or never made");
        };
        signal.change(change, clock).map_err(|error| error.about(&operation))?;
        let polled = signal.polled.clone();
        let value = signal.latest().0;
        self.narrate(|_| Detail::Signalled { operation, owner, key, value });
        self.end_signal_waits(owner, key);
        Ok(polled)
    }

    pub(in crate::worker) fn end_signal_change(&mut self, stream: StreamKey, outcome: Result<Clock>) {
        if let Ok(polled) = &outcome {
            self.manual.stream_mut(stream).clock.join(polled);
        }
        self.end_head(stream, outcome.map(drop));
        self.manual.dirty.push(stream);
    }
}
