//! Four races that real systems have shipped: free under send, crossed sends, early release and late cancel.

use std::hint::black_box;
use std::time::Duration;

use rdt::faults::Gate;
use rdt::{Ref, Result, Tensor};

use crate::expect::{HOLD, JUNK, fails, holds, patterned, pool_empties, stays_pending, unless};
use crate::latch::Latch;
use crate::peer::PeerHandle;
use crate::peer::Role::{A, B, C};

pub fn a_send_behind_a_gate_survives_the_drop_of_its_last_ref() -> Result<()> {
    let b = B.spawn()?;
    let (tensor, gate) = (patterned(JUNK)?, Gate::close()?);
    tensor.fill(1, 0)?;
    let checked = b.check(rdt::put(&tensor)?, 1)?.fetch()?;
    drop(tensor);
    let next = patterned(2)?;
    stays_pending(&checked);
    gate.open();
    checked.wait()?;
    holds(&next, 2);
    drop(next);
    pool_empties();
    Ok(())
}

#[derive(Default)]
struct Director;

#[rdt::actor]
impl Director {
    pub fn cross(&self, one: PeerHandle, other: PeerHandle, first_seed: u64) -> Result<()> {
        let mut checks = Vec::new();
        for seed in (first_seed..).step_by(2).take(500) {
            let (x, y) = (one.make_bytes(seed, 256)?, other.make_bytes(seed + 1, 256)?);
            checks.extend([other.check(x, seed)?, one.check(y, seed + 1)?]);
        }
        rdt::get_all(&checks).map(drop)
    }
}

pub fn transfers_that_two_actors_order_in_both_directions_never_swap() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    let directors = [Director::spawn_with(C.options())?, Director::spawn()?];
    rdt::get_all(&[directors[0].cross(&a, &b, 0)?, directors[1].cross(&b, &a, 1 << 20)?]).map(drop)
}

struct Tenant {
    used_on_arrival: u64,
}

#[rdt::actor]
impl Tenant {
    pub fn new() -> Self {
        Self { used_on_arrival: rdt::memory_used() }
    }

    pub fn work(&self, begun: Ref<Tensor>) -> Result<()> {
        rdt::compute(HOLD)?;
        let _tensor = patterned(JUNK)?;
        begun.free();
        rdt::sleep(Duration::MAX)
    }

    pub fn used_on_arrival(&self) -> u64 {
        self.used_on_arrival
    }
}

pub fn a_slot_passes_on_only_after_the_work_of_its_killed_owner() -> Result<()> {
    let a = Tenant::spawn_with(A.options().slots(1))?;
    let b = Tenant::spawn_with(B.options().worker(A.worker()).slots(1))?;
    a.ready()?.wait()?;
    let started = b.ready()?;
    stays_pending(&started);

    let before_the_work = rdt::now();
    let call = Latch::until_begun(|begun| a.work(begun))?;
    let stopped = a.kill()?;
    rdt::wait_any([&started, &stopped])?;
    assert!(rdt::now() - before_the_work >= HOLD, "the slot was free while the work was still running");
    assert_eq!(b.used_on_arrival()?.get()?, 0);
    fails("killed", call.get());
    stopped.wait()
}

/// Its two counts differ only if a call was cut off.
#[derive(Default)]
struct Counter {
    begun: u32,
    ended: u32,
}

#[rdt::actor]
impl Counter {
    pub fn spin(&mut self, turns: u32) -> bool {
        self.begun += 1;
        (0..turns).for_each(|turn| _ = black_box(turn));
        self.ended += 1;
        rdt::cancelled()
    }

    pub fn nap(&mut self, micros: u32) -> Result<bool> {
        self.begun += 1;
        let outcome = rdt::sleep(Duration::from_micros(micros.into()));
        self.ended += 1;
        outcome.map(|()| rdt::cancelled())
    }

    pub fn is_whole(&self) -> bool {
        self.begun == self.ended
    }
}

/// Each round's victim is a little longer, so that some cancels come before its end and some after.
fn cancel_late(victim: fn(&CounterHandle, u32) -> Result<Ref<bool>>) -> Result<()> {
    let a = Counter::spawn_with(A.options())?;
    for round in 0..100 {
        let (before, victim, next) = (a.spin(0)?, victim(&a, round)?, a.nap(300)?);
        before.get()?;
        victim.cancel();
        assert_ne!(unless("cancelled", victim.get()), Some(true), "a call that was hit gave its value");
        assert!(!next.get()?, "the cancel hit the next call");
    }
    assert!(a.is_whole()?.get()?);
    Ok(())
}

pub fn a_cancel_at_the_end_of_a_call_never_hits_the_next() -> Result<()> {
    cancel_late(|a, round| a.spin(round * round * 10))
}

pub fn a_cancel_at_the_end_of_a_host_call_never_hits_the_next() -> Result<()> {
    cancel_late(|a, round| a.nap(round * 2))
}

fn force_late(victim: fn(&CounterHandle, u32) -> Result<Ref<bool>>) -> Result<()> {
    let mut a = Counter::spawn_with(A.options())?;
    for round in 0..50 {
        // `marker` is too short to be hit itself. If it returns, the victim had ended.
        let (before, victim, marker, next) = (a.spin(0)?, victim(&a, round)?, a.spin(0)?, a.nap(300)?);
        before.get()?;
        victim.force_cancel();
        let returned = unless("cancelled", victim.get()).is_some();
        if unless("killed", marker.get()).is_some() {
            assert!(!next.get()?, "the cancel hit a later call");
            assert!(a.is_whole()?.get()?);
        } else {
            assert!(!returned, "the actor was killed after the call had returned");
            fails("killed", next.get());
            a = Counter::respawn(&a)?;
        }
    }
    Ok(())
}

pub fn a_forced_cancel_at_the_end_of_a_spin_kills_in_that_call_or_not_at_all() -> Result<()> {
    force_late(|a, round| a.spin(round * round * 100))
}

pub fn a_forced_cancel_at_the_end_of_a_host_call_kills_in_that_call_or_not_at_all() -> Result<()> {
    force_late(|a, round| a.nap(round * 4))
}
