//! Simulated two-sided transports. `nccl` and `tcp` run the state machines of the live ones, over a model of the
//! library or of the sockets.
//!
//! The models are as unhelpful as the real things may be: halves match by order alone, and wait for ever on a peer that
//! is dead. Each end of a pair is one source. Its event handles all that is due there, and may come when nothing is.

mod host;
mod nccl;
mod pair;
mod tcp;

use std::collections::BTreeMap;
use std::rc::Rc;

use rdt_core::id::{WorkId, WorkerId};
use rdt_core::transports::{NCCL, Side, TCP};
use rdt_core::work::{StreamId, Transfer, TransportId, Work};

use self::pair::{Context, Pair};
use super::{StepResult, World};
use crate::event_queue::{EventSource, site};
use crate::hardware::device_link;

/// A send or a receive that has been submitted.
#[derive(Debug)]
pub(super) struct Half {
    pub id: WorkId,
    pub stream: StreamId,
    pub work: Work,
}

impl Half {
    pub fn transfer(&self) -> &Transfer {
        let (Work::Send(transfer) | Work::Receive(transfer)) = &self.work else { unreachable!("it is a half") };
        transfer
    }

    fn side(&self) -> Side {
        if matches!(self.work, Work::Send(_)) { Side::Send } else { Side::Receive }
    }
}

/// One transport between two workers. `end` is 0 or 1.
trait Model {
    fn post(&mut self, context: &mut Context<'_, '_>, end: usize, half: Rc<Half>) -> StepResult;

    /// Handles all that is due at an end.
    fn step(&mut self, context: &mut Context<'_, '_>, end: usize) -> StepResult;

    /// Ends all the halves of an end, now or later. A step follows.
    fn lose_peer(&mut self, context: &mut Context<'_, '_>, end: usize);

    /// The first time after `now` at which something is due at an end.
    fn next_deadline(&self, end: usize, now: u64) -> Option<u64>;
}

/// The two workers in their order, and the transport.
type Key = ([WorkerId; 2], TransportId);

#[derive(Default)]
pub(super) struct Pairs(BTreeMap<Key, Option<Box<Entry>>>);

struct Entry {
    pair: Pair,
    model: Box<dyn Model>,
}

fn first_after(now: u64, times: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    times.into_iter().flatten().filter(|&time| time > now).min()
}

impl World<'_> {
    pub(super) fn post_half(&mut self, worker: WorkerId, half: Half) -> StepResult {
        let half = Rc::new(half);
        let &Transfer { peer, transport, .. } = half.transfer();
        self.processes[worker].halves.insert(half.id, half.clone());
        self.with_pair(worker, peer, transport, |model, context, end| {
            if half.transfer().copy_plans.is_empty() {
                let latency = device_link(context.world.setup.transport.memory).latency_ns;
                context.complete_after(latency, end, &half, Ok(()));
                return Ok(());
            }
            context.check_order(end, &half)?;
            model.post(context, end, half)
        })
    }

    /// A transport cannot take one half back, so this gives the peer up.
    pub(super) fn abort_half(&mut self, worker: WorkerId, half: &Half) -> StepResult {
        let &Transfer { peer, transport, .. } = half.transfer();
        self.with_pair(worker, peer, transport, |_, context, end| {
            if context.pair.ends[end].gives_up_at.is_some() {
                return Ok(());
            }
            let late = context.world.late_bytes(worker, half.stream, site(half.id), &half.work);
            context.pair.ends[end].gives_up_at = Some(context.after(late.unwrap_or(context.latency())));
            Ok(())
        })
    }

    pub(super) fn step_pair(&mut self, worker: WorkerId, peer: WorkerId, transport: TransportId) -> StepResult {
        self.processes[worker].wakeups.remove(&(peer, transport));
        self.with_pair(worker, peer, transport, |model, context, end| {
            let now = context.now();
            if context.pair.ends[end].gives_up_at.take_if(|time| *time <= now).is_some() {
                model.lose_peer(context, end);
            }
            model.step(context, end)?;
            context.deliver_completions(end)
        })
    }

    fn new_pair(&self, (workers, transport): Key) -> Box<Entry> {
        let fabric = &self.setup.fabric;
        let name = &fabric.transport(transport).name;
        let model: Box<dyn Model> = if name == NCCL.name {
            Box::new(nccl::Nccl::new(fabric.host(workers[0]) != fabric.host(workers[1])))
        } else if name == TCP.name {
            Box::new(tcp::Tcp::default())
        } else {
            Box::new(host::Rings::default())
        };
        Box::new(Entry { pair: Pair::new(workers, transport), model })
    }

    /// Acts at one end, and then sets the next event of both.
    fn with_pair(
        &mut self,
        worker: WorkerId,
        peer: WorkerId,
        transport: TransportId,
        act: impl FnOnce(&mut dyn Model, &mut Context<'_, '_>, usize) -> StepResult,
    ) -> StepResult {
        let key = ([worker.min(peer), worker.max(peer)], transport);
        let mut entry = self.pairs.0.entry(key).or_default().take().unwrap_or_else(|| self.new_pair(key));
        let Entry { pair, model } = &mut *entry;
        act(&mut **model, &mut Context { world: self, pair }, usize::from(worker > peer))?;
        let now = self.events.now();
        for end in 0..2 {
            let times = [pair.ends[end].take_deadline(now), model.next_deadline(end, now)];
            if let Some(time) = times.into_iter().flatten().min() {
                self.wake_pair(pair.workers[end], pair.workers[1 - end], transport, time);
            }
        }
        self.pairs.0.insert(key, Some(entry));
        Ok(())
    }

    /// An event that is already set for no later stays, with any delay that it was given.
    pub(super) fn wake_pair(&mut self, worker: WorkerId, peer: WorkerId, transport: TransportId, time: u64) {
        let process = &mut self.processes[worker];
        if !process.is_dead() && process.wakeups.get(&(peer, transport)).is_none_or(|&planned| time < planned) {
            process.wakeups.insert((peer, transport), time);
            self.schedule(EventSource::Pair(worker, peer, transport), time);
        }
    }
}
