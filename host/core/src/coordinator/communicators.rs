//! Each group's NCCL communicator, and the collectives that run on it.
//!
//! A collective is given to all its members in one step, once all are ready. So every worker has one order for those
//! of all groups and for its two-sided transfers (rule 1). An abort at one member can let the others' kernels end over
//! junk, so a collective succeeds only when every member has said that its own has. After an error all abort the
//! communicator, and the next collective makes one of a new *epoch*.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::outbox::Outbox;
use crate::id::{ActorId, GroupId, LaunchId, WorkerId};
use crate::message::{NcclOrder, NcclReport, ToWorker};
use crate::trace::Probe;
use crate::work::CommunicatorId;
use crate::{Error, Kind, Result};

/// Each takes hundreds of MiB of a card. Beyond this many, a worker's idle ones are closed, the least used first.
const MOST_PER_WORKER: usize = 8;

type Members = [(ActorId, WorkerId)];
/// A launch's number, and that of a collective in its plan.
type RoundId = (u64, u32);

#[derive(Debug, Default)]
struct Round {
    /// The ranks that wait for its verdict.
    ready: BTreeSet<u32>,
    /// Once it has been given out: its communicator's epoch, and how many members have yet to end it.
    running: Option<(u64, usize)>,
    failure: Option<Error>,
}

#[derive(Debug)]
struct Communicator {
    members: Vec<(ActorId, WorkerId)>,
    epoch: u64,
    /// When the epoch's last collective was given out, if it has had one.
    last_used: Option<u64>,
    rounds: BTreeMap<RoundId, Round>,
}

#[derive(Debug, Default)]
pub(super) struct Communicators {
    all: BTreeMap<GroupId, Communicator>,
    /// The groups whose communicators each worker has.
    open: BTreeMap<WorkerId, BTreeSet<GroupId>>,
    uses: u64,
}

fn tell(members: &Members, group: GroupId, (number, step): RoundId, rank: u32, order: NcclOrder, out: &mut Outbox) {
    let (actor, worker) = members[rank as usize];
    out.send(worker, ToWorker::Nccl(LaunchId { actor, group, number }, step, order));
}

impl Communicators {
    /// Each `Ready` gets one verdict. The group's members must all live.
    pub fn report(
        &mut self,
        members: &Members,
        launch: LaunchId,
        step: u32,
        rank: u32,
        report: NcclReport,
        out: &mut Outbox,
    ) {
        let group = launch.group;
        let id = (launch.number, step);
        let new = || Communicator { members: members.into(), epoch: 0, last_used: None, rounds: BTreeMap::new() };
        let rounds = &mut self.all.entry(group).or_insert_with(new).rounds;
        match report {
            NcclReport::Ready => {
                let round = rounds.entry(id).or_default();
                round.ready.insert(rank);
                if round.ready.len() == members.len() {
                    self.give_out(group, id, out);
                }
            }
            NcclReport::Withdrawn => {
                let Some(round) = rounds.get_mut(&id).filter(|round| round.running.is_none()) else { return };
                round.ready.remove(&rank);
                if round.ready.is_empty() {
                    rounds.remove(&id);
                }
                tell(members, group, id, rank, NcclOrder::Verdict(Err(Kind::Aborted.error("it was withdrawn"))), out);
            }
            NcclReport::Ended(result) => self.end(group, id, result, out),
        }
    }

    fn get_mut(&mut self, group: GroupId) -> &mut Communicator {
        self.all.get_mut(&group).expect("a communicator is kept until its group fails")
    }

    fn give_out(&mut self, group: GroupId, id: RoundId, out: &mut Outbox) {
        self.uses += 1;
        let now = self.uses;
        if self.get_mut(group).last_used.replace(now).is_none() {
            for (_, worker) in self.get_mut(group).members.clone() {
                self.make_room(worker, out);
                self.open.entry(worker).or_default().insert(group);
            }
        }
        let Communicator { members, epoch, rounds, .. } = self.get_mut(group);
        rounds.entry(id).or_default().running = Some((*epoch, members.len()));
        for rank in 0..members.len() as u32 {
            tell(members, group, id, rank, NcclOrder::Run { epoch: *epoch }, out);
        }
    }

    fn make_room(&mut self, worker: WorkerId, out: &mut Outbox) {
        while let Some(open) = self.open.get(&worker).filter(|open| open.len() >= MOST_PER_WORKER) {
            let idle = open.iter().filter(|group| self.all[group].rounds.values().all(|round| round.running.is_none()));
            let Some(&oldest) = idle.min_by_key(|group| self.all[group].last_used) else { return };
            self.close(oldest, out);
        }
    }

    fn end(&mut self, group: GroupId, id: RoundId, result: Result<()>, out: &mut Outbox) {
        let Communicator { members, epoch, rounds, .. } = self.get_mut(group);
        let round = rounds.get_mut(&id).expect("a round lasts until all have ended it");
        let (own_epoch, left) = round.running.as_mut().expect("it has been given out");
        *left -= 1;
        let must_close = result.is_err() && own_epoch == epoch;
        round.failure = round.failure.take().or(result.err());
        if *left == 0 {
            let verdict = round.failure.take().map_or(Ok(()), Err);
            rounds.remove(&id);
            for rank in 0..members.len() as u32 {
                tell(members, group, id, rank, NcclOrder::Verdict(verdict.clone()), out);
            }
        }
        if must_close {
            out.probe(Probe::CommunicatorAborted);
            self.close(group, out);
        }
    }

    fn close(&mut self, group: GroupId, out: &mut Outbox) {
        let communicator = self.all.get_mut(&group).expect("its caller has found it");
        if communicator.last_used.take().is_none() {
            return;
        }
        for &(_, worker) in &communicator.members {
            out.send(worker, ToWorker::CloseCommunicator(CommunicatorId { group, epoch: communicator.epoch }));
            self.open.entry(worker).or_default().remove(&group);
        }
        communicator.epoch += 1;
    }

    /// Fails all that waits for the group's communicator, which no collective will use again.
    pub fn fail(&mut self, group: GroupId, cause: &Error, out: &mut Outbox) {
        let Some(Communicator { members, rounds, .. }) = self.all.get(&group) else { return };
        for (&id, round) in rounds {
            for &rank in &round.ready {
                tell(members, group, id, rank, NcclOrder::Verdict(Err(cause.clone())), out);
            }
        }
        self.close(group, out);
        self.all.remove(&group);
    }
}
