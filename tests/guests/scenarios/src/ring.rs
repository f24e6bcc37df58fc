//! A plan in which each member of a group sends to the next, and the actor that a scenario directs to run one.

use rdt::{Dtype, Group, Plan, Result, SpawnOptions, Tensor};

use crate::expect::{JUNK, MOMENT, SIZE, fails, holds, pool_empties, stays_pending};
use crate::peer::Role;

pub fn rank(group: Group) -> u32 {
    group.rank().expect("this actor is a member")
}

pub fn next(group: Group) -> u32 {
    (rank(group) + 1) % group.size()
}

pub fn previous(group: Group) -> u32 {
    (rank(group) + group.size() - 1) % group.size()
}

pub struct Ring {
    group: Group,
    pub plan: Plan,
    pub out: Tensor,
    pub inbox: Tensor,
}

impl Ring {
    pub fn commit(group: Group, bytes: u64) -> Result<Self> {
        Self::commit_views(group, Tensor::zeros(Dtype::U8, &[bytes])?, Tensor::zeros(Dtype::U8, &[bytes])?)
    }

    pub fn commit_views(group: Group, out: Tensor, inbox: Tensor) -> Result<Self> {
        let plan = group.plan()?;
        plan.send(&out, next(group))?;
        plan.recv(&inbox, previous(group))?;
        plan.commit()?;
        Ok(Self { group, plan, out, inbox })
    }

    /// Gives the source bytes that no other member or round has.
    pub fn fill(&self, round: u64) -> Result<()> {
        self.out.fill(10 * round + u64::from(rank(self.group)), 0)
    }

    #[track_caller]
    pub fn check(&self, round: u64) {
        holds(&self.inbox, 10 * round + u64::from(previous(self.group)));
    }

    /// Even if it fails, it returns only once its launch is quiet.
    pub fn go_round(&self, round: u64) -> Result<()> {
        self.fill(round)?;
        let launch = self.plan.launch()?;
        let outcome = launch.wait();
        launch.quiet()?.wait()?;
        outcome?;
        self.check(round);
        Ok(())
    }
}

/// A new member on the worker of each role, with a committed ring.
pub fn spawn_ring<const N: usize>(roles: [Role; N]) -> Result<[RingMemberHandle; N]> {
    let members = roles.into_iter().map(spawn_member).collect::<Result<Vec<_>>>()?;
    join_ring(&members)?;
    Ok(std::array::from_fn(|rank| members[rank].clone()))
}

pub fn spawn_member(role: Role) -> Result<RingMemberHandle> {
    RingMember::spawn_with(SpawnOptions::new().worker(role.worker()))
}

pub fn join_ring(members: &[RingMemberHandle]) -> Result<()> {
    let group = Group::new(members)?;
    rdt::get_all(&members.iter().map(|member| member.join(group)).collect::<Result<Vec<_>>>()?)?;
    Ok(())
}

/// Runs the last round of the members' ring.
pub fn finish_ring(members: &[RingMemberHandle]) -> Result<()> {
    rdt::get_all(&members.iter().map(|member| member.finish()).collect::<Result<Vec<_>>>()?)?;
    Ok(())
}

#[derive(Default)]
pub struct RingMember {
    ring: Option<Ring>,
}

impl RingMember {
    fn ring(&self) -> &Ring {
        self.ring.as_ref().expect("the member has joined a ring")
    }
}

#[rdt::actor]
impl RingMember {
    pub fn join(&mut self, group: Group) -> Result<()> {
        self.ring = Some(Ring::commit(group, SIZE)?);
        Ok(())
    }

    pub fn go_round(&self, round: u64) -> Result<()> {
        self.ring().go_round(round)
    }

    /// Goes round once more, and lets go of the ring.
    pub fn finish(&mut self) -> Result<()> {
        self.ring().go_round(1000)?;
        self.ring = None;
        Ok(())
    }

    /// Returns the error of the first launch that fails, having checked that no late byte reaches the target.
    pub fn go_round_until_failure(&self) -> Result<()> {
        let ring = self.ring();
        let outcome = (1..).try_for_each(|round| ring.go_round(round));
        ring.inbox.fill(JUNK, 0)?;
        rdt::sleep(MOMENT)?;
        holds(&ring.inbox, JUNK);
        outcome
    }

    /// Aborts a launch that no other member has met.
    pub fn launch_and_abort(&self) -> Result<()> {
        let ring = self.ring();
        let launch = ring.plan.launch()?;
        stays_pending(&launch);
        launch.abort();
        fails("aborted", launch.wait());
        launch.quiet()?.wait()?;
        ring.out.fill(JUNK, 0)?;
        ring.inbox.fill(JUNK, 0)
    }

    /// Checks that a group which has lost a member refuses everything, and that all memory comes back.
    pub fn leave_broken_ring(&mut self) -> Result<()> {
        let ring = self.ring();
        fails("peer-lost", ring.plan.run());
        fails("peer-lost", ring.group.plan()?.commit());
        self.ring = None;
        pool_empties();
        Ok(())
    }
}
