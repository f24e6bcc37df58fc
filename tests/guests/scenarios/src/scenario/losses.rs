//! A worker's process dies. Whoever needed it is told, and the rest go on.

use std::time::Duration;

use rdt::Result;
use rdt::faults::{self, Gate};

use crate::expect::{JUNK, SIZE, fails, holds, mentions, most_of_the_pool, patterned, unless};
use crate::latch::Latch;
use crate::peer::Peer;
use crate::peer::Role::{self, A, B, C};

#[track_caller]
fn lost<T: std::fmt::Debug>(role: Role, outcome: Result<T>) {
    mentions(&fails("peer-lost", outcome), &format!("worker {}", role.worker()));
}

/// Shows that the player still works, and gives the closing check its worker back.
fn go_on_without_a() -> Result<()> {
    holds(&C.spawn()?.make(9)?.get()?, 9);
    A.restart_worker()
}

pub fn a_sender_lost_before_it_makes_its_object_is_named() -> Result<()> {
    let a = A.spawn()?;
    let (running, x) = (a.set_hanging()?, a.make(1)?);
    let fetch = x.fetch()?;
    A.kill_worker()?;
    lost(A, fetch.wait());
    lost(A, running.get());
    lost(A, a.make(2)?.get());
    go_on_without_a()
}

pub fn a_sender_lost_before_it_sends_is_named() -> Result<()> {
    let x = A.spawn()?.made(1, SIZE)?;
    A.kill_worker()?;
    lost(A, x.get());
    go_on_without_a()
}

pub fn a_sender_lost_in_mid_transfer_gives_the_right_bytes_or_is_named() -> Result<()> {
    let mut a = A.spawn()?;
    for (seed, micros) in [(1, 0), (2, 100), (3, 2000)] {
        let x = a.made(seed, most_of_the_pool())?;
        let (gone, fetch);
        if micros == 0 {
            (gone, fetch) = (faults::kill_worker(A.worker())?, x.fetch()?);
        } else {
            fetch = x.fetch()?;
            rdt::sleep(Duration::from_micros(micros))?;
            gone = faults::kill_worker(A.worker())?;
        }
        let quiet = fetch.quiet()?;
        match fetch.get() {
            Ok(tensor) => holds(&tensor, seed),
            outcome => lost(A, outcome),
        }
        rdt::wait_all([&gone, &quiet])?;
        a = Peer::respawn(&a)?;
    }
    holds(&a.make(9)?.get()?, 9);
    Ok(())
}

pub fn a_sender_lost_while_the_target_is_gated_leaves_it_usable() -> Result<()> {
    let x = A.spawn()?.made(1, SIZE)?;
    let target = x.get()?;
    let gate = Gate::close()?;
    target.fill(JUNK, 0)?;
    let fetch = x.fetch_into(&target)?;
    A.kill_worker()?;
    gate.open();
    if unless("peer-lost", fetch.wait()).is_some() {
        holds(&target, 1);
    }
    fetch.quiet()?.wait()?;
    target.fill(2, 0)?;
    go_on_without_a()?;
    holds(&target, 2);
    Ok(())
}

pub fn a_copy_outlives_the_worker_of_its_sender() -> Result<()> {
    let copy = A.spawn()?.make(1)?.get()?;
    A.kill_worker()?;
    go_on_without_a()?;
    A.spawn()?.scribble(SIZE)?.get()?;
    holds(&copy, 1);
    Ok(())
}

pub fn a_receiver_lost_in_mid_transfer_gives_the_sender_its_memory_back() -> Result<()> {
    let tensor = patterned(JUNK)?;
    for gated in [true, false] {
        tensor.fill(1, 0)?;
        let x = rdt::put(&tensor)?;
        x.meta()?.wait()?;
        B.spawn()?.begin_fetch(x, SIZE, gated)?.get()?;
        B.kill_worker()?;
        tensor.freed()?.wait()?;
        B.restart_worker()?;
    }
    B.spawn()?.check(&tensor, 1)?.get()
}

pub fn a_free_does_not_wait_for_a_holder_that_is_lost() -> Result<()> {
    let (b, tensor) = (B.spawn()?, patterned(1)?);
    let x = rdt::put(&tensor)?;
    b.hand_on(vec![x.clone()])?.get()?;
    B.freeze_worker()?;
    x.free();
    B.kill_worker()?;
    tensor.freed()?.wait()?;
    B.restart_worker()
}

pub fn a_nested_ref_outlives_the_worker_that_handed_it_on() -> Result<()> {
    let (a, b, latch) = (A.spawn()?, B.spawn()?, Latch::new()?);
    a.pause(&latch.opened)?;
    let x = b.hand_on(rdt::put(&vec![a.make(1)?])?)?.get()?;
    B.kill_worker()?;
    latch.open();
    holds(&x.get()?, 1);
    drop(x);
    a.pool_empties()?.get()?;
    B.restart_worker()
}

pub fn two_workers_go_on_transferring_when_the_third_is_lost() -> Result<()> {
    let (a, b, c) = (A.spawn()?, B.spawn()?, C.spawn()?);
    rdt::get_all(&[b.check(a.make(1)?, 1)?, c.check(b.make(2)?, 2)?, a.check(c.make(3)?, 3)?])?;
    // An index wraps around.
    let gone = faults::kill_worker(C.worker() + 3)?;
    a.check(b.advance(a.make(4)?, 4)?, 5)?.get()?;
    gone.wait()?;
    a.check(b.advance(a.make(6)?, 6)?, 7)?.get()?;
    lost(C, c.pause(())?.get());
    C.restart_worker()
}

pub fn a_lost_worker_takes_no_actors_and_cannot_be_resumed() -> Result<()> {
    let a = A.spawn()?;
    a.ready()?.wait()?;
    A.kill_worker()?;
    lost(A, A.spawn_neighbour()?.ready()?.wait());
    lost(A, A.resume_worker());
    assert!(Peer::named("a")?.is_none());
    a.kill()?.wait()?;
    A.restart_worker()
}

pub fn a_restart_of_an_actor_starts_its_lost_worker_again() -> Result<()> {
    let (old, neighbour) = (Peer::spawn_with(A.options().slots(1))?, A.spawn_neighbour()?);
    let x = old.make(1)?;
    holds(&x.get()?, 1);
    A.kill_worker()?;
    let y = Peer::respawn(&old)?.made(2, SIZE)?;
    lost(A, x.get());
    lost(A, old.pause(())?.get());
    lost(A, neighbour.pause(())?.get());
    holds(&y.get()?, 2);
    Ok(())
}

pub fn a_restarted_worker_has_no_actors_and_an_empty_pool() -> Result<()> {
    let old = Peer::spawn_with(A.options().slots(1))?;
    let (x, running) = (old.made(1, SIZE)?, old.set_spinning()?);
    A.restart_worker()?;
    lost(A, running.get());
    let new = Peer::spawn_with(A.options().slots(1))?;
    assert_eq!(new.memory_used()?.get()?, 0);
    lost(A, new.check(&x, 1)?.get());
    Ok(())
}
