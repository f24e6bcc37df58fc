//! Describing what this worker's actors wait for, so that the coordinator can find a deadlock of only some actors.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::id::{ActorId, CallId, LaunchId, ObjectId, OpId};
use crate::limits::Limit;
use crate::message::{Arguments, Call, ToCoordinator};
use crate::plan::CollectiveKind;
use crate::waits::{
    GroupProgress, Guest, Handles, HeldCalls, LaunchStage, LaunchWait, Need, Needs, OpenCall, Surveyed, Waits,
};
use crate::worker::Worker;
use crate::worker::state::launches::{Launch, Origin};
use crate::worker::state::ops::{About, WaitEnd};
use crate::worker::value::{Item, Value};

impl Worker {
    /// Reports the waits that have lasted since the last look. Call it some milliseconds after anything has happened,
    /// and keep calling it at that interval while it returns true.
    pub fn look_at_waits(&mut self) -> bool {
        if self.idleness.is_stopping() {
            return false;
        }
        if self.wait_reports.skip() {
            return true;
        }
        let (found, items) = self.describe_waits(self.wait_reports.covers_all());
        let news = self.wait_reports.update(found, items);
        if !news.is_empty() {
            self.cx.send(ToCoordinator::Waits(news));
        }
        self.wait_reports.has_unreported()
    }

    pub(in crate::worker) fn answer_survey(&mut self) {
        let (found, _) = self.describe_waits(true);
        self.wait_reports.note_survey(&found);
        self.cx.send(ToCoordinator::Surveyed(self.survey(found)));
    }

    /// As the run ends. Most workers then have nothing to say.
    pub(super) fn report_last_waits(&mut self) {
        let (found, _) = self.describe_waits(true);
        let matters = |waits: &Waits| {
            let has_failed = waits.groups.values().any(|group| group.last_failed_launch.is_some());
            waits.may_be_stuck() || has_failed || matches!(waits.guest, Guest::Timed(_))
        };
        if found.values().any(matters) {
            self.cx.send(ToCoordinator::LastWaits(self.survey(found)));
        }
    }

    /// A guest has looked at an op that has not ended. It may stop polling for something else once that has.
    pub(super) fn note_look(&mut self, actor: ActorId, op: OpId) {
        self.cx.has_polled = true;
        if let Some(polls) = self.ops.polls_mut(actor)
            && !polls.last_ops.contains(&op)
        {
            polls.reset();
        }
    }

    /// The guest may have a deadline of its own, so its timeouts so far are no sign that it polls for ever.
    #[inline]
    pub fn note_clock_read(&mut self, actor: ActorId) {
        if let Some(polls) = self.ops.polls_mut(actor) {
            polls.reset();
        }
    }

    /// Counts a wait that a timer has ended as a poll. One that anything else has ended is progress.
    pub(super) fn count_poll(&mut self, actor: ActorId, wait: &WaitEnd) {
        let deadline = if wait.missing > 0 {
            wait.timeout.map(|(deadline, _)| deadline)
        } else {
            wait.ops.iter().find_map(|&op| match self.ops[op].about {
                About::Timer(deadline) if self.op_done(op) => Some(deadline),
                _ => None,
            })
        };
        let timeout = deadline.map(|deadline| (deadline, self.needs_beside_timers(&wait.ops, wait.missing)));
        let Some(polls) = self.ops.polls_mut(actor) else { return };
        match timeout {
            Some((_, needs)) if needs.of.is_empty() => {}
            Some((deadline, needs)) => {
                polls.last_ops.clone_from(&wait.ops);
                polls.add_timeout(wait.number, needs, deadline, self.config.limits[Limit::Polls]);
            }
            None => polls.reset(),
        }
    }

