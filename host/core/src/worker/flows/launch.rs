//! Runs a committed plan. `state/launches.rs` has the protocol, `launch_signals.rs` takes what peers say, and
//! `launch_transfers.rs` moves the bytes.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;

use crate::id::{ActorId, LaunchId, OpId, PlanId};
use crate::limits::Limit;
use crate::message::peer::{Signal, ToPeer};
use crate::order::Site;
use crate::plan::Program;
use crate::trace::{Note, Probe};
use crate::worker::state::groups::PeerSignal;
use crate::worker::state::launches::{Launch, Launcher, Origin};
use crate::worker::state::ops::{About, Product};
use crate::worker::state::streams::Next;
use crate::worker::value::{Handle, Tensor};
use crate::worker::{Change, Worker};
use crate::{Error, Kind, Result, refuse};

impl Worker {
    /// An op that ends once every step has. The launch begins after the actor's queued work.
    pub fn launch(&mut self, actor: ActorId, plan: Handle, site: u32) -> Result<OpId> {
        let plan = *self.plan_id(actor, plan);
        let program = self.plans[plan].program()?.clone();
        let id = self.next_launch(plan)?;
        if self.plans[plan].is_manual() {
            refuse!(Invalid, "the plan has manual tensors, so it must be launched on a stream");
        }
        let site = self.site(actor, site)?;
        self.claim_views(plan)?;
        Ok(self.launch_as_op(id, plan, program, Origin::Planned, site))
    }

    pub(super) fn claim_views(&mut self, plan: PlanId) -> Result<()> {
        if !self.pools.is_free_to_launch(plan) {
            self.check_steps(plan)?;
        }
        self.pools.launched.begin(plan);
        self.pools.note_change(self.plans[plan].actor, || Change::LaunchBegan(plan));
        Ok(())
    }

    /// Its views have been claimed.
    pub(super) fn launch_as_op(
        &mut self,
        id: LaunchId,
        plan: PlanId,
        program: Arc<Program>,
        origin: Origin,
        site: Arc<Site>,
    ) -> OpId {
        let op = self.new_op(id.actor, About::Launch(id));
        self.add_launch(id, plan, (program, origin), Launcher::Op(op), site);
        self.launches[id].own_clock.clone_from(self.actors.clock(id.actor));
        self.after(self.streams.last_of(id.actor), Next::BeginLaunch(id));
        if self.launches.get(id).is_some_and(|launch| launch.failure().is_some()) {
            // It need not wait for its turn to say so.
            self.advance_launch(id);
        }
        op
    }

    pub(super) fn room_for_launch(&self) -> Result<()> {
        let unfinished = self.launches.len() + self.plans.commit_count();
        self.config.limits.check(Limit::PendingOps, "unfinished commits and launches on one worker", unfinished + 1)
    }

    /// The id that a launch of this plan would get now. One that is refused takes none.
    pub(in crate::worker) fn next_launch(&self, id: PlanId) -> Result<LaunchId> {
        let plan = &self.plans[id];
        self.room_for_launch()?;
        let membership = self.membership(id);
        match &membership.failure {
            Some(failure) => Err(self.about_failure(id, failure)),
            None => Ok(LaunchId { actor: plan.actor, group: plan.group, number: membership.launches }),
        }
    }

    /// Names the first step whose bytes are not free.
    fn check_steps(&mut self, plan: PlanId) -> Result<()> {
        let side = self.plans[plan].side.clone();
        for (position, view) in side.views.iter().enumerate() {
            let storage = self.plans[plan].storages[position];
            let tensor = Tensor { storage, memory: view.memory, layout: view.layout.clone() };
            let checked =
                if view.role.writes() { self.prepare_write(&tensor) } else { self.pools.check_readable(&tensor) };
            checked.map_err(|error| error.about(side.step(position)))?;
        }
        Ok(())
    }

    /// The caller must [advance](Self::advance_launch) it.
    pub(in crate::worker) fn add_launch(
        &mut self,
        id: LaunchId,
        plan: PlanId,
        program: (Arc<Program>, Origin),
        launcher: Launcher,
        site: Arc<Site>,
    ) {
        self.plans.retain(plan);
        self.streams.hold_actor(id.actor);
        let held = self.plans.get_mut(plan);
        if !held.scratch.is_empty() && !held.side.is_direct {
            held.turns.push_back(id);
        }
        self.launches.insert(id, Launch::new((plan, held.side.verb()), program, launcher, site));

        let membership = self.groups.get_mut(id.actor, id.group).expect("a living member stays in its groups");
        membership.launches += 1;
        let early = membership.early.remove(&id.number).unwrap_or_default();
        if membership.direct_calls.asked.remove(&id.number) {
            self.refuse_to_be_collective(id);
        }
        self.apply_early_signals(id, early);
    }

    /// Takes in what was heard before the launch had its program. The caller must advance it.
    pub(super) fn apply_early_signals(&mut self, id: LaunchId, early: impl IntoIterator<Item = PeerSignal>) {
        for heard in early {
            self.apply_signal(id, heard);
        }
        let peers = &self.launches[id].program.peers;
        if let Some(cause) = peers.iter().find_map(|peer| self.peers.why_unreachable(peer.worker)).cloned() {
            self.fail_launch(id, self.about_launch(id, cause));
        }
    }

