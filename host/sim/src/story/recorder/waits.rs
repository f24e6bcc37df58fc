//! The facts of waiting: what a guest waits for, and what it learns when that ends.

use rdt_core::Result;
use rdt_core::id::{ActorId, ObjectId, OpId};
use rdt_core::narration::OpKind;

use super::Story;
use super::objects::{Names, ObjectRecord};
use crate::story::history::{Fact, FactId, digest};
use crate::story::text::{first_line, listed, readable_time};

/// What an op ends with.
#[derive(Clone, Copy, Debug)]
pub(super) enum OpSource {
    Object(ObjectId),
    /// A step of a manual stream, and all before it.
    Step(FactId),
    Notification,
    /// With its key.
    Signal(u64),
}

impl Story {
    pub(super) fn sleeps(&mut self, actor: ActorId, deadline: u64) {
        if std::mem::replace(&mut self.guest(actor).alarm, deadline) != deadline {
            self.says(actor, &format!("sleeps for {}", readable_time(deadline.saturating_sub(self.now))));
        }
    }

    pub(super) fn waits(&mut self, actor: ActorId, ops: &[(OpId, OpKind)], count: usize) {
        for &(op, kind) in ops {
            self.learn_source(actor, op, kind);
        }
        match *ops {
            [(_, OpKind::Timer(deadline))] => return self.sleeps(actor, deadline),
            [(op, _)] if let Some(fact) = self.origin_of(op).filter(|&fact| Some(fact) == self.last_of(actor)) => {
                self.history.facts[fact].is_awaited = true;
                return;
            }
            _ => {}
        }
        let known = Vec::from_iter(ops.iter().filter(|&&(op, kind)| self.awaited(op, kind, names).is_some()));
        if known.is_empty() || count == 0 {
            return;
        }
        let some = if count < ops.len() { format!("{count} of ") } else { String::new() };
        let sentence = |pick: fn(&ObjectRecord) -> &Names| {
            let items = known.iter().filter_map(|&&(op, kind)| self.awaited(op, kind, pick));
            format!("{} waits for {some}{}", self.name(actor), listed(items, known.len()))
        };
        let causes = known.iter().filter_map(|(op, _)| self.origin_of(*op)).collect();
        let fact = Fact { causes, signature: digest(sentence(|it| &it.stems)), ..self.action(sentence(names)) };
        self.add_own(actor, fact);
    }

    /// For the ops of which nothing is told until something waits for them.
    pub(super) fn learn_source(&mut self, actor: ActorId, op: OpId, kind: OpKind) {
        match kind {
            OpKind::Notification => _ = self.ops.insert(op, OpSource::Notification),
            OpKind::Signal { key, .. } => {
                self.signals.number(actor, key);
                self.ops.insert(op, OpSource::Signal(key));
            }
            _ => {}
        }
    }

    /// The fact that began what an op is for.
    pub(super) fn origin_of(&self, op: OpId) -> Option<FactId> {
        match *self.ops.get(&op)? {
            OpSource::Object(object) => Some(self.objects.get(&object)?.first),
            OpSource::Step(fact) => Some(fact),
            OpSource::Signal(key) => self.signals.last_change(key),
            OpSource::Notification => None,
        }
    }

    /// An op in words, unless it is as routine as an allocation or an actor's readiness.
    pub(super) fn awaited(&self, op: OpId, kind: OpKind, pick: fn(&ObjectRecord) -> &Names) -> Option<String> {
        Some(match kind {
            OpKind::Fetch => {
                let OpSource::Object(object) = self.ops.get(&op)? else { return None };
                pick(self.objects.get(object)?).maker.clone()
            }
            OpKind::Timer(deadline) => format!("a timer of {}", readable_time(deadline.saturating_sub(self.now))),
            OpKind::ComputeStream => "its device work".into(),
            OpKind::ManualStream(stream) => format!("stream {}", self.manual.number_of(stream)?),
            OpKind::Commit => "its commit".into(),
            OpKind::Launch => "its launch".into(),
            OpKind::Gate => "a gate".into(),
            OpKind::Notification => "a notification".into(),
            OpKind::Signal { key, value } => format!("signal {} to reach {value}", self.signals.known_number(key)?),
            OpKind::Freed => "a tensor to be freed".into(),
            OpKind::Quiet => "a transfer to stop".into(),
            OpKind::Other => return None,
        })
    }

    pub(super) fn saw(&mut self, actor: ActorId, op: OpId, end: &Result<Option<bool>>) {
        let (news, subject) = match self.ops.remove(&op) {
            Some(OpSource::Object(object)) if let Some(record) = self.objects.get(&object) => {
                (record.last, Some(record))
            }
            Some(OpSource::Step(fact)) => {
                if let Ok(Some(matches)) = end {
                    self.history.facts[fact].is_awaited = false;
                    self.append(fact, if *matches { ", which passes" } else { ", which finds other bytes" });
                }
                (Some(self.manual.end_of(fact)), None)
            }
            Some(OpSource::Signal(key)) => (self.signals.last_change(key), None),
            Some(OpSource::Notification) => (self.manual.last_write_to(actor), None),
            _ => return,
        };
        let Err(error) = end else { return self.guest(actor).heard.extend(news) };
        let sentence = |pick: fn(&ObjectRecord) -> &Names| {
            let how =
                subject.map_or("gets an error from its wait".into(), |it| format!("fails to get {}", pick(it).noun));
            format!("{} {how}: {}", self.name(actor), first_line(error))
        };
        let ended = subject.and_then(|record| self.history.calls[record.call?].ended);
        let fact = Fact {
            causes: news.into_iter().chain(ended).collect(),
            signature: digest(sentence(|it| &it.stems)),
            error: Some(error.clone()),
            ..self.action(sentence(names))
        };
        self.add_own(actor, fact);
    }
}

pub(super) fn names(record: &ObjectRecord) -> &Names {
    &record.names
}
