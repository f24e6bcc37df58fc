//! A guest's calls on a stream. Each becomes a step, which is checked at once if its place in the order is known.

use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::smallvec;

use super::streams::{Accesses, Command, Step, Stream};
use crate::Result;
use crate::id::{ActorId, OpId, StreamKey, WorkId};
use crate::limits::Limit;
use crate::order::{Mode, Operation, Verb};
use crate::pattern::Pattern;
use crate::work::{Region, Work};
use crate::worker::Worker;
use crate::worker::state::ops::About;
use crate::worker::value::{Gate, Handle, Item, check_copy};

/// A place in another actor's exposed memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub owner: Handle,
    pub key: u64,
    pub offset: u64,
}

impl Worker {
    pub fn create_stream(&mut self, actor: ActorId) -> Result<Handle> {
        self.pools.require_device()?;
        self.room_for_handles(actor, 1)?;
        let data = self.manual.of_actor(actor);
        self.config.limits.check(Limit::Streams, "streams in one actor", data.streams + 1)?;
        let fresh = (StreamKey(self.cx.new_id()), 0);
        // Only one whose end the guest has seen, so that sharing a key orders nothing that was not ordered.
        let seen = data.retired.iter().position(|&(key, last)| self.actors.clock(actor).has_passed(key, last));
        let (key, steps) = seen.and_then(|place| data.retired.remove(place)).unwrap_or(fresh);
        data.streams += 1;
        self.streams.hold_actor(actor);
        self.manual.streams.insert(key, Stream::new(actor, steps));
        Ok(self.actors.give(actor, Item::Stream(key)))
    }

    pub(in crate::worker) fn drop_stream(&mut self, key: StreamKey) {
        self.manual.stream_mut(key).dropped = true;
        self.manual.dirty.push(key);
    }

    /// The next operation of a stream.
    pub(super) fn next_operation(&self, actor: ActorId, stream: Handle, verb: Verb, site: u32) -> Result<Operation> {
        let key = *self.stream_key(actor, stream);
        Ok(Operation {
            stream: key,
            step: self.manual.streams[&key].numbered + 1,
            ..self.operation(actor, verb, site)?
        })
    }

    /// For a step that no finding can name. Any named site will do, and spares making one.
    fn next_unnamed(&self, actor: ActorId, stream: Handle, verb: Verb) -> Result<Operation> {
        let site = if self.manual.sites(actor).is_empty() { 0 } else { 1 };
        self.next_operation(actor, stream, verb, site)
    }

    pub(super) fn enqueue(&mut self, operation: Operation, accesses: Accesses, command: Command) -> Result<()> {
        let key = operation.stream;
        let actor = operation.site.actor;
        let step = Step { operation, clock: self.actors.clock(actor).clone(), accesses, command, refusal: None };
        let stream = &self.manual.streams[&key];
        self.config.limits.check(Limit::QueuedBytes, "bytes of work on one stream", stream.backlog)?;
        self.narrate_step(&step);
        self.push_step(step)
    }

    fn queue_on(
        &mut self,
        operation: Operation,
        view: Handle,
        mode: Mode,
        op: Option<OpId>,
        work: impl FnOnce(Region) -> Work,
    ) -> Result<()> {
        let access = self.access(operation.site.actor, view, mode, &operation)?;
        let work = work(access.region());
        self.enqueue(operation, smallvec![access], Command::Work(work, op))
    }

    pub fn stream_fill(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        pattern: Pattern,
        site: u32,
    ) -> Result<()> {
        self.tensor(actor, view).check_pattern(pattern)?;
        let operation = self.next_operation(actor, stream, Verb::Fill, site)?;
        self.queue_on(operation, view, Mode::Write, None, |region| Work::Fill(region, pattern))
    }

    pub fn stream_write(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        bytes: Vec<u8>,
        site: u32,
    ) -> Result<()> {
        self.check_write(actor, view, &bytes)?;
        let operation = self.next_operation(actor, stream, Verb::Write, site)?;
        self.queue_on(operation, view, Mode::Write, None, |region| Work::Write(region, bytes))
    }

    pub fn stream_copy(
        &mut self,
        actor: ActorId,
        stream: Handle,
        source: Handle,
        target: Handle,
        site: u32,
    ) -> Result<()> {
        let operation = self.next_operation(actor, stream, Verb::Copy, site)?;
        let from = self.access(actor, source, Mode::Read, &operation)?;
        let to = self.access(actor, target, Mode::Write, &operation)?;
        check_copy(&from.layout, &to.layout, from.buffer == to.buffer, false)?;
        let work = Work::copy((from.memory, &from.layout), (to.memory, &to.layout));
        self.enqueue(operation, smallvec![from, to], Command::Work(work, None))
    }

    pub fn stream_compute(&mut self, actor: ActorId, stream: Handle, nanoseconds: u64) -> Result<()> {
        let operation = self.next_unnamed(actor, stream, Verb::Compute)?;
        self.enqueue(operation, Accesses::new(), Command::Work(Work::Busy { nanoseconds }, None))
    }

    pub fn stream_matches(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        pattern: Pattern,
        site: u32,
    ) -> Result<OpId> {
        self.tensor(actor, view).check_pattern(pattern)?;
        self.inspect_on(self.next_operation(actor, stream, Verb::Check, site)?, view, |region| {
            Work::Matches(region, pattern)
        })
    }

    pub fn stream_checksum(&mut self, actor: ActorId, stream: Handle, view: Handle, site: u32) -> Result<OpId> {
        self.inspect_on(self.next_operation(actor, stream, Verb::Checksum, site)?, view, Work::Checksum)
    }

