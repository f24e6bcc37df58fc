//! A manual stream's steps on their two ways through it: to be checked, and to be run.
//!
//! A step is checked as soon as its clock is known, which is when it is queued unless it comes after a send, a receive, or
//! a wait for something whose own clock is not known yet. So checks come in an order that agrees with the
//! guest's. Local work then goes to the device at once; any other step waits here for all before it to end.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::Poll;

use smallvec::SmallVec;

use super::memory::Access;
use crate::actor_state::Awaited;
use crate::id::{ActorId, BufferId, OpId, StreamKey, WorkId, WorkerId};
use crate::limits::Limit;
use crate::message::Address;
use crate::order::{Clock, Operation};
use crate::work::{Output, StreamId, Work};
use crate::worker::ops::{About, Product};
use crate::worker::streams::{Purpose, weight_of};
use crate::worker::{Action, Worker};
use crate::{Error, Result};

pub(in crate::worker) type Touches = SmallVec<[Access; 1]>;

#[derive(Debug)]
pub(super) enum Command {
    /// With the op that gets its output.
    Work(Work, Option<OpId>),
    Event(OpId),
    /// It holds the op.
    Wait(OpId),
    /// With the peer, and its number among the messages to it.
    Send(ActorId, u64),
    Recv(ActorId, u64),
    RemoteAccess {
        owner: ActorId,
        key: u64,
        offset: u64,
        notification: Option<(Arc<[u8]>, Address)>,
    },
}

impl Command {
    pub fn peer(&self) -> Option<ActorId> {
        match *self {
            Self::Send(peer, _) | Self::Recv(peer, _) | Self::RemoteAccess { owner: peer, .. } => Some(peer),
            Self::Work(..) | Self::Event(_) | Self::Wait(_) => None,
        }
    }

    fn event(&self) -> Option<OpId> {
        if let Self::Work(_, Some(op)) | Self::Event(op) = *self { Some(op) } else { None }
    }

    fn weight(&self) -> u64 {
        weight_of(if let Self::Work(work, _) = self { Some(work) } else { None })
    }
}

#[derive(Debug)]
pub(super) struct Step {
    pub act: Operation,
    /// The guest's as it queued the step and, once it is checked, the step's own.
    pub clock: Clock,
    pub touches: Touches,
    pub deed: Command,
    /// It will fail when its turn comes.
    pub refusal: Option<Error>,
}

/// What the first step has set going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Head {
    Nothing,
    /// A read waits for this worker's `Lend`.
    Asked(WorkerId),
    /// A loan is out, or a transfer is on the device.
    Moving,
}

#[derive(Debug)]
pub(super) struct Stream {
    pub actor: ActorId,
    /// The number of its last step.
    pub numbered: u64,
    pub steps: VecDeque<Box<Step>>,
    /// How many of them, from the first, have been checked.
    pub checked: usize,
    /// That of the last of those.
    pub clock: Clock,
    /// A step has been refused, so later ones will not run and have no uses to check.
    doomed: bool,
    pub head: Head,
    on_device: u64,
    pub last_work: Option<WorkId>,
    pub backlog: u64,
    fault: Option<Error>,
    pub dropped: bool,
}

impl Stream {
    pub fn new(actor: ActorId, numbered: u64) -> Self {
        Self {
            actor,
            numbered,
            steps: VecDeque::new(),
            checked: 0,
            clock: Clock::default(),
            doomed: false,
            head: Head::Nothing,
            on_device: 0,
            last_work: None,
            backlog: 0,
            fault: None,
            dropped: false,
        }
    }

    fn fail(&mut self, error: Error) {
        self.doomed = true;
        self.fault.get_or_insert(error);
    }
}

impl Worker {
    pub(super) fn manual_stream(&mut self, key: StreamKey) -> &mut Stream {
        self.manual.streams.get_mut(&key).expect("a stream lives until it is dropped and has ended")
    }

