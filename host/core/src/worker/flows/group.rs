//! Making a group, joining it, and its failure.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use crate::id::{ActorId, GroupId, LaunchId};
use crate::limits::Limit;
use crate::message::peer::Signal;
use crate::message::{ToCoordinator, lost_member};
use crate::worker::Worker;
use crate::worker::state::direct_calls::DirectCalls;
use crate::worker::state::groups::Failure;
use crate::worker::value::Handle;
use crate::{Error, Result, refuse};

impl Worker {
    pub fn create_group(&mut self, actor: ActorId, members: &[Handle]) -> Result<GroupId> {
        self.config.limits.check(Limit::Members, "members in one group", members.len())?;
        self.config.limits.check(Limit::Groups, "groups made by one actor", self.groups.made_by(actor) + 1)?;
        if members.is_empty() {
            refuse!(Invalid, "a group needs at least one member");
        }
        let mut seen = BTreeSet::new();
        for (rank, &member) in members.iter().enumerate() {
            let address = self.actor_address(actor, member);
            if !seen.insert(address.identity) {
                refuse!(Invalid, "{} is in the group twice, the second time as rank {rank}", address.name);
            }
        }
        let members = Vec::from_iter(members.iter().map(|&member| self.actor_address(actor, member).identity));
        let group = GroupId(self.cx.new_id());
        self.groups.count_made(actor);
        if let Some(rank) = members.iter().position(|&member| member == self.address(actor).identity) {
            self.groups.join(actor, group, rank as u32, members.len() as u32);
        }
        self.cx.send(ToCoordinator::Group(group, members));
        Ok(group)
    }

    pub(in crate::worker) fn join_group(&mut self, actor: ActorId, group: GroupId, rank: u32, size: u32) {
        if self.actors.is_alive(actor) {
            self.groups.join(actor, group, rank, size);
        }
    }

    /// `None` unless the actor is a member.
    pub fn rank_in(&self, actor: ActorId, group: GroupId) -> Option<u32> {
        self.groups.get(actor, group).map(|membership| membership.rank)
    }

    /// Ends all that a member has under way on a group, and refuses all that comes later.
    pub(in crate::worker) fn fail_group(&mut self, actor: ActorId, group: GroupId, failure: Failure) {
        let Some(membership) = self.groups.get_mut(actor, group).filter(|it| it.failure.is_none()) else { return };
        membership.failure = Some(failure.clone());
        let early = core::mem::take(&mut membership.early);
        membership.direct_calls = DirectCalls::default();
        for (number, heard) in early {
            for heard in heard {
                self.reject_peer(LaunchId { actor, group, number }, &heard, |_| Signal::Failed(failure.cause.clone()));
            }
        }
        for plan in self.plans.commits_of(actor, group) {
            self.end_commit(plan, Err(self.about_failure(plan, &failure)));
        }
        for launch in self.launches.of(actor, group) {
            self.fail_launch(launch, self.about_failure(self.launches[launch].plan, &failure));
            self.advance_launch(launch);
        }
    }

    /// An actor has died.
    pub(super) fn leave_groups(&mut self, actor: ActorId, cause: &Error) {
        for group in self.groups.of(actor) {
            let cause = lost_member(&self.address(actor).name, cause);
            self.fail_group(actor, group, Failure { rank: None, cause });
        }
        self.groups.forget(actor);
    }
}
