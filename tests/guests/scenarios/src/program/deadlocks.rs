//! Runs in which every actor, or some, wait for another, or for themselves.

use std::time::{Duration, Instant};

use rdt::faults::Gate;
use rdt::{Result, SpawnOptions, Tensor};

use super::checkpoint::checkpoint;
use crate::expect::patterned_bytes;
use crate::peer::Role::{A, B};

#[derive(Default)]
struct Waiter {
    tensor: Option<Tensor>,
}

#[rdt::actor]
impl Waiter {
    /// Asks the last of `others`, which asks the one before it, and so on.
    pub fn ask(&self, mut others: Vec<WaiterHandle>) -> Result<()> {
        others.pop().map_or(Ok(()), |next| next.ask(others)?.get())
    }

    pub fn share(&mut self) -> Result<&Tensor> {
        Ok(self.tensor.insert(patterned_bytes(1, 64)?))
    }

    pub fn reclaim(&self) -> Result<()> {
        self.tensor.as_ref().expect("a tensor was shared").freed()?.wait()
    }

    pub fn spin(&self) -> Result<()> {
        crate::peer::spin()
    }

    pub fn drain(&self) -> Result<()> {
        let _gate = Gate::close()?;
        let _tensor = patterned_bytes(1, 64)?;
        rdt::synchronize()
    }
}

pub fn calls() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (Waiter::spawn_with(A.options())?, Waiter::spawn_with(B.options())?);
    a.ask(vec![a.clone(), b])?.get()
}

/// Two actors wait for each other. The second argument says what else goes on.
pub fn of_some() -> Result<()> {
    const POLL: Duration = Duration::from_millis(20);
    rdt::start_workers(2)?;
    let (a, b) = (Waiter::spawn_with(A.options())?, Waiter::spawn_with(B.options())?);
    let stuck = a.ask(vec![a.clone(), b.clone()])?;
    match rdt::arguments().get(2).map_or("poll", String::as_str) {
        "busy" => {
            for role in [A, B] {
                Waiter::spawn_with(SpawnOptions::new().worker(role.worker()))?.spin()?;
            }
            stuck.get()
        }
        "ignore" => checkpoint("tangled"),
        "deadline" => {
            let start = Instant::now();
            while start.elapsed() < Duration::from_secs(2) {
                assert!(stuck.get_timeout(POLL).is_err());
            }
            stuck.cancel();
            b.ask(Vec::new())?.get()
        }
        "watch-the-clock" => loop {
            assert!(stuck.get_timeout(POLL).is_err());
            rdt::now();
        },
        _ => loop {
            assert!(stuck.get_timeout(POLL).is_err());
        },
    }
}

pub fn freed() -> Result<()> {
    let a = Waiter::spawn_with(A.options())?;
    let _held = a.share()?;
    a.reclaim()?.get()
}

pub fn slot() -> Result<()> {
    Waiter::spawn_with(A.options().slots(1))?;
    Waiter::spawn_with(B.options().worker(A.worker()).slots(1))?.ready()?.wait()
}

pub fn gate() -> Result<()> {
    Waiter::spawn_with(A.options())?.drain()?.get()
}
