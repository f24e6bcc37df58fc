//! A loop of gets that time out makes one copy, and leaves nothing behind.

use std::time::Duration;

use rdt::{Dtype, Ref, Result, Tensor};

use crate::expect::{
    HOLD, JUNK, MOMENT, SIZE, fails, holds, most_of_the_pool, patterned, patterned_bytes, pool_empties, unless,
};
use crate::latch::Latch;
use crate::peer::Role::{A, B, C};

/// Shorter than any copy.
const BRIEF: Duration = Duration::ZERO;

/// Sleeps between polls, so that a copy may end while nobody waits for it.
fn poll<T>(mut get: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match get() {
            Err(error) if error.kind() == "timeout" => rdt::sleep(Duration::from_millis(1))?,
            outcome => return outcome,
        }
    }
}

pub fn a_poll_gets_its_bytes_for_one_copy() -> Result<()> {
    let x = A.spawn()?.make(1)?;
    holds(&poll(|| x.get_timeout(BRIEF))?, 1);
    Ok(())
}

pub fn a_poll_in_place_gets_its_bytes_for_one_copy() -> Result<()> {
    let (x, target) = (A.spawn()?.make(1)?, patterned(JUNK)?);
    poll(|| x.get_into_timeout(&target, BRIEF))?;
    holds(&target, 1);
    Ok(())
}

pub fn a_poll_of_many_copies_each_once_although_one_comes_late() -> Result<()> {
    let (a, c, latch) = (A.spawn()?, C.spawn()?, Latch::new()?);
    c.pause(&latch.opened)?;
    let (early, late) = (a.make(1)?, c.make(2)?);
    let refs = [&early, &late, &early];
    for _ in 0..5 {
        fails("timeout", rdt::get_all_timeout(refs, MOMENT));
    }
    latch.open();
    let tensors = poll(|| rdt::get_all_timeout(refs, BRIEF))?;
    tensors[0].fill(3, 0)?;
    tensors.iter().zip([3, 2, 1]).for_each(|(tensor, seed)| holds(tensor, seed));
    Ok(())
}

#[derive(Default)]
struct Poller;

#[rdt::actor]
impl Poller {
    pub fn try_get(&self, object: Ref<Tensor>, seed: u64) -> Result<()> {
        object.get_timeout(BRIEF).map(|tensor| holds(&tensor, seed))
    }
}

pub fn a_poll_that_goes_on_in_later_calls_makes_one_copy() -> Result<()> {
    let (x, poller) = (A.spawn()?.make(1)?, Poller::spawn_with(B.options())?);
    poll(|| poller.try_get(&x, 1)?.get())
}

pub fn fetches_that_are_dropped_while_they_wait_do_not_pile_up() -> Result<()> {
    let (a, latch) = (A.spawn()?, Latch::new()?);
    a.pause(&latch.opened)?;
    let x = a.make(1)?;
    for _ in 0..100 {
        fails("timeout", x.fetch()?.wait_timeout(BRIEF));
    }
    let fetch = x.fetch()?;
    latch.open();
    holds(&fetch.get()?, 1);
    Ok(())
}

pub fn a_copy_that_nobody_came_back_for_gives_way_to_an_allocation() -> Result<()> {
    let x = A.spawn()?.made(1, most_of_the_pool())?;
    unless("timeout", x.get_timeout(BRIEF));
    drop(Tensor::zeros(Dtype::U8, &[rdt::memory_limit()])?);
    holds(&x.get()?, 1);
    Ok(())
}

pub fn a_copy_that_nobody_came_back_for_goes_with_its_object() -> Result<()> {
    let a = A.spawn()?;
    let (dropped, freed) = (a.made(1, SIZE)?, a.made(2, SIZE)?);
    for object in [&dropped, &freed] {
        unless("timeout", object.get_timeout(BRIEF));
    }
    rdt::sleep(MOMENT)?;
    drop(dropped);
    freed.free();
    fails("freed", freed.get());
    pool_empties();
    a.pool_empties()?.get()
}

pub fn a_target_that_was_written_after_its_bytes_landed_is_fetched_again() -> Result<()> {
    let (x, target) = (A.spawn()?.made(1, SIZE)?, Tensor::zeros(Dtype::U8, &[SIZE])?);
    rdt::synchronize()?;
    unless("timeout", x.get_into_timeout(&target, BRIEF));
    while unless("busy", target.checksum()).is_none() {
        rdt::sleep(Duration::from_millis(1))?;
    }
    holds(&target, 1);
    target.slice(0, 7..9)?.fill(JUNK, 0)?;
    x.get_into(&target)?;
    holds(&target, 1);
    Ok(())
}

pub fn a_poll_in_place_names_the_free_that_ends_it() -> Result<()> {
    let (x, target) = (A.spawn()?.made(1, SIZE)?, Tensor::zeros(Dtype::U8, &[SIZE])?);
    unless("timeout", x.get_into_timeout(&target, BRIEF));
    x.free();
    fails("freed", x.get_into_timeout(&target, BRIEF));
    Ok(())
}

pub fn a_poll_in_place_gets_its_bytes_although_work_is_always_queued_on_their_buffer() -> Result<()> {
    let (x, cache) = (A.spawn()?.made(1, SIZE)?, Tensor::zeros(Dtype::U8, &[2 * SIZE])?);
    let (block, other) = (cache.slice(0, 0..SIZE)?, cache.slice(0, SIZE..2 * SIZE)?);
    poll(|| {
        rdt::compute(Duration::from_micros(500))?;
        other.fill(JUNK, 0)?;
        x.get_into_timeout(&block, BRIEF)
    })?;
    holds(&block, 1);
    Ok(())
}

pub fn a_fetch_into_targets_that_were_dropped_does_not_go_on() -> Result<()> {
    let x = A.spawn()?.made(1, SIZE)?;
    x.meta()?.wait()?;
    rdt::compute(HOLD)?;
    for _ in 0..10 {
        unless("timeout", x.get_into_timeout(&patterned(JUNK)?, BRIEF));
    }
    pool_empties();
    Ok(())
}

pub fn a_poll_for_what_does_not_fit_gets_the_error_until_there_is_room() -> Result<()> {
    let (x, ballast) = (A.spawn()?.made(1, most_of_the_pool())?, patterned_bytes(JUNK, most_of_the_pool())?);
    fails("out-of-memory", poll(|| x.get_timeout(BRIEF)));
    assert!(x.get_timeout(BRIEF).is_err());
    rdt::sleep(MOMENT)?;
    drop(ballast);
    holds(&poll(|| x.get_timeout(BRIEF))?, 1);
    Ok(())
}

pub fn a_poll_of_many_that_do_not_fit_together_gets_the_error() -> Result<()> {
    let objects = [A.spawn()?.made(1, most_of_the_pool())?, C.spawn()?.made(2, most_of_the_pool())?];
    fails("out-of-memory", poll(|| rdt::get_all_timeout(&objects, BRIEF)));
    Ok(())
}
