//! Latency while something else computes, against the same while nothing does.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::artifacts::GUEST;
use crate::binary::{Document, command, own};
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings, cores, ping_pong};

/// Few enough that a job stays short even if each takes a whole time slice.
const ROUNDS: u32 = 400;

pub fn measure_guests(settings: &Settings) -> Result<Vec<Row>> {
    let microseconds = |busy: &str| -> Result<f64> {
        let words = ["--", "call-beside", busy, &ROUNDS.to_string()];
        let run = Document::of(command("run --json --device cpu").arg(&*GUEST).args(words))?;
        Ok(run.number("/metrics/call/p50")? * 1e6)
    };
    let mut rows = Vec::new();
    for (busy, what) in [("driver", "a busy driver"), ("actor", "a busy actor on the callee's worker")] {
        let samples = repeat(settings.repeats, || {
            Ok(Sample { baseline: microseconds("nobody")?, measured: microseconds(busy)? })
        })?;
        rows.push(Row::judged(&format!("a call beside {what}, against idle"), Target::AtMost(5.0), "us", samples));
    }
    Ok(rows)
}

pub fn measure_cores(settings: &Settings) -> Result<Vec<Row>> {
    const WHAT: &str = "ping-pong on 2 cores, beside a busy program on each, against idle";
    let Some(two) = cores::first_two()? else { return Ok(vec![Row::unmeasured(WHAT, "one core")]) };
    let round = || cores::held_to(&two, || ping_pong::microseconds(own(), ROUNDS));
    let samples = repeat(settings.repeats, || Ok(Sample { baseline: round()?, measured: while_busy(two, round)? }))?;
    Ok(vec![Row::judged(WHAT, Target::AtMost(10.0), "us", samples)])
}

/// Does the work while a thread of this program spins on each of the cores.
fn while_busy(busy_cores: [usize; 2], work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let is_done = &AtomicBool::new(false);
    let spin_on = |core| -> std::io::Result<()> {
        cores::pin(&[core])?;
        while !is_done.load(Ordering::Relaxed) {
            std::hint::spin_loop();
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = busy_cores.map(|core| scope.spawn(move || spin_on(core)));
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        for thread in threads {
            thread.join().expect("spinning does not panic")?;
        }
        outcome
    })
}
