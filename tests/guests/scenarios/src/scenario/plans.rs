//! What the launches of a plan move.

use std::time::Duration;

use rdt::faults::Gate;
use rdt::{Dtype, Group, Result, SpawnOptions, Tensor};

use crate::expect::{JUNK, SIZE, holds, most_of_the_pool, patterned, patterned_bytes, stays_pending};
use crate::peer::Peer;
use crate::peer::Role::{A, B};
use crate::ring::{Ring, finish_ring, next, previous, rank, spawn_ring};

pub fn a_ring_moves_each_rounds_bytes(group: Group) -> Result<()> {
    let ring = Ring::commit(group, SIZE)?;
    for round in 0..5 {
        // The members take turns to be late, with their fill still queued as they launch.
        if round % 3 == u64::from(rank(group)) {
            rdt::compute(Duration::from_millis(2))?;
        }
        ring.fill(round)?;
        ring.plan.run()?;
        ring.check(round);
    }
    Ok(())
}

pub fn members_may_share_a_worker() -> Result<()> {
    finish_ring(&spawn_ring([A, A, B])?)
}

pub fn strided_and_listed_views_arrive_in_each_other(group: Group) -> Result<()> {
    const ROWS: u64 = 300;
    const COLUMNS: u64 = 70;
    let odd_rows_backwards = Vec::from_iter((0..ROWS).rev().map(|row| 2 * row + 1));
    let views = || -> Result<[Tensor; 3]> {
        Ok([
            Tensor::zeros(Dtype::U16, &[COLUMNS, ROWS])?.permute(&[1, 0])?,
            Tensor::zeros(Dtype::U16, &[ROWS, 3 * COLUMNS])?.slice_step(1, 1..3 * COLUMNS, 3)?,
            Tensor::zeros(Dtype::U16, &[2 * ROWS, COLUMNS])?.take(&odd_rows_backwards)?,
        ])
    };
    let plan = group.plan()?;
    let mut targets = Vec::new();
    for (seed, source) in (10 * u64::from(rank(group))..).zip(views()?) {
        source.fill(seed, 0)?;
        for target in views()? {
            plan.send(&source, next(group))?;
            plan.recv(&target, previous(group))?;
            targets.push(target);
        }
    }
    plan.commit()?;
    plan.run()?;
    for (seed, same_source) in (10 * u64::from(previous(group))..).zip(targets.chunks(3)) {
        for target in same_source {
            holds(target, seed);
        }
    }
    Ok(())
}

/// The targets are listed backwards, so that no two steps can be merged.
pub fn thousands_of_views_each_meet_their_own(group: Group) -> Result<()> {
    const VIEWS: u64 = 3000;
    const BYTES: u64 = 37;
    let out = Tensor::zeros(Dtype::U8, &[VIEWS * BYTES])?;
    let inbox = Tensor::zeros(Dtype::U8, &[VIEWS, BYTES])?;
    let backwards = Vec::from_iter((0..VIEWS).rev());
    let sources = out.unflatten((0..VIEWS).map(|view| (Dtype::U8, vec![BYTES], view * BYTES)))?;
    let targets = rdt::slice_each(backwards.iter().map(|&row| (&inbox, 0, row..row + 1)))?;
    let plan = group.plan()?;
    plan.send_each(&sources, next(group))?;
    plan.recv_each(&targets, previous(group))?;
    plan.commit()?;
    for first_seed in [0, 10] {
        out.fill(first_seed + u64::from(rank(group)), 0)?;
        plan.run()?;
        holds(&inbox.take(&backwards)?, first_seed + u64::from(previous(group)));
    }
    Ok(())
}

pub fn a_step_that_reads_what_an_earlier_one_writes_follows_it(group: Group) -> Result<()> {
    let (first, last) = (patterned(JUNK)?, patterned(JUNK)?);
    let plan = group.plan()?;
    if rank(group) == 0 {
        plan.recv(&last, previous(group))?;
        plan.send(&first, next(group))?;
    } else {
        plan.recv(&first, previous(group))?;
        plan.copy(&last, &first)?;
        plan.send(&last, next(group))?;
    }
    plan.commit()?;
    for seed in [1, 2] {
        if rank(group) == 0 {
            first.fill(seed, 0)?;
        }
        plan.run()?;
        holds(&last, seed);
    }
    Ok(())
}

pub fn every_receiver_of_the_same_large_bytes_gets_them(group: Group) -> Result<()> {
    let tensor = patterned_bytes(rank(group).into(), most_of_the_pool().min(10 << 20))?;
    let plan = group.plan()?;
    if rank(group) == 0 {
        plan.send(&tensor, 1)?;
        plan.send(&tensor, 2)?;
    } else {
        plan.recv(&tensor, 0)?;
    }
    plan.commit()?;
    plan.run()?;
    holds(&tensor, 0);
    Ok(())
}

/// Host memory may need a second transport, so the result `named` says which one the run must have used.
pub fn one_plan_moves_host_and_device_memory(group: Group) -> Result<()> {
    let in_host = || Tensor::zeros_in(Dtype::U8, &[SIZE], "host");
    let on_device = || Tensor::zeros(Dtype::U8, &[SIZE]);
    let plan = group.plan()?;
    let mut ends = Vec::new();
    let routes = [(10, in_host()?, in_host()?, on_device()?), (20, on_device()?, on_device()?, in_host()?)];
    for (seed, out, inbox, across) in routes {
        out.fill(seed + u64::from(rank(group)), 0)?;
        plan.send(&out, next(group))?;
        plan.recv(&inbox, previous(group))?;
        plan.copy(&across, &inbox)?;
        ends.push((seed, across));
    }
    plan.commit()?;
    plan.run()?;
    for (seed, across) in ends {
        holds(&across, seed + u64::from(previous(group)));
    }
    rdt::result("named", &[rdt::transport_between(A.worker(), B.worker())])
}

/// Every transfer has the same size, so only its bytes would show that it had been swapped with another.
pub fn launches_and_fetches_between_one_pair_never_swap(group: Group) -> Result<()> {
    const BYTES: u64 = 100_003;
    let ring = Ring::commit(group, BYTES)?;
    let peer = Peer::spawn_with(SpawnOptions::new().worker(next(group)))?;
    for round in 0..6 {
        let seed = 1000 + 10 * round;
        ring.fill(round)?;
        let before = peer.made(seed, BYTES)?.fetch()?;
        let sent = peer.check(&patterned_bytes(seed + 1, BYTES)?, seed + 1)?;
        let launch = ring.plan.launch()?;
        let after = peer.make_bytes(seed + 2, BYTES)?.fetch()?;
        holds(&after.get()?, seed + 2);
        launch.wait()?;
        ring.check(round);
        holds(&before.get()?, seed);
        sent.get()?;
    }
    Ok(())
}

pub fn a_launch_behind_a_gate_survives_the_drop_of_its_plan_and_its_source(group: Group) -> Result<()> {
    let ring = Ring::commit(group, SIZE)?;
    let gate = Gate::close()?;
    ring.out.fill(rank(group).into(), 0)?;
    let launch = ring.plan.launch()?;
    let inbox = ring.inbox.clone();
    drop(ring);
    stays_pending(&launch);
    gate.open();
    let newcomer = patterned(JUNK)?;
    launch.wait()?;
    holds(&inbox, previous(group).into());
    holds(&newcomer, JUNK);
    Ok(())
}
