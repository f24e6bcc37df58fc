//! The words for each event, message and piece of work.

use rdt_core::Error;
use rdt_core::id::{ActorId, ObjectId, WorkerId};
use rdt_core::message::peer::ToPeer;
use rdt_core::message::{Call, CallKind, Command, Fault, Naming, Source, ToCoordinator, ToWorker};
use rdt_core::order::Verb;
use rdt_core::report::Report;
use rdt_core::trace::Note;
use rdt_core::work::{StreamId, Work};

use super::{MOST_STEPS, Story, Subject, Weight, first_line};
use crate::event::Event;
use crate::event_queue::EventSource;

fn about(objects: impl IntoIterator<Item = ObjectId>, text: String) -> Subject {
    Subject { text, objects: objects.into_iter().collect(), operation: None }
}

impl Story {
    fn actor(&self, actor: ActorId) -> &str {
        self.actors.get(&actor).map_or("driver", |name| name)
    }

    /// The call or put that makes an object.
    fn maker(&self, object: ObjectId) -> &str {
        self.objects.get(&object).map_or("a request to the coordinator", |name| name)
    }

    fn object(&self, object: ObjectId) -> String {
        format!("the object of {}", self.maker(object))
    }

    fn name_object(&mut self, object: ObjectId, name: String) {
        let count = self.name_counts.entry(name.clone()).or_default();
        *count += 1;
        self.objects.insert(object, if *count == 1 { name } else { format!("{name}#{count}") });
    }

    fn call(&self, call: &Call) -> String {
        call.result.map_or_else(|| format!("{}.{}", call.target.name, call.label()), |object| self.maker(object).into())
    }

    pub fn observe(&mut self, time: u64, at: WorkerId, event: Event<'_>) {
        self.learn(event);
        if let Some((weight, subject, error)) = self.line(at, event).filter(|_| !self.over) {
            // An error is told where it arises, and not again for each call that it goes on to fail.
            let told = |error: &Error| {
                self.lines
                    .iter()
                    .rev()
                    .take(MOST_STEPS)
                    .any(|it| it.error.as_ref().is_some_and(|it| it.message() == error.message()))
            };
            if weight == Weight::Trouble || !error.as_ref().is_some_and(told) {
                self.add(time, weight, subject).error = error;
            }
        }
    }

    fn learn(&mut self, event: Event<'_>) {
        match event {
            Event::Sent(ToCoordinator::Spawn(call, _)) => {
                _ = self.actors.insert(call.target.id, call.target.name.to_string())
            }
            Event::Sent(ToCoordinator::Call(call)) if let Some(object) = &call.result => {
                self.name_object(*object, format!("{}.{}", call.target.name, call.label()));
            }
            Event::Sent(ToCoordinator::Promise(object)) => {
                self.name_object(*object, format!("{}'s put", self.actor(self.acting.unwrap_or(ActorId::DRIVER))));
            }
            Event::Traced(&Note::Moving { transfer, actor, object, .. }) => {
                _ = self.transfers.insert(transfer, (actor, object))
            }
            Event::Traced(&Note::Borrowing { transfer, actor }) => _ = self.borrowers.insert(transfer, actor),
            Event::Traced(&Note::Planned { transfer, target, .. }) => _ = self.borrowers.insert(transfer, target.actor),
            Event::Entered(actor, Some(object)) => _ = self.running.insert(actor, object),
            Event::Received(ToWorker::Stop { .. }) => self.over = true,
            _ => {}
        }
    }

