//! A run as a few sentences in the workload's own names: its deviations, its failure, and what connects them.

mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdt_core::Error;
use rdt_core::coordinator::Ending;
use rdt_core::id::{ActorId, ObjectId, TransferId};
use serde::Serialize;

/// With the failure as the last.
const MOST_STEPS: usize = 15;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    pub virtual_s: f64,
    pub text: String,
}

/// How much a line is worth by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Detail = 0,
    Routine = 10,
    Action = 30,
    Trouble = 55,
    Deviation = 1000,
}

/// A thing in words, and the objects that it concerns.
#[derive(Debug)]
pub(crate) struct Subject {
    text: String,
    objects: Vec<ObjectId>,
    /// As a finding would name it.
    operation: Option<String>,
}

#[derive(Debug)]
struct Line {
    time: u64,
    subject: Subject,
    weight: Weight,
    /// How long the deviation lasts.
    length: u64,
    error: Option<Error>,
}

#[derive(Debug, Default)]
pub(crate) struct Story {
    /// The guest whose turn it was last.
    pub acting: Option<ActorId>,
    lines: Vec<Line>,
    actors: BTreeMap<ActorId, String>,
    /// The call or put that makes each object.
    objects: BTreeMap<ObjectId, String>,
    /// How many have had each of those names.
    name_counts: BTreeMap<String, u64>,
    running: BTreeMap<ActorId, ObjectId>,
    transfers: BTreeMap<TransferId, (ActorId, ObjectId)>,
    /// The receiver of each manual transfer.
    borrowers: BTreeMap<TransferId, ActorId>,
    /// The run has begun to stop. What follows from that is no part of the story.
    over: bool,
}

impl Story {
    fn add(&mut self, time: u64, weight: Weight, subject: Subject) -> &mut Line {
        self.lines.push_mut(Line { time, subject, weight, length: 0, error: None })
    }

    pub fn fault(&mut self, time: u64, text: String) {
        self.add(time, Weight::Deviation, Subject { text, objects: Vec::new(), operation: None });
    }

    pub fn delay(&mut self, time: u64, subject: Subject, length: u64) {
        self.deviate(time, subject, "is held up for", length);
    }

    /// Tells of a transfer that a fault has failed.
    pub fn fail(&mut self, time: u64, mut subject: Subject, how: &str) {
        subject.text += &format!(" {how}");
        self.add(time, Weight::Deviation, subject);
    }

    pub fn deviate(&mut self, time: u64, mut subject: Subject, how: &str, length: u64) {
        subject.text += &format!(" {how} {:.1?}", Duration::from_nanos(length));
        self.add(time, Weight::Deviation, subject).length = length;
    }

    /// The lines that matter most, in their order.
    pub fn tell(mut self, now: u64, ending: &Ending) -> Vec<Step> {
        let failure = if let Ending::Failed(error) | Ending::Hung(error) = ending { Some(error) } else { None };
        let first_to_fail = self.lines.iter().position(|line| line.error.as_ref().zip(failure).is_some_and(caused));
        // Once the failure has happened, the rest only carries it to the driver.
        self.lines.truncate(first_to_fail.map_or(usize::MAX, |place| place + 1));
        let time = self.lines.last().map_or(now, |line| line.time);
        let cause = first_to_fail.and_then(|_| self.lines.pop());

        let deviations =
            Vec::from_iter(self.lines.iter().filter(|line| line.weight == Weight::Deviation).take(MOST_STEPS));
        let latest = self.lines.iter().rev().filter(|line| !line.subject.objects.is_empty()).take(2);
        let mut focus = BTreeSet::from_iter(
            latest.chain(&cause).chain(deviations.iter().copied()).flat_map(|line| &line.subject.objects),
        );
        // A call's line names its own object first, and then its arguments.
        let calls = self.lines.iter().map(|line| &line.subject.objects);
        focus.extend(Vec::from_iter(
            calls.filter(|objects| objects.first().is_some_and(|it| focus.contains(it))).flatten(),
        ));

        // The last time that each operation of a finding was queued.
        let blamed = |line: &Line| {
            line.subject.operation.as_ref().zip(failure).is_some_and(|(it, error)| error.message().contains(it))
        };
        let blamed_places = self.lines.iter().enumerate().filter(|(_, line)| blamed(line));
        let blamed_places = BTreeMap::from_iter(blamed_places.map(|(place, line)| (&line.subject.operation, place)));
        // Where each deviation begins and ends. What it changes lies near those, and between them.
        let place_of = |time: u64| self.lines.partition_point(|line| line.time < time);
        let spans =
            Vec::from_iter(deviations.iter().map(|it| [it.time, it.time.saturating_add(it.length)].map(place_of)));

        // What the failure speaks of: its actors, and the operations that are rare enough to matter.
        let said = failure.map_or("", first_line);
        let words = BTreeSet::from_iter(said.split(|letter: char| !letter.is_alphanumeric() && letter != '-'));
        let mut keywords = Vec::from_iter(self.actors.values().map(String::as_str).filter(|name| words.contains(name)));
        keywords.extend(["cancel", "kill", "lost", "free"].into_iter().filter(|stem| said.contains(stem)));
        keywords.retain(|keyword| keyword.len() > 1);

        let score = |(place, line): (usize, &Line)| {
            let concerned = line.subject.objects.iter().any(|object| focus.contains(object));
            let is_blamed = blamed_places.get(&line.subject.operation) == Some(&place);
            let overtakes = spans.iter().any(|&[start, end]| (start..end).contains(&place));
            let near = spans.iter().flatten().map(|edge| 30usize.saturating_sub(edge.abs_diff(place))).max();
            let recent = 30usize.saturating_sub((self.lines.len() - place) / 2);
            let bonus = 100 * usize::from(is_blamed)
                + 40 * usize::from(concerned)
                + 15 * usize::from(overtakes)
                + 15 * keywords.iter().filter(|keyword| line.subject.text.contains(**keyword)).count().min(2);
            (line.weight as usize + bonus + recent.max(near.unwrap_or(0)), place)
        };
        let mut ranked = Vec::from_iter(self.lines.iter().enumerate().map(score));
        ranked.sort_unstable();
        let chosen = BTreeSet::from_iter(ranked.iter().rev().take(MOST_STEPS - 1).map(|&(_, place)| place));

        let step = |time: u64, text: String| Step { virtual_s: time as f64 / 1e9, text };
        let last = match (cause, failure) {
            (Some(cause), _) => cause.subject.text,
            (None, Some(error)) => first_line(error).into(),
            (None, None) => "the run ends".into(),
        };
        let lines = chosen.into_iter().map(|place| &self.lines[place]);
        lines.map(|line| step(line.time, line.subject.text.clone())).chain([step(time, last)]).collect()
    }
}

/// Whether a failure is this error, or quotes it with its origin.
fn caused((error, failure): (&Error, &Error)) -> bool {
    (error.kind(), error.message()) == (failure.kind(), failure.message())
        || error.origin().is_some() && failure.message().contains(&error.to_string())
}

/// Without a backtrace.
fn first_line(error: &Error) -> &str {
    error.message().lines().next().unwrap_or_default()
}
