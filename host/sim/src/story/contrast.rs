//! What the deviations have changed: how the calls of a run differ from those of the undisturbed one.
//!
//! Two calls are *counterparts* if they have the same callee, method and subject, and as many such calls before them.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Call, CallEnd, CallId, FactId, History};
use super::text::readable_time;

/// A call that is made on the undisturbed schedule, and not in this run.
#[derive(Debug)]
pub(super) struct Missing {
    /// With its callee and arguments.
    pub call: String,
    pub time: String,
}

#[derive(Debug, Default)]
pub(super) struct Contrast {
    /// For each method, its first call with another result, and the result on the undisturbed schedule.
    pub results: BTreeMap<CallId, String>,
    /// For each actor, the first call that another has overtaken, and that other.
    pub overtaken: BTreeMap<CallId, CallId>,
    /// For each call that has not returned, the first of its own calls that it has not made.
    pub missing: BTreeMap<CallId, Missing>,
}

type Key<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

fn key<'a>(history: &'a History, call: &'a Call) -> Key<'a> {
    (history.name(call.callee), call.method.as_deref(), call.arguments.subject.as_deref())
}

/// The calls that each call has made, in their order.
fn children(history: &History) -> Vec<Vec<CallId>> {
    let mut children = vec![Vec::new(); history.calls.len()];
    for (id, call) in history.calls.iter().enumerate().filter(|(_, call)| call.method.is_some()) {
        if let Some(parent) = call.sent.and_then(|sent| history.facts[sent].call) {
            children[parent].push(id);
        }
    }
    children
}

impl Contrast {
    pub fn between(history: &History, undisturbed: &History) -> Self {
        let mut unmatched = BTreeMap::<Key<'_>, Vec<CallId>>::new();
        for (id, call) in undisturbed.calls.iter().enumerate().rev().filter(|(_, call)| call.method.is_some()) {
            unmatched.entry(key(undisturbed, call)).or_default().push(id);
        }
        let mut pairs = Vec::new();
        for (id, call) in history.calls.iter().enumerate() {
            if let Some(counterpart) = unmatched.get_mut(&key(history, call)).and_then(Vec::pop) {
                pairs.push((id, counterpart));
            }
        }
        Self {
            results: other_results(history, undisturbed, &pairs),
            overtaken: overtaken(history, undisturbed, &pairs),
            missing: if history.is_cut { BTreeMap::new() } else { missing(history, undisturbed, &pairs) },
        }
    }
}

fn other_results(history: &History, undisturbed: &History, pairs: &[(CallId, CallId)]) -> BTreeMap<CallId, String> {
    let mut methods = BTreeSet::new();
    let mut results = BTreeMap::new();
    for &(id, counterpart) in pairs {
        let call = &history.calls[id];
        if let (CallEnd::Returned(ours), CallEnd::Returned(theirs)) = (&call.end, &undisturbed.calls[counterpart].end)
            && (ours.is_plain || theirs.is_plain)
            && ours.text != theirs.text
            && methods.insert((call.callee, &call.method))
        {
            results.insert(id, theirs.text.clone());
        }
    }
    results
}

fn overtaken(history: &History, undisturbed: &History, pairs: &[(CallId, CallId)]) -> BTreeMap<CallId, CallId> {
    let both = |&(id, counterpart): &(CallId, CallId)| {
        Some((history.calls[id].started?, undisturbed.calls[counterpart].started?, id))
    };
    let mut starts = Vec::from_iter(pairs.iter().filter_map(both));
    starts.sort_unstable();
    // For each actor, the call so far that starts last on the undisturbed schedule.
    let mut latest = BTreeMap::<_, (FactId, CallId)>::new();
    let mut actors = BTreeSet::new();
    let mut overtaken = BTreeMap::new();
    for (_, their_start, id) in starts {
        let callee = history.calls[id].callee;
        match latest.get(&callee) {
            Some(&(later, overtaker)) if later > their_start => {
                if actors.insert(callee) {
                    overtaken.insert(id, overtaker);
                }
            }
            _ => _ = latest.insert(callee, (their_start, id)),
        }
    }
    overtaken
}

fn missing(history: &History, undisturbed: &History, pairs: &[(CallId, CallId)]) -> BTreeMap<CallId, Missing> {
    let ours = children(history);
    let theirs = children(undisturbed);
    let mut missing = BTreeMap::new();
    for &(id, counterpart) in pairs {
        let call = &history.calls[id];
        let has_returned = call.ended.is_some() && matches!(call.end, CallEnd::Unknown | CallEnd::Returned(_));
        if call.started.is_none() || has_returned {
            continue;
        }
        // One that waits for a call of its own is not the cause of its delay.
        if ours[id].last().is_some_and(|&child| history.calls[child].is_waited_for) {
            continue;
        }
        let made = BTreeSet::from_iter(ours[id].iter().map(|&child| key(history, &history.calls[child])));
        let mut expected = theirs[counterpart].iter().map(|&child| &undisturbed.calls[child]);
        if let Some(child) = expected.find(|child| !made.contains(&key(undisturbed, child)))
            && let Some(sent) = child.sent
        {
            let call = format!("{}.{}", undisturbed.name(child.callee), child.with_arguments());
            missing.insert(id, Missing { call, time: readable_time(undisturbed.facts[sent].time) });
        }
    }
    missing
}
