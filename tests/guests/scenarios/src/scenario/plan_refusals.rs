//! What a plan, its commit and its launches refuse. Every member checks its own error.

use std::panic::Location;

use rdt::faults::Gate;
use rdt::{Dtype, Error, Group, Result, Tensor, manual};

use crate::expect::{JUNK, SIZE, fails, holds, mentions, patterned, patterned_bytes};
use crate::peer::Role::A;
use crate::ring::{Ring, next, previous, rank};

/// Adds a step if this member has the rank. Every member gets the caller's line, as an error shows it.
#[track_caller]
fn step_of(group: Group, member: u32, add: impl FnOnce() -> Result<()>) -> Result<String> {
    if rank(group) == member {
        add()?;
    }
    let place = Location::caller();
    Ok(format!("{}:{})", place.file(), place.line()))
}

#[track_caller]
fn mentions_all(error: &Error, texts: &[&str]) {
    for text in texts {
        mentions(error, text);
    }
}

pub fn sides_that_differ_are_a_mismatch_at_every_member_with_both_lines(group: Group) -> Result<()> {
    let tensor = patterned_bytes(1, 100 + u64::from(rank(group)))?;
    let plan = group.plan()?;
    let send = step_of(group, 0, || plan.send(&tensor, 1))?;
    let recv = step_of(group, 1, || plan.recv(&tensor, 0))?;
    mentions_all(&fails("mismatch", plan.commit()), &[&send, &recv, "U8[100]", "U8[101]"]);
    fails("mismatch", plan.launch());

    let plan = group.plan()?;
    let send = step_of(group, 2, || plan.send(&tensor, 0))?;
    mentions_all(&fails("mismatch", plan.commit()), &[&send, "meets no recv"]);

    let plan = group.plan()?;
    plan.recv(&tensor.slice(0, 0..8)?, previous(group))?;
    plan.send(&tensor.slice(0, 4..12)?, next(group))?;
    mentions(&fails("mismatch", plan.commit()), "in a circle");

    holds(&tensor, 1);
    Ring::commit(group, SIZE)?.go_round(1)
}

pub fn a_target_that_shares_bytes_is_an_overlap_at_every_member_with_both_lines(group: Group) -> Result<()> {
    let source = patterned_bytes(1, 8)?;
    let matrix = Tensor::zeros(Dtype::U8, &[8, 8])?;
    let plan = group.plan()?;
    step_of(group, 0, || plan.send_each([&source, &source], 1))?;
    let column = step_of(group, 1, || plan.recv(&matrix.slice(1, 3..4)?, 0))?;
    let row = step_of(group, 1, || plan.recv(&matrix.slice(0, 5..6)?, 0))?;
    mentions_all(&fails("overlap", plan.commit()), &[&column, &row, "writes too"]);

    let plan = group.plan()?;
    step_of(group, 0, || plan.send(&source, 1))?;
    step_of(group, 0, || plan.recv(&matrix.slice(0, 0..1)?, 1))?;
    let send = step_of(group, 1, || plan.send(&source, 0))?;
    let recv = step_of(group, 1, || plan.recv(&source, 0))?;
    mentions_all(&fails("overlap", plan.commit()), &[&send, &recv, "need a plan each"]);

    // Two columns are interleaved, and share no byte.
    Ring::commit_views(group, matrix.slice(1, 0..1)?, matrix.slice(1, 1..2)?)?.go_round(1)
}

pub fn launches_of_different_plans_are_a_mismatch_and_the_next_ones_meet(group: Group) -> Result<()> {
    let (first, second) = (Ring::commit(group, SIZE)?, Ring::commit(group, SIZE)?);
    let chosen = if rank(group) == 0 { &first } else { &second };
    mentions(&fails("mismatch", chosen.go_round(1)), "number 0 on its group");
    first.go_round(2)?;
    second.go_round(3)
}

pub fn until_a_launch_is_quiet_its_sources_are_shared_and_its_targets_busy(group: Group) -> Result<()> {
    let ring = Ring::commit(group, SIZE)?;
    let kept = patterned(JUNK)?;
    let keeping = group.plan()?;
    keeping.copy(&kept, &ring.inbox)?;
    keeping.commit()?;

    let object = rdt::put(&ring.inbox)?;
    mentions(&fails("shared", ring.plan.launch()), "recv (step 1");
    drop(object);
    ring.inbox.freed()?.wait()?;

    ring.fill(1)?;
    let gate = Gate::close()?;
    let launch = ring.plan.launch()?;
    fails("shared", ring.out.fill(JUNK, 0));
    fails("busy", ring.inbox.fill(JUNK, 0));
    fails("busy", kept.copy_from(&ring.inbox));
    fails("busy", rdt::put(&ring.inbox));
    mentions(&fails("busy", ring.plan.launch()), "recv (step 1");
    mentions(&fails("busy", keeping.launch()), "copy (step 0");
    kept.copy_from(&ring.out)?;
    gate.open();
    launch.wait()?;
    ring.check(1);

    keeping.run()?;
    assert_eq!(kept.checksum()?, ring.inbox.checksum()?);
    ring.go_round(2)
}

pub fn a_plan_takes_steps_before_its_commit_and_launches_after_it(group: Group) -> Result<()> {
    let (source, target) = (patterned_bytes(1, 8)?, patterned_bytes(JUNK, 8)?);
    let plan = group.plan()?;
    fails("out-of-bounds", plan.send(&source, group.size()));
    fails("mismatch", plan.copy(&target.slice(0, 0..4)?, &source));
    plan.copy(&target, &source)?;
    fails("invalid", plan.send(&manual::allocate(Dtype::U8, &[8])?, 0));
    fails("invalid", plan.launch());
    plan.commit()?;
    fails("invalid", plan.send(&source, 0));
    fails("invalid", plan.commit());
    fails("invalid", manual::Stream::new()?.launch(&plan));
    plan.run()?;
    holds(&target, 1);
    Ok(())
}

pub fn a_group_has_different_members_and_only_they_make_plans() -> Result<()> {
    let a = A.spawn()?;
    fails("invalid", Group::new(Vec::<rdt::Actor>::new()));
    mentions(&fails("invalid", Group::new([&a, &a])), "twice");
    let group = Group::new([&a])?;
    assert_eq!((group.rank(), group.size()), (None, 1));
    mentions(&fails("invalid", group.plan()), "no member");
    Ok(())
}
