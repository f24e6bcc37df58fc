//! Running a manual stream's steps, once they have been checked.
//!
//! Local work goes to the device at once. Any other step waits here for all before it to end.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::Poll;

use smallvec::SmallVec;

use super::Manual;
use super::allocations::Access;
use crate::id::{ActorId, BufferId, LaunchId, OpId, StreamKey, WorkId, WorkerId};
use crate::limits::Limit;
use crate::message::Address;
use crate::message::peer::SignalChange;
use crate::order::{Clock, Operation};
use crate::tensor::Layout;
use crate::work::{Output, StreamId, Work};
use crate::worker::state::ops::{About, Product};
use crate::worker::state::streams::{Purpose, weight_of};
use crate::worker::{Action, Worker};
use crate::{Error, Result};

pub(super) type Accesses = SmallVec<[Access; 1]>;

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
    Launch(LaunchId),
    RemoteAccess {
        owner: ActorId,
        key: u64,
        offset: u64,
        notification: Option<(Arc<[u8]>, Address)>,
    },
    Signal {
        owner: ActorId,
        key: u64,
        change: SignalChange,
    },
}

impl Command {
    pub fn peer(&self) -> Option<ActorId> {
        match *self {
            Self::Send(peer, _) | Self::Recv(peer, _) => Some(peer),
            Self::RemoteAccess { owner, .. } | Self::Signal { owner, .. } => Some(owner),
            Self::Work(..) | Self::Event(_) | Self::Wait(_) | Self::Launch(_) => None,
        }
    }

    fn awaited(&self) -> Option<OpId> {
        if let Self::Wait(op) = *self { Some(op) } else { None }
    }

    pub fn event(&self) -> Option<OpId> {
        if let Self::Work(_, Some(op)) | Self::Event(op) = *self { Some(op) } else { None }
    }

    pub fn weight(&self) -> u64 {
        weight_of(if let Self::Work(work, _) = self { Some(work) } else { None })
    }
}

#[derive(Debug)]
pub(super) struct Step {
    pub operation: Operation,
    /// The guest's as it queued the step and, once it is checked, the step's own.
    pub clock: Clock,
    pub accesses: Accesses,
    pub command: Command,
    /// It will fail when its turn comes.
    pub refusal: Option<Error>,
}

/// What the first step has set going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Head {
    Nothing,
    /// A read, or a change to a signal, waits for this worker's answer.
    Asked(WorkerId),
    /// A loan is out, or a transfer is on the device.
    Moving,
}

/// A step whose work has been handed to the device.
#[derive(Debug)]
struct OnDevice {
    work: WorkId,
    accesses: Accesses,
    weight: u64,
    op: Option<OpId>,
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
    pub will_fail: bool,
    pub head: Head,
    on_device: VecDeque<OnDevice>,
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
            will_fail: false,
            head: Head::Nothing,
            on_device: VecDeque::new(),
            last_work: None,
            backlog: 0,
            fault: None,
            dropped: false,
        }
    }

    /// The first step that had not been checked has been.
    pub fn note_checked(&mut self) {
        let step = &self.steps[self.checked];
        self.clock.clone_from(&step.clock);
        self.will_fail |= step.refusal.is_some();
        self.checked += 1;
    }

    pub fn has_work_on_device(&self) -> bool {
        !self.on_device.is_empty()
    }

    /// Whether the first step is sound, and has no earlier work to wait for.
    pub fn may_run_head(&self) -> bool {
        let step = &self.steps[0];
        let is_due = self.on_device.is_empty() || matches!(step.command, Command::Work(..));
        is_due && self.fault.is_none() && step.refusal.is_none()
    }

    fn pop_step(&mut self) -> Box<Step> {
        self.checked -= 1;
        self.head = Head::Nothing;
        self.steps.pop_front().expect("a step was at the head")
    }

    fn fail(&mut self, error: Error) {
        self.will_fail = true;
        self.fault.get_or_insert(error);
    }
}

impl Manual {
    pub(super) fn stream_mut(&mut self, key: StreamKey) -> &mut Stream {
        self.streams.get_mut(&key).expect("a stream lives until it is dropped and has ended")
    }

