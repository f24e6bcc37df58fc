//! Calls that the benchmark times.

use std::hint::black_box;
use std::time::Duration;

use rdt::{Dtype, Error, Result, SpawnOptions, Tensor};

use crate::latch::Latch;
use crate::peer::Role::{A, B};

/// Tens of milliseconds of computing, which is far longer than a call.
const BUSY_STEPS: u64 = 50_000_000;

#[derive(Default)]
struct Timer;

#[rdt::actor]
impl Timer {
    pub fn echo(&self, number: u64) -> u64 {
        number
    }

    pub fn time_calls(&self, callee: TimerHandle, count: u64) -> Result<()> {
        // The driver is busy by then, if it is to be.
        rdt::sleep(Duration::from_millis(10))?;
        let start = rdt::now();
        for number in 0..count {
            assert_eq!(callee.echo(number)?.get()?, number);
        }
        // The mean, because a median would hide that nearly half of the calls wait for a time slice.
        rdt::observe("call", "s", (rdt::now() - start).as_secs_f64() / count as f64)
    }

    pub fn make(&self) -> Result<Tensor> {
        Tensor::zeros(Dtype::U8, &[1])
    }

    pub fn take(&self, tensor: Tensor) -> u64 {
        tensor.byte_size()
    }
}

fn count_at(position: usize) -> Result<u64> {
    let count = rdt::arguments().get(position).and_then(|word| word.parse().ok());
    count.ok_or_else(|| Error::usage(format!("argument {position} must be a number")))
}

/// An actor calls one on another worker, one call at a time. The arguments are who computes meanwhile, and the number
/// of calls.
pub fn call_beside() -> Result<()> {
    let count = count_at(3)?;
    let busy = rdt::arguments()[2].clone();
    if !["nobody", "driver", "actor"].contains(&busy.as_str()) {
        return Err(Error::usage("say nobody, driver or actor"));
    }
    rdt::start_workers(3)?;
    let caller = Timer::spawn_with(A.options())?;
    let callee = Timer::spawn_with(B.options())?;
    let neighbour = B.spawn_neighbour()?;
    rdt::ready([&caller, &callee])?;
    if busy == "actor" {
        Latch::until_begun(|key| neighbour.spin(key))?;
    }
    let calls = caller.time_calls(&callee, count)?.fetch()?;
    while busy == "driver" && !calls.done() {
        for step in 0..BUSY_STEPS {
            black_box(step);
        }
    }
    calls.wait()
}

/// In each round, one call makes a byte and many others take its ref. The arguments are the number of those, and of
/// the rounds.
pub fn calls_in_flight() -> Result<()> {
    let in_flight = count_at(2)?;
    let rounds = count_at(3)?;
    rdt::start_workers(2)?;
    let on = |worker| Timer::spawn_with(SpawnOptions::new().worker(worker));
    let maker = on(0)?;
    let takers: Vec<_> = (1..=in_flight as u32).map(on).collect::<Result<_>>()?;
    rdt::ready(&takers)?;
    for _ in 0..rounds {
        let sizes = rdt::timed("round", || {
            let object = maker.make()?;
            let calls: Vec<_> = takers.iter().map(|taker| taker.take(&object)).collect::<Result<_>>()?;
            rdt::get_all(&calls)
        })?;
        assert_eq!(sizes.iter().sum::<u64>(), in_flight);
    }
    Ok(())
}
