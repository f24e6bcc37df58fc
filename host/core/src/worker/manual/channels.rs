//! Sends and receives between two actors, which meet by their numbers.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::Poll;

use super::Manual;
use super::streams::{Command, Head, Step};
use crate::id::{ActorId, StreamKey, WorkerId};
use crate::limits::Limit;
use crate::message::ToCoordinator;
use crate::message::peer::{Envelope, Loan, Refusal, ToPeer};
use crate::order::{Clock, Defect};
use crate::report::{ChannelCounts, Report};
use crate::tensor::Layout;
use crate::work::Memory;
use crate::worker::Worker;
use crate::worker::value::Handle;
use crate::{Error, Kind, Result};

#[derive(Debug)]
enum Message {
    Offered(WorkerId, Result<Box<Loan>>, Clock),
    /// Its receive has failed, and its offer has yet to come.
    Refused(Error),
}

#[derive(Debug, Default)]
pub(super) struct Channel {
    /// Set when this actor first names the peer.
    name: Option<Arc<str>>,
    /// The peer's worker, or why the peer is dead, once the coordinator has said.
    route: Option<Result<WorkerId>>,
    /// How many of each have been queued.
    pub sends: u64,
    pub recvs: u64,
    /// Those of both that failed before they met their partners, and so left an error to wait for them.
    failed: u64,
    /// From the peer, by number.
    messages: BTreeMap<u64, Message>,
    /// The streams to advance when any of this changes.
    waiters: Vec<StreamKey>,
}

pub(super) fn describe_view(memory: Memory, layout: &Layout) -> String {
    format!("a {layout} in {memory} memory")
}

impl Manual {
    pub fn has_channels(&self, actor: ActorId) -> bool {
        self.channels_of(actor).next().is_some()
    }

    /// How many sends to each peer the actor has queued, and how many receives.
    pub fn channel_counts(&self, actor: ActorId) -> BTreeMap<ActorId, [u64; 2]> {
        self.channels_of(actor).map(|(peer, channel)| (peer, [channel.sends, channel.recvs])).collect()
    }

    fn channels_of(&self, actor: ActorId) -> impl Iterator<Item = (ActorId, &Channel)> {
        let channels = self.channels.range((actor, ActorId(0))..=(actor, ActorId(u64::MAX)));
        channels.map(|(&(_, peer), channel)| (peer, channel))
    }
}

impl Worker {
    pub(super) fn channel(&mut self, actor: ActorId, peer: ActorId) -> &mut Channel {
        self.manual.channels.entry((actor, peer)).or_default()
    }

    /// Asks the coordinator where the peer is, the first time. All later traffic goes straight there.
    pub(super) fn open_channel(&mut self, actor: ActorId, peer: Handle) -> &mut Channel {
        let id = self.actor_address(actor, peer).id;
        if self.channel(actor, id).name.is_none() {
            self.channel(actor, id).name = Some(self.actor_address(actor, peer).name.clone());
            self.cx.send(ToCoordinator::Connect { actor, peer: id });
        }
        self.channel(actor, id)
    }

    /// A failed stream ends each step at once, so nothing else bounds the errors that it leaves.
    pub(super) fn room_in_channel(&mut self, actor: ActorId, peer: ActorId) -> Result<()> {
        let failed = self.channel(actor, peer).failed;
        self.config.limits.check(Limit::PendingOps, "sends and receives on failed streams", failed)
    }

    pub(super) fn route(&self, actor: ActorId, peer: ActorId) -> Option<Result<WorkerId>> {
        self.manual.channels.get(&(actor, peer))?.route.clone()
    }

    pub(in crate::worker) fn receive_route(&mut self, actor: ActorId, peer: ActorId, route: Result<WorkerId>) {
        if let Some(channel) = self.manual.channels.get_mut(&(actor, peer)) {
            channel.route = Some(route);
            self.manual.dirty.append(&mut channel.waiters);
        }
    }

    pub(super) fn await_route(&mut self, stream: StreamKey, actor: ActorId, peer: ActorId) -> Poll<Result<WorkerId>> {
        let channel = self.channel(actor, peer);
        match channel.route.clone() {
            Some(route) => Poll::Ready(route),
            None => channel.add_waiter(stream),
        }
    }