    /// The work before a launch has run, with `fault` if any of it failed.
    pub(in crate::worker) fn begin_launch(&mut self, id: LaunchId, fault: Option<Error>) {
        if self.launches.get(id).is_none() {
            return;
        }
        if let Some(fault) = fault {
            self.fail_launch(id, fault);
        }
        let launch = &mut self.launches[id];
        let plan = &self.plans[launch.plan];
        launch.awaits_scratch = plan.turns.front().is_some_and(|&first| first != id);
        if !launch.awaits_scratch {
            launch.begin();
            if launch.failure().is_none() {
                self.cx.note(|| Note::Launched {
                    launch: id,
                    side: plan.side.clone(),
                    place: launch.site.place.clone(),
                });
                self.announce_launch(id);
            }
        }
        self.advance_launch(id);
    }

    /// Tells its peers that it has begun, and lets its transfers go. The caller must advance it.
    pub(super) fn announce_launch(&mut self, id: LaunchId) {
        let launch = &mut self.launches[id];
        launch.release_transfers();
        let program = launch.program.clone();
        for peer in &program.peers {
            let signal = Signal::Begun(program.number, self.launches[id].own_clock.clone(), None);
            let message = ToPeer::Signal { from: id.actor, to: LaunchId { actor: peer.actor, ..id }, signal };
            match peer.eager.map(|position| program.transfers[position as usize].copy_plans.clone()) {
                Some(gathers) => self.send_eagerly(id.actor, peer.worker, message, gathers),
                None => self.send_to_peer(peer.worker, message),
            }
        }
    }

    /// Does all that a launch can do now, unless it has ended.
    pub(in crate::worker) fn advance_launch(&mut self, id: LaunchId) {
        if self.launches.get(id).is_none() {
            return;
        }
        while let Some(transfer) = self.launches[id].next_ready() {
            self.start_planned(id, transfer);
        }
        while let Some((peer, signal)) = self.launches[id].next_to_tell() {
            self.signal_peer(id, peer, signal);
        }
        if self.launches[id].is_quiet() {
            self.end_launch(id);
        }
    }

    /// Answers the launch's waiter at once, and stops what can be stopped (rule 4). The caller must advance it.
    pub(in crate::worker) fn fail_launch(&mut self, id: LaunchId, cause: Error) {
        let Some(launch) = self.launches.get(id).filter(|launch| launch.failure().is_none()) else { return };
        self.cx.note(|| Note::LaunchFailed { launch: id, cause: cause.clone() });
        if let Launcher::Op(op) = launch.launcher {
            self.cut_short(op, cause.clone());
        }
        if let Some(membership) = self.groups.get_mut(id.actor, id.group) {
            membership.last_failed_launch = membership.last_failed_launch.max(Some(id.number));
        }
        self.withdraw_from_nccl(id);
        for transfer in self.launches[id].fail(cause) {
            self.cx.probe(Probe::LaunchFailedInFlight);
            let unstarted = self.transfers.abandon(transfer, &mut self.cx);
            assert!(unstarted.is_none(), "a launch's transfer starts as it is opened");
        }
    }

    /// Puts the launch's name in front of an error.
    pub(super) fn about_launch(&self, id: LaunchId, error: Error) -> Error {
        error.about(name_of(&self.launches[id]))
    }

    pub(super) fn abort_launch(&mut self, id: LaunchId) {
        if let Some(launch) = self.launches.get(id) {
            let cause = Kind::Aborted.error(format!("{} was aborted", name_of(launch)));
            self.fail_launch(id, cause);
            self.advance_launch(id);
        }
    }

    fn end_launch(&mut self, id: LaunchId) {
        let launch = self.launches.remove(id);
        self.cx.note(|| Note::LaunchQuiet(id));
        let outcome = launch.failure().cloned().map_or(Ok(()), Err);
        if let Err(cause) = &outcome {
            for heard in &launch.early_signals {
                self.reject_peer(id, heard, |_| Signal::Failed(cause.clone()));
            }
            if let Some(membership) = self.groups.get_mut(id.actor, id.group) {
                membership.direct_calls.note_failure(id.number, cause);
            }
        }
        match launch.launcher {
            Launcher::Op(op) => {
                self.pools.launched.end(launch.plan);
                self.pools.note_change(id.actor, || Change::LaunchEnded(launch.plan));
                self.ops.join_clock(op, &launch.peers_clock);
                self.ops.set_active(op, false);
                self.finish_op(op, outcome.map(|()| Product::Nothing));
            }
            Launcher::Stream(key) => self.end_stream_launch(key, &launch.peers_clock, outcome),
        }
        self.pass_scratch_on(id, launch.plan);
        self.release_plan(launch.plan);
        self.release_actor(id.actor);
        self.pass_barriers();
    }

    fn pass_scratch_on(&mut self, ended: LaunchId, plan: PlanId) {
        let turns = &mut self.plans.get_mut(plan).turns;
        let Ok(position) = turns.binary_search(&ended) else { return };
        turns.remove(position);
        if let Some(&next) = turns.front().filter(|&&next| self.launches[next].awaits_scratch) {
            self.launches.wake(next);
        }
    }

    /// Begins a launch whose turn at its plan's scratch has come. Returns whether there was one.
    pub(in crate::worker) fn resume_launch(&mut self) -> bool {
        let Some(id) = self.launches.next_woken() else { return false };
        if self.launches.get(id).is_some_and(|launch| launch.awaits_scratch) {
            self.begin_launch(id, None);
        }
        true
    }
}

pub(super) fn name_of(launch: &Launch) -> String {
    format!("{}'s {} ({})", launch.site.name, launch.verb, launch.site.place)
}
