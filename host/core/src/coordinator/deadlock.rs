//! Deciding that a whole run is deadlocked, and turning the states of all its actors into sentences and a cycle.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use serde::Serialize;

use super::{Coordinator, Ending};
use crate::Finding;
use crate::Kind;
use crate::actor_state::{ActorState, Awaited};
use crate::id::{ActorId, GroupId, ObjectId, WorkerId};
use crate::plan::name_ranks;

/// A wait for thousands of ops is shown by its first few.
const MOST_LISTED: usize = 4;

/// What an actor was doing when the run was cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Waiting {
    pub actor: String,
    pub call: Option<String>,
    /// A whole sentence.
    pub message: String,
    /// It had no call, running or queued.
    pub idle: bool,
}

/// What is known after a survey, or when a run is cut short, before its actors are ended.
#[derive(Debug, Default)]
pub(super) struct Snapshot {
    /// Those that lived. An actor whose worker does not answer has no state.
    actors: BTreeMap<ActorId, Option<ActorState>>,
    /// The worker that had yet to make each awaited object.
    pub makers: BTreeMap<ObjectId, WorkerId>,
    /// The members of each group by rank, each with whether it had yet to commit.
    pub rosters: BTreeMap<GroupId, Vec<(ActorId, bool)>>,
}

impl Snapshot {
    pub fn add(&mut self, state: ActorState) {
        self.actors.insert(state.actor, Some(state));
    }
}

/// Who has come to a collective.
struct Attendance {
    absent: Vec<ActorId>,
    /// In words.
    ranks: String,
}

struct Explainer<'a> {
    coordinator: &'a Coordinator,
    snapshot: &'a Snapshot,
    calls: BTreeMap<ObjectId, (ActorId, &'a str)>,
    holders: BTreeMap<ObjectId, Vec<ActorId>>,
    /// By group and launch.
    collectives: BTreeMap<(GroupId, u64), Attendance>,
}

impl Coordinator {
    /// Ends the run if every process is idle, unless callers only wait for room and can be given it.
    pub(super) fn look_for_deadlock(&mut self) {
        // The answer to a caller that has died since wakes nobody.
        while self.is_running() && self.out.all_idle() && !self.workers.are_changing() {
            match self.backlog.end_standstill() {
                waiters if waiters.is_empty() => self.stop(Ending::Deadlock),
                waiters => self.give_room(waiters),
            }
        }
    }

    pub(super) fn begin_snapshot(&mut self) {
        let living = self.actors.instances.iter().filter(|(_, instance)| instance.death.is_none());
        let actors = living.map(|(&actor, _)| (actor, None)).collect();
        self.snapshot =
            Some(Snapshot { actors, makers: self.directory.unmade().collect(), rosters: self.groups.rosters() });
    }

    pub(super) fn add_actor_states(&mut self, states: Vec<ActorState>) {
        let snapshot = self.snapshot.as_mut().expect("states come only when asked for");
        for state in states {
            snapshot.add(state);
        }
    }

    /// A sentence for each actor, and the finding that a deadlock makes of them.
    pub(super) fn explain(&self, snapshot: &Snapshot) -> (Vec<Waiting>, Finding) {
        let explainer = self.explainer(snapshot);
        (snapshot.actors.keys().map(|&actor| explainer.waiting(actor)).collect(), explainer.deadlock())
    }

    /// With `is_everyone`, no actor outside the cycles runs either.
    pub(super) fn cycle_findings(
        &self,
        snapshot: &Snapshot,
        cycles: &[Vec<ActorId>],
        is_everyone: bool,
    ) -> Vec<Finding> {
        if cycles.is_empty() {
            return Vec::new();
        }
        let explainer = self.explainer(snapshot);
        cycles.iter().map(|cycle| explainer.cycle_finding(cycle, is_everyone)).collect()
    }

    fn explainer<'a>(&'a self, snapshot: &'a Snapshot) -> Explainer<'a> {
        let (calls, holders, collectives) = Default::default();
        let mut explainer = Explainer { coordinator: self, snapshot, calls, holders, collectives };
        for state in snapshot.actors.values().flatten() {
            for (object, call) in &state.owes {
                explainer.calls.insert(*object, (state.actor, call));
            }
            for &object in &state.holds {
                explainer.holders.entry(object).or_default().push(state.actor);
            }
            for awaited in &state.awaits {
                if let &Awaited::Collective { group, number, .. } = awaited
                    && !explainer.collectives.contains_key(&(group, number))
                {
                    explainer.collectives.insert((group, number), explainer.attendance(group, number));
                }
            }
        }
        explainer
    }
}

fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut seen = BTreeSet::new();
    let mut items: Vec<_> = items.into_iter().filter(|item| seen.insert(item.clone())).collect();
    if items.len() > MOST_LISTED + 1 {
        items[MOST_LISTED] = format!("{} more", items.len() - MOST_LISTED);
        items.truncate(MOST_LISTED + 1);
    }
    match items.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => "nobody".into(),
    }
}

impl Explainer<'_> {
    fn name(&self, actor: ActorId) -> String {
        self.coordinator.actors.name(actor).to_string()
    }

    fn roster(&self, group: GroupId) -> &[(ActorId, bool)] {
        self.snapshot.rosters.get(&group).map_or(&[], Vec::as_slice)
    }

    fn attendance(&self, group: GroupId, number: u64) -> Attendance {
        let roster = self.roster(group);
        let has_come = |&rank: &u32| {
            let state = self.snapshot.actors.get(&roster[rank as usize].0).and_then(Option::as_ref);
            state.and_then(|state| state.launches.get(&group)).is_some_and(|&launches| launches > number)
        };
        let (present, absent): (Vec<_>, Vec<_>) = (0..roster.len() as u32).partition(has_come);
        let named = |ranks| name_ranks(ranks, |rank| self.coordinator.actors.name(roster[rank as usize].0));
        let ranks = match &absent[..] {
            [] => "all members have come to it".into(),
            _ => format!("{} came to it, and {} did not", named(&present), named(&absent)),
        };
        Attendance { absent: absent.iter().map(|&rank| roster[rank as usize].0).collect(), ranks }
    }

    /// The actors that could end a wait.
    fn causes(&self, waiter: ActorId, awaited: &Awaited) -> Vec<ActorId> {
        match awaited {
            Awaited::Object(object) => self.calls.get(object).map(|call| call.0).into_iter().collect(),
            Awaited::Freed(objects) => {
                objects.iter().filter_map(|it| self.holders.get(it)).flatten().copied().collect()
            }
            Awaited::Slots(holders) => holders.clone(),
            Awaited::Send(peer, _) | Awaited::Recv(peer, _) | Awaited::Launch(peer, _) => Vec::from([*peer]),
            Awaited::Commit(group, _) => self.roster(*group).iter().filter(|it| it.1).map(|it| it.0).collect(),
            Awaited::Collective { group, number, peer, .. } => match &self.collectives[&(*group, *number)].absent[..] {
                [] => Vec::from_iter(*peer),
                absent => absent.into(),
            },
            Awaited::Stream | Awaited::Gate | Awaited::Transfer(_) => Vec::from([waiter]),
            Awaited::Notification | Awaited::NextCall | Awaited::Signal(_) | Awaited::Memory | Awaited::Timer => {
                Vec::new()
            }
        }
    }

    fn phrase(&self, waiter: ActorId, awaited: &Awaited) -> String {
        let causes = || listed(self.causes(waiter, awaited).into_iter().map(|actor| self.name(actor)));
        match awaited {
            Awaited::Object(object) => match (self.calls.get(object), self.snapshot.makers.get(object)) {
                (Some(&(actor, call)), _) => format!("{}.{call}", self.name(actor)),
                (None, Some(&worker)) if worker != WorkerId::DRIVER => format!("an object on its way from {worker}"),
                (None, _) => "an answer from the coordinator".into(),
            },
            Awaited::Freed(_) if self.causes(waiter, awaited).is_empty() => "a tensor to be freed".into(),
            Awaited::Freed(_) => format!("a tensor to be freed, whose ref is held by {}", causes()),
            Awaited::Slots(_) => format!("a slot held by {}", causes()),
            Awaited::Transfer(maker) => format!("a transfer from {}", self.name(*maker)),
            Awaited::Send(_, place) => format!("its send ({place}) to {}", causes()),
            Awaited::Recv(_, place) => format!("its recv ({place}) from {}", causes()),
            Awaited::Launch(_, place) => format!("its launch ({place}) to meet that of {}", causes()),
            Awaited::Commit(_, place) => format!("its commit ({place}) to meet that of {}", causes()),
            Awaited::Collective { group, number, call, .. } => {
                format!("its {call}, number {number} on its group: {}", self.collectives[&(*group, *number)].ranks)
            }
            Awaited::Notification => "a notification".into(),
            Awaited::NextCall => "another call".into(),
            Awaited::Signal(words) => words.clone(),
            Awaited::Gate => "its own closed gate".into(),
            Awaited::Memory => "memory".into(),
            Awaited::Stream => "its stream".into(),
            Awaited::Timer => "a timer".into(),
        }
    }

    fn waiting(&self, actor: ActorId) -> Waiting {
        let name = self.name(actor);
        let Some(Some(state)) = self.snapshot.actors.get(&actor) else {
            let message = format!(
                "{name} is on {}, which does not answer",
                self.coordinator.actors.instances[&actor].address.worker
            );
            return Waiting { actor: name, call: None, message, idle: false };
        };
        let awaited = || listed(state.awaits.iter().map(|awaited| self.phrase(actor, awaited)));
        let queued = format!("{} call{} queued", state.queued, if state.queued == 1 { "" } else { "s" });
        let mut message = match (&state.running, state.awaits.is_empty()) {
            (Some(call), true) => format!("{name}.{call} is running"),
            (Some(call), false) => format!("{name}.{call} waits for {}", awaited()),
            (None, true) if state.queued == 0 => format!("{name} is idle"),
            (None, false) if state.queued == 0 => {
                format!("{name} is idle, and its streams wait for {}", awaited())
            }
            (None, true) => format!("{name} has {queued}"),
            (None, false) if matches!(state.awaits[0], Awaited::Slots(_)) => {
                format!("{name} waits to start, for {}", awaited())
            }
            (None, false) => format!("{name} has {queued}, waiting for {}", awaited()),
        };
        if state.running.is_some() && state.queued > 0 {
            message += &format!(", with {queued} behind it");
        }
        if state.gated {
            message += if message.ends_with("its stream") {
                ", behind a closed gate"
            } else {
                "; its stream has a closed gate"
            };
        }
        let idle = state.running.is_none() && state.queued == 0 && state.awaits.is_empty() && !state.gated;
        Waiting { actor: name, call: state.running.clone(), message, idle }
    }

    /// Follows the waits from the driver. Returns the first cycle, or else every actor on the way.
    fn cycle(&self) -> Result<Vec<ActorId>, Vec<ActorId>> {
        let edges = |actor: ActorId| -> Vec<ActorId> {
            let awaits = self.snapshot.actors.get(&actor).into_iter().flatten().flat_map(|state| &state.awaits);
            awaits.flat_map(|awaited| self.causes(actor, awaited)).rev().collect()
        };
        let mut path = Vec::from([(ActorId::DRIVER, edges(ActorId::DRIVER))]);
        let mut reached = Vec::from([ActorId::DRIVER]);
        // Each actor's place on the path, until it has been left.
        let mut places = BTreeMap::from([(ActorId::DRIVER, Some(0))]);
        while let Some((actor, rest)) = path.last_mut() {
            match rest.pop().map(|next| (next, places.get(&next))) {
                Some((_, Some(&Some(place)))) => return Ok(path[place..].iter().map(|step| step.0).collect()),
                Some((_, Some(None))) => {}
                Some((next, None)) => {
                    places.insert(next, Some(path.len()));
                    path.push((next, edges(next)));
                    reached.push(next);
                }
                None => {
                    places.insert(*actor, None);
                    path.pop();
                }
            }
        }
        Err(reached)
    }

    fn deadlock(&self) -> Finding {
        let chain = match self.cycle() {
            Ok(cycle) => return self.cycle_finding(&cycle, true),
            Err(chain) => chain,
        };
        // One member speaks for all that wait at the same line for the same collective.
        let mut told = BTreeSet::new();
        let mut waits = Vec::new();
        for actor in chain {
            let state = self.snapshot.actors.get(&actor).and_then(Option::as_ref);
            let is_repeat = match state.map(|state| &state.awaits[..]) {
                Some([Awaited::Collective { group, number, call, .. }]) => !told.insert((group, number, call)),
                _ => false,
            };
            if !is_repeat {
                waits.push(self.waiting(actor));
            }
        }
        finding("every actor waits or is idle, and nothing is under way", waits)
    }

    fn cycle_finding(&self, cycle: &[ActorId], is_everyone: bool) -> Finding {
        let names = Vec::from_iter(cycle.iter().map(|&actor| self.name(actor)));
        let who = if is_everyone { "every actor waits" } else { "some actors wait for each other" };
        let summary = match &names[..] {
            [only] if is_everyone => format!("{only} waits for itself, and nobody else can go on"),
            [only] => format!("{only} waits for itself"),
            _ => format!("{who}, in the cycle {} -> {}", names.join(" -> "), names[0]),
        };
        finding(&summary, cycle.iter().map(|&actor| self.waiting(actor)).collect())
    }
}

fn finding(summary: &str, waits: Vec<Waiting>) -> Finding {
    let (actors, operations) = waits.into_iter().map(|wait| (wait.actor, wait.message)).unzip();
    let message = format!("deadlock: {summary}");
    Finding { kind: Kind::Deadlock.name().into(), message, actors, operations, bytes: None }
}
