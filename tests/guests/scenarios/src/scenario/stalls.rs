//! A worker falls silent with its links open. These run with `--stall-timeout 2s`, which no worker that is merely
//! busy reaches, and those that wait for a worker to be `fenced` also with `--fence-timeout 4s`.
//!
//! A one-sided transfer may need nothing of a frozen sender, so until that counts as stalled, its bytes may arrive.

use std::time::Duration;

use rdt::{Result, Tensor};

use super::plan_failures::outlive;
use crate::expect::{JUNK, MOMENT, SIZE, fails, holds, mentions, patterned, pool_empties, stays_pending, unless};
use crate::peer::Role::{A, B, C};

const STALL_TIMEOUT: Duration = Duration::from_secs(2);

pub fn a_short_freeze_only_delays_calls_and_transfers() -> Result<()> {
    let a = A.spawn()?;
    let x = a.made(1, SIZE)?;
    let start = rdt::now();
    A.freeze_worker()?;
    let (fetch, call) = (x.fetch()?, a.memory_used()?.fetch()?);
    stays_pending(&call);
    A.resume_worker()?;
    match unless("stalled", fetch.get()) {
        Some(tensor) => holds(&tensor, 1),
        None => assert!(rdt::now() - start >= STALL_TIMEOUT, "the transfer stalled early"),
    }
    call.wait()
}

pub fn a_sender_that_resumes_after_a_stall_corrupts_nothing() -> Result<()> {
    let (x, target) = (A.spawn()?.made(1, SIZE)?, patterned(JUNK)?);
    A.freeze_worker()?;
    let (in_place, fresh) = (x.fetch_into(&target)?, x.fetch()?);
    if unless("stalled", in_place.wait()).is_some() {
        holds(&target, 1);
    }
    if let Some(tensor) = unless("stalled", fresh.get()) {
        holds(&tensor, 1);
    }
    let next = patterned(2)?;
    A.resume_worker()?;
    in_place.quiet()?.wait()?;
    target.fill(3, 0)?;
    holds(&x.get()?, 1);
    rdt::sleep(MOMENT)?;
    holds(&next, 2);
    holds(&target, 3);
    Ok(())
}

pub fn new_fetches_from_a_stalled_worker_fail_at_once_until_it_resumes() -> Result<()> {
    let (a, c) = (A.spawn()?, C.spawn()?);
    let (x, y) = (a.make_bytes(1, 4096)?, c.made(2, 4096)?);
    holds(&x.get()?, 1);
    A.freeze_worker()?;
    let call = a.pause(())?;
    while let Some(tensor) = unless("stalled", x.get()) {
        holds(&tensor, 1);
        rdt::sleep(MOMENT)?;
    }
    // A stall is announced once, so a fetch that waited would end only with the loss of the worker.
    let error = fails("stalled", x.get());
    mentions(&error, "worker 0");
    mentions(&error, "--stall-timeout");
    holds(&y.get()?, 2);
    A.resume_worker()?;
    holds(&x.get()?, 1);
    call.get()
}

pub fn a_sender_that_stays_frozen_is_fenced_and_the_memory_returns() -> Result<()> {
    let a = A.spawn()?;
    let x = a.made(1, SIZE)?;
    A.freeze_worker()?;
    let (fetch, call) = (x.fetch()?, a.pause(())?);
    let quiet = fetch.quiet()?;
    if let Some(tensor) = unless("stalled", fetch.get()) {
        holds(&tensor, 1);
    }
    mentions(&fails("peer-lost", call.get()), "--fence-timeout");
    quiet.wait()?;
    pool_empties();
    fails("peer-lost", x.get());
    fails("peer-lost", A.resume_worker());
    A.restart_worker()
}

pub fn a_frozen_receiver_keeps_the_senders_bytes_shared_until_it_is_fenced() -> Result<()> {
    let (b, tensor) = (B.spawn()?, patterned(1)?);
    let x = rdt::put(&tensor)?;
    x.meta()?.wait()?;
    b.begin_fetch(&x, SIZE, true)?.get()?;
    B.freeze_worker()?;
    x.free();
    let freed = tensor.freed()?;
    fails("shared", tensor.fill(JUNK, 0));
    freed.wait()?;
    // Had the stall been enough to free them, the worker could still be resumed.
    fails("peer-lost", B.resume_worker());
    B.restart_worker()
}

pub fn the_others_make_a_new_group_once_a_member_frozen_in_mid_launch_is_fenced() -> Result<()> {
    outlive(&["stalled"], |_| A.freeze_worker())?;
    A.restart_worker()
}

#[derive(Default)]
struct Plodder;

#[rdt::actor]
impl Plodder {
    pub fn make(&self, seed: u64) -> Result<Tensor> {
        rdt::compute(STALL_TIMEOUT * 5 / 4)?;
        patterned(seed)
    }
}

pub fn a_worker_that_is_only_slow_is_not_stalled() -> Result<()> {
    holds(&Plodder::spawn_with(A.options())?.make(1)?.get()?, 1);
    Ok(())
}
