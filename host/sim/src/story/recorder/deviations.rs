//! The facts of deviations: each fault and held event, in the names of what it strikes.

use rdt_core::id::{ActorId, ObjectId, WorkerId};
use rdt_core::message::peer::ToPeer;
use rdt_core::message::{Call, Source, ToCoordinator, ToWorker};
use rdt_core::order::Operation;
use rdt_core::work::{StreamId, Work};

use super::Story;
use super::objects::Names;
use crate::event_queue::EventSource;
use crate::story::StepKind;
use crate::story::history::{Fact, FactId};
use crate::story::text::{listed, readable_time};

/// What strikes a whole worker is tied to this many of its actors.
const MOST_CONCERNED: usize = 4;

/// What a deviation strikes.
#[derive(Debug, Default)]
pub(crate) struct Subject {
    text: String,
    /// The facts that set it going.
    causes: Vec<FactId>,
    /// The guests that it keeps waiting. It is drawn on the lane of the first.
    actors: Vec<ActorId>,
}

impl Subject {
    fn named(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Story {
    fn add_deviation(&mut self, time: u64, kind: StepKind, subject: Subject, words: &str) -> Option<FactId> {
        if !self.listens(time) {
            return None;
        }
        let Subject { text, causes, actors } = subject;
        let fact = Fact::saying(time, kind, format!("{text}{words}"));
        let fact = self.add(Fact { actor: actors.first().copied(), causes, is_deviation: true, ..fact });
        for actor in actors {
            self.guest(actor).heard.push(fact);
        }
        Some(fact)
    }

    /// Tells of a fault that strikes no actor in particular, or of a setting of the whole run.
    pub fn fault(&mut self, time: u64, text: String) {
        self.last_fault = self.add_deviation(time, StepKind::Fault, Subject::named(text), "").map(|fact| (fact, None));
    }

    pub fn worker_killed(&mut self, time: u64, worker: WorkerId) {
        self.worker_fault(time, worker, if self.history.has_ranks { "is killed" } else { "dies" });
    }

    pub fn worker_frozen(&mut self, time: u64, worker: WorkerId, length: u64) {
        self.worker_fault(time, worker, &format!("freezes for {}", readable_time(length)));
    }

    fn worker_fault(&mut self, time: u64, worker: WorkerId, how: &str) {
        let subject = self.on_worker(worker, self.worker(worker));
        let fact = self.add_deviation(time, StepKind::Fault, subject, &format!(" {how}"));
        self.last_fault = fact.map(|fact| (fact, Some(worker)));
    }

    pub fn delay(&mut self, time: u64, subject: Subject, length: u64) {
        self.add_deviation(time, StepKind::Hold, subject, &format!(" is held up for {}", readable_time(length)));
    }

    /// Tells of a transfer that a fault has failed.
    pub fn fail(&mut self, time: u64, subject: Subject, how: &str) {
        self.add_deviation(time, StepKind::Fault, subject, &format!(" {how}"));
    }

    pub fn deviate(&mut self, time: u64, subject: Subject, how: &str, length: u64) {
        self.fail(time, subject, &format!("{how} {}", readable_time(length)));
    }

    /// A worker, with the actors by which a reader knows it.
    pub(super) fn worker(&self, worker: WorkerId) -> String {
        if self.history.has_ranks {
            return self.rank_on(worker).into();
        }
        let names = Vec::from_iter(self.residents_of(worker).take(MOST_CONCERNED).map(|it| self.name(it).to_string()));
        match names.len() {
            0 => worker.to_string(),
            MOST_CONCERNED => format!("{worker} ({}, {} and others)", names[0], names[1]),
            count => format!("{worker} ({})", listed(names.into_iter(), count)),
        }
    }

    fn on_actors(&self, actors: Vec<ActorId>, text: String) -> Subject {
        Subject { text, causes: actors.iter().filter_map(|&actor| self.last_of(actor)).collect(), actors }
    }

    pub(super) fn on_worker(&self, worker: WorkerId, text: String) -> Subject {
        let driver = (worker == WorkerId::DRIVER && !self.history.has_ranks).then_some(ActorId::DRIVER);
        self.on_actors(self.residents_of(worker).take(MOST_CONCERNED).chain(driver).collect(), text)
    }

    fn on_object(&self, object: ObjectId, words: impl Fn(&Names) -> String) -> Option<Subject> {
        let record = self.objects.get(&object)?;
        Some(Subject { text: words(&record.names), causes: Vec::from_iter(record.last), actors: vec![record.owner] })
    }

    fn on_call(&self, call: &Call) -> Option<Subject> {
        self.on_object(call.result?, |it| format!("{}'s call of {}", self.name(call.caller), it.maker))
    }

    fn on_operation(&self, operation: &Operation) -> Subject {
        let causes = Vec::from_iter(self.manual.request_of(operation));
        Subject { text: self.operation(operation), causes, actors: vec![operation.site.actor] }
    }

    pub fn of_sent(&self, from: WorkerId, message: &ToCoordinator) -> Subject {
        let subject = match *message {
            ToCoordinator::Call(ref call) => self.on_call(call),
            ToCoordinator::Made(object, _) => self.on_object(object, |it| it.noun.clone()),
            ToCoordinator::Cancel { object, .. } => self.on_object(object, |it| format!("the cancel of {}", it.maker)),
            ToCoordinator::Free(object) => self.on_object(object, |it| format!("the free of {}", it.noun)),
            ToCoordinator::Transfer(Source::Object(object), _) | ToCoordinator::Ask(object) => {
                self.on_object(object, |it| format!("the request of {} for {}", self.worker(from), it.noun))
            }
            _ => None,
        };
        subject.unwrap_or_else(|| self.on_worker(from, format!("every message from {}", self.worker(from))))
    }

    pub fn of_received(&self, to: WorkerId, message: &ToWorker) -> Subject {
        let subject = match *message {
            ToWorker::Call(ref call, _) => self.on_call(call),
            ToWorker::Answer { object, .. } => {
                let subject = self.on_object(object, |it| format!("{}, on its way to {},", it.noun, self.worker(to)));
                subject.map(|subject| Subject { actors: self.on_worker(to, String::new()).actors, ..subject })
            }
            ToWorker::Cancel { object, .. } => self.on_object(object, |it| format!("the cancel of {}", it.maker)),
            ToWorker::Revoke(object, _) => {
                self.on_object(object, |it| format!("the news to {} of the free of {}", self.worker(to), it.noun))
            }
            ToWorker::Send(Source::Object(object), _) => {
                self.on_object(object, |it| format!("the order to send {}", it.noun))
            }
            ToWorker::Kill(actor, _) => Some(self.on_actors(vec![actor], format!("the kill of {}", self.name(actor)))),
            _ => None,
        };
        subject.unwrap_or_else(|| self.on_worker(to, format!("every message to {}", self.worker(to))))
    }

    pub fn of_peer_message(&self, from: WorkerId, to: WorkerId, message: &ToPeer) -> Subject {
        match message {
            ToPeer::Offer(it, ..) => Subject {
                text: format!("{}'s send #{} to {}", self.name(it.from), it.number + 1, self.name(it.to)),
                causes: Vec::from_iter(self.manual.send(it.from, it.to, it.number)),
                actors: vec![it.from, it.to],
            },
            ToPeer::Signal { from, to, .. } => {
                let text =
                    format!("a message of {}'s launch {} to {}", self.name(*from), to.number, self.name(to.actor));
                self.on_actors(vec![*from, to.actor], text)
            }
            ToPeer::RemoteAccess(access) => self.on_operation(&access.operation),
            ToPeer::ChangeSignal(request) => self.on_operation(&request.operation),
            ToPeer::Lend(stream, _) if let Some((actor, last)) = self.manual.stream(*stream) => Subject {
                text: format!("the answer to {}'s remote read", self.name(actor)),
                causes: Vec::from_iter(last),
                actors: vec![actor],
            },
            _ => self.on_worker(to, format!("every message from {} to {}", self.worker(from), self.worker(to))),
        }
    }

    pub fn of_work(&self, at: WorkerId, stream: StreamId, work: &Work) -> Subject {
        if self.history.has_ranks {
            return self.of_ranks_event(EventSource::Stream(at, stream));
        }
        if let Some(&(actor, object)) = work.transfer().and_then(|transfer| self.transfers.get(&transfer.id)) {
            let to = self.name(actor);
            return match object.and_then(|it| self.on_object(it, |it| format!("the transfer of {} to {to}", it.noun))) {
                Some(subject) => Subject { actors: vec![actor], ..subject },
                None => self.on_actors(vec![actor], format!("a transfer to {to}")),
            };
        }
        match (work, stream) {
            (Work::Collective(_, part), _) => {
                self.on_worker(at, format!("the {} on {}", part.kind.name(), self.worker(at)))
            }
            (_, StreamId::Manual(actor, key)) if let Some(number) = self.manual.number_of(key) => {
                self.on_actors(vec![actor], format!("{}'s stream {number}", self.name(actor)))
            }
            _ if let Some(actor) = stream.actor() => {
                self.on_actors(vec![actor], format!("{}'s device work", self.name(actor)))
            }
            (_, StreamId::Pool) => self.on_worker(at, format!("the growth of the pool of {}", self.worker(at))),
            _ => self.on_worker(at, format!("a transfer of {}", self.worker(at))),
        }
    }

    pub fn of_event_source(&self, event_source: EventSource) -> Subject {
        match event_source {
            EventSource::Guest(_, actor) => self.on_actors(vec![actor], self.name(actor).into()),
            EventSource::Pair(worker, peer, _) => {
                self.on_worker(worker, format!("the connection of {} to {}", self.worker(worker), self.worker(peer)))
            }
            EventSource::Timers(worker) => self.on_worker(worker, format!("a timer of {}", self.worker(worker))),
            EventSource::Reaper(worker) => Subject::named(format!("the news of the death of {worker}")),
            EventSource::Silence => Subject::named("the check for silent workers"),
            EventSource::Leases => Subject::named("the check for silent nodes"),
            EventSource::Thaw(worker) => self.on_worker(worker, format!("the thaw of {}", self.worker(worker))),
            EventSource::Outage(node) => Subject::named(format!("the news of node {node}")),
            EventSource::Heal(node) => Subject::named(format!("the end of the partition of node {node}")),
            EventSource::IdleTimeout => Subject::named("the look for a deadlock"),
            _ => Subject::named("an event"),
        }
    }
}