    pub fn stream_read(&mut self, actor: ActorId, stream: Handle, view: Handle, site: u32) -> Result<OpId> {
        self.config.limits.check(Limit::PayloadBytes, "bytes in one read", self.tensor(actor, view).layout.bytes())?;
        self.inspect_on(self.next_operation(actor, stream, Verb::Read, site)?, view, Work::Read)
    }

    fn inspect_on(&mut self, operation: Operation, view: Handle, work: impl FnOnce(Region) -> Work) -> Result<OpId> {
        let op = self.new_event(&operation);
        let queued = self.queue_on(operation, view, Mode::Read, Some(op), work);
        self.keep_if_queued(op, queued)
    }

    /// Releases the op of a step that was refused.
    fn keep_if_queued(&mut self, op: OpId, queued: Result<()>) -> Result<OpId> {
        if queued.is_err() {
            self.release_op(op);
        }
        queued.map(|()| op)
    }

    fn new_event(&mut self, operation: &Operation) -> OpId {
        self.new_op(operation.site.actor, About::Event(operation.stream))
    }

    pub fn stream_record(&mut self, actor: ActorId, stream: Handle) -> Result<OpId> {
        let operation = self.next_unnamed(actor, stream, Verb::Event)?;
        let op = self.new_event(&operation);
        let queued = self.enqueue(operation, Accesses::new(), Command::Event(op));
        self.keep_if_queued(op, queued)
    }

    /// If the guest has run far ahead of a stream that only waits for its device: the work to wait for first.
    /// That orders nothing, so that a finding does not depend on the length of a queue.
    pub fn stream_backlog(&mut self, actor: ActorId, stream: Handle) -> Option<WorkId> {
        let stream = &self.manual.streams[self.stream_key(actor, stream)];
        let is_backlogged = stream.steps.is_empty() && stream.backlog > self.config.queues.backlog_bytes;
        if is_backlogged { stream.last_work } else { None }
    }

    pub fn stream_wait(&mut self, actor: ActorId, stream: Handle, op: OpId) -> Result<()> {
        let operation = self.next_unnamed(actor, stream, Verb::Wait)?;
        let key = operation.stream;
        self.enqueue(operation, Accesses::new(), Command::Wait(op))?;
        self.ops.add_waiting_stream(op, key);
        Ok(())
    }

    pub fn stream_gate(&mut self, actor: ActorId, stream: Handle) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let op = self.new_op(actor, About::Gate);
        let queued = self.stream_wait(actor, stream, op);
        self.keep_if_queued(op, queued)?;
        Ok(self.actors.give(actor, Item::Gate(Gate::Manual(op))))
    }

    pub fn stream_send(&mut self, actor: ActorId, stream: Handle, view: Handle, to: Handle, site: u32) -> Result<()> {
        self.queue_message(self.next_operation(actor, stream, Verb::Send, site)?, view, to)
    }

    pub fn stream_recv(&mut self, actor: ActorId, stream: Handle, view: Handle, from: Handle, site: u32) -> Result<()> {
        self.queue_message(self.next_operation(actor, stream, Verb::Recv, site)?, view, from)
    }

    fn queue_message(&mut self, operation: Operation, view: Handle, peer: Handle) -> Result<()> {
        let actor = operation.site.actor;
        let is_send = operation.verb == Verb::Send;
        let access = self.access(actor, view, if is_send { Mode::Read } else { Mode::Write }, &operation)?;
        let id = self.actor_address(actor, peer).id;
        let channel = self.open_channel(actor, peer);
        let command = if is_send { Command::Send(id, channel.sends) } else { Command::Recv(id, channel.recvs) };
        self.room_in_channel(actor, id)?;
        self.enqueue(operation, smallvec![access], command)?;
        let channel = self.channel(actor, id);
        if is_send {
            channel.sends += 1;
        } else {
            channel.recvs += 1;
        }
        Ok(())
    }

    pub fn stream_read_remote(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        remote: Remote,
        site: u32,
    ) -> Result<()> {
        self.queue_access(self.next_operation(actor, stream, Verb::RemoteRead, site)?, view, Mode::Write, remote, None)
    }

    pub fn stream_read_speculatively(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        remote: Remote,
        site: u32,
    ) -> Result<()> {
        let operation = self.next_operation(actor, stream, Verb::SpeculativeRead, site)?;
        self.queue_access(operation, view, Mode::Write, remote, None)
    }

    pub fn stream_write_remote(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        remote: Remote,
        notification: Option<Vec<u8>>,
        site: u32,
    ) -> Result<()> {
        self.config.limits.check(
            Limit::NameBytes,
            "bytes of notification",
            notification.as_ref().map_or(0, Vec::len),
        )?;
        let operation = self.next_operation(actor, stream, Verb::RemoteWrite, site)?;
        self.queue_access(operation, view, Mode::Read, remote, notification.map(Arc::from))
    }

    fn queue_access(
        &mut self,
        operation: Operation,
        view: Handle,
        mode: Mode,
        remote: Remote,
        note: Option<Arc<[u8]>>,
    ) -> Result<()> {
        let actor = operation.site.actor;
        let access = self.access(actor, view, mode, &operation)?;
        if operation.verb == Verb::SpeculativeRead {
            self.room_for_marks(&access.layout)?;
        }
        self.open_channel(actor, remote.owner);
        let owner = self.actor_address(actor, remote.owner).id;
        let notification = note.map(|it| (it, self.address(actor).clone()));
        let command = Command::RemoteAccess { owner, key: remote.key, offset: remote.offset, notification };
        self.enqueue(operation, smallvec![access], command)
    }
}
