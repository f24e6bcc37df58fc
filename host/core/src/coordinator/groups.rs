//! Groups, and the commits of their plans. No launch comes here.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Coordinator;
use crate::fabric::Fabric;
use crate::id::{ActorId, GroupId, PlanId, WorkerId};
use crate::limits::Queues;
use crate::message::{ToWorker, lost_member};
use crate::plan::{Direction, Program, Side, compile};
use crate::{Error, Result};

type Commit = (PlanId, Result<Arc<Side>>);

#[derive(Debug)]
struct Group {
    members: Vec<(ActorId, WorkerId)>,
    /// The sides of each rank that wait for the other members'. A rank with none has no entry.
    waiting: BTreeMap<u32, VecDeque<Commit>>,
    commits: u64,
}

/// Those whose members all live.
#[derive(Debug)]
pub(super) struct Groups {
    fabric: Arc<Fabric>,
    queues: Queues,
    groups: BTreeMap<GroupId, Group>,
    memberships: BTreeSet<(ActorId, GroupId)>,
    /// The pairs of workers that order their two-sided transfers themselves, the lesser first.
    direct: BTreeSet<(WorkerId, WorkerId)>,
}

impl Groups {
    pub fn new(fabric: Arc<Fabric>, queues: Queues) -> Self {
        Self { fabric, queues, groups: BTreeMap::new(), memberships: BTreeSet::new(), direct: BTreeSet::new() }
    }

    /// For each group with a commit under way, the members for which that waits.
    pub fn laggards(&self) -> BTreeMap<GroupId, Vec<ActorId>> {
        let mut laggards = BTreeMap::<_, Vec<_>>::new();
        for (&id, group) in self.groups.iter().filter(|(_, group)| !group.waiting.is_empty()) {
            for (rank, &(actor, _)) in (0..).zip(&group.members) {
                if !group.waiting.contains_key(&rank) {
                    laggards.entry(id).or_default().push(actor);
                }
            }
        }
        laggards
    }
}

impl Coordinator {
    pub(super) fn add_group(&mut self, group: GroupId, actors: Vec<ActorId>) {
        let size = actors.len() as u32;
        let mut members = Vec::with_capacity(actors.len());
        let mut death = None;
        for (rank, actor) in (0..).zip(actors) {
            let member = self.actors.member(actor);
            let worker = member.address.worker;
            if let Some(cause) = &member.death {
                death = Some((actor, cause.clone()));
            }
            self.out.send(worker, ToWorker::Joined { actor, group, rank, size });
            self.groups.memberships.insert((actor, group));
            members.push((actor, worker));
        }
        self.groups.groups.insert(group, Group { members, waiting: BTreeMap::new(), commits: 0 });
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
            if actor != dead {
                self.out.send(worker, ToWorker::GroupFailed { actor, group, rank, cause: cause.clone() });
            }
        }
    }

    /// A member of a group that has failed has been told so, and needs no answer.
    pub(super) fn commit(&mut self, group: GroupId, rank: u32, plan: PlanId, side: Result<Arc<Side>>) {
        let Some(group) = self.groups.groups.get_mut(&group) else { return };
        group.waiting.entry(rank).or_default().push_back((plan, side));
        if group.waiting.len() < group.members.len() {
            return;
        }
        let (plans, sides): (Vec<_>, Vec<_>) = group.waiting.values_mut().filter_map(VecDeque::pop_front).unzip();
        group.waiting.retain(|_, sides| !sides.is_empty());
        let number = group.commits;
        group.commits += 1;
        let members = group.members.clone();

        let sides = sides.into_iter().collect::<Result<Vec<_>>>();
        let Groups { fabric, queues, .. } = &self.groups;
        match sides.and_then(|sides| compile(number, &members, &sides, fabric, *queues)) {
            Ok(programs) => {
                for (((_, worker), plan), program) in members.into_iter().zip(plans).zip(programs) {
                    self.link_peers(worker, &program);
                    self.out.send(worker, ToWorker::Committed(plan, Ok(program.into())));
                }
            }
            Err(error) => {
                for ((_, worker), plan) in members.into_iter().zip(plans) {
                    self.out.send(worker, ToWorker::Committed(plan, Err(error.clone())));
                }
            }
        }
    }

    /// Gives a worker all that it needs to run a program with no help from here.
    fn link_peers(&mut self, worker: WorkerId, program: &Program) {
        for peer in &program.peers {
            self.link(worker, peer.worker);
        }
        for transfer in &program.transfers {
            let (Direction::Incoming(far) | Direction::Outgoing(far)) = transfer.direction else { continue };
            let peer = program.peers[far.peer as usize].worker;
            let is_two_sided = peer != worker && self.groups.fabric.transport(transfer.transport).two_sided;
            if is_two_sided && self.groups.direct.insert((worker.min(peer), worker.max(peer))) {
                self.out.send(worker, ToWorker::OrderDirectly(peer));
                self.out.send(peer, ToWorker::OrderDirectly(worker));
            }
        }
    }
}
