//! Folding loops: when a guest does the same steps again and again, one fact stands for all turns but the first.

use std::collections::BTreeMap;

use super::history::{CallEnd, Content, Fact, FactId, History, digest};

/// The most steps of one turn.
const LONGEST_TURN: usize = 16;
const FEWEST_TURNS: usize = 3;

#[derive(Debug)]
pub(super) struct Repeat {
    pub first_turn: Vec<FactId>,
    /// How many turns follow that one.
    pub times: usize,
    /// The time of their last step.
    pub until: u64,
}

#[derive(Debug)]
pub(super) struct Repeats {
    /// By the first fact of each loop's second turn.
    pub loops: BTreeMap<FactId, Repeat>,
    /// For each fact, the loop that it is folded into.
    folded: Vec<Option<FactId>>,
}

/// A guest's own step, with all that it leads to.
#[derive(Clone, Copy)]
struct Item {
    fact: FactId,
    signature: u64,
    is_kept: bool,
}

impl Repeats {
    /// No fact that is `kept` is folded, nor the turn that leads to it.
    pub fn fold(history: &History, kept: impl Iterator<Item = FactId>) -> Self {
        let mut repeats = Self { loops: BTreeMap::new(), folded: vec![None; history.facts.len()] };
        for steps in steps_of_calls(history, kept) {
            repeats.fold_call(history, &steps);
        }
        for fact in 0..history.facts.len() {
            if let Some(outer) = whole_of(history, fact).and_then(|whole| repeats.folded[whole]) {
                repeats.folded[fact] = Some(outer);
                repeats.loops.remove(&fact);
            }
        }
        repeats
    }

    /// The fact itself, or the one that stands for it.
    pub fn shown_as(&self, fact: FactId) -> FactId {
        self.folded[fact].unwrap_or(fact)
    }

    fn fold_call(&mut self, history: &History, mut steps: &[Item]) {
        while !steps.is_empty() {
            let turns = |length: usize| {
                let pairs = steps.iter().zip(steps.iter().skip(length));
                1 + pairs.take_while(|(earlier, later)| earlier.signature == later.signature && !later.is_kept).count()
                    / length
            };
            let candidates = (1..=LONGEST_TURN).rev().map(|length| (length, turns(length)));
            let best = candidates
                .filter(|&(_, turns)| turns >= FEWEST_TURNS)
                .max_by_key(|&(length, turns)| (turns - 1) * length);
            let Some((length, turns)) = best else {
                steps = &steps[1..];
                continue;
            };
            let (first_turn, later) = steps[..length * turns].split_at(length);
            for step in later {
                self.folded[step.fact] = Some(later[0].fact);
            }
            let first_turn = first_turn.iter().map(|step| step.fact).collect();
            let until = history.facts[later[later.len() - 1].fact].time;
            self.loops.insert(later[0].fact, Repeat { first_turn, times: turns - 1, until });
            steps = &steps[length * turns..];
        }
    }
}

/// The earlier fact that this one is a part of: the sending of its call, or what it is a consequence of.
fn whole_of(history: &History, fact: FactId) -> Option<FactId> {
    let fact = &history.facts[fact];
    fact.part_of.or_else(|| history.calls[fact.call?].sent)
}

fn steps_of_calls(history: &History, kept: impl Iterator<Item = FactId>) -> Vec<Vec<Item>> {
    let item = |(fact, it): (FactId, &Fact)| Item { fact, signature: it.signature, is_kept: false };
    let mut items = Vec::from_iter(history.facts.iter().enumerate().map(item));
    for fact in kept {
        items[fact].is_kept = true;
    }
    // Backwards, so that each whole has all its parts.
    for (id, fact) in history.facts.iter().enumerate().rev() {
        if let Content::Call(call) = fact.content {
            let call = &history.calls[call];
            let end = match &call.end {
                CallEnd::Returned(value) => &value.text,
                CallEnd::Failed(error) => error.message(),
                CallEnd::Unknown | CallEnd::CutOff => "",
            };
            items[id].signature = digest((items[id].signature, call.callee, &call.method, &call.arguments.text, end));
        }
        if fact.is_deviation {
            for &cause in &fact.causes {
                items[cause].is_kept = true;
            }
        }
        if let Some(whole) = whole_of(history, id) {
            items[whole].is_kept |= items[id].is_kept;
            if !fact.is_routine {
                items[whole].signature = digest((items[whole].signature, items[id].signature));
            }
        }
    }
    let mut steps = vec![Vec::new(); history.calls.len()];
    for (fact, item) in history.facts.iter().zip(items) {
        if let (Some(call), false) = (fact.call, matches!(fact.content, Content::Start(_) | Content::End(_))) {
            steps[call].push(item);
        }
    }
    steps
}
