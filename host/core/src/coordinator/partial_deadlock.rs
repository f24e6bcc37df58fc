//! A deadlock of only some actors: suspecting it, making sure of it, and deciding what becomes of the run.
//!
//! Workers report the waits that last. Those reports are from different times, so a cycle among them is only a
//! suspicion, upon which all workers are *surveyed*. An actor whose answer equals its earlier report is *steady*: it
//! stood so when the survey began. A cycle of steady actors is real, and only a cancel, a kill, an abort or a fault can
//! end it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::deadlock::Snapshot;
use super::wait_graph::{Facts, Lasting, Node, Stuck, WaitGraph};
use super::{Action, Coordinator, Ending};
use crate::Finding;
use crate::id::{ActorId, GroupId, ObjectId, WorkerId};
use crate::limits::Limit;
use crate::message::{Arguments, Call, ToWorker};
use crate::report::Notice;
use crate::waits::{Guest, Handles, OpenCall, Surveyed, Waits};

const DRIVER: Node = Node::Guest(ActorId::DRIVER);
/// More would only bury the first.
const MOST_SHOWN: usize = 100;

#[derive(Debug, Default)]
pub(super) struct PartialDeadlocks {
    waits: BTreeMap<ActorId, Waits>,
    /// The actors whose latest reports have not been followed yet.
    news: BTreeSet<ActorId>,
    survey: Option<Survey>,
    /// Those that a survey has found stuck, and that have reported nothing else since.
    known: BTreeSet<ActorId>,
    shown: BTreeSet<String>,
    /// The guests that the last survey found stuck, until the simulator's checker has taken them.
    verdict: Option<Vec<ActorId>>,
    /// The one for which the run was stopped.
    pub fatal: Option<Finding>,
    /// The members of each group as the run began to stop, and what the workers have said since.
    last_groups: BTreeMap<GroupId, Vec<(ActorId, bool)>>,
    last_waits: Vec<Surveyed>,
}

#[derive(Debug, Default)]
pub(super) struct Survey {
    awaited: BTreeSet<WorkerId>,
    unsteady: BTreeSet<ActorId>,
    /// With those passed in calls since the survey began, whose callees may have answered before they got them.
    pub handles: BTreeMap<ActorId, Handles>,
    pub timer_users: BTreeSet<ActorId>,
    snapshot: Snapshot,
}

/// What is known while the run goes on.
pub(super) struct Present<'a> {
    pub coordinator: &'a Coordinator,
    unsteady: &'a BTreeSet<ActorId>,
}

impl Facts for Present<'_> {
    fn waits(&self, actor: ActorId) -> Option<&Waits> {
        let waits = self.coordinator.partial.waits.get(&actor)?;
        self.coordinator.actors.instances[&actor].death.is_none().then_some(waits)
    }

    fn is_steady(&self, actor: ActorId) -> bool {
        !self.unsteady.contains(&actor)
    }

    fn call(&self, object: ObjectId) -> Option<OpenCall> {
        self.coordinator.directory.awaited_call(object)
    }

    fn members(&self, group: GroupId) -> Option<Vec<ActorId>> {
        self.coordinator.groups.members(group)
    }
}

/// What is known at the end. Each worker has spoken before the end could change anything, so all actors are steady.
struct Last {
    waits: BTreeMap<ActorId, Waits>,
    calls: BTreeMap<ObjectId, OpenCall>,
    groups: BTreeMap<GroupId, Vec<(ActorId, bool)>>,
}

impl Facts for Last {
    fn waits(&self, actor: ActorId) -> Option<&Waits> {
        self.waits.get(&actor)
    }

    fn is_steady(&self, _: ActorId) -> bool {
        true
    }

    fn call(&self, object: ObjectId) -> Option<OpenCall> {
        self.calls.get(&object).copied()
    }

    fn members(&self, group: GroupId) -> Option<Vec<ActorId>> {
        Some(self.groups.get(&group)?.iter().map(|member| member.0).collect())
    }
}

/// The first true cycle behind the driver's wait. `held_up` also has the waits that are only taken to last.
fn awaited_cycle(stuck: &Stuck, held_up: &Stuck) -> Option<Vec<ActorId>> {
    let entry = held_up.behind(DRIVER).into_iter().find(|&node| stuck.contains(node));
    stuck.cycles(entry).pop()
}

