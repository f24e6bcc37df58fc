//! An abort answers at once, and the memory follows when no byte can still move.

use std::time::Duration;

use rdt::faults::Gate;
use rdt::{Dtype, Op, Result, Tensor};

use crate::expect::{
    JUNK, MOMENT, SIZE, fails, holds, most_of_the_pool, patterned, patterned_bytes, pool_empties, stays_pending, unless,
};
use crate::latch::Latch;
use crate::peer::Peer;
use crate::peer::Role::A;

/// How long to let a transfer run, so that aborts meet it at different stages.
const HEAD_STARTS: [Duration; 4] =
    [Duration::ZERO, Duration::from_micros(20), Duration::from_micros(200), Duration::from_millis(2)];

/// The op may have ended first.
fn abort<T>(op: &Op<T>) {
    op.abort();
    unless("aborted", op.status());
}

pub fn an_aborted_timer_ends_at_once() -> Result<()> {
    let timer = rdt::after(Duration::MAX)?;
    let quiet = timer.quiet()?;
    stays_pending(&quiet);
    timer.abort();
    fails("aborted", timer.status());
    quiet.wait()
}

pub fn an_abort_after_the_end_changes_nothing() -> Result<()> {
    let fetch = A.spawn()?.make(1)?.fetch()?;
    fetch.wait()?;
    fetch.abort();
    fetch.quiet()?.wait()?;
    holds(&fetch.get()?, 1);
    Ok(())
}

pub fn a_fetch_aborted_behind_a_gate_is_quiet_at_once() -> Result<()> {
    let x = A.spawn()?.made(1, SIZE)?;
    let (target, gate) = (patterned(JUNK)?, Gate::close()?);
    target.fill(2, 0)?;
    let fetch = x.fetch_into(&target)?;
    stays_pending(&fetch);
    fetch.abort();
    fails("aborted", fetch.status());
    fetch.quiet()?.wait()?;
    target.fill(3, 0)?;
    gate.open();
    holds(&x.get()?, 1);
    holds(&target, 3);
    Ok(())
}

pub fn a_fetch_aborted_before_its_object_exists_moves_nothing() -> Result<()> {
    let (a, latch) = (A.spawn()?, Latch::new()?);
    a.pause(&latch.opened)?;
    let (x, target) = (a.make(1)?, patterned(2)?);
    for fetch in [x.fetch()?, x.fetch_into(&target)?] {
        fetch.abort();
        fails("aborted", fetch.status());
        fetch.quiet()?.wait()?;
    }
    latch.open();
    x.meta()?.wait()?;
    rdt::sleep(MOMENT)?;
    holds(&target, 2);
    Ok(())
}

pub fn late_bytes_miss_the_next_tensor_in_a_pool_with_room_for_one() -> Result<()> {
    let x = A.spawn()?.made(1, most_of_the_pool())?;
    for (seed, head_start) in (2..).zip(HEAD_STARTS) {
        let fetch = x.fetch()?;
        rdt::sleep(head_start)?;
        abort(&fetch);
        drop(fetch);
        let y = patterned_bytes(seed, most_of_the_pool())?;
        rdt::sleep(MOMENT)?;
        holds(&y, seed);
    }
    holds(&x.get()?, 1);
    Ok(())
}

pub fn a_target_is_busy_until_its_aborted_fetch_is_quiet() -> Result<()> {
    let x = A.spawn()?.made(1, most_of_the_pool())?;
    let target = Tensor::zeros(Dtype::U8, &[most_of_the_pool()])?;
    for (seed, head_start) in (2..).zip(HEAD_STARTS) {
        let fetch = x.fetch_into(&target)?;
        rdt::sleep(head_start)?;
        abort(&fetch);
        let quiet = fetch.quiet()?;
        let was_quiet = quiet.done();
        match unless("busy", target.fill(JUNK, 0)) {
            Some(()) => assert!(quiet.done(), "the target was writable before its fetch was quiet"),
            None => assert!(!was_quiet, "the target was busy after its fetch was quiet"),
        }
        quiet.wait()?;
        target.fill(seed, 0)?;
        rdt::sleep(MOMENT)?;
        holds(&target, seed);
    }
    Ok(())
}

pub fn memory_is_withheld_until_every_aborted_chunk_is_quiet() -> Result<()> {
    let bytes = most_of_the_pool();
    let x = A.spawn()?.made(1, bytes)?;
    let source = x.meta()?.get()?;
    for head_start in HEAD_STARTS {
        let target = Tensor::zeros(Dtype::U8, &[bytes])?;
        rdt::synchronize()?;
        let fetch =
            |chunk: std::ops::Range<u64>| x.fetch_part_into(&source.slice(0, chunk.clone())?, &target.slice(0, chunk)?);
        let chunks = [fetch(0..bytes / 2)?, fetch(bytes / 2..bytes)?];
        rdt::sleep(head_start)?;
        chunks.iter().for_each(abort);
        let quiet = [chunks[0].quiet()?, chunks[1].quiet()?];
        drop((chunks, target));
        assert!(rdt::memory_used() >= bytes || quiet.iter().all(Op::done), "memory came back while bytes could land");
        rdt::wait_all(&quiet)?;
        pool_empties();
    }
    Ok(())
}

pub fn memory_comes_back_each_time_that_the_sender_dies_before_it_answers() -> Result<()> {
    let mut a = A.spawn()?;
    for seed in 0..3 {
        let x = a.made(seed, most_of_the_pool())?;
        A.freeze_worker()?;
        let fetch = x.fetch()?;
        rdt::sleep(MOMENT)?;
        abort(&fetch);
        let quiet = fetch.quiet()?;
        drop(fetch);
        A.kill_worker()?;
        quiet.wait()?;
        holds(&patterned_bytes(JUNK, most_of_the_pool())?, JUNK);
        a = Peer::respawn(&a)?;
    }
    holds(&a.make(9)?.get()?, 9);
    Ok(())
}
