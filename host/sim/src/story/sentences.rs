//! From chosen facts to steps. A call, its start and its end make one sentence if nothing is told between them.

use std::collections::BTreeSet;

use super::contrast::{Contrast, Missing};
use super::history::{Call, CallEnd, CallId, Content, Fact, FactId, History};
use super::repeats::{Repeat, Repeats};
use super::text::{first_line, readable_time};
use super::{Step, StepKind};

const UNDISTURBED: &str = "on the undisturbed schedule";

pub(super) struct Narrator<'a> {
    pub history: &'a History,
    pub contrast: &'a Contrast,
    pub repeats: &'a Repeats,
    /// The methods that return more than null at times. For the others, null is not worth a word.
    valued: BTreeSet<&'a str>,
    /// The calls that a deviation has struck.
    struck: BTreeSet<CallId>,
}

/// What one step tells.
enum Line {
    Fact(FactId),
    /// A call or its start, and its end.
    WithEnd(FactId, CallId),
    /// A call that has still to make one of its own as the run fails.
    Overdue(CallId),
}

impl<'a> Narrator<'a> {
    pub fn new(history: &'a History, contrast: &'a Contrast, repeats: &'a Repeats) -> Self {
        let has_value = |(id, call): &(CallId, &Call)| {
            matches!(&call.end, CallEnd::Returned(value) if !value.is_null()) || contrast.results.contains_key(id)
        };
        let valued = history.calls.iter().enumerate().filter(has_value).filter_map(|(_, call)| call.method.as_deref());
        let causes = history.facts.iter().filter(|fact| fact.is_deviation).flat_map(|fact| &fact.causes);
        let struck = causes.filter_map(|&cause| history.facts[cause].call).collect();
        Self { history, contrast, repeats, valued: valued.collect(), struck }
    }

    /// Whether a short story passes through a fact without telling it.
    pub fn is_routine(&self, id: FactId) -> bool {
        let fact = &self.history.facts[id];
        let says_nothing =
            matches!(fact.content, Content::End(call) if self.ends_simply(call) && self.value(call).is_none());
        (fact.is_routine || says_nothing) && !self.repeats.loops.contains_key(&id)
    }

    pub fn count_steps(&self, chosen: &BTreeSet<FactId>) -> usize {
        self.lines(chosen).len()
    }

    pub fn steps(&self, chosen: &BTreeSet<FactId>) -> Vec<Step> {
        let step = |line| match line {
            Line::Fact(id) if let Some(repeat) = self.repeats.loops.get(&id) => self.repeat(id, repeat),
            Line::Fact(id) => self.fact(id),
            Line::WithEnd(id, call) => self.with_end(id, call),
            Line::Overdue(call) => self.overdue(call),
        };
        self.lines(chosen).into_iter().map(step).collect()
    }

    fn lines(&self, chosen: &BTreeSet<FactId>) -> Vec<Line> {
        let History { facts, calls, .. } = self.history;
        let mut lines = Vec::new();
        let mut overdue = Vec::new();
        let mut rest = chosen.iter().copied().peekable();
        while let Some(id) = rest.next() {
            let (Content::Call(call) | Content::Start(call), false) =
                (&facts[id].content, self.repeats.loops.contains_key(&id))
            else {
                lines.push(Line::Fact(id));
                continue;
            };
            let Call { sent, started, ended, .. } = calls[*call];
            if sent == Some(id) && ended.is_none() && self.struck.contains(call) && self.missing(*call).is_some() {
                overdue.push(Line::Overdue(*call));
            }
            if !self.contrast.overtaken.contains_key(call) {
                rest.next_if(|&next| Some(next) == started);
            }
            let has_end = rest.next_if(|&next| Some(next) == ended && self.ends_simply(*call)).is_some();
            lines.push(if has_end { Line::WithEnd(id, *call) } else { Line::Fact(id) });
        }
        let failure = lines.pop();
        lines.into_iter().chain(overdue).chain(failure).collect()
    }

    fn missing(&self, call: CallId) -> Option<&Missing> {
        self.contrast.missing.get(&call)
    }

    fn ends_simply(&self, call: CallId) -> bool {
        matches!(self.history.calls[call].end, CallEnd::Unknown | CallEnd::Returned(_))
    }

    fn step(&self, fact: &Fact, text: String) -> Step {
        Step {
            virtual_s: fact.time as f64 / 1e9,
            text,
            kind: Some(fact.kind),
            actor: fact.actor.map(|actor| self.history.name(actor).into()),
            to: None,
            label: None,
            reply: None,
        }
    }

