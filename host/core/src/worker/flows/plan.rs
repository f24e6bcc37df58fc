//! A plan from its first step to its commit.

use alloc::string::String;
use alloc::sync::Arc;

use crate::id::{ActorId, GroupId, OpId, PlanId};
use crate::limits::Limit;
use crate::message::{CommitId, ToCoordinator};
use crate::plan::{Program, Role, Shard};
use crate::worker::Worker;
use crate::worker::state::groups::{Failure, Membership};
use crate::worker::state::ops::{About, Product};
use crate::worker::value::{Handle, Item, Storage, Tensor, check_copy};
use crate::{Error, Result, refuse};

impl Worker {
    pub fn create_plan(&mut self, actor: ActorId, group: GroupId) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let plan = self.new_plan(actor, group)?;
        Ok(self.actors.give(actor, Item::Plan(plan)))
    }

    /// The caller holds it.
    pub(super) fn new_plan(&mut self, actor: ActorId, group: GroupId) -> Result<PlanId> {
        let name = self.address(actor).name.clone();
        let Some(rank) = self.rank_in(actor, group) else {
            refuse!(Invalid, "{name} is no member of this group, so it cannot make a plan or call a collective on it");
        };
        let plan = PlanId(self.cx.new_id());
        self.plans.insert(plan, actor, name, (group, rank));
        Ok(plan)
    }

    pub(in crate::worker) fn membership(&self, plan: PlanId) -> &Membership {
        let plan = &self.plans[plan];
        self.groups.get(plan.actor, plan.group).expect("a living member stays in its groups")
    }

    /// Adds a send or a receive of each view, or none.
    pub fn plan_transfers(
        &mut self,
        actor: ActorId,
        plan: Handle,
        (role, views): (Role, &[Handle]),
        peer: u32,
        site: u32,
    ) -> Result<()> {
        self.add_views(actor, *self.plan_id(actor, plan), views.iter().map(|&view| (role, view)), peer, site).map(drop)
    }

    /// Adds a send or a receive of the part of the tensor `name` that starts at `offset`.
    pub fn plan_shard(
        &mut self,
        actor: ActorId,
        plan: Handle,
        (role, view): (Role, Handle),
        name: String,
        offset: &[u64],
        site: u32,
    ) -> Result<()> {
        self.config.limits.check(Limit::NameBytes, "bytes in a tensor's name", name.len())?;
        let layout = &self.tensor(actor, view).layout;
        let shape = layout.shape();
        if offset.len() != shape.len() {
            refuse!(Mismatch, "a shard's offset needs a position for each axis of its {layout}, not {}", offset.len());
        }
        if offset.iter().zip(shape).any(|(start, len)| start.checked_add(len).is_none()) {
            refuse!(OutOfBounds, "a {layout} at offset {offset:?} reaches past any tensor");
        }
        let id = *self.plan_id(actor, plan);
        self.add_views(actor, id, [(role, view)].into_iter(), self.membership(id).rank, site)?;
        let side = self.plans.get_mut(id).side_mut();
        side.shards.push(Shard { name: name.into(), offset: offset.into(), position: side.views.len() as u32 - 1 });
        Ok(())
    }

    pub fn plan_copy(
        &mut self,
        actor: ActorId,
        plan: Handle,
        [source, target]: [Handle; 2],
        may_cast: bool,
        site: u32,
    ) -> Result<()> {
        check_copy(&self.tensor(actor, source).layout, &self.tensor(actor, target).layout, false, may_cast)?;
        let id = *self.plan_id(actor, plan);
        let views = [(Role::CopySource, source), (Role::CopyTarget, target)];
        self.add_views(actor, id, views.into_iter(), self.membership(id).rank, site).map(drop)
    }

    /// Gives the position of the site's place in the side.
    pub(super) fn add_views(
        &mut self,
        actor: ActorId,
        id: PlanId,
        views: impl ExactSizeIterator<Item = (Role, Handle)> + Clone,
        peer: u32,
        site: u32,
    ) -> Result<u32> {
        let plan = &self.plans[id];
        plan.require_open()?;
        let size = self.membership(id).size;
        if peer >= size {
            refuse!(OutOfBounds, "the group has no rank {peer}; its size is {size}");
        }
        let count = (plan.storages.len() + views.len()).max(plan.side.collectives.len() + 1);
        self.config.limits.check(Limit::PlanSteps, "views in one plan", count)?;
        let mut first = plan.storages.first().copied();
        for (role, view) in views.clone() {
            let tensor = self.tensor(actor, view);
            check_step_view(role, tensor, *first.get_or_insert(tensor.storage))?;
        }
        let named = self.site(actor, site)?;
        let place = self.plans.get_mut(id).place(site, &named);
        for (role, view) in views {
            let Tensor { storage, memory, layout } = self.tensor(actor, view).clone();
            self.retain_storage(storage);
            self.plans.get_mut(id).add(role, peer, place, (storage, memory, layout));
        }
        Ok(place)
    }

    /// An op that ends once every member has committed its side. A fault in any is the error of all.
    pub fn commit(&mut self, actor: ActorId, plan: Handle, site: u32) -> Result<OpId> {
        let id = *self.plan_id(actor, plan);
        self.plans[id].require_open()?;
        self.room_for_launch()?;
        let place = self.site(actor, site)?.place.clone();
        let plan = self.plans.get_mut(id);
        plan.storages.shrink_to_fit();
        let side = plan.side_mut();
        side.committed_at = place;
        side.views.shrink_to_fit();
        side.shards.shrink_to_fit();
        let mut checked = side.find_dependencies(&self.config.limits);
        if checked.is_ok() && plan.is_manual() {
            checked = self.prepare_manual_plan(id);
        }

        let op = self.new_op(actor, About::Commit(id));
        self.plans.begin_commit(id, op);
        let &Membership { rank, ref failure, .. } = self.membership(id);
        if let Some(failure) = failure.clone() {
            self.end_commit(id, Err(self.about_failure(id, &failure)));
            return Ok(op);
        }
        let plan = &self.plans[id];
        self.groups.get_mut(actor, plan.group).expect("a living member stays in its groups").commits += 1;
        let side = checked.map(|()| plan.side.clone());
        self.cx.send(ToCoordinator::Commit { group: plan.group, rank, id: CommitId::Plan(id), side });
        Ok(op)
    }

    /// This does nothing to a commit that has failed with its group or its actor.
    pub(in crate::worker) fn end_commit(&mut self, id: PlanId, outcome: Result<Arc<Program>>) {
        if !self.plans.is_committing(id) {
            return;
        }
        if outcome.is_err() {
            self.release_scratch(id);
        } else if !self.plans[id].is_manual() {
            self.add_plan_claims(id);
        }
        let end = outcome.as_ref().map(|_| Product::Nothing).map_err(Error::clone);
        let op = self.plans.end_commit(id, outcome);
        self.finish_op(op, end);
        self.release_plan(id);
    }

    pub(super) fn add_plan_claims(&mut self, id: PlanId) {
        let plan = &self.plans[id];
        self.pools.launched.add_plan(id, plan.side.clone(), plan.views().map(|(buffer, _)| buffer).collect());
    }

    pub(in crate::worker) fn release_plan(&mut self, id: PlanId) {
        let Some(plan) = self.plans.release(id) else { return };
        self.pools.launched.remove_plan(id);
        self.manual.forget_plan(id);
        self.release_tensors(&plan.scratch);
        for storage in plan.storages {
            self.release_storage(storage);
        }
    }

    /// Puts the first step that needed a dead member in front of the cause.
    pub(in crate::worker) fn about_failure(&self, plan: PlanId, failure: &Failure) -> Error {
        let side = &self.plans[plan].side;
        match side.views.iter().position(|view| Some(view.peer) == failure.rank) {
            Some(position) => failure.cause.clone().about(side.step(position)),
            None => failure.cause.clone().about(self.plans[plan].name()),
        }
    }
}

/// `first` is what the plan's first view is of.
fn check_step_view(role: Role, tensor: &Tensor, first: Storage) -> Result<()> {
    match (first, tensor.storage) {
        (_, Storage::Object(_)) => _ = tensor.buffer()?,
        (Storage::Buffer(_), Storage::Manual(_)) | (Storage::Manual(_), Storage::Buffer(_)) => {
            refuse!(Invalid, "a plan's views must be all managed or all manual, and this {} differs", tensor.layout)
        }
        _ => {}
    }
    if role.writes() { tensor.check_distinct() } else { Ok(()) }
}
