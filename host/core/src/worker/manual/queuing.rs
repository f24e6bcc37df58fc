//! A guest's calls on a stream. Each becomes a step, which is checked at once if its place in the order is known.

use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::smallvec;

use super::running::{Command, Step, Stream, Touches};
use crate::Result;
use crate::id::{ActorId, OpId, StreamKey, WorkId};
use crate::limits::Limit;
use crate::order::{Mode, Operation, Verb};
use crate::pattern::Pattern;
use crate::trace::Note;
use crate::work::{Region, Work};
use crate::worker::Worker;
use crate::worker::handles::{Handle, Item};
use crate::worker::ops::About;
use crate::worker::streams::Gate;
use crate::worker::tensors::check_copy;

/// A place in another actor's exposed memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub owner: Handle,
    pub key: u64,
    pub offset: u64,
}

impl Worker {
    pub fn create_stream(&mut self, actor: ActorId) -> Result<Handle> {
        self.memory_named(None)?;
        self.room_for_handles(actor, 1)?;
        self.config.limits.check(Limit::Streams, "streams in one actor", self.actor(actor).manual.streams + 1)?;
        let fresh = (StreamKey(self.mint.next()), 0);
        let state = self.actor_mut(actor);
        let own = &mut state.manual;
        // Only one whose end the guest has seen, so that sharing a key orders nothing that was not ordered.
        let seen = own.retired.iter().position(|&(key, last)| own.clock.has_passed(key, last));
        let (key, steps) = seen.and_then(|place| own.retired.remove(place)).unwrap_or(fresh);
        own.streams += 1;
        state.works += 1;
        self.manual.streams.insert(key, Stream::new(actor, steps));
        Ok(self.hand_over(actor, Item::Stream(key)))
    }

    pub(in crate::worker) fn drop_stream(&mut self, key: StreamKey) {
        self.manual_stream(key).dropped = true;
        self.manual.dirty.push(key);
    }

    /// The next operation of a stream.
    fn next_act(&self, actor: ActorId, stream: Handle, verb: Verb, site: u32) -> Result<Operation> {
        let key = *self.stream_key(actor, stream);
        Ok(Operation { stream: key, step: self.manual.streams[&key].numbered + 1, ..self.act(actor, verb, site)? })
    }

    /// For a step that no finding can name.
    fn next_formality(&self, actor: ActorId, stream: Handle, verb: Verb) -> Result<Operation> {
        self.next_act(actor, stream, verb, u32::from(!self.actor(actor).manual.sites.is_empty()))
    }

    fn enqueue(&mut self, act: Operation, touches: Touches, deed: Command) -> Result<()> {
        let (key, actor) = (act.stream, act.site.actor);
        let step = Step { act, clock: self.actor(actor).manual.clock.clone(), touches, deed, refusal: None };
        let stream = &self.manual.streams[&key];
        self.config.limits.check(Limit::QueuedBytes, "bytes of work on one stream", stream.backlog)?;
        if !step.touches.is_empty() {
            self.note(|_| Note::Acted { act: step.act.clone(), peer: step.deed.peer() });
        }
        self.push_step(step)
    }

    fn queue_on(
        &mut self,
        act: Operation,
        view: Handle,
        mode: Mode,
        op: Option<OpId>,
        work: impl FnOnce(Region) -> Result<Work>,
    ) -> Result<()> {
        let touch = self.touch(act.site.actor, view, mode, &act)?;
        let work = work(touch.region())?;
        self.enqueue(act, smallvec![touch], Command::Work(work, op))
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
        let act = self.next_act(actor, stream, Verb::Fill, site)?;
        self.queue_on(act, view, Mode::Write, None, |region| Ok(Work::Fill(region, pattern)))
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
        let act = self.next_act(actor, stream, Verb::Write, site)?;
        self.queue_on(act, view, Mode::Write, None, |region| Ok(Work::Write(region, bytes)))
    }

    pub fn stream_copy(
        &mut self,
        actor: ActorId,
        stream: Handle,
        source: Handle,
        target: Handle,
        site: u32,
    ) -> Result<()> {
        let act = self.next_act(actor, stream, Verb::Copy, site)?;
        let (from, to) = (self.touch(actor, source, Mode::Read, &act)?, self.touch(actor, target, Mode::Write, &act)?);
        check_copy(&from.layout, &to.layout, from.buffer == to.buffer)?;
        let work = Work::copy((from.memory, &from.layout), (to.memory, &to.layout));
        self.enqueue(act, smallvec![from, to], Command::Work(work, None))
    }

    pub fn stream_compute(&mut self, actor: ActorId, stream: Handle, nanoseconds: u64) -> Result<()> {
        let act = self.next_formality(actor, stream, Verb::Compute)?;
        self.enqueue(act, Touches::new(), Command::Work(Work::Busy { nanoseconds }, None))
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
        self.inspect_on(self.next_act(actor, stream, Verb::Check, site)?, view, |region| Work::Matches(region, pattern))
    }

