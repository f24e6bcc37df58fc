//! A collective as a step of a plan, or called directly. `state/direct_calls.rs` has the protocol of direct calls.

use alloc::format;
use alloc::sync::Arc;

use smallvec::SmallVec;

use super::launch::name_of;
use crate::id::{ActorId, GroupId, LaunchId, OpId, PlanId};
use crate::limits::Limit;
use crate::message::peer::Signal;
use crate::message::{CommitId, ToCoordinator};
use crate::plan::{Collective, CollectiveStep, Program, Role, Side};
use crate::trace::Probe;
use crate::worker::Worker;
use crate::worker::state::direct_calls::{DirectCalls, Remembered};
use crate::worker::state::groups::Membership;
use crate::worker::state::launches::Origin;
use crate::worker::value::Handle;
use crate::{Error, Kind, Result, refuse};

/// A guest's call. A view that this member has no use for is ignored.
#[derive(Debug)]
pub struct CollectiveCall {
    pub collective: Collective,
    pub out: Option<Handle>,
    pub x: Option<Handle>,
    pub site: u32,
}

impl Worker {
    pub fn plan_collective(&mut self, actor: ActorId, plan: Handle, call: CollectiveCall) -> Result<()> {
        self.add_collective(actor, *self.plan_id(actor, plan), call)
    }

    fn add_collective(&mut self, actor: ActorId, id: PlanId, call: CollectiveCall) -> Result<()> {
        let CollectiveCall { collective, out, x, site } = call;
        let &Membership { rank, size, .. } = self.membership(id);
        let name = collective.kind.name();
        let mut views = SmallVec::<[(Role, Handle); 2]>::new();
        let mut tensors = [None; 2];
        for (number, role) in collective.roles(rank).into_iter().enumerate() {
            let Some(role) = role else { continue };
            let Some(view) = [x, out][number] else {
                refuse!(Invalid, "{name} needs its {} at rank {rank}", ["x", "out"][number]);
            };
            views.push((role, view));
            tensors[number] = Some(self.tensor(actor, view));
        }
        let [x, out] = tensors;
        collective.check(size, x.map(|it| &it.layout), out.map(|it| &it.layout))?;
        if let (Some(x), Some(out)) = (x, out)
            && x.memory != out.memory
        {
            refuse!(Mismatch, "the out of {name} is in {} memory, and its x is in {} memory", out.memory, x.memory);
        }

        let first = self.plans[id].side.views.len() as u32;
        let position = |has: fn(Role) -> bool| views.iter().position(|view| has(view.0)).map(|it| first + it as u32);
        let (input, output) = (position(Role::reads), position(Role::writes));
        let place = self.add_views(actor, id, views.iter().copied(), rank, site)?;
        let side = self.plans.get_mut(id).side_mut();
        side.collectives.push(CollectiveStep { collective, step: side.steps, place, input, output });
        side.steps += 1;
        Ok(())
    }

    /// An op for a launch of a plan that has this one step.
    pub fn collective(&mut self, actor: ActorId, group: GroupId, call: CollectiveCall) -> Result<OpId> {
        let plan = self.new_plan(actor, group)?;
        let op = self.call_directly(actor, plan, call);
        self.release_plan(plan);
        op
    }

    fn call_directly(&mut self, actor: ActorId, plan: PlanId, call: CollectiveCall) -> Result<OpId> {
        let site = self.site(actor, call.site)?;
        self.add_collective(actor, plan, call)?;
        let side = self.plans.get_mut(plan).side_mut();
        side.is_direct = true;
        side.committed_at = site.place.clone();
        if self.plans[plan].is_manual() {
            refuse!(Invalid, "a collective of manual tensors must be a step of a plan, and be launched on a stream");
        }
        let id = self.next_launch(plan)?;
        // The coordinator keeps the side of an aborted call too, until every member has come to it.
        let unanswered = self.direct_calls(id).sent.len();
        self.config.limits.check(
            Limit::PendingOps,
            "calls on a group that other members have yet to make",
            unanswered + 1,
        )?;
        self.add_plan_claims(plan);
        self.claim_views(plan)?;

        let side = self.plans[plan].side.clone();
        let calls = self.direct_calls(id);
        let was_asked = calls.asked.remove(&id.number);
        if let Some(remembered) = calls.recall(&side, id.number)
            && !was_asked
        {
            let has_scratch = self.retake_scratch(plan, &remembered);
            if has_scratch {
                return Ok(self.launch_as_op(id, plan, remembered.program, Origin::Tentative, site));
            }
        }
        self.send_side(id, Ok(side));
        Ok(self.launch_as_op(id, plan, Arc::default(), Origin::Compiling, site))
    }

