//! The ways in which a run can end.

use std::time::Duration;

use rdt::Result;

use super::checkpoint::checkpoint;
use crate::expect::{fails, mentions};
use crate::latch::Latch;
use crate::peer::Role::{A, B, C};
use crate::peer::spin;

/// Ends while one actor spins, one waits, and tensors and refs are held. With `fetching`, the driver holds a copy too.
pub fn end_with() -> Result<()> {
    rdt::start_workers(3)?;
    let (a, b, c, begun) = (A.spawn()?, B.spawn()?, C.spawn()?, Latch::new()?);
    let x = a.make(1)?;
    b.keep(&x)?.get()?;
    let _copy = rdt::arguments().contains(&"fetching".into()).then(|| x.get()).transpose()?;
    b.hang()?;
    c.spin(&begun.key)?;
    begun.opened.get()?;
    checkpoint("busy")?;
    super::ending()
}

#[inline(never)]
fn divide_into_shares(shares: usize) -> usize {
    assert!(shares > 100, "{shares} shares are too few");
    shares / 100
}

pub fn panic_in_driver() -> Result<()> {
    rdt::result("share", &divide_into_shares(rdt::arguments().len()))
}

#[derive(Default)]
struct Divider;

#[rdt::actor]
impl Divider {
    pub fn divide(&self, shares: usize) -> usize {
        divide_into_shares(shares)
    }
}

pub fn panic_in_actor() -> Result<()> {
    rdt::result("share", &Divider::spawn_with(A.options())?.divide(2)?.get()?)
}

pub fn spin_in_driver() -> Result<()> {
    spin()
}

pub fn spin_in_actor() -> Result<()> {
    let begun = Latch::new()?;
    A.spawn()?.spin(&begun.key)?.get()
}

/// The test kills either of the two workers.
pub fn lose_a_worker() -> Result<()> {
    rdt::start_workers(2)?;
    let roles = [A, B];
    let (stuck, waiters) = ([A.spawn()?, B.spawn()?], [A.spawn_neighbour()?, B.spawn_neighbour()?]);
    let objects = [stuck[0].make(0)?, stuck[1].make(1)?];
    rdt::get_all(&[stuck[0].keep(&objects[1])?, stuck[1].keep(&objects[0])?])?;
    let calls = [stuck[0].hang()?, stuck[1].hang()?];
    let waits = [waiters[0].pause(&calls[1])?, waiters[1].pause(&calls[0])?];
    checkpoint("waiting")?;

    let lost = rdt::wait_any(&[calls[0].fetch()?, calls[1].fetch()?])?;
    let alive = 1 - lost;
    let outcomes = [
        calls[lost].get(),
        waits[alive].get(),
        waiters[alive].check(&objects[lost], lost as u64)?.get(),
        roles[lost].spawn_neighbour()?.ready()?.wait(),
    ];
    for outcome in outcomes {
        mentions(&fails("peer-lost", outcome), &format!("worker {lost}"));
    }
    waiters[alive].check(&objects[alive], alive as u64)?.get()?;
    fails("timeout", calls[alive].get_timeout(Duration::ZERO));
    rdt::result("survived", &true)?;
    calls[lost].get()
}

#[derive(Default)]
struct Racer;

#[rdt::actor]
impl Racer {
    pub fn race(&self) -> Result<()> {
        let tensor = rdt::manual::allocate(rdt::Dtype::U8, &[8])?;
        let streams = [rdt::manual::Stream::new()?, rdt::manual::Stream::new()?];
        streams.iter().try_for_each(|stream| stream.fill(&tensor, 1, 0))
    }
}

/// A race fails one call, and the driver then polls for an answer that never comes.
pub fn race_and_hang() -> Result<()> {
    Racer::spawn()?.race()?.meta()?.quiet()?.wait()?;
    super::checkpoint::checkpoint("raced")?;
    loop {
        rdt::sleep(std::time::Duration::from_millis(1))?;
    }
}