    pub fn stream_checksum(&mut self, actor: ActorId, stream: Handle, view: Handle, site: u32) -> Result<OpId> {
        self.inspect_on(self.next_act(actor, stream, Verb::Checksum, site)?, view, Work::Checksum)
    }

    pub fn stream_read(&mut self, actor: ActorId, stream: Handle, view: Handle, site: u32) -> Result<OpId> {
        self.config.limits.check(Limit::PayloadBytes, "bytes in one read", self.tensor(actor, view).layout.bytes())?;
        self.inspect_on(self.next_act(actor, stream, Verb::Read, site)?, view, Work::Read)
    }

    fn inspect_on(&mut self, act: Operation, view: Handle, work: impl FnOnce(Region) -> Work) -> Result<OpId> {
        let op = self.new_event(&act);
        let queued = self.queue_on(act, view, Mode::Read, Some(op), |region| Ok(work(region)));
        queued.map(|()| op).inspect_err(|_| self.forget_op(op))
    }

    fn new_event(&mut self, act: &Operation) -> OpId {
        let op = self.new_op(act.site.actor, About::Event(act.stream));
        self.ops.entry(op).and_modify(|op| op.lingers = true);
        op
    }

    pub fn stream_record(&mut self, actor: ActorId, stream: Handle) -> Result<OpId> {
        let act = self.next_formality(actor, stream, Verb::Event)?;
        let op = self.new_event(&act);
        self.enqueue(act, Touches::new(), Command::Event(op)).map(|()| op).inspect_err(|_| self.forget_op(op))
    }

    /// If the guest has run far ahead of a stream that only waits for its device: the work to wait for first.
    /// That orders nothing, so that a finding does not depend on the length of a queue.
    pub fn stream_backlog(&mut self, actor: ActorId, stream: Handle) -> Option<WorkId> {
        let stream = &self.manual.streams[self.stream_key(actor, stream)];
        stream.last_work.filter(|_| stream.steps.is_empty() && stream.backlog > self.config.queues.backlog_bytes)
    }

    pub fn stream_wait(&mut self, actor: ActorId, stream: Handle, op: OpId) -> Result<()> {
        let act = self.next_formality(actor, stream, Verb::Wait)?;
        let key = act.stream;
        self.enqueue(act, Touches::new(), Command::Wait(op))?;
        let op = self.ops.get_mut(&op).expect("the guest holds the op");
        op.holders += 1;
        op.streams.push(key);
        Ok(())
    }

    pub fn stream_gate(&mut self, actor: ActorId, stream: Handle) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let op = self.new_op(actor, About::Gate);
        self.stream_wait(actor, stream, op).inspect_err(|_| self.forget_op(op))?;
        Ok(self.hand_over(actor, Item::Gate(Gate::Manual(op))))
    }

    pub fn stream_send(&mut self, actor: ActorId, stream: Handle, view: Handle, to: Handle, site: u32) -> Result<()> {
        let (act, peer) = (self.next_act(actor, stream, Verb::Send, site)?, self.actor_address(actor, to).id);
        let touch = self.touch(actor, view, Mode::Read, &act)?;
        let number = self.open_channel(actor, to).sends;
        self.enqueue(act, smallvec![touch], Command::Send(peer, number)).map(|()| self.channel(actor, peer).sends += 1)
    }

    pub fn stream_recv(&mut self, actor: ActorId, stream: Handle, view: Handle, from: Handle, site: u32) -> Result<()> {
        let (act, peer) = (self.next_act(actor, stream, Verb::Recv, site)?, self.actor_address(actor, from).id);
        let touch = self.touch(actor, view, Mode::Write, &act)?;
        let number = self.open_channel(actor, from).recvs;
        self.enqueue(act, smallvec![touch], Command::Recv(peer, number)).map(|()| self.channel(actor, peer).recvs += 1)
    }

    pub fn stream_read_remote(
        &mut self,
        actor: ActorId,
        stream: Handle,
        view: Handle,
        remote: Remote,
        site: u32,
    ) -> Result<()> {
        self.queue_access(self.next_act(actor, stream, Verb::RemoteRead, site)?, view, Mode::Write, remote, None)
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
        let act = self.next_act(actor, stream, Verb::RemoteWrite, site)?;
        self.queue_access(act, view, Mode::Read, remote, notification.map(Arc::from))
    }

    fn queue_access(
        &mut self,
        act: Operation,
        view: Handle,
        mode: Mode,
        remote: Remote,
        note: Option<Arc<[u8]>>,
    ) -> Result<()> {
        let actor = act.site.actor;
        let touch = self.touch(actor, view, mode, &act)?;
        self.open_channel(actor, remote.owner);
        let (owner, notification) =
            (self.actor_address(actor, remote.owner).id, note.map(|it| (it, self.address(actor).clone())));
        let deed = Command::RemoteAccess { owner, key: remote.key, offset: remote.offset, notification };
        self.enqueue(act, smallvec![touch], deed)
    }
}