    pub(super) fn mark_streams_dirty(&mut self, which: impl Fn(&Stream) -> bool) {
        self.dirty.extend(self.streams.iter().filter(|(_, stream)| which(stream)).map(|(&key, _)| key));
    }

    /// The view that the stream's first step receives into.
    pub fn target_of_stream(&self, key: StreamKey) -> (BufferId, Layout) {
        let target = &self.streams[&key].steps[0].accesses[0];
        (target.buffer, target.layout.clone())
    }

    /// The streams of an actor that have steps left.
    pub fn pending_streams(&self, actor: ActorId) -> impl Iterator<Item = StreamKey> {
        self.streams.iter().filter(move |(_, it)| it.actor == actor && !it.steps.is_empty()).map(|(&key, _)| key)
    }
}

impl Worker {
    pub(super) fn advance_stream(&mut self, key: StreamKey) {
        // Running first keeps the place of the next check near the front of the queue.
        while self.run_head(key) || self.check_next(key) {}
        let Some(stream) = self.manual.streams.get(&key) else { return };
        if stream.dropped && stream.steps.is_empty() && stream.on_device.is_empty() {
            self.end_stream(key);
        }
    }

    fn end_stream(&mut self, key: StreamKey) {
        let Stream { actor, numbered, .. } = self.manual.streams.remove(&key).expect("a stream ends once");
        if self.actors.is_alive(actor) {
            let data = self.manual.of_actor(actor);
            data.streams -= 1;
            data.retired.truncate(self.config.limits[Limit::Streams] as usize);
            data.retired.push_front((key, numbered));
        } else {
            self.forget_channels(actor);
        }
        self.cx.push(Action::Close(StreamId::Manual(actor, key)));
        self.release_actor(actor);
        self.pass_barriers();
    }

    /// Runs the first step if it can. Returns whether it has left the queue.
    fn run_head(&mut self, key: StreamKey) -> bool {
        if !self.manual.marks.is_empty() {
            self.unmark_for_head(key);
        }
        if self.config.has_full_device && !self.try_take_device(key) {
            return false;
        }
        let Some(stream) = self.manual.streams.get(&key).filter(|it| it.checked > 0 && it.head == Head::Nothing) else {
            return false;
        };
        let step = &stream.steps[0];
        let actor = stream.actor;
        let fault = stream.fault.as_ref().or(step.refusal.as_ref()).cloned();
        let outcome = match (&step.command, fault) {
            (Command::Work(..), None) => {
                self.hand_to_device(key);
                return true;
            }
            _ if !stream.on_device.is_empty() => return false,
            (&Command::Send(peer, number), fault) => self.begin_send(key, actor, peer, number, fault),
            (&Command::Recv(peer, number), fault) => self.begin_recv(key, actor, peer, number, fault),
            (&Command::Launch(launch), fault) => self.begin_stream_launch(key, launch, fault),
            (&Command::Wait(op), None) => self.poll_awaited(op),
            // Later steps have been checked as coming after the event, so even a failed stream waits for it.
            (&Command::Wait(op), Some(_))
                if matches!(self.ops[op].about, About::Event(_)) && self.ops[op].is_active =>
            {
                Poll::Pending
            }
            (_, Some(fault)) => Poll::Ready(Err(fault)),
            (&Command::RemoteAccess { owner, .. }, None) => self.begin_remote(key, actor, owner),
            (&Command::Signal { owner, .. }, None) => self.begin_signal(key, actor, owner),
            (Command::Event(_), None) => Poll::Ready(Ok(())),
        };
        let Poll::Ready(outcome) = outcome else { return false };
        self.end_head(key, outcome);
        true
    }

    /// Whether a full device lets the first step run. If not, the step waits in the device's queue. A receive takes the
    /// device before its send is known, and so before it is checked.
    pub(super) fn try_take_device(&mut self, key: StreamKey) -> bool {
        let Some(stream) = self.manual.streams.get(&key).filter(|stream| stream.on_device.is_empty()) else {
            return true;
        };
        match stream.steps.front().map(|step| &step.command) {
            Some(Command::Send(..) | Command::Recv(..) | Command::Launch(_)) => {
                self.manual.full_device.admits(stream.actor, key)
            }
            _ => true,
        }
    }