impl PartialDeadlocks {
    fn set_waits(&mut self, actor: ActorId, waits: Option<Waits>) {
        if self.waits.get(&actor) == waits.as_ref() {
            return;
        }
        self.known.remove(&actor);
        if let Some(survey) = &mut self.survey {
            survey.unsteady.insert(actor);
        }
        match waits {
            Some(waits) => self.waits.insert(actor, waits),
            None => self.waits.remove(&actor),
        };
    }

    #[inline]
    pub fn note_call(&mut self, call: &Call) {
        let Some(survey) = &mut self.survey else { return };
        let handles = survey.handles.entry(call.target.id).or_default();
        handles.objects.extend(call.named());
        if let Arguments::Inline(inline) = &call.arguments {
            handles.actors.extend(inline.actors.iter().map(|address| address.id));
        }
    }

    /// It may have been the last that could break a deadlock.
    pub fn note_death(&mut self, actor: ActorId) {
        self.set_waits(actor, None);
        if !self.known.is_empty() {
            self.news.insert(actor);
        }
    }

    pub fn note_loss(&mut self, worker: WorkerId) {
        if let Some(survey) = &mut self.survey {
            survey.awaited.remove(&worker);
        }
    }

    pub fn note_waits(&mut self, news: Vec<(ActorId, Option<Waits>)>) {
        for (actor, waits) in news {
            if waits.is_some() {
                self.news.insert(actor);
            }
            self.set_waits(actor, waits);
        }
    }

    pub fn note_answer(&mut self, from: WorkerId, answer: Vec<Surveyed>) {
        for Surveyed { waits, state, mut handles, uses_timers, .. } in answer {
            let actor = state.actor;
            self.set_waits(actor, Some(waits));
            let survey = self.survey.as_mut().expect("a survey lasts until all have answered");
            let all = survey.handles.entry(actor).or_default();
            all.actors.append(&mut handles.actors);
            all.objects.append(&mut handles.objects);
            survey.timer_users.extend(uses_timers.then_some(actor));
            survey.snapshot.add(state);
        }
        self.note_loss(from);
    }

    pub fn note_stop(&mut self, groups: BTreeMap<GroupId, Vec<(ActorId, bool)>>) {
        self.last_groups = groups;
    }

    pub fn note_last_waits(&mut self, mut waits: Vec<Surveyed>) {
        self.last_waits.append(&mut waits);
    }
}

impl Coordinator {
    /// The guests that a survey has just found stuck, which may be none.
    pub fn take_survey_verdict(&mut self) -> Option<Vec<ActorId>> {
        self.partial.verdict.take()
    }

    #[inline]
    pub(super) fn look_for_partial_deadlock(&mut self) {
        if self.partial.survey.is_none() && self.partial.news.is_empty() || !self.is_running() {
            return;
        }
        if let Some(survey) = self.partial.survey.take_if(|survey| survey.awaited.is_empty()) {
            self.end_survey(survey);
        }
        if self.partial.survey.is_none() && self.is_running() && !self.workers.are_changing() {
            let news = core::mem::take(&mut self.partial.news);
            if !news.is_empty() && self.needs_survey(news) {
                self.out.broadcast(None, || ToWorker::Survey);
                self.partial.survey = Some(Survey { awaited: self.out.workers().collect(), ..Survey::default() });
            }
        }
    }

    /// Whether these actors' reports suggest a new deadlock, or the driver seems to wait for a known one.
    fn needs_survey(&self, news: BTreeSet<ActorId>) -> bool {
        let facts = &Present { coordinator: self, unsteady: &BTreeSet::new() };
        let known = &self.partial.known;
        let suspects = WaitGraph { facts, lasting: Lasting::Untimed }.solve(news);
        if suspects.nodes().any(|node| !known.contains(&node.actor())) {
            return true;
        }
        if known.is_empty() {
            return false;
        }
        let held_up = WaitGraph { facts, lasting: Lasting::AlsoPolled }.solve([ActorId::DRIVER]);
        held_up.behind(DRIVER).iter().any(|node| known.contains(&node.actor()))
    }

