//! Waits end; ops go on.

use std::time::Duration;

use rdt::{Ref, Result, Tensor};

use crate::expect::{HOLD, MOMENT, fails, holds, pool_empties, stays_pending};
use crate::latch::Latch;
use crate::peer::Role::{A, C};

pub fn a_timeout_ends_the_wait_and_not_the_op() -> Result<()> {
    let (a, latch) = (A.spawn()?, Latch::new()?);
    a.pause(&latch.opened)?;
    let fetch = a.make(1)?.fetch()?;
    fails("timeout", fetch.wait_timeout(MOMENT));
    fails("timeout", fetch.wait_timeout(Duration::ZERO));
    fails("pending", fetch.status());
    latch.open();
    holds(&fetch.get()?, 1);
    Ok(())
}

pub fn a_wait_is_for_any_some_or_all_of_its_ops() -> Result<()> {
    let latches = [Latch::new()?, Latch::new()?, Latch::new()?];
    let ops: Vec<_> = latches.iter().map(|latch| latch.opened.fetch()).collect::<Result<_>>()?;
    assert_eq!(rdt::wait(&ops, 0, None)?, [0; 0]);
    fails("timeout", rdt::wait_any_timeout(&ops, MOMENT));
    fails("invalid", rdt::wait(&ops, 4, None));
    latches[2].open();
    assert_eq!(rdt::wait_any(&ops)?, 2);
    latches[0].open();
    assert_eq!(rdt::wait(&ops, 2, None)?, [0, 2]);
    fails("timeout", rdt::wait_all_timeout(&ops, MOMENT));
    latches[1].open();
    rdt::wait_all(&ops)
}

pub fn a_get_of_many_releases_them_all_when_one_fails() -> Result<()> {
    let (a, c) = (A.spawn()?, C.spawn()?);
    let refs = [a.make(1)?, a.refuse()?, c.make(2)?];
    fails("no-luck", rdt::get_all(&refs));
    pool_empties();
    Ok(())
}

/// The first ref never gives a tensor, so the one transfer shows that the second fetch did not wait for it.
pub fn a_get_of_many_starts_them_all_before_it_waits() -> Result<()> {
    let (a, c, latch) = (A.spawn()?, C.spawn()?, Latch::new()?);
    c.pause(&latch.opened)?;
    fails("timeout", rdt::get_all_timeout(&[c.refuse()?, a.make(1)?], MOMENT));
    a.pool_empties()?.get()?;
    latch.open();
    Ok(())
}

pub fn a_get_of_none_is_empty() -> Result<()> {
    let none: [Ref<Tensor>; 0] = [];
    assert!(rdt::get_all(&none)?.is_empty());
    assert!(rdt::get_all_timeout(&none, Duration::ZERO)?.is_empty());
    Ok(())
}

pub fn timers_sleeps_and_busy_time_never_end_early() -> Result<()> {
    let waits: [fn() -> Result<()>; 3] = [
        || rdt::sleep(HOLD),
        || rdt::compute(HOLD).and_then(|()| rdt::synchronize()),
        || {
            std::thread::sleep(HOLD);
            Ok(())
        },
    ];
    for wait in waits {
        let start = rdt::now();
        wait()?;
        assert!(rdt::now() - start >= HOLD);
    }
    stays_pending(&rdt::after(Duration::MAX)?);
    Ok(())
}

#[derive(Default)]
struct Sleeper;

#[rdt::actor]
impl Sleeper {
    pub fn sleep_for_ever(&self, begun: Ref<Tensor>) {
        begun.free();
        // The search may hold the others past any one sleep.
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
}

pub fn a_guest_in_a_standard_sleep_does_not_stop_its_worker() -> Result<()> {
    let begun = Latch::new()?;
    let sleep = Sleeper::spawn_with(A.options())?.sleep_for_ever(&begun.key)?.fetch()?;
    begun.opened.get()?;
    holds(&A.spawn_neighbour()?.make(1)?.get()?, 1);
    assert!(!sleep.done());
    Ok(())
}
