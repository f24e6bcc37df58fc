//! Tasks, restarts, objects that are made again, and calls that overlap.

use std::cell::Cell;
use std::time::Duration;

use rdt::{Ref, Result, TaskOptions, Tensor};

use crate::expect::{fails, holds, mentions, patterned};
use crate::latch::Latch;
use crate::peer::Role::{A, C};

fn on_a() -> TaskOptions {
    TaskOptions::new().worker(A.worker())
}

#[rdt::task(num_returns = 2)]
fn make_two(seed: u64) -> Result<(Tensor, Tensor)> {
    Ok((patterned(seed)?, patterned(seed + 1)?))
}

#[rdt::task]
async fn advance(object: Ref<Tensor>, seed: u64) -> Result<Tensor> {
    holds(&object.await?, seed);
    patterned(seed + 1)
}

#[rdt::task]
fn make_signal() -> Result<()> {
    rdt::manual::Signal::new().map(drop)
}

#[derive(Default)]
struct Survivor;

#[rdt::actor]
impl Survivor {
    /// Its first instance never returns.
    pub fn make_late(&self, begun: Ref<Tensor>, seed: u64) -> Result<Tensor> {
        if rdt::restart_count() == 0 {
            begun.free();
            rdt::sleep(Duration::MAX)?;
        }
        patterned(seed)
    }

    pub fn restarts(&self) -> u32 {
        rdt::restart_count()
    }

    pub fn leave(&self) -> Result<()> {
        rdt::exit_actor()
    }
}

#[derive(Default)]
struct Juggler {
    ended: Cell<u32>,
}

#[rdt::actor]
impl Juggler {
    pub async fn make_after(&self, opened: Ref<()>, seed: u64) -> Result<Tensor> {
        let tensor = patterned(seed)?;
        opened.await?;
        self.ended.set(self.ended.get() + 1);
        Ok(tensor)
    }

    #[rdt::method(num_returns = 2)]
    pub fn status(&self) -> Result<(u32, Tensor)> {
        Ok((self.ended.get(), patterned(9)?))
    }
}

pub fn a_task_makes_an_object_of_each_value_that_it_returns() -> Result<()> {
    let (x, y) = make_two::remote_with(on_a(), 1)?;
    holds(&x.get()?, 1);
    x.free();
    holds(&y.get()?, 2);
    holds(&advance::remote_with(on_a(), y, 2)?.get()?, 3);
    mentions(&fails("invalid", make_signal::remote_with(on_a())?.get()), "only an actor can own a signal");
    Ok(())
}

pub fn a_lost_object_is_made_again_with_its_arguments() -> Result<()> {
    let x = advance::remote_with(on_a(), make_two::remote_with(on_a(), 1)?.1, 2)?;
    let (y, _) = make_two::remote_with(on_a().max_retries(0), 1)?;
    rdt::wait_all([&x.meta()?, &y.meta()?])?;
    A.kill_worker()?;
    holds(&x.get()?, 3);
    fails("peer-lost", y.get());
    Ok(())
}

pub fn a_restarted_actor_runs_its_unfinished_calls_again() -> Result<()> {
    let a = Survivor::spawn_with(A.options().max_restarts(1).max_task_retries(1))?;
    let x = Latch::until_begun(|begun| a.make_late(begun, 1))?;
    let (retried, given_up) = (a.restarts()?, a.retrying(0).restarts()?);
    A.kill_worker()?;
    holds(&x.get()?, 1);
    assert_eq!(retried.get()?, 1);
    fails("peer-lost", given_up.get());
    assert!(Survivor::named("a")? == Some(a));
    Ok(())
}

pub fn an_actor_that_exits_is_not_restarted() -> Result<()> {
    let a = Survivor::spawn_with(A.options().max_restarts(1).max_task_retries(1))?;
    mentions(&fails("killed", a.leave()?.get()), "a has exited");
    fails("killed", a.restarts()?.get());
    fails("invalid", rdt::exit_actor());
    mentions(&fails("invalid", Survivor::spawn_with(C.options().max_concurrency(2))), "async fn");
    Ok(())
}

pub fn calls_overlap_while_they_await_and_a_cancel_drops_one() -> Result<()> {
    let (a, latch) = (Juggler::spawn_with(A.options().max_concurrency(3))?, Latch::new()?);
    let (x, y) = (a.make_after(&latch.opened, 1)?, a.make_after(&latch.opened, 2)?);
    let (ended, tensor) = a.status()?;
    assert_eq!(ended.get()?, 0);
    holds(&tensor.get()?, 9);
    x.cancel();
    a.status()?.0.get()?;
    latch.open();
    holds(&y.get()?, 2);
    fails("cancelled", x.get());
    assert_eq!(a.status()?.0.get()?, 1);
    Ok(())
}
