//! The groups to which this worker's living actors belong.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::direct_calls::DirectCalls;
use crate::Error;
use crate::id::{ActorId, GroupId, WorkerId};
use crate::message::peer::Signal;

/// What a peer's launch has said, with that peer's worker.
#[derive(Debug)]
pub struct PeerSignal {
    pub worker: WorkerId,
    pub from: ActorId,
    pub signal: Signal,
}

/// Why a group can do nothing more.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The member that has died, if that is the cause.
    pub rank: Option<u32>,
    pub cause: Error,
}

#[derive(Debug, Default)]
pub struct Membership {
    pub rank: u32,
    pub size: u32,
    /// How many commits and launches the member has made.
    pub commits: u64,
    pub launches: u64,
    /// The highest number among its launches that have failed.
    pub last_failed_launch: Option<u64>,
    /// What has come for the launches that it has yet to make, by their numbers.
    pub early: BTreeMap<u64, SmallVec<[PeerSignal; 1]>>,
    pub failure: Option<Failure>,
    pub direct_calls: DirectCalls,
}

#[derive(Debug, Default)]
pub struct Groups {
    memberships: BTreeMap<(ActorId, GroupId), Membership>,
    /// How many each actor has made.
    made: BTreeMap<ActorId, u64>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.memberships.len() + self.made.len()
    }

    pub fn made_by(&self, actor: ActorId) -> u64 {
        self.made.get(&actor).copied().unwrap_or(0)
    }

    pub fn count_made(&mut self, actor: ActorId) {
        *self.made.entry(actor).or_default() += 1;
    }

    /// Does nothing to a group's maker, which has joined it already.
    pub fn join(&mut self, actor: ActorId, group: GroupId, rank: u32, size: u32) {
        self.memberships.entry((actor, group)).or_insert(Membership { rank, size, ..Membership::default() });
    }

    pub fn get(&self, actor: ActorId, group: GroupId) -> Option<&Membership> {
        self.memberships.get(&(actor, group))
    }

    pub fn get_mut(&mut self, actor: ActorId, group: GroupId) -> Option<&mut Membership> {
        self.memberships.get_mut(&(actor, group))
    }

    pub fn of(&self, actor: ActorId) -> Vec<GroupId> {
        let memberships = self.memberships.range((actor, GroupId(0))..=(actor, GroupId(u64::MAX)));
        memberships.map(|(&(_, group), _)| group).collect()
    }

    pub fn launches_of(&self, actor: ActorId) -> BTreeMap<GroupId, u64> {
        self.of(actor).into_iter().map(|group| (group, self.memberships[&(actor, group)].launches)).collect()
    }

    pub fn forget(&mut self, actor: ActorId) {
        for group in self.of(actor) {
            self.memberships.remove(&(actor, group));
        }
        self.made.remove(&actor);
    }
}
