//! Choosing a short story: the facts that are nearest to its starting points, counted in causes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::StepKind;
use super::history::{Call, Content, FactId, History};
use super::sentences::Narrator;
use super::starting_points::StartingPoints;

/// With the failure as the last.
const MOST_STEPS: usize = 30;

/// One line of source is told this often for one call. Further turns of its loop would say little more.
const MOST_OF_A_LINE: usize = 2;

/// How far apart two facts are, by what joins them.
mod distance {
    /// One follows from the other, or is a part of the other's call. A guest's last note is as near, and so is the last
    /// call that it made before it died.
    pub const CAUSE: u32 = 1;
    /// Within one call, a guest's last step and the last call that it made. Calls with the same subject are as near.
    pub const SAME_CALL: u32 = 2;
    /// Only an actor's state leads from one call to its next. What merely comes after a fact is as far.
    pub const LOOSE: u32 = 3;
    /// Deviations and their changes begin this far out, so that the failure's own causes come first.
    pub const CHANGE: u32 = 3;
    /// A fact that is further out than this is not told.
    pub const HORIZON: u32 = 7;
}

type Links = Vec<Vec<(FactId, u32)>>;

/// Takes the starting points, and then other facts in the order of their distances, until the story is full.
pub(super) fn choose(narrator: &Narrator<'_>, starts: &StartingPoints) -> BTreeSet<FactId> {
    let history = narrator.history;
    let mut chosen = BTreeSet::from([history.last()]);
    let mut take = |fact: FactId| {
        let larger = with_context(narrator, &chosen, fact);
        let fits = narrator.count_steps(&larger) <= MOST_STEPS;
        if fits {
            chosen = larger;
        }
        fits
    };
    // Among facts that are equally far, those of a weightier starting point come first, and then the later ones.
    let mut queue = BinaryHeap::new();
    for (rank, fact) in starts.all().enumerate() {
        take(fact);
        let far = if rank < starts.failure.len() { 0 } else { distance::CHANGE };
        queue.push((Reverse((far, rank)), fact));
    }
    let links = links(narrator);
    let mut is_reached = vec![false; history.facts.len()];
    let mut line_counts = BTreeMap::new();
    while let Some((Reverse((far, rank)), fact)) = queue.pop() {
        if std::mem::replace(&mut is_reached[fact], true) {
            continue;
        }
        if let Some(place) = &history.facts[fact].place {
            let count = line_counts.entry((history.facts[fact].call, place)).or_insert(0);
            *count += 1;
            if *count > MOST_OF_A_LINE {
                continue;
            }
        }
        if !narrator.is_routine(fact) && !take(fact) {
            break;
        }
        for &(next, length) in links[fact].iter().filter(|link| far + link.1 <= distance::HORIZON) {
            queue.push((Reverse((far + length, rank)), next));
        }
    }
    chosen
}

/// Adds a fact, and those without which its sentence would make no sense.
fn with_context(narrator: &Narrator<'_>, chosen: &BTreeSet<FactId>, fact: FactId) -> BTreeSet<FactId> {
    let Narrator { history, contrast, repeats, .. } = narrator;
    let mut chosen = chosen.clone();
    let mut wanted = vec![fact];
    // A chain of calls may be of any length, and only its end is told.
    let most = chosen.len() + MOST_STEPS / 2;
    while let Some(id) = wanted.pop().filter(|_| chosen.len() < most) {
        let id = repeats.shown_as(id);
        if !chosen.insert(id) && id != fact {
            continue;
        }
        let fact = &history.facts[id];
        wanted.extend(fact.part_of.filter(|_| fact.kind == StepKind::Transfer));
        if fact.kind == StepKind::Fault {
            wanted.extend(fact.causes.iter().filter(|&&cause| history.facts[cause].kind == StepKind::Fault));
        }
        match (repeats.loops.get(&id), &fact.content) {
            (Some(repeat), _) => wanted.extend(&repeat.first_turn),
            (None, &Content::Call(call)) => {
                let Call { started, ended, .. } = history.calls[call];
                wanted.extend(started.filter(|_| contrast.overtaken.contains_key(&call)));
                wanted.extend(ended.filter(|_| fact.is_awaited));
            }
            (None, &Content::Start(call)) => {
                wanted.extend(contrast.overtaken.get(&call).and_then(|&first| history.calls[first].started));
                wanted.extend(history.calls[call].sent);
                continue;
            }
            (None, &Content::End(call)) => {
                wanted.extend(history.calls[call].sent);
                continue;
            }
            _ => {}
        }
        wanted.extend(fact.call.and_then(|call| history.calls[call].started));
        wanted.retain(|other| !chosen.contains(other));
    }
    chosen
}

fn links(narrator: &Narrator<'_>) -> Links {
    use distance::{CAUSE, LOOSE, SAME_CALL};
    let Narrator { history, repeats, .. } = narrator;
    let mut links = vec![Vec::new(); history.facts.len()];
    let mut link = |from: FactId, to: FactId, length: u32| {
        let [from, to] = [from, to].map(|fact| repeats.shown_as(fact));
        if from != to {
            links[from].push((to, length));
        }
    };
    let mut last_notes = BTreeMap::new();
    let mut last_calls = BTreeMap::new();
    for (id, fact) in history.facts.iter().enumerate() {
        for &cause in &fact.causes {
            let is_direct =
                matches!(history.facts[cause].kind, StepKind::Fault | StepKind::Hold) || fact.part_of == Some(cause);
            link(id, cause, CAUSE);
            link(cause, id, if is_direct { CAUSE } else { LOOSE });
        }
        if let Some(previous) = fact.previous {
            if history.facts[previous].call != fact.call {
                link(id, previous, LOOSE);
            } else if fact.kind == StepKind::Failure {
                link(id, previous, CAUSE);
            } else {
                link(id, previous, SAME_CALL);
                link(previous, id, LOOSE);
            }
        }
        if let Some(sent) = fact.call.and_then(|call| history.calls[call].sent) {
            link(id, sent, CAUSE);
            if fact.kind == StepKind::Note || matches!(fact.content, Content::End(_)) {
                link(sent, id, CAUSE);
            }
        }
        if let Some(&call) = last_calls.get(&fact.call) {
            link(id, call, if fact.kind == StepKind::Fault { CAUSE } else { SAME_CALL });
        }
        if let Content::Call(_) = fact.content {
            last_calls.insert(fact.call, id);
        }
        if let Some(&note) = last_notes.get(&fact.actor) {
            link(id, note, CAUSE);
        }
        if fact.kind == StepKind::Note {
            last_notes.insert(fact.actor, id);
        }
    }
    for (earlier, later) in same_subjects(history) {
        link(earlier, later, SAME_CALL);
        link(later, earlier, SAME_CALL);
    }
    links
}

/// Each call with the last one before it that has its subject.
fn same_subjects(history: &History) -> Vec<(FactId, FactId)> {
    let mut last = BTreeMap::new();
    let mut pairs = Vec::new();
    for call in &history.calls {
        if let (Some(subject), Some(sent)) = (&call.arguments.subject, call.sent) {
            pairs.extend(last.insert(subject, sent).map(|earlier| (earlier, sent)));
        }
    }
    pairs
}