    /// With a `fault`, it only tells the peer, whose receive would otherwise wait for ever.
    pub(super) fn begin_send(
        &mut self,
        key: StreamKey,
        from: ActorId,
        to: ActorId,
        number: u64,
        fault: Option<Error>,
    ) -> Poll<Result<()>> {
        let worker = core::task::ready!(self.await_route(key, from, to))?;
        let envelope = Envelope { from, to, number };
        if let Some(error) = fault.or_else(|| self.actors.cause_of_death(from).cloned()) {
            self.channel(from, to).failed += 1;
            self.send_to_peer(worker, ToPeer::Offer(envelope, Err(error.clone()), Clock::default()));
            return Poll::Ready(Err(error));
        }
        let loan = self.lend_head(key, worker);
        let clock = self.manual.streams[&key].steps[0].clock.clone();
        let offer = ToPeer::Offer(envelope, Ok(loan), clock);
        match self.eager_gathers(key, worker) {
            Some(gathers) => self.send_eagerly(from, worker, offer, gathers),
            None => self.send_to_peer(worker, offer),
        }
        Poll::Pending
    }

    pub(in crate::worker) fn receive_offer(
        &mut self,
        worker: WorkerId,
        envelope: Envelope,
        loan: Result<Box<Loan>>,
        clock: Clock,
    ) {
        if let Some(cause) = self.actors.cause_of_death(envelope.to) {
            return self.refuse_loan(worker, loan, Refusal::Failed(cause.clone()));
        }
        let channel = self.manual.channels.entry((envelope.to, envelope.from)).or_default();
        self.manual.dirty.append(&mut channel.waiters);
        if let Some(Message::Refused(error)) = channel.messages.remove(&envelope.number) {
            return self.refuse_loan(worker, loan, Refusal::Failed(error));
        }
        channel.messages.insert(envelope.number, Message::Offered(worker, loan, clock));
    }

    fn refuse_loan(&mut self, worker: WorkerId, loan: Result<Box<Loan>>, refusal: Refusal) {
        if let Ok(loan) = loan {
            self.send_to_peer(worker, ToPeer::refusal(loan.id, refusal));
        }
    }

    pub(in crate::worker) fn withdraw_offer(&mut self, envelope: Envelope, cause: Error) {
        self.fail_offer(envelope, cause.clone(), Refusal::Failed(cause));
    }

    /// Returns an offer that has not been taken up, and leaves `error` for its receive.
    fn fail_offer(&mut self, Envelope { from, to, number }: Envelope, error: Error, refusal: Refusal) {
        let message = self.manual.channels.get_mut(&(to, from)).and_then(|channel| channel.messages.get_mut(&number));
        if let Some(Message::Offered(worker, loan @ Ok(_), _)) = message {
            let worker = *worker;
            let loan = core::mem::replace(loan, Err(error));
            self.refuse_loan(worker, loan, refusal);
        }
    }

    /// Joins a receive's clock with its send's, and compares their views, before any byte moves.
    pub(super) fn match_offer(&mut self, step: &mut Step, from: ActorId, number: u64) -> Poll<Result<()>> {
        let to = step.operation.site.actor;
        let target = &step.accesses[0];
        if let Some(cause) = self.actors.cause_of_death(to) {
            return Poll::Ready(Err(cause.clone()));
        }
        let channel = self.manual.channels.entry((to, from)).or_default();
        let Some(Message::Offered(worker, loan, clock)) = channel.messages.get(&number) else {
            return match &channel.route {
                Some(Err(death)) => Poll::Ready(Err(death.clone())),
                _ => channel.add_waiter(step.operation.stream),
            };
        };
        let loan = loan.as_ref().map_err(Error::clone)?;
        step.clock.join(clock);
        if self.config.fabric.agree((*worker, loan.memory), (self.config.id, target.memory))
            && (loan.layout.fits(&target.layout) || loan.layout.aligned(&target.layout).is_some())
        {
            return Poll::Ready(Ok(()));
        }
        let room = describe_view(target.memory, &target.layout);
        let sender = channel.name.as_deref().unwrap_or_default();
        let sent = describe_view(loan.memory, &loan.layout);
        let error = Kind::Mismatch
            .error(format!("{} has {room}, and meets a send of {sender} that has {sent}", step.operation));
        let refusal = Refusal::Mismatch(Box::new((step.operation.clone(), room, target.layout.bytes())));
        self.fail_offer(Envelope { from, to, number }, error.clone(), refusal);
        Poll::Ready(Err(error))
    }