    /// Adds a step, unless it can be checked at once and is refused.
    pub(super) fn push_step(&mut self, mut step: Step) -> Result<()> {
        let key = step.act.stream;
        let stream = &self.manual.streams[&key];
        // A receive takes its number whatever it meets, so its refusal is always its stream's.
        let now = stream.checked == stream.steps.len() && !matches!(step.deed, Command::Recv(..));
        let checked = now && self.check_step(&mut step).is_ready();
        if let Some(refusal) = step.refusal.take_if(|_| !step.touches.is_empty()) {
            return Err(refusal);
        }
        for touch in &step.touches {
            self.hold_touch(touch);
            self.allocation(touch.buffer).unchecked += u64::from(!checked);
        }
        let stream = self.manual_stream(key);
        stream.numbered += 1;
        stream.backlog += step.deed.weight();
        stream.steps.push_back(step.into());
        if checked {
            stream.note_checked();
        }
        if self.manual.dirty.last() != Some(&key) {
            self.manual.dirty.push(key);
        }
        Ok(())
    }

    /// Gives a step its clock and, if it is unsound, its refusal. Pending means that its clock is not known yet.
    fn check_step(&mut self, step: &mut Step) -> Poll<()> {
        let stream = &self.manual.streams[&step.act.stream];
        let doomed = stream.doomed;
        // A send ends after its receive, whose clock comes back with the loan.
        let earlier = stream.checked.checked_sub(1).map(|place| &stream.steps[place].deed);
        if !doomed && matches!(earlier, Some(Command::Send(..))) {
            return Poll::Pending;
        }
        step.clock.join(&stream.clock);
        step.clock.pass(&step.act);
        if !doomed {
            match step.deed {
                Command::Wait(op) => core::task::ready!(self.join_awaited(op, &mut step.clock)),
                Command::Recv(peer, number) => {
                    step.refusal = core::task::ready!(self.meet_offer(step, peer, number)).err()
                }
                _ => {}
            }
            if step.touches.iter().any(|touch| self.must_wait(touch, &step.clock)) {
                return Poll::Pending;
            }
            if step.refusal.is_none() {
                step.refusal = self.admit(&step.touches, &step.act, &step.clock).err();
            }
        }
        if let Some(op) = step.deed.event().and_then(|op| self.ops.get_mut(&op)) {
            op.clock.clone_from(&step.clock);
            self.manual.dirty.extend(&op.streams);
        }
        Poll::Ready(())
    }

    fn join_awaited(&self, id: OpId, clock: &mut Clock) -> Poll<()> {
        let op = &self.ops[&id];
        let known = match op.about {
            About::Gate | About::Timer(_) => true,
            About::Event(_) => !op.clock.is_empty(),
            _ => self.is_quiet(id),
        };
        known.then(|| clock.join(&op.clock)).map_or(Poll::Pending, Poll::Ready)
    }

    /// Checks the first step that has not been. Returns whether it could.
    fn check_next(&mut self, key: StreamKey) -> bool {
        let next = self.manual.streams.get_mut(&key).and_then(|stream| stream.steps.remove(stream.checked));
        let Some(mut step) = next else { return false };
        let checked = self.check_step(&mut step).is_ready();
        step.touches.iter().for_each(|touch| self.allocation(touch.buffer).unchecked -= u64::from(checked));
        let stream = self.manual_stream(key);
        stream.steps.insert(stream.checked, step);
        checked.then(|| stream.note_checked()).is_some()
    }

    pub(super) fn advance_stream(&mut self, key: StreamKey) {
        // Running first keeps the place of the next check near the front of the queue.
        while self.run_head(key) || self.check_next(key) {}
        let ended = |stream: &Stream| stream.dropped && stream.steps.is_empty() && stream.on_device == 0;
        if let Some(&Stream { actor, numbered, .. }) = self.manual.streams.get(&key).filter(|stream| ended(stream)) {
            self.manual.streams.remove(&key);
            self.retire(actor, key, numbered);
        }
    }