    /// Of all actors, or only of those that may be stuck. Also gives about how many items that took.
    fn describe_waits(&self, all: bool) -> (BTreeMap<ActorId, Waits>, usize) {
        let mut found = BTreeMap::from_iter(self.actors.ids().map(|actor| (actor, self.describe_calls(actor))));
        for (id, launch) in self.launches.iter().filter(|(_, launch)| launch.failure().is_none()) {
            if let Some(waits) = found.get_mut(&id.actor) {
                waits.launches.insert((id.group, id.number), self.describe_launch(id, launch));
            }
        }
        self.describe_streams(&mut found);
        for (maker, object) in self.streams.unpublished() {
            if let Some(waits) = found.get_mut(&maker) {
                waits.unpublished.insert(object);
            }
        }
        let mut items = self.streams.work_count();
        found.retain(|&actor, waits| {
            let is_kept = all || waits.may_be_stuck();
            if is_kept {
                waits.channels = self.manual.channel_counts(actor);
                self.describe_groups(actor, waits);
            }
            items += 1 + waits.size();
            is_kept
        });
        (found, items)
    }

    fn describe_calls(&self, actor: ActorId) -> Waits {
        let mut held_calls = BTreeMap::new();
        for call in self.calls.first_held(actor) {
            let Some(first) = call.result else { continue };
            let objects = Vec::from_iter(call.needs().filter(|&object| self.store.lacks_outcome(object)));
            held_calls.insert(call.line(), HeldCalls { first, objects });
        }
        Waits {
            guest: self.describe_guest(actor),
            making: self.calls.running(actor).and_then(|running| running.call.result),
            is_constructed: self.calls.constructed(actor).is_some(),
            held_calls,
            ..Waits::default()
        }
    }

    fn describe_guest(&self, actor: ActorId) -> Guest {
        if self.calls.running(actor).is_none() {
            return self.describe_start(actor);
        }
        let Some(wait) = self.ops.wait_of(actor).filter(|_| !self.calls.is_cancelled(actor)) else {
            return if self.ops.alarm(actor).is_some() { Guest::Timed(Needs::default()) } else { Guest::Running };
        };
        let is_timer = |&&op: &&OpId| matches!(self.ops[op].about, About::Timer(_));
        let ops = self.ops.awaited_by(actor);
        let timers = ops.iter().filter(is_timer).count();
        let pending_timers = ops.iter().filter(is_timer).filter(|&&op| !self.op_done(op)).count();
        if wait.missing == 0 && timers == pending_timers {
            return Guest::Running;
        }
        let mut needs = self.needs_beside_timers(&ops, wait.missing);
        if wait.timeout.is_none() && wait.missing > pending_timers {
            needs.count = wait.missing - pending_timers;
            return Guest::Waiting(wait.number, needs);
        }
        match self.ops.polls(actor).and_then(|polls| polls.repeated(&needs)) {
            Some((first, waits)) => Guest::Polling(first, waits.clone()),
            None => Guest::Timed(needs),
        }
    }

    /// Of a guest that is in no call.
    fn describe_start(&self, actor: ActorId) -> Guest {
        if !self.actors.has_slots(actor) {
            return Guest::Waiting(0, Needs::any(self.actors.slot_holders().into_iter().map(Need::Guest)));
        }
        let Some(constructor) = self.calls.get(CallId::First(actor)) else { return Guest::Idle };
        let missing = constructor.call.needs().filter(|&object| self.store.lacks_outcome(object));
        Guest::Waiting(0, Needs::all(missing.map(Need::Object)))
    }

    /// What would end a wait if none of its timers ever did.
    fn needs_beside_timers(&self, ops: &[OpId], mut missing: usize) -> Needs {
        let mut of = Vec::new();
        for &op in ops {
            if matches!(self.ops[op].about, About::Timer(_)) {
                missing += usize::from(self.op_done(op));
            } else if !self.op_done(op) {
                of.push(self.need_of(op));
            }
        }
        Needs { count: missing.min(of.len()), of }
    }

    pub(in crate::worker) fn need_of(&self, mut id: OpId) -> Need {
        while let Some(op) = self.ops.get(id).filter(|op| !op.has_ended()) {
            match op.about {
                About::Quiet(Some(watched)) => id = watched,
                About::Fetch => {
                    let unmade = self.fetches.get(id).filter(|fetch| fetch.object.is_none());
                    return unmade.map_or(Need::Unknown, |fetch| Need::Object(fetch.id));
                }
                About::Event(stream) => return Need::Stream(stream),
                About::Commit(plan) => return Need::Commit(self.plans[plan].group),
                About::Launch(launch) => return Need::Launch(launch.group, launch.number),
                About::Gate => return Need::Guest(op.actor),
                // Taking a wait for one that can end is always safe.
                _ => break,
            }
        }
        Need::Unknown
    }