    fn direct_calls(&mut self, id: LaunchId) -> &mut DirectCalls {
        &mut self.groups.get_mut(id.actor, id.group).expect("a living member stays in its groups").direct_calls
    }

    fn send_side(&mut self, id: LaunchId, side: Result<Arc<Side>>) {
        let Some(membership) = self.groups.get_mut(id.actor, id.group) else { return };
        membership.direct_calls.sent.insert(id.number, None);
        let rank = membership.rank;
        self.cx.send(ToCoordinator::Commit { group: id.group, rank, id: CommitId::Call(id), side });
    }

    /// Another member has sent the coordinator its side of a direct call.
    pub(in crate::worker) fn ask_for_side(&mut self, id: LaunchId) {
        let Some(membership) = self.groups.get_mut(id.actor, id.group).filter(|it| it.failure.is_none()) else {
            return;
        };
        if membership.direct_calls.sent.contains_key(&id.number) {
            return;
        }
        if id.number >= membership.launches {
            membership.direct_calls.asked.insert(id.number);
            return;
        }
        let Some(launch) = self.launches.get(id) else {
            let known = membership.direct_calls.failure_of(id.number).cloned();
            let name = format!("{}'s launch", self.address(id.actor).name);
            return self.send_side(id, Err(known.unwrap_or_else(|| not_a_collective(&name, id))));
        };
        match launch.origin {
            Origin::Tentative => self.withdraw_launch(id),
            Origin::Planned => self.refuse_to_be_collective(id),
            Origin::Compiling | Origin::Fresh => unreachable!("its side has been sent"),
        }
        self.advance_launch(id);
    }

    /// A plan's launch has been asked for its side. The caller must advance it.
    pub(super) fn refuse_to_be_collective(&mut self, id: LaunchId) {
        let cause = not_a_collective(&name_of(&self.launches[id]), id);
        self.send_side(id, Err(cause.clone()));
        self.fail_launch(id, cause);
    }

    /// Some member has not begun this tentative launch's program, so none has passed its barrier. The caller must
    /// advance it.
    pub(super) fn withdraw_launch(&mut self, id: LaunchId) {
        self.cx.probe(Probe::CollectiveWithdrawn);
        for peer in 0..self.launches[id].program.peers.len() as u32 {
            self.signal_peer(id, peer, Signal::Withdrawn);
        }
        let launch = &mut self.launches[id];
        launch.change_program(Arc::default(), Origin::Compiling);
        let plan = launch.plan;
        let side = launch.failure().cloned().map_or_else(|| Ok(self.plans[plan].side.clone()), Err);
        self.release_scratch(plan);
        self.send_side(id, side);
    }

    /// The coordinator has answered a direct call's side.
    pub(in crate::worker) fn end_compiling(&mut self, id: LaunchId, outcome: Result<Arc<Program>>) {
        let Some(membership) = self.groups.get_mut(id.actor, id.group) else { return };
        let failure = membership.direct_calls.sent.remove(&id.number).flatten();
        let is_waiting = self.launches.get(id).is_some_and(|launch| launch.origin == Origin::Compiling);
        match (outcome, failure) {
            (Ok(program), _) if is_waiting => self.launch_fresh(id, program),
            (Err(cause), _) if is_waiting => self.fail_launch(id, cause),
            (Ok(program), Some(cause)) => {
                for peer in &program.peers {
                    self.signal(id, peer.worker, peer.actor, Signal::Failed(cause.clone()));
                }
            }
            _ => {}
        }
        self.advance_launch(id);
    }

    fn launch_fresh(&mut self, id: LaunchId, program: Arc<Program>) {
        self.cx.probe(Probe::CollectiveCompiled);
        let plan = &self.plans[self.launches[id].plan];
        let side = plan.side.clone();
        let (scratch_starts, scratch_sizes) = plan.scratch_extents();
        let remembered = Remembered { program: program.clone(), scratch_starts, scratch_sizes };
        self.direct_calls(id).remember(&side, id.number, remembered);
        let heard = self.launches[id].change_program(program, Origin::Fresh);
        if self.launches[id].has_begun() {
            self.announce_launch(id);
        }
        self.apply_early_signals(id, heard);
    }
}

fn not_a_collective(launch: &str, id: LaunchId) -> Error {
    let number = id.number;
    Kind::Mismatch
        .error(format!("{launch}, number {number} on its group, is of a plan, and another member's is a collective"))
}