    fn retire(&mut self, actor: ActorId, key: StreamKey, last: u64) {
        match self.actors.get_mut(&actor).map(|actor| &mut actor.manual) {
            Some(own) => {
                own.streams -= 1;
                own.retired.truncate(self.config.limits[Limit::Streams] as usize);
                own.retired.push_front((key, last));
            }
            None => self.forget_channels(actor),
        }
        self.actions.push_back(Action::Close(StreamId::Manual(actor, key)));
        self.work_ended(actor);
        self.pass_barriers();
    }

    /// Runs the first step if it can. Returns whether it has left the queue.
    fn run_head(&mut self, key: StreamKey) -> bool {
        let Some(stream) = self.manual.streams.get_mut(&key).filter(|it| it.checked > 0 && it.head == Head::Nothing)
        else {
            return false;
        };
        let (step, actor) = (&stream.steps[0], stream.actor);
        let fault = stream.fault.as_ref().or(step.refusal.as_ref()).cloned();
        let outcome = match (&step.deed, fault) {
            (Command::Work(..), None) => return self.hand_to_device(key),
            _ if stream.on_device > 0 => return false,
            (&Command::Send(peer, number), fault) => self.begin_send(key, actor, peer, number, fault),
            (&Command::Recv(peer, number), fault) => self.begin_recv(key, actor, peer, number, fault),
            // Later steps have been checked as coming after the op, so even a failed stream waits for an event.
            (&Command::Wait(op), fault) if fault.is_none() || self.ops[&op].lingers => match self.is_quiet(op) {
                true => Poll::Ready(self.op_value(op).map(drop)),
                false => Poll::Pending,
            },
            (_, Some(fault)) => Poll::Ready(Err(fault)),
            (&Command::RemoteAccess { owner, .. }, None) => self.begin_access(key, actor, owner),
            (Command::Event(_) | Command::Wait(_), None) => Poll::Ready(Ok(())),
        };
        outcome.map(|outcome| self.end_head(key, outcome)).is_ready()
    }

    fn pop_step(&mut self, key: StreamKey) -> Box<Step> {
        let stream = self.manual_stream(key);
        (stream.checked, stream.head) = (stream.checked - 1, Head::Nothing);
        stream.steps.pop_front().expect("a step was at the head")
    }

    fn hand_to_device(&mut self, key: StreamKey) -> bool {
        let Step { act, touches, deed, .. } = *self.pop_step(key);
        let weight = deed.weight();
        let Command::Work(work, op) = deed else { unreachable!("only work goes to the device") };
        let purpose = Purpose::Step { stream: key, touches, weight, op };
        let id = self.submit(StreamId::Manual(act.site.actor, key), work, purpose);
        let stream = self.manual_stream(key);
        (stream.on_device, stream.last_work) = (stream.on_device + 1, Some(id));
        true
    }

    pub(in crate::worker) fn step_done(
        &mut self,
        key: StreamKey,
        touches: &Touches,
        weight: u64,
        op: Option<OpId>,
        result: Result<Output>,
    ) {
        touches.iter().for_each(|touch| self.release_touch(touch));
        let stream = self.manual_stream(key);
        stream.on_device -= 1;
        stream.backlog -= weight;
        result.as_ref().err().into_iter().for_each(|error| stream.fail(error.clone()));
        let result = stream.fault.clone().map_or(result, Err);
        op.into_iter().for_each(|op| self.end_event(op, result.clone().map(Product::Output)));
        self.manual.dirty.push(key);
    }

    /// Ends the first step, which is not on the device.
    pub(super) fn end_head(&mut self, key: StreamKey, outcome: Result<()>) {
        let step = self.pop_step(key);
        step.touches.iter().for_each(|touch| self.release_touch(touch));
        let stream = self.manual_stream(key);
        stream.backlog -= step.deed.weight();
        outcome.err().into_iter().for_each(|error| stream.fail(error));
        let outcome = stream.fault.clone().map_or(Ok(Product::Nothing), Err);
        match step.deed {
            Command::Wait(op) => {
                let waiters = &mut self.ops.get_mut(&op).expect("the step holds the op").streams;
                waiters.iter().position(|&waiter| waiter == key).map(|place| waiters.swap_remove(place));
                self.forget_op(op);
            }
            deed => deed.event().into_iter().zip([outcome]).for_each(|(op, outcome)| self.end_event(op, outcome)),
        }
    }

