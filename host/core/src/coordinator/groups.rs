//! Groups and their members.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Coordinator;
use super::commits::Commits;
use super::communicators::Communicators;
use crate::fabric::Fabric;
use crate::id::{ActorId, GroupId, LaunchId, WorkerId};
use crate::limits::Queues;
use crate::message::{NcclOrder, NcclReport, ToWorker, lost_member};
use crate::{Error, Kind};

#[derive(Debug)]
pub(super) struct Group {
    pub members: Vec<(ActorId, WorkerId)>,
    pub commits: Commits,
}

/// Those whose members all live.
#[derive(Debug)]
pub(super) struct Groups {
    pub fabric: Arc<Fabric>,
    pub queues: Queues,
    groups: BTreeMap<GroupId, Group>,
    memberships: BTreeSet<(ActorId, GroupId)>,
    /// The pairs of workers that order their two-sided transfers themselves, the lesser first.
    pub direct: BTreeSet<(WorkerId, WorkerId)>,
    communicators: Communicators,
}

impl Groups {
    pub fn new(fabric: Arc<Fabric>, queues: Queues) -> Self {
        let (groups, memberships, direct, communicators) = Default::default();
        Self { fabric, queues, groups, memberships, direct, communicators }
    }

    pub fn get_mut(&mut self, group: GroupId) -> Option<&mut Group> {
        self.groups.get_mut(&group)
    }

    pub fn members(&self, group: GroupId) -> Option<Vec<ActorId>> {
        Some(self.groups.get(&group)?.members.iter().map(|member| member.0).collect())
    }

    /// The members of each group by rank, each with whether the others' plans wait for its commit.
    pub fn rosters(&self) -> BTreeMap<GroupId, Vec<(ActorId, bool)>> {
        let roster = |group: &Group| {
            (0..).zip(&group.members).map(|(rank, member)| (member.0, group.commits.wait_for(rank))).collect()
        };
        self.groups.iter().map(|(&id, group)| (id, roster(group))).collect()
    }
}

impl Coordinator {
    pub(super) fn add_group(&mut self, group: GroupId, actors: Vec<ActorId>) {
        let size = actors.len() as u32;
        let mut members = Vec::with_capacity(actors.len());
        let mut death = None;
        for (rank, actor) in (0..).zip(actors) {
            let instance = self.actors.latest(actor);
            let (actor, worker) = (instance.address.id, instance.address.worker);
            if let Some(cause) = &instance.death {
                death = Some((actor, cause.clone()));
            }
            self.out.send(worker, ToWorker::Joined { actor, group, rank, size });
            self.groups.memberships.insert((actor, group));
            members.push((actor, worker));
        }
        self.groups.groups.insert(group, Group { members, commits: Commits::default() });
        if let Some((actor, cause)) = death {
            self.fail_group(group, actor, &cause);
        }
    }

    pub(super) fn fail_groups_of(&mut self, dead: ActorId, cause: &Error) {
        let memberships = self.groups.memberships.range((dead, GroupId(0))..=(dead, GroupId(u64::MAX)));
        for group in Vec::from_iter(memberships.map(|&(_, group)| group)) {
            self.fail_group(group, dead, cause);
        }
    }

    /// A member has died or has given the group up. This does nothing to a group that has failed.
    pub(super) fn fail_group(&mut self, group: GroupId, dead: ActorId, cause: &Error) {
        let Some(Group { members, .. }) = self.groups.groups.remove(&group) else { return };
        let rank = members.iter().position(|member| member.0 == dead).expect("it is a member") as u32;
        let cause = lost_member(self.actors.name(dead), cause).after(cause.clock());
        for (actor, worker) in members {
            self.groups.memberships.remove(&(actor, group));
            // At the end of a run, each member is told of that instead.
            if actor != dead && self.is_running() {
                self.out.send(worker, ToWorker::GroupFailed { actor, group, rank, cause: cause.clone() });
            }
        }
        self.groups.communicators.fail(group, &cause, &mut self.out);
    }

    pub(super) fn report_nccl(&mut self, launch: LaunchId, step: u32, rank: u32, report: NcclReport) {
        if let Some(group) = self.groups.groups.get(&launch.group) {
            self.groups.communicators.report(&group.members, launch, step, rank, report, &mut self.out);
        } else if let NcclReport::Ready = report {
            let worker = self.actors.instance_mut(launch.actor).address.worker;
            let verdict = NcclOrder::Verdict(Err(Kind::PeerLost.error("its group has failed")));
            self.out.send(worker, ToWorker::Nccl(launch, step, verdict));
        }
    }
}