    /// If it is queued behind another step of a manual stream, [`Self::describe_streams`] then corrects its stage.
    fn describe_launch(&self, id: LaunchId, launch: &Launch) -> LaunchWait {
        let plan = &self.plans[launch.plan];
        let is_direct = launch.origin != Origin::Planned;
        let stage = if launch.has_begun() {
            let peers = (0..).zip(&launch.program.peers);
            let unheard = peers.filter(|&(position, _)| !launch.has_heard_from(position)).map(|(_, peer)| peer.actor);
            let needs_all = plan.side.collectives.iter().any(|step| match step.collective.kind {
                CollectiveKind::Barrier => true,
                CollectiveKind::AllReduce | CollectiveKind::ReduceScatter => {
                    step.output.is_some_and(|view| plan.side.views[view as usize].layout.bytes() > 0)
                }
                // The result of any other may hold nothing of some member.
                _ => false,
            });
            LaunchStage::Begun { unheard: unheard.collect(), needs_all: needs_all || is_direct }
        } else {
            let earlier = plan.turns.front().filter(|&&first| launch.awaits_scratch && first != id);
            LaunchStage::Behind(earlier.map_or(Need::Unknown, |first| Need::Launch(first.group, first.number)))
        };
        LaunchWait { plan: (!is_direct).then_some(launch.program.number), stage }
    }

    fn describe_groups(&self, actor: ActorId, waits: &mut Waits) {
        for group in self.groups.of(actor) {
            let Some(membership) = self.groups.get(actor, group).filter(|it| it.failure.is_none()) else { continue };
            let progress = GroupProgress {
                commits_made: membership.commits,
                commits_ended: membership.commits - self.plans.commits_of(actor, group).len() as u64,
                launches_made: membership.launches,
                last_failed_launch: membership.last_failed_launch,
            };
            waits.groups.insert(group, progress);
        }
    }

    /// `found` has every actor.
    fn survey(&self, mut found: BTreeMap<ActorId, Waits>) -> Vec<Surveyed> {
        let mut surveyed = BTreeMap::new();
        for state in self.actor_states() {
            let actor = state.actor;
            let waits = found.remove(&actor).expect("both lists have the living actors");
            let uses_timers = self.ops.polls(actor).is_some() || matches!(waits.guest, Guest::Timed(_));
            let calls = self.calls.begun(actor).flat_map(open_calls).collect();
            let mut handles = self.handles_of(actor);
            handles.objects.extend(&state.holds);
            surveyed.insert(actor, Surveyed { waits, state, calls, handles, uses_timers });
        }
        for queued in self.calls.iter() {
            let callee = surveyed.get_mut(&queued.call.target.id).expect("a dead actor has no calls");
            callee.calls.extend(open_calls(&queued.call));
            if let Arguments::Inline(inline) = &queued.call.arguments {
                callee.handles.actors.extend(inline.actors.iter().map(|address| address.id));
            }
        }
        surveyed.into_values().collect()
    }

    /// Apart from the refs in its [`ActorState`](crate::actor_state::ActorState).
    fn handles_of(&self, actor: ActorId) -> Handles {
        let mut handles = Handles::default();
        let actors_in = |value: &Value| Vec::from_iter(value.actors.iter().map(|address| address.id));
        for (_, item) in self.actors.handles(actor) {
            match item {
                Item::Actor(address) => _ = handles.actors.insert(address.id),
                Item::Value(value) => handles.actors.extend(actors_in(value)),
                Item::Call(call) => handles.actors.extend(call.held().flat_map(|value| actors_in(value))),
                Item::Op(op) => {
                    handles.actors.extend(self.ops[*op].value().iter().flat_map(|value| actors_in(value)));
                    handles.objects.extend(self.fetches.get(*op).map(|fetch| fetch.id));
                }
                _ => {}
            }
        }
        handles
    }
}

fn open_calls(call: &Call) -> impl Iterator<Item = (ObjectId, OpenCall)> {
    call.results().map(|result| (result, OpenCall::of(call)))
}