    fn end_event(&mut self, op: OpId, end: Result<Product>) {
        self.ops.entry(op).and_modify(|op| op.lingers = false);
        self.finish_op(op, end);
    }

    /// A queued use of an allocation that its shadow does not have yet.
    pub(super) fn unchecked_use(&self, buffer: BufferId) -> Option<(Range<u64>, &Operation)> {
        let mut steps = self.manual.streams.values().flat_map(|stream| stream.steps.range(stream.checked..));
        steps.find_map(|step| Some((step.touches.iter().find(|touch| touch.buffer == buffer)?.span(), &step.act)))
    }

    pub(super) fn stir_streams(&mut self, which: impl Fn(&Stream) -> bool) {
        let streams = self.manual.streams.iter().filter(|(_, stream)| which(stream));
        self.manual.dirty.extend(streams.map(|(&key, _)| key));
    }

    /// Nobody is left to end the ops that a dead actor's streams wait for, apart from events and gates.
    pub(super) fn orphan_streams(&mut self, actor: ActorId, cause: &Error) {
        let steps =
            self.manual.streams.values().filter(|stream| stream.actor == actor).flat_map(|stream| &stream.steps);
        for op in
            Vec::from_iter(steps.filter_map(|step| if let Command::Wait(op) = step.deed { Some(op) } else { None }))
        {
            if !matches!(self.ops[&op].about, About::Event(_) | About::Gate) {
                self.cut_short(op, cause.clone());
            }
        }
        self.stir_streams(|stream| stream.actor == actor);
    }

    /// Answers those who wait for streams that a silent peer holds up. The streams themselves wait on (rule 4).
    pub(in crate::worker) fn stall_streams(&mut self, peer: WorkerId, cause: &Error) {
        let held_up = self.manual.streams.values().filter(|stream| {
            let other = stream.steps.front().and_then(|step| step.deed.peer());
            other.and_then(|other| self.route(stream.actor, other)) == Some(Ok(peer))
        });
        for op in Vec::from_iter(held_up.flat_map(|stream| &stream.steps).filter_map(|step| step.deed.event())) {
            self.cut_short(op, cause.clone());
        }
    }

    /// What a stream waits for: an op, or something else.
    pub(in crate::worker) fn stream_awaits(&self, key: StreamKey) -> Result<OpId, Awaited> {
        let stream = self.manual.streams.get(&key).filter(|stream| stream.on_device == 0).ok_or(Awaited::Stream)?;
        let step = stream.steps.front().ok_or(Awaited::Stream)?;
        match step.deed {
            Command::Wait(op) => Ok(op),
            Command::Send(peer, _) => Err(Awaited::Send(peer, step.act.site.place.to_string())),
            Command::Recv(peer, _) => Err(Awaited::Recv(peer, step.act.site.place.to_string())),
            Command::RemoteAccess { owner, .. } => Err(Awaited::Transfer(owner)),
            Command::Work(..) | Command::Event(_) => Err(Awaited::Stream),
        }
    }

    /// The streams of an actor that have steps left.
    pub(in crate::worker) fn pending_streams(&self, actor: ActorId) -> impl Iterator<Item = StreamKey> {
        self.manual.streams.iter().filter(move |(_, it)| it.actor == actor && !it.steps.is_empty()).map(|(&key, _)| key)
    }
}

impl Stream {
    fn note_checked(&mut self) {
        let step = &self.steps[self.checked];
        self.clock.clone_from(&step.clock);
        self.doomed |= step.refusal.is_some();
        self.checked += 1;
    }
}
