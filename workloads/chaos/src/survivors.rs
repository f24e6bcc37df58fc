//! The actors that come back after a crash, and the tasks.
//!
//! A panic here would only be retried, so they return an error at a wrong byte or a call out of order.

use std::cell::Cell;
use std::time::Duration;

use rdt::{Error, Result, TaskOptions, Tensor, UNLIMITED};

use crate::contents::{Contents, Layout};
use crate::node::{Micros, micros};

/// How many of a juggler's calls may overlap.
pub const MAX_CONCURRENCY: u32 = 3;

pub fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::failed(fault())) }
}

pub fn verify(tensor: &Tensor, Contents { seed, .. }: Contents) -> Result<()> {
    require(tensor.matches(seed, 0)?, || format!("{tensor:?} does not hold pattern {seed}"))
}

pub fn persistent() -> TaskOptions {
    TaskOptions::new().max_retries(UNLIMITED)
}

#[rdt::task]
pub fn make(contents: Contents) -> Result<Tensor> {
    let tensor = Layout::Plain.allocate(contents.width)?;
    tensor.fill(contents.seed, 0)?;
    Ok(tensor)
}

#[rdt::task(num_returns = 2)]
pub fn make_pair(first: Contents, second: Contents) -> Result<(Tensor, Tensor)> {
    Ok((make(first)?, make(second)?))
}

/// Checks one tensor, and makes another.
#[rdt::task]
pub fn derive(given: Tensor, old: Contents, new: Contents) -> Result<Tensor> {
    verify(&given, old)?;
    make(new)
}

/// It runs one call at a time.
#[derive(Default)]
pub struct Phoenix {
    latest: u32,
}

#[rdt::actor]
impl Phoenix {
    pub fn derive(&self, given: Tensor, old: Contents, new: Contents) -> Result<Tensor> {
        derive(given, old, new)
    }

    /// It returns no tensor, so it never runs again once it has ended.
    pub fn count(&mut self, number: u32) -> Result<()> {
        let latest = std::mem::replace(&mut self.latest, number);
        require(latest < number, || format!("call {number} ran after call {latest}"))
    }

    pub fn crash(&self) {
        std::process::abort();
    }
}

/// Its calls overlap.
#[derive(Default)]
pub struct Juggler {
    open: Cell<u32>,
}

/// Counts a call as open until it ends, or until a cancel drops it.
struct OpenCall<'a>(&'a Cell<u32>);

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

#[rdt::actor]
impl Juggler {
    /// Checks its argument after other calls have had their turns, and returns a copy of a task's tensor.
    pub async fn derive(&self, given: Tensor, old: Contents, new: Contents, pause: Micros) -> Result<Tensor> {
        let _call = self.open_call()?;
        let made = make::remote_with(persistent(), new)?;
        rdt::after(micros(pause))?.await?;
        verify(&given, old)?;
        made.await
    }

    pub async fn hang(&self, contents: Contents) -> Result<()> {
        let _held = (self.open_call()?, make(contents)?);
        rdt::after(Duration::MAX)?.await
    }

    pub fn crash(&self) {
        std::process::abort();
    }

    fn open_call(&self) -> Result<OpenCall<'_>> {
        self.open.set(self.open.get() + 1);
        let call = OpenCall(&self.open);
        require(self.open.get() <= MAX_CONCURRENCY, || format!("{} calls overlap", self.open.get())).map(|()| call)
    }
}