    fn fact(&self, id: FactId) -> Step {
        let history = self.history;
        let fact = &history.facts[id];
        let waits = if fact.is_awaited { ", and waits for it" } else { "" };
        match &fact.content {
            Content::Sentence(text) => self.step(fact, format!("{text}{waits}")),
            Content::Transfer { text, label, ends: [from, to] } => Step {
                actor: Some(history.name(*from).into()),
                to: Some(history.name(*to).into()),
                label: Some(label.clone()),
                ..self.step(fact, text.clone())
            },
            &Content::Call(call) if history.is_lost(&history.calls[call]) => {
                self.call(fact, call, ", but its worker dies and the call never arrives")
            }
            &Content::Call(call) if history.calls[call].is_waited_for && history.calls[call].started.is_none() => {
                self.call(fact, call, ", and waits for it; it has yet to start as the run ends")
            }
            &Content::Call(call) => self.call(fact, call, waits),
            &Content::Start(call) => self.step(fact, self.start(call)),
            &Content::End(call) => self.end(fact, call),
        }
    }

    fn call(&self, fact: &Fact, id: CallId, rest: &str) -> Step {
        let call = &self.history.calls[id];
        let callee = self.history.name(call.callee);
        let label = call.with_arguments();
        let text = format!("{} calls {callee}.{label}{}{rest}", self.history.name(call.caller), call.ordinal);
        Step { to: Some(callee.into()), label: Some(label), ..self.step(fact, text) }
    }

    fn start(&self, id: CallId) -> String {
        let name = &self.history.calls[id].name;
        match self.contrast.overtaken.get(&id) {
            Some(&first) => {
                format!("{name} starts after {}, not before it as {UNDISTURBED}", self.history.calls[first].name)
            }
            None => format!("{name} starts"),
        }
    }

    /// What a call has returned, if that is worth a word.
    fn value(&self, id: CallId) -> Option<&str> {
        let call = &self.history.calls[id];
        let CallEnd::Returned(value) = &call.end else { return None };
        self.valued.contains(call.method.as_deref()?).then_some(&value.text)
    }

    /// The words after "returns" or "gets".
    fn result(&self, id: CallId) -> String {
        match (self.value(id), self.contrast.results.get(&id)) {
            (Some(value), Some(usual)) => format!(" {value}, not {usual} as {UNDISTURBED}"),
            (Some(value), None) => format!(" {value}"),
            (None, _) => String::new(),
        }
    }

    fn end(&self, fact: &Fact, id: CallId) -> Step {
        let call = &self.history.calls[id];
        let name = &call.name;
        let before = match self.missing(id) {
            Some(Missing { call, .. }) if fact.kind != StepKind::Failure => {
                format!(" before it calls {call}, which it gets to {UNDISTURBED}")
            }
            _ => String::new(),
        };
        let (text, label) = match &call.end {
            CallEnd::CutOff => {
                return self.step(fact, format!("{name} is cut off{before}"));
            }
            CallEnd::Failed(error) if fact.kind == StepKind::Failure => {
                return self.step(fact, format!("{name} fails: {}", first_line(error)));
            }
            CallEnd::Failed(error) => (format!("{name} fails{before}: {}", first_line(error)), "fails"),
            CallEnd::Unknown | CallEnd::Returned(_) => {
                (format!("{name} returns{}", self.result(id)), self.value(id).unwrap_or("returns"))
            }
        };
        Step { to: Some(self.history.name(call.caller).into()), label: Some(label.into()), ..self.step(fact, text) }
    }

    fn with_end(&self, id: FactId, call: CallId) -> Step {
        let fact = &self.history.facts[id];
        let record = &self.history.calls[call];
        let result = self.result(call);
        if let Content::Start(_) = fact.content {
            let ended = &self.history.facts[record.ended.expect("it is told with its end")];
            let text = format!("{}, and returns{result}", self.start(call));
            return Step { text, virtual_s: fact.time as f64 / 1e9, ..self.end(ended, call) };
        }
        let rest = match (fact.is_awaited, result.is_empty()) {
            (true, true) => ", and waits until it returns".into(),
            (true, false) => format!(", and gets{result}"),
            (false, _) => format!(", which returns{result}"),
        };
        Step { reply: Some(self.value(call).unwrap_or("returns").into()), ..self.call(fact, call, &rest) }
    }

    fn overdue(&self, id: CallId) -> Step {
        let history = self.history;
        let call = &history.calls[id];
        let Missing { call: missing, time } = &self.contrast.missing[&id];
        let text = format!("{} has yet to call {missing}, which it does at {time} {UNDISTURBED}", call.name);
        let actor = Some(history.name(call.callee).into());
        Step { kind: Some(StepKind::Action), actor, ..self.step(&history.facts[history.last()], text) }
    }

    fn repeat(&self, id: FactId, Repeat { first_turn, times, until }: &Repeat) -> Step {
        let fact = &self.history.facts[id];
        let name = fact.actor.map_or("", |actor| self.history.name(actor));
        let steps = if first_turn.len() == 1 { "step".into() } else { format!("{} steps", first_turn.len()) };
        let text = format!("{name} repeats its last {steps} {times} more times, until {}", readable_time(*until));
        Step { kind: Some(StepKind::Action), ..self.step(fact, text) }
    }
}
