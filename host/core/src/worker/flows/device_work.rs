//! Queueing work for the device, and what follows its end.

use alloc::format;

use crate::id::{ActorId, BufferId, OpId, WorkId};
use crate::limits::Limit;
use crate::message::ToCoordinator;
use crate::trace::Probe;
use crate::work::{Output, Work};
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::worker::state::streams::{Barrier, Next, Pending, Purpose};
use crate::worker::value::{Gate, Handle, Item};
use crate::{Error, Result};

impl Worker {
    /// Queues work on an actor's stream. Its buffers stay allocated until it has run, and it ends `op`.
    pub(super) fn queue(&mut self, actor: ActorId, work: Work, buffers: &[BufferId], op: Option<OpId>) {
        let id = self.streams.queue(actor, work, buffers, op, &mut self.cx);
        for &buffer in buffers {
            self.pools.add_work(buffer, id);
        }
    }

    pub fn close_gate(&mut self, actor: ActorId) -> Result<Handle> {
        self.pools.require_device()?;
        self.room_for_handles(actor, 1)?;
        self.check_held_work(actor)?;
        let gate = self.streams.close_gate(actor, &mut self.cx);
        Ok(self.actors.give(actor, Item::Gate(Gate::Managed(actor, gate))))
    }

    pub fn open_gate(&mut self, gate: Gate) {
        match gate {
            Gate::Managed(actor, gate) => self.streams.open_gate(actor, gate, &mut self.cx),
            Gate::Manual(op) if self.op_done(op) => {}
            Gate::Manual(op) => self.finish_op(op, Ok(Product::Nothing)),
        }
    }

    /// An op that ends after the actor's queued work.
    pub fn synchronize(&mut self, actor: ActorId) -> OpId {
        let op = self.new_op(actor, About::Stream);
        self.after(self.streams.last_of(actor), Next::Synchronized(actor, op));
        op
    }

    /// An op that ends after a piece of work.
    pub fn after_work(&mut self, actor: ActorId, work: WorkId) -> OpId {
        let op = self.new_op(actor, About::Stream);
        self.after(Some(work), Next::Synchronized(actor, op));
        op
    }

    /// Whether the guest has run so far ahead of its stream that it must wait for it before it queues more.
    /// Behind a gate that wait could never end, so there the queue is bounded by a refusal.
    pub fn is_backlogged(&mut self, actor: ActorId) -> Result<bool> {
        self.check_held_work(actor)?;
        let is_backlogged =
            !self.streams.is_gated(actor) && self.streams.backlog(actor) > self.config.queues.backlog_bytes;
        if is_backlogged {
            self.cx.probe(Probe::Backlogged);
        }
        Ok(is_backlogged)
    }

    pub(super) fn check_held_work(&self, actor: ActorId) -> Result<()> {
        if !self.streams.is_gated(actor) {
            return Ok(());
        }
        self.config.limits.check(Limit::QueuedBytes, "bytes of work behind a gate", self.streams.backlog(actor))
    }

    /// Work has ended, and touches no memory any more.
    pub fn handle_completion(&mut self, id: WorkId, result: Result<Output>) {
        let Pending { purpose, actor, then, place, .. } = self.streams.complete(id);
        let failure = result.as_ref().err().cloned();
        match purpose {
            Purpose::Compute { buffers, weight, op } => {
                self.end_compute(actor.expect("compute is an actor's"), &buffers, weight, op, result);
            }
            Purpose::Transfer(transfer) => self.end_transfer_work(transfer, place, result.map(drop)),
            Purpose::Send => self.end_send(id),
            Purpose::Local(launch, position) => self.end_planned(launch, position, result.map(drop)),
            Purpose::Nccl(launch, step) => self.end_nccl_work(launch, step, result.map(drop)),
            Purpose::Step(stream) => self.end_step_work(stream, id, result),
            Purpose::RemoteRead => {}
            Purpose::Clear(op, value) => {
                if result.is_err() {
                    self.release_value(&value);
                }
                self.finish_op(op, result.map(|_| Product::Value(value)));
            }
            Purpose::Grow(memory, to) => {
                self.pools.end_growth(id, memory, to, result.is_ok());
                if result.is_err() {
                    self.cx.probe(Probe::GrowthFailed);
                }
            }
            Purpose::Unmap(peer) => {
                if let Err(error) = result {
                    self.cx.probe(Probe::FreeFailed);
                    let message = format!("{} could not give back the memory of {peer}: {error}", self.config.id);
                    self.cx.warn("failed-free", message);
                }
            }
        }
        for next in then {
            self.proceed(next, failure.as_ref());
        }
        if let Some(actor) = actor {
            self.release_actor(actor);
        }
        self.pass_barriers();
    }

    fn end_compute(
        &mut self,
        actor: ActorId,
        buffers: &[BufferId],
        weight: u64,
        op: Option<OpId>,
        result: Result<Output>,
    ) {
        for &buffer in buffers {
            self.pools.end_work(buffer, &mut self.cx);
            self.release_buffer(buffer);
        }
        self.streams.end_compute(actor, weight, result.as_ref().err().filter(|_| op.is_none()));
        if let Some(op) = op {
            self.finish_op(op, self.streams.health(actor).and(result).map(Product::Output));
        }
    }

    /// Takes the next step once this work has ended, which may be now.
    pub(super) fn after(&mut self, work: Option<WorkId>, next: Next) {
        if let Some(next) = self.streams.after(work, next, |op| self.ops.get(op).is_some()) {
            self.proceed(next, None);
        }
    }

    fn proceed(&mut self, next: Next, failure: Option<&Error>) {
        match next {
            Next::BeginTransfer(transfer) => self.begin_transfer(transfer),
            Next::BeginLaunch(launch) => {
                self.begin_launch(launch, failure.cloned().or_else(|| self.streams.health(launch.actor).err()));
            }
            Next::Deliver(placed) => self.deliver(placed, failure),
            Next::Publish(id, object) => self.publish(id, &object, failure),
            Next::Trim(buffer, work) => self.pools.trim(buffer, work, &mut self.cx),
            Next::Synchronized(actor, op) => self.finish_op(op, self.streams.health(actor).map(|()| Product::Nothing)),
        }
    }

    pub(in crate::worker) fn after_all_work(&mut self, barrier: Barrier) {
        self.streams.add_barrier(barrier, &mut self.cx);
        self.pass_barriers();
    }

    pub(in crate::worker) fn pass_barriers(&mut self) {
        while let Some(barrier) = self.streams.next_barrier(!self.manual.is_busy() && self.launches.len() == 0) {
            match barrier {
                Barrier::Reclaim => self.cx.send(ToCoordinator::Reclaim),
                Barrier::Reclaimed => self.pools.end_reclaim(),
                Barrier::Flushed(full) => self.cx.send(ToCoordinator::Flushed(full)),
                Barrier::Stopped => {
                    self.cx.report_usage();
                    self.cx.send(ToCoordinator::Stopped { held_bytes: self.pools.held_bytes() });
                }
            }
        }
    }
}
