//! The facts of the manual level. A use of some bytes follows from their last write, and a receive from its send.

use std::collections::BTreeMap;

use rdt_core::Error;
use rdt_core::id::{ActorId, BufferId, OpId, StreamKey};
use rdt_core::narration::{Operand, View};
use rdt_core::order::{Operation, Verb};

use super::waits::{OpSource, names};
use super::{LONGEST_NAME, Story};
use crate::story::StepKind;
use crate::story::history::{Access, Content, Fact, FactId};
use crate::story::text::{clipped, first_line, readable_time};

/// The last write of some bytes is looked for among this many writes to their allocation.
const WRITES_SEARCHED: usize = 64;
/// A launch may have thousands.
const MOST_VIEWS: usize = 8;

#[derive(Debug)]
struct Stream {
    actor: ActorId,
    number: u64,
    last: Option<FactId>,
}

#[derive(Debug)]
struct Tensor {
    number: u64,
    /// Places in the history's accesses.
    writes: Vec<usize>,
}

/// A step that has a peer, and has not ended.
#[derive(Debug)]
struct Exchange {
    fact: FactId,
    operand: Operand,
}

/// Guests give their streams and tensors no names, so each actor's are numbered as it first uses them.
#[derive(Debug, Default)]
pub(super) struct Manual {
    streams: BTreeMap<StreamKey, Stream>,
    tensors: BTreeMap<BufferId, Tensor>,
    stream_counts: BTreeMap<ActorId, u64>,
    tensor_counts: BTreeMap<ActorId, u64>,
    exchanges: BTreeMap<(StreamKey, u64), Exchange>,
    /// By sender, receiver and number.
    sends: BTreeMap<(ActorId, ActorId, u64), FactId>,
    /// The fact of each exchange's end, by that of its request.
    ends: BTreeMap<FactId, FactId>,
    last_writes: BTreeMap<ActorId, FactId>,
}

fn next(counts: &mut BTreeMap<ActorId, u64>, actor: ActorId) -> u64 {
    let count = counts.entry(actor).or_default();
    *count += 1;
    *count
}

/// A place in a guest's source, without its folders.
pub(super) fn short_place(place: &str) -> String {
    clipped(place.rsplit('/').next().unwrap_or(place), LONGEST_NAME)
}

impl Manual {
    pub fn number_of(&self, stream: StreamKey) -> Option<u64> {
        Some(self.streams.get(&stream)?.number)
    }

    /// A stream's actor, and the fact of its last step.
    pub fn stream(&self, stream: StreamKey) -> Option<(ActorId, Option<FactId>)> {
        self.streams.get(&stream).map(|stream| (stream.actor, stream.last))
    }

    pub fn request_of(&self, operation: &Operation) -> Option<FactId> {
        Some(self.exchanges.get(&(operation.stream, operation.step))?.fact)
    }

    pub fn send(&self, from: ActorId, to: ActorId, number: u64) -> Option<FactId> {
        self.sends.get(&(from, to, number)).copied()
    }

    pub fn end_of(&self, request: FactId) -> FactId {
        self.ends.get(&request).copied().unwrap_or(request)
    }

    pub fn last_write_to(&self, owner: ActorId) -> Option<FactId> {
        self.last_writes.get(&owner).copied()
    }

    fn stream_of(&mut self, operation: &Operation) -> &mut Stream {
        let actor = operation.site.actor;
        let new = || Stream { actor, number: next(&mut self.stream_counts, actor), last: None };
        self.streams.entry(operation.stream).or_insert_with(new)
    }

    /// A view in words. `whose` goes before the tensor.
    fn view(&mut self, owner: ActorId, whose: &str, view: &View) -> String {
        let new = || Tensor { number: next(&mut self.tensor_counts, owner), writes: Vec::new() };
        let tensor = format!("{whose}tensor {}", self.tensors.entry(view.buffer).or_insert_with(new).number);
        if view.is_whole { tensor } else { format!("bytes {:?} of {tensor}", view.bytes) }
    }
}

impl Story {
    pub(super) fn requested(&mut self, operation: &Operation, views: &[View], operand: Operand, op: Option<OpId>) {
        let actor = operation.site.actor;
        if operation.verb == Verb::Event {
            let last = self.manual.streams.get(&operation.stream).and_then(|stream| stream.last);
            self.ops.extend(op.zip(last.map(OpSource::Step)));
            return;
        }
        let views = &views[..views.len().min(MOST_VIEWS)];
        if let Operand::Awaited(op, kind) = operand {
            self.learn_source(actor, op, kind);
        }
        let mut words = self.request_in_words(operation, views, operand);
        let is_queued = operation.step > 0;
        if is_queued {
            words += &format!(" on stream {}", self.manual.stream_of(operation).number);
        }
        // Compute and waits have only a stand-in for their place.
        let place = (!matches!(operation.verb, Verb::Compute | Verb::Wait)).then(|| operation.site.place.clone());
        if let Some(place) = &place {
            words += &format!(" ({})", short_place(place));
        }
        let fact = self.says(actor, &words);
        self.history.facts[fact].place = place;
        self.history.facts[fact].is_routine = operation.verb == Verb::Expose;
        if is_queued {
            self.manual.stream_of(operation).last = Some(fact);
        }
        self.ops.extend(op.map(|op| (op, OpSource::Step(fact))));
        for view in views {
            self.add_access(Access {
                operation: operation.clone(),
                view: view.clone(),
                requested: fact,
                reached: fact,
            });
        }
        match operand {
            Operand::Awaited(op, _) => {
                let origin = self.origin_of(op);
                self.history.facts[fact].causes.extend(origin);
            }
            Operand::Message(..) | Operand::Owner(_) | Operand::Signal { .. } => {
                self.manual.exchanges.insert((operation.stream, operation.step), Exchange { fact, operand });
            }
            Operand::None | Operand::Pattern(_) | Operand::Nanoseconds(_) => {}
        }
        if let (Verb::Send, Operand::Message(peer, number)) = (operation.verb, operand) {
            self.manual.sends.insert((actor, peer, number), fact);
        }
    }