    pub(super) fn begin_recv(
        &mut self,
        key: StreamKey,
        to: ActorId,
        from: ActorId,
        number: u64,
        fault: Option<Error>,
    ) -> Poll<Result<()>> {
        let fault = fault.or_else(|| self.actors.cause_of_death(to).cloned());
        let messages = &mut self.channel(to, from).messages;
        match (messages.remove(&number), fault) {
            (Some(Message::Offered(worker, loan, _)), None) => {
                let mut loan = loan?;
                if self.land_for_head(worker, &mut loan, key) {
                    return Poll::Ready(Ok(()));
                }
                self.borrow_for_head(worker, &loan, key)?;
                Poll::Pending
            }
            (Some(Message::Offered(worker, loan, _)), Some(error)) => {
                self.refuse_loan(worker, loan, Refusal::Failed(error.clone()));
                Poll::Ready(Err(error))
            }
            (_, fault) => {
                let error = fault.expect("a receive that is sound has met its offer");
                messages.insert(number, Message::Refused(error.clone()));
                self.channel(to, from).failed += 1;
                Poll::Ready(Err(error))
            }
        }
    }

    /// Returns every offer to a dead actor, and asks for its own back.
    pub(in crate::worker) fn close_channels(&mut self, actor: ActorId, cause: &Error) {
        let offers = self.manual.channels_of(actor).flat_map(|(from, channel)| {
            channel.messages.keys().map(move |&number| Envelope { from, to: actor, number })
        });
        for envelope in Vec::from_iter(offers) {
            self.withdraw_offer(envelope, cause.clone());
        }
        let mut sends = Vec::new();
        for stream in self.manual.streams.values().filter(|it| it.actor == actor && it.head == Head::Moving) {
            if let Command::Send(to, number) = stream.steps[0].command
                && let Some(Ok(worker)) = self.route(actor, to)
            {
                sends.push((worker, Envelope { from: actor, to, number }));
            }
        }
        for (worker, envelope) in sends {
            self.send_to_peer(worker, ToPeer::Withdraw(envelope, cause.clone()));
        }
        self.forget_channels(actor);
    }

    /// Once a dead actor has no stream left.
    pub(super) fn forget_channels(&mut self, actor: ActorId) {
        if !self.manual.streams.values().any(|stream| stream.actor == actor) {
            self.manual
                .channels
                .extract_if((actor, ActorId(0))..=(actor, ActorId(u64::MAX)), |_, _| true)
                .for_each(drop);
        }
    }

    pub(super) fn lose_channels(&mut self, lost: WorkerId, cause: &Error) {
        for channel in self.manual.channels.values_mut() {
            if channel.route == Some(Ok(lost)) {
                channel.route = Some(Err(cause.clone()));
            }
            for message in channel.messages.values_mut() {
                if let Message::Offered(worker, loan, _) = message
                    && *worker == lost
                {
                    *loan = Err(cause.clone());
                }
            }
            self.manual.dirty.append(&mut channel.waiters);
        }
    }

    /// Tells the coordinator, at the end of a run, what it needs to find the sends and receives with no partner.
    pub(in crate::worker) fn report_channel_counts(&mut self) {
        let mut counted = BTreeMap::new();
        for (&(actor, peer), channel) in &self.manual.channels {
            if self.actors.is_alive(actor) {
                let counts = [channel.sends, channel.recvs];
                counted.insert((actor, peer), ChannelCounts { actor, peer, counts, last: [None, None] });
            }
        }
        for step in self.manual.streams.values().flat_map(|stream| &stream.steps) {
            let (side, peer, number) = match step.command {
                Command::Send(peer, number) => (0, peer, number),
                Command::Recv(peer, number) => (1, peer, number),
                _ => continue,
            };
            let pair = (step.operation.site.actor, peer);
            if let Some(counted) = counted.get_mut(&pair).filter(|counted| counted.counts[side] == number + 1) {
                let name = self.manual.channels[&pair].name.as_deref().unwrap_or_default().to_string();
                counted.last[side] =
                    Some(Defect::Unmatched(step.operation.clone(), name, step.accesses[0].span()).finding());
            }
        }
        if !counted.is_empty() {
            self.cx.report(Report::ChannelCounts(counted.into_values().collect()));
        }
    }
}

impl Channel {
    fn add_waiter<T>(&mut self, stream: StreamKey) -> Poll<T> {
        if !self.waiters.contains(&stream) {
            self.waiters.push(stream);
        }
        Poll::Pending
    }
}