    fn poll_awaited(&self, op: OpId) -> Poll<Result<()>> {
        if self.ops[op].is_quiet() { Poll::Ready(self.op_status(op)) } else { Poll::Pending }
    }

    fn hand_to_device(&mut self, key: StreamKey) {
        let stream = self.manual.stream_mut(key);
        let Step { accesses, command, .. } = *stream.pop_step();
        let weight = command.weight();
        let Command::Work(work, op) = command else { unreachable!("only work goes to the device") };
        let work = self.streams.submit(StreamId::Manual(stream.actor, key), work, Purpose::Step(key), &mut self.cx);
        stream.on_device.push_back(OnDevice { work, accesses, weight, op });
        stream.last_work = Some(work);
    }

    pub(in crate::worker) fn end_step_work(&mut self, key: StreamKey, work: WorkId, result: Result<Output>) {
        let stream = self.manual.stream_mut(key);
        let place = stream.on_device.iter().position(|step| step.work == work);
        let step = place.and_then(|place| stream.on_device.remove(place)).expect("a step's work ends once");
        stream.backlog -= step.weight;
        if let Err(error) = &result {
            stream.fail(error.clone());
        }
        let result = stream.fault.clone().map_or(result, Err);
        for access in &step.accesses {
            self.release_access(access);
        }
        if let Some(op) = step.op {
            self.end_event(op, result.map(Product::Output));
        }
        self.manual.dirty.push(key);
    }

    /// Ends the first step, which is not on the device.
    pub(super) fn end_head(&mut self, key: StreamKey, outcome: Result<()>) {
        let stream = self.manual.stream_mut(key);
        let step = stream.pop_step();
        stream.backlog -= step.command.weight();
        if let Err(error) = outcome {
            stream.fail(error);
        }
        let outcome = stream.fault.clone().map_or(Ok(Product::Nothing), Err);
        let actor = stream.actor;
        self.manual.dirty.extend(self.manual.full_device.leave(actor, key));
        self.narrate_end(&step, outcome.as_ref().err());
        for access in &step.accesses {
            self.release_access(access);
        }
        if let Command::Wait(op) = step.command {
            self.ops.remove_waiting_stream(op, key);
            self.release_op(op);
        } else if let Some(op) = step.command.event() {
            self.end_event(op, outcome);
        }
    }

    fn end_event(&mut self, op: OpId, end: Result<Product>) {
        self.ops.set_active(op, false);
        self.finish_op(op, end);
    }

    /// Nobody is left to end the ops that a dead actor's streams wait for, apart from events and gates.
    pub(super) fn orphan_streams(&mut self, actor: ActorId, cause: &Error) {
        let own = self.manual.streams.values().filter(|stream| stream.actor == actor);
        for op in Vec::from_iter(own.flat_map(|stream| &stream.steps).filter_map(|step| step.command.awaited())) {
            if !matches!(self.ops[op].about, About::Event(_) | About::Gate) {
                self.cut_short(op, cause.clone());
            }
        }
        self.manual.mark_streams_dirty(|stream| stream.actor == actor);
    }

    /// Answers those who wait for streams that a silent peer holds up. The streams themselves wait on (rule 4).
    pub(in crate::worker) fn stall_streams(&mut self, peer: WorkerId, cause: &Error) {
        let held_up = self.manual.streams.values().filter(|stream| {
            let Some(step) = stream.steps.front() else { return false };
            if let Command::Launch(launch) = step.command {
                return !self.launches[launch].peers_on(peer).is_empty() && self.launches[launch].has_begun();
            }
            step.command.peer().and_then(|other| self.route(stream.actor, other)) == Some(Ok(peer))
        });
        for op in Vec::from_iter(held_up.flat_map(|stream| &stream.steps).filter_map(|step| step.command.event())) {
            self.cut_short(op, cause.clone());
        }
    }
}