    fn request_in_words(&mut self, operation: &Operation, views: &[View], operand: Operand) -> String {
        let views = Vec::from_iter(views.iter().map(|view| self.manual.view(operation.site.actor, "", view)));
        match (operation.verb, operand, &views[..]) {
            (Verb::Free, _, [view]) => format!("frees {view}"),
            (Verb::Expose, _, [view]) => format!("exposes {view}"),
            (Verb::Fill, Operand::Pattern(seed), [view]) => format!("queues a fill of {view} with pattern {seed}"),
            (Verb::Check, Operand::Pattern(seed), [view]) => format!("queues a check of {view} for pattern {seed}"),
            (Verb::Copy, _, [source, target]) => format!("queues a copy of {source} to {target}"),
            (Verb::Send, Operand::Message(peer, number), [view]) => {
                format!("queues send #{} to {} from {view}", number + 1, self.name(peer))
            }
            (Verb::Recv, Operand::Message(peer, number), [view]) => {
                format!("queues recv #{} from {} into {view}", number + 1, self.name(peer))
            }
            (verb @ Verb::RemoteWrite, Operand::Owner(owner), [view]) => {
                format!("queues a {verb} to {} from {view}", self.name(owner))
            }
            (verb, Operand::Owner(owner), [view]) => format!("queues a {verb} from {} into {view}", self.name(owner)),
            (_, Operand::Signal { owner, key, change }, _) => self.change_in_words(owner, key, change),
            (_, Operand::Nanoseconds(length), _) => format!("queues {} of compute", readable_time(length)),
            (_, Operand::Awaited(op, kind), _) => {
                format!("queues a wait for {}", self.awaited(op, kind, names).as_deref().unwrap_or("an op"))
            }
            (verb, _, [view]) => format!("queues a {verb} of {view}"),
            (verb, ..) => format!("queues a {verb}"),
        }
    }

    fn add_access(&mut self, access: Access) {
        let accesses = &mut self.history.accesses;
        let writes = &mut self.manual.tensors.get_mut(&access.view.buffer).expect("it has been named").writes;
        let bytes = &access.view.bytes;
        let mut earlier = writes.iter().rev().take(WRITES_SEARCHED).map(|&place| &accesses[place]);
        let last_write = earlier.find(|it| it.view.bytes.start < bytes.end && bytes.start < it.view.bytes.end);
        let cause = last_write.map(|write| write.reached).filter(|&cause| cause < access.reached);
        if access.view.is_written {
            writes.push(accesses.len());
        }
        self.history.facts[access.reached].causes.extend(cause.map(|cause| self.manual.end_of(cause)));
        accesses.push(access);
    }

    /// As a finding names it, but shorter.
    pub(super) fn operation(&self, operation: &Operation) -> String {
        format!("{}'s {} ({})", self.name(operation.site.actor), operation.verb, short_place(&operation.site.place))
    }

    pub(super) fn served(&mut self, operation: &Operation, owner: ActorId, view: &View) {
        let Some(requested) = self.manual.request_of(operation) else { return };
        let actor = operation.site.actor;
        let bytes = self.manual.view(owner, &format!("{}'s ", self.history.name(owner)), view);
        let content = Content::Transfer {
            text: format!("{} reaches {bytes}", self.operation(operation)),
            label: operation.verb.to_string(),
            ends: if view.is_written { [actor, owner] } else { [owner, actor] },
        };
        let fact = Fact::new(self.now, StepKind::Transfer, content);
        let reached = self.add(Fact { actor: Some(actor), causes: vec![requested], part_of: Some(requested), ..fact });
        self.manual.ends.insert(requested, reached);
        if view.is_written {
            self.manual.last_writes.insert(owner, reached);
        }
        self.add_access(Access { operation: operation.clone(), view: view.clone(), requested, reached });
    }

    pub(super) fn step_ended(&mut self, operation: &Operation, error: Option<&Error>) {
        let Some(Exchange { fact: requested, operand }) =
            self.manual.exchanges.remove(&(operation.stream, operation.step))
        else {
            return;
        };
        let actor = operation.site.actor;
        let mut fact = match (error, operation.verb, operand) {
            (Some(error), ..) => {
                let text = format!("{} fails: {}", self.operation(operation), first_line(error));
                Fact { error: Some(error.clone()), ..self.action(text) }
            }
            (None, Verb::Recv, Operand::Message(peer, number)) => {
                let label = format!("send #{}", number + 1);
                let text = format!("{}'s recv #{} gets {}'s {label}", self.name(actor), number + 1, self.name(peer));
                let causes = Vec::from_iter(self.manual.send(peer, actor, number));
                let content = Content::Transfer { text, label, ends: [peer, actor] };
                Fact { causes, ..Fact::new(self.now, StepKind::Transfer, content) }
            }
            _ => Fact { is_routine: true, ..self.action(format!("{} ends", self.operation(operation))) },
        };
        fact.causes.push(self.manual.end_of(requested));
        let ended = self.add(Fact { actor: Some(actor), part_of: Some(requested), ..fact });
        self.manual.ends.insert(requested, ended);
    }
}