    fn end_survey(&mut self, mut survey: Survey) {
        let everyone = Vec::from_iter(self.partial.waits.keys().copied());
        if self.workers.are_changing() {
            // The fault may end the deadlock.
            self.partial.verdict = Some(Vec::new());
            return self.partial.news.extend(everyone);
        }
        survey.snapshot.makers = self.directory.unmade().collect();
        survey.snapshot.rosters = self.groups.rosters();
        let facts = &Present { coordinator: self, unsteady: &survey.unsteady };
        let stuck = WaitGraph { facts, lasting: Lasting::Untimed }.solve(everyone.iter().copied());
        let fatal = self.fatal_cycle(facts, &survey, &everyone);
        let guests = stuck.nodes().filter(|node| matches!(node, Node::Guest(_)));
        let guests = Vec::from_iter(guests.map(Node::actor));

        if let Some(cycle) = fatal {
            self.partial.verdict = Some(guests);
            self.partial.fatal = Some(self.fatal_finding(&survey.snapshot, &cycle));
            return self.stop(Ending::Deadlock);
        }
        // Those that were not steady may be so by now, and will not report again.
        let latest = &Present { coordinator: self, unsteady: &BTreeSet::new() };
        let suspects = WaitGraph { facts: latest, lasting: Lasting::Untimed }.solve(everyone.iter().copied());
        let is_about_to_fail = self.fatal_cycle(latest, &survey, &everyone).is_some();
        self.partial.verdict = Some(guests);
        self.partial.known = stuck.nodes().map(Node::actor).collect();
        let unconfirmed = suspects.nodes().map(Node::actor).filter(|actor| !self.partial.known.contains(actor));
        self.partial.news.extend(unconfirmed);
        if is_about_to_fail {
            self.partial.news.insert(ActorId::DRIVER);
        } else {
            self.show_cycles(&survey.snapshot, &stuck);
        }
    }

    /// The cycle that the driver waits for, unless somebody may yet break it.
    fn fatal_cycle(&self, facts: &Present<'_>, survey: &Survey, everyone: &[ActorId]) -> Option<Vec<ActorId>> {
        let held_up = WaitGraph { facts, lasting: Lasting::AlsoPolled }.solve(everyone.iter().copied());
        if !held_up.contains(DRIVER) {
            return None;
        }
        let stuck = WaitGraph { facts, lasting: Lasting::Untimed }.solve(everyone.iter().copied());
        awaited_cycle(&stuck, &held_up).filter(|_| !facts.can_break(survey, &held_up, &held_up.behind(DRIVER)))
    }

    fn fatal_finding(&self, snapshot: &Snapshot, cycle: &[ActorId]) -> Finding {
        let guests = || self.partial.waits.values().map(|waits| &waits.guest);
        let is_everyone = guests().all(|guest| matches!(guest, Guest::Idle | Guest::Waiting(..)));
        let mut finding = self.cycle_findings(snapshot, &[cycle.into()], is_everyone).remove(0);
        if let Guest::Polling(..) = self.partial.waits[&ActorId::DRIVER].guest {
            finding.message += &format!(", and the driver only polls for it (--limit {})", Limit::Polls.name());
        }
        finding
    }

    fn show_cycles(&mut self, snapshot: &Snapshot, stuck: &Stuck) {
        for finding in self.cycle_findings(snapshot, &stuck.cycles(stuck.nodes()), false) {
            if self.partial.shown.len() < MOST_SHOWN && self.partial.shown.insert(finding.message.clone()) {
                self.out.actions.push_back(Action::Show(Notice::Deadlock(finding)));
            }
        }
    }

    /// Makes a warning of each deadlock that stood when the run began to stop. If time ran out while the driver waited
    /// for one, that is a finding.
    pub(super) fn report_last_deadlocks(&mut self, is_out_of_time: bool) {
        let groups = core::mem::take(&mut self.partial.last_groups);
        let mut snapshot = Snapshot::default();
        let mut last = Last { waits: BTreeMap::new(), calls: BTreeMap::new(), groups };
        for Surveyed { waits, state, calls, .. } in core::mem::take(&mut self.partial.last_waits) {
            last.waits.insert(state.actor, waits);
            last.calls.extend(calls);
            snapshot.add(state);
        }
        let stuck = WaitGraph { facts: &last, lasting: Lasting::Untimed }.solve(last.waits.keys().copied());
        let held_up = WaitGraph { facts: &last, lasting: Lasting::All }.solve([ActorId::DRIVER]);
        let awaited = awaited_cycle(&stuck, &held_up).filter(|_| is_out_of_time);
        let mut others = stuck.cycles(stuck.nodes());
        others.retain(|cycle| awaited.as_ref().is_none_or(|awaited| !awaited.contains(&cycle[0])));
        snapshot.rosters = last.groups;
        for finding in self.cycle_findings(&snapshot, awaited.as_slice(), false) {
            self.tally.find(finding);
        }
        others.truncate(MOST_SHOWN);
        self.tally.warnings.extend(self.cycle_findings(&snapshot, &others, false));
    }
}
