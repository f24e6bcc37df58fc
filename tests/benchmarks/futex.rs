//! A round trip between two processes on different cores, each of which sleeps on a futex until the other wakes it.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rdt_transport::mapping::{Mapping, memory_file};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::futex;

use crate::row::{median, repeat};
use crate::{Result, cores};

const TRIPS: u32 = 20_000;
/// The two sides can fall into step so that neither sleeps. A pause of this length lets the partner lie down.
const SETTLE: Duration = Duration::from_micros(20);
const PAGE: usize = 4096;

const ASKER: u32 = 0;
const PARTNER: u32 = 1;
/// The partner has failed. A timeout would notice that too, but arming its timer would slow the baseline.
const NOBODY: u32 = 2;

/// A shared word that says whose turn it is.
struct Turn(Mapping);

impl Turn {
    fn map(file: impl AsFd) -> Result<Self> {
        Ok(Self(Mapping::new(file, PAGE, true)?))
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, mapped while `self` lives, and only ever accessed atomically.
        unsafe { AtomicU32::from_ptr(self.0.start().cast()) }
    }

    /// Returns whether the other side was asleep.
    fn give(&self, to: u32) -> Result<bool> {
        // `NOBODY` stays.
        let _ = self.word().fetch_update(Ordering::Release, Ordering::Relaxed, |turn| (turn != NOBODY).then_some(to));
        Ok(futex::wake(self.word(), futex::Flags::empty(), 1)? == 1)
    }

    /// Returns whether this side had to be woken.
    fn sleep_through(&self, other: u32) -> Result<bool> {
        let mut slept = false;
        loop {
            match self.word().load(Ordering::Acquire) {
                NOBODY => return Err("the other end of the futex failed".into()),
                turn if turn == other => slept = futex::wait(self.word(), futex::Flags::empty(), other, None).is_ok(),
                _ => return Ok(slept),
            }
        }
    }
}

/// The median, in seconds, of the trips in which both sides slept.
pub fn round_trip([own, other]: [usize; 2]) -> Result<f64> {
    let file = memory_file("futex", PAGE as u64)?;
    let turn = Arc::new(Turn::map(&file)?);
    let mut partner =
        Command::new(std::env::current_exe()?).arg(format!("--futex-partner={other}")).stdin(file).spawn()?;
    let watched = turn.clone();
    std::thread::spawn(move || {
        if !partner.wait().is_ok_and(|status| status.success()) {
            let _ = watched.give(NOBODY);
        }
    });
    let trip = || -> Result<Option<f64>> {
        let start = Instant::now();
        let both_slept = turn.give(PARTNER)? & turn.sleep_through(PARTNER)?;
        let time = start.elapsed();
        while !both_slept && start.elapsed() < time + SETTLE {}
        Ok(both_slept.then_some(time.as_secs_f64()))
    };
    let times: Vec<_> = cores::held_to(&[own], || repeat(TRIPS, trip))?.into_iter().flatten().collect();
    if times.len() < TRIPS as usize / 10 {
        return Err(format!("both ends of the futex slept in only {} of {TRIPS} trips", times.len()).into());
    }
    Ok(median(times))
}

/// The partner's life. Its standard input is the shared page.
pub fn answer(core: usize) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    cores::pin(&[core])?;
    let turn = Turn::map(std::io::stdin())?;
    (0..TRIPS).try_for_each(|_| turn.sleep_through(ASKER).and_then(|_| turn.give(ASKER)).map(drop))
}
