//! A rehearsal's clocks and randomness, which give the same values every time, and remember that they were asked.

use std::time::Duration;

use wasmtime::Result;
use wasmtime::component::Linker;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use xxhash_rust::xxh3::xxh3_64;

use super::State;
use crate::wasi::VERSION;

/// 2026 begins. Code may check that a date is plausible.
const START: Duration = Duration::from_secs(1_767_225_600);
/// What each look at a clock adds to it, so that a loop that waits for a time ends.
const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Chance {
    elapsed: Duration,
    drawn_bytes: u64,
}

impl Chance {
    pub fn read_clock(&self) -> bool {
        !self.elapsed.is_zero()
    }

    pub fn drew_random(&self) -> bool {
        self.drawn_bytes > 0
    }

    fn tick(&mut self) -> Duration {
        self.elapsed += TICK;
        self.elapsed
    }

    fn draw(&mut self, count: u64) -> Vec<u8> {
        let first = self.drawn_bytes;
        self.drawn_bytes += count;
        (first..self.drawn_bytes).map(|place| xxh3_64(&place.to_le_bytes()) as u8).collect()
    }
}

/// These are all that wasi-libc asks.
pub(super) fn add_to_linker(linker: &mut Linker<State>) -> Result<()> {
    let mut clock = linker.instance(&format!("wasi:clocks/monotonic-clock@{VERSION}"))?;
    clock.func_wrap("now", |mut store, ()| Ok((store.data_mut().chance.tick().as_nanos() as u64,)))?;
    clock.func_wrap("resolution", |_, ()| Ok((1u64,)))?;

    let mut clock = linker.instance(&format!("wasi:clocks/wall-clock@{VERSION}"))?;
    clock.func_wrap("now", |mut store, ()| {
        let now = START + store.data_mut().chance.tick();
        Ok((Datetime { seconds: now.as_secs(), nanoseconds: now.subsec_nanos() },))
    })?;
    clock.func_wrap("resolution", |_, ()| Ok((Datetime { seconds: 0, nanoseconds: 1 },)))?;

    let mut random = linker.instance(&format!("wasi:random/random@{VERSION}"))?;
    random.func_wrap("get-random-bytes", |mut store, (count,): (u64,)| Ok((store.data_mut().chance.draw(count),)))
}
