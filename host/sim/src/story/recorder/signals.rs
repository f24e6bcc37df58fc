//! The facts of signals. What an owner reads or has waited for follows from the last change.

use std::collections::BTreeMap;

use rdt_core::id::ActorId;
use rdt_core::message::peer::SignalChange;
use rdt_core::order::Operation;

use super::Story;
use crate::story::StepKind;
use crate::story::history::{Content, Fact, FactId};

#[derive(Debug)]
struct Signal {
    number: u64,
    last_change: Option<FactId>,
}

/// Each actor's are numbered as they are first used.
#[derive(Debug, Default)]
pub(super) struct Signals {
    by_key: BTreeMap<u64, Signal>,
    counts: BTreeMap<ActorId, u64>,
}

impl Signals {
    pub fn number(&mut self, owner: ActorId, key: u64) -> u64 {
        let new = || {
            let count = self.counts.entry(owner).or_default();
            *count += 1;
            Signal { number: *count, last_change: None }
        };
        self.by_key.entry(key).or_insert_with(new).number
    }

    pub fn known_number(&self, key: u64) -> Option<u64> {
        Some(self.by_key.get(&key)?.number)
    }

    pub fn last_change(&self, key: u64) -> Option<FactId> {
        self.by_key.get(&key)?.last_change
    }
}

impl Story {
    fn signal(&mut self, owner: ActorId, key: u64) -> String {
        format!("{}'s signal {}", self.history.name(owner), self.signals.number(owner, key))
    }

    pub(super) fn change_in_words(&mut self, owner: ActorId, key: u64, change: SignalChange) -> String {
        let signal = self.signal(owner, key);
        match change {
            SignalChange::Set(value) => format!("queues a change of {signal} to {value}"),
            SignalChange::Add(amount) => format!("queues an addition of {amount} to {signal}"),
        }
    }

    pub(super) fn signalled(&mut self, operation: &Operation, owner: ActorId, key: u64, value: u64) {
        let Some(requested) = self.manual.request_of(operation) else { return };
        let actor = operation.site.actor;
        let signal = self.signal(owner, key);
        let content = Content::Transfer {
            text: format!("{} brings {signal} to {value}", self.operation(operation)),
            label: format!("signal to {value}"),
            ends: [actor, owner],
        };
        let causes = [requested].into_iter().chain(self.signals.last_change(key)).collect();
        let fact = Fact::new(self.now, StepKind::Transfer, content);
        let fact = self.add(Fact { actor: Some(actor), causes, part_of: Some(requested), ..fact });
        self.signals.by_key.entry(key).and_modify(|signal| signal.last_change = Some(fact));
    }

    pub(super) fn polled(&mut self, actor: ActorId, key: u64, value: u64) {
        let number = self.signals.number(actor, key);
        let fact = self.says(actor, &format!("reads {value} from signal {number}"));
        self.history.facts[fact].causes.extend(self.signals.last_change(key));
    }
}