    fn line(&self, at: WorkerId, event: Event<'_>) -> Option<(Weight, Subject, Option<Error>)> {
        use Weight::{Action, Detail, Routine, Trouble};
        let acting = self.actor(self.acting.unwrap_or(ActorId::DRIVER));
        let (weight, subject) = match event {
            Event::Sent(ToCoordinator::Spawn(call, naming)) => {
                let (verb, weight) =
                    if let Naming::Replacing(_) = naming { ("restarts", Trouble) } else { ("spawns", Routine) };
                (
                    weight,
                    about(
                        [],
                        format!("{} {verb} {} on {}", self.actor(call.caller), call.target.name, call.target.worker),
                    ),
                )
            }
            Event::Sent(ToCoordinator::Call(call)) if call.kind == CallKind::Method => {
                let given = Vec::from_iter(call.needs().chain(call.passes().iter().copied()));
                let with = given.first().map(|&object| format!(" with {}", self.object(object))).unwrap_or_default();
                let text = format!("{} calls {}{with}", self.actor(call.caller), self.call(call));
                (Action, about(call.result.into_iter().chain(given), text))
            }
            Event::Entered(_, Some(object)) => (Routine, about([object], format!("{} starts", self.maker(object)))),
            Event::Sent(ToCoordinator::Made(object, Ok(_))) if !self.maker(*object).contains(".ready") => {
                (Detail, about([*object], format!("{} is made", self.object(*object))))
            }
            Event::Sent(ToCoordinator::Made(object, Err(error))) => {
                let text = format!("{} fails: {}", self.maker(*object), first_line(error));
                return Some((Action, about([*object], text), Some(error.clone())));
            }
            Event::Sent(ToCoordinator::Died { actor, cause, .. }) if *actor != ActorId::DRIVER => {
                let text = format!("{} dies: {}", self.actor(*actor), first_line(cause));
                return Some((Trouble, about(self.running.get(actor).copied(), text), Some(cause.clone())));
            }
            Event::Sent(ToCoordinator::Finished(Err(error))) => {
                return Some((
                    Trouble,
                    about([], format!("the driver fails: {}", first_line(error))),
                    Some(error.clone()),
                ));
            }
            Event::Sent(ToCoordinator::Free(object)) => {
                (Action, about([*object], format!("{acting} frees {}", self.object(*object))))
            }
            Event::Sent(ToCoordinator::Cancel { by, object, force }) => {
                let how = if *force { " by force" } else { "" };
                (Action, about([*object], format!("{} cancels {}{how}", self.actor(*by), self.maker(*object))))
            }
            Event::Sent(ToCoordinator::Command { by, command: Command::Kill(actor), .. }) => {
                (Trouble, about([], format!("{} kills {}", self.actor(*by), self.actor(*actor))))
            }
            Event::Sent(ToCoordinator::Command { by, command: Command::Fault(fault, index), .. }) => {
                let verb = match fault {
                    Fault::Kill => "kills",
                    Fault::Freeze => "freezes",
                    Fault::Resume => "resumes",
                    Fault::Restart => "restarts",
                };
                (Trouble, about([], format!("{} {verb} worker {index}", self.actor(*by))))
            }
            Event::Received(ToWorker::Discard(object)) => {
                (Detail, about([*object], format!("{at} lets go of {}", self.object(*object))))
            }
            Event::Received(ToWorker::Lost(_, cause) | ToWorker::CutOff(_, cause) | ToWorker::Stalled(_, cause))
                if at == WorkerId::DRIVER =>
            {
                (Trouble, about([], cause.message().into()))
            }
            Event::Traced(&Note::Moving { actor, object, .. }) => {
                (Action, about([object], format!("{} begins to fetch {}", self.actor(actor), self.object(object))))
            }
            Event::Traced(&Note::Fetched { actor, object, .. }) => {
                (Routine, about([object], format!("{} has fetched {}", self.actor(actor), self.object(object))))
            }
            Event::Traced(Note::Abandoned { actor, object, cause }) => {
                let text = format!(
                    "{} gives up its fetch of {}: {}",
                    self.actor(*actor),
                    self.object(*object),
                    first_line(cause)
                );
                (Action, about([*object], text))
            }
            Event::Traced(Note::Launched { launch, place, .. }) => {
                (Action, about([], format!("{} begins launch {} ({place})", self.actor(launch.actor), launch.number)))
            }
            Event::Traced(Note::LaunchFailed { launch, cause }) => {
                let text =
                    format!("launch {} of {} fails: {}", launch.number, self.actor(launch.actor), first_line(cause));
                return Some((Action, about([], text), Some(cause.clone())));
            }
            Event::Traced(Note::Requested { operation: act, peer }) => {
                let peer = peer.map_or("", |peer| self.actor(peer));
                let (weight, operation) = match act.verb {
                    Verb::Free => (Action, "frees a tensor".into()),
                    Verb::Expose => (Routine, "exposes a tensor".into()),
                    Verb::Send | Verb::RemoteWrite => (Action, format!("queues a {} to {peer}", act.verb)),
                    Verb::Recv | Verb::RemoteRead => (Action, format!("queues a {} from {peer}", act.verb)),
                    verb => (Routine, format!("queues a {verb}")),
                };
                let text = format!("{} {operation} ({})", act.site.name, act.site.place);
                (weight, Subject { operation: Some(act.to_string()), ..about([], text) })
            }
            Event::Sent(ToCoordinator::Report(Report::Finding(finding))) => {
                let error = Error::new(&finding.kind, &finding.message);
                return Some((Trouble, about([], finding.message.clone()), Some(error)));
            }
            Event::Traced(&Note::TimedOut { actor, .. }) => {
                (Action, about(self.running.get(&actor).copied(), format!("a wait of {} times out", self.actor(actor))))
            }
            _ => return None,
        };
        Some((weight, subject, None))
    }

    pub fn of_sent(&self, from: WorkerId, message: &ToCoordinator) -> Subject {
        match message {
            ToCoordinator::Call(call) | ToCoordinator::Spawn(call, _) => {
                about(call.result, format!("{}'s call of {}", self.actor(call.caller), self.call(call)))
            }
            ToCoordinator::Made(object, _) => about([*object], format!("the result of {}", self.maker(*object))),
            ToCoordinator::Cancel { object, .. } => about([*object], format!("the cancel of {}", self.maker(*object))),
            ToCoordinator::Free(object) => about([*object], format!("the free of {}", self.object(*object))),
            ToCoordinator::Transfer(Source::Object(object), _) => {
                about([*object], format!("{from}'s request for {}", self.object(*object)))
            }
            ToCoordinator::Release { object, .. } | ToCoordinator::Revoked(object) => {
                about([*object], format!("{from}'s release of {}", self.object(*object)))
            }
            _ => about([], format!("the link from {from}")),
        }
    }

    pub fn of_received(&self, to: WorkerId, message: &ToWorker) -> Subject {
        match message {
            ToWorker::Call(call, _) => {
                about(call.result, format!("{}'s call of {}", self.actor(call.caller), self.call(call)))
            }
            ToWorker::Answer { object, .. } => {
                about([*object], format!("the result of {}, on its way to {to},", self.maker(*object)))
            }
            ToWorker::Cancel { object, .. } => about([*object], format!("the cancel of {}", self.maker(*object))),
            ToWorker::Revoke(object, _) | ToWorker::Discard(object) => {
                about([*object], format!("the message to {to} that {} has ended", self.object(*object)))
            }
            ToWorker::Send(Source::Object(object), _) => {
                about([*object], format!("the order to send {}", self.object(*object)))
            }
            ToWorker::Kill(actor, _) => about([], format!("the kill of {}", self.actor(*actor))),
            _ => about([], format!("the link to {to}")),
        }
    }

    pub fn of_peer_message(&self, from: WorkerId, to: WorkerId, message: &ToPeer) -> Subject {
        match message {
            ToPeer::Offer(it, ..) => about([], format!("{}'s send to {}", self.actor(it.from), self.actor(it.to))),
            ToPeer::Signal { from, to, .. } => about(
                [],
                format!("the word of {}'s launch {} to {}", self.actor(*from), to.number, self.actor(to.actor)),
            ),
            ToPeer::RemoteAccess(access) => about([], access.operation.to_string()),
            _ => about([], format!("the link from {from} to {to}")),
        }
    }

    pub fn of_work(&self, at: WorkerId, stream: StreamId, work: &Work) -> Subject {
        match work.transfer() {
            Some(transfer) if let Some(&actor) = self.borrowers.get(&transfer.id) => {
                about(self.running.get(&actor).copied(), format!("a transfer to {}", self.actor(actor)))
            }
            Some(transfer) => {
                let (actor, object) = self.transfers[&transfer.id];
                about([object], format!("the transfer of {} to {}", self.object(object), self.actor(actor)))
            }
            _ if let Work::Collective(_, part) = work => about([], format!("the {} on {at}", part.kind.name())),
            _ if let Some(actor) = stream.actor() => {
                about(self.running.get(&actor).copied(), format!("{}'s stream", self.actor(actor)))
            }
            _ => about([], format!("the pool of {at}")),
        }
    }

    pub fn of_event_source(&self, event_source: EventSource) -> Subject {
        match event_source {
            EventSource::Guest(_, actor) => about(self.running.get(&actor).copied(), self.actor(actor).into()),
            EventSource::Pair(worker, peer, _) => about([], format!("the connection of {worker} to {peer}")),
            EventSource::Timers(worker) => about([], format!("a timer on {worker}")),
            EventSource::Reaper(worker) => about([], format!("the news of the death of {worker}")),
            EventSource::Silence => about([], "the check for silent workers".into()),
            EventSource::Leases => about([], "the check for silent nodes".into()),
            EventSource::Thaw(worker) => about([], format!("the thaw of {worker}")),
            EventSource::Outage(node) => about([], format!("the news of node {node}")),
            EventSource::Heal(node) => about([], format!("the end of the partition of node {node}")),
            _ => about([], "the look for a deadlock".into()),
        }
    }
}
