//! From a failing seed to the fewest and smallest deviations that still fail in the same way.

use crate::config::{Observer, Outcome, RunMode, SimConfig};
use crate::schedule::{Choice, Schedule, Site};
use crate::world::run;

/// The steps that all trials together may take. It is not a time, so that a seed always shrinks to the same case.
const BUDGET: u64 = 30_000_000;
const MAX_TRIALS: u64 = 4000;

/// So few late events are tried one by one, each this many times as long as all of them together.
const MOST_MERGED: usize = 8;
const MERGED_FACTOR: u64 = 16;

type Deviation = ((Choice, Site), u64);

struct Shrinker<'a> {
    config: &'a SimConfig,
    failure: &'a Outcome,
    observer: &'a dyn Observer,
    best: Vec<Deviation>,
    steps: u64,
    trials: u64,
}

/// Returns the smallest failing run that it finds, with its schedule and history.
pub fn shrink(config: &SimConfig, failure: &Outcome, observer: &dyn Observer) -> Outcome {
    let best = run(config, failure.seed, RunMode::Recorded, observer).schedule.0.into_iter().collect();
    let mut shrinker = Shrinker { config, failure, observer, best, steps: 0, trials: 0 };
    // Often the order does not matter at all, or the faults do not.
    shrinker.attempt(Vec::new());
    for faults in [true, false] {
        shrinker
            .attempt(shrinker.best.iter().copied().filter(|((choice, _), _)| choice.is_fault() == faults).collect());
    }
    while shrinker.remove_chunks() | shrinker.merge_delays() | shrinker.halve_delays() {}
    run(config, failure.seed, RunMode::Narrated(Some(Schedule(shrinker.best.into_iter().collect()))), observer)
}

impl Shrinker<'_> {
    /// Keeps the candidate if it fails as the original did, less the deviations that its run never came to.
    fn attempt(&mut self, candidate: Vec<Deviation>) -> bool {
        if candidate == self.best
            || self.steps > BUDGET
            || self.trials > MAX_TRIALS
            || self.observer.cut_short().is_some()
        {
            return false;
        }
        let mode = RunMode::Scripted(Schedule(candidate.into_iter().collect()));
        let outcome = run(self.config, self.failure.seed, mode, self.observer);
        self.steps += outcome.steps;
        self.trials += 1;
        let fails = outcome.failure_signature() == self.failure.failure_signature();
        if fails {
            self.best = outcome.schedule.0.into_iter().collect();
        }
        fails
    }

    /// Delta debugging: tries to do without each half, each quarter, and at last each one.
    fn remove_chunks(&mut self) -> bool {
        let before = self.best.len();
        let mut size = before;
        while size > 1 || size == 1 && self.best.len() == 1 && before == 1 {
            size /= 2;
            let mut start = 0;
            while start < self.best.len() {
                let end = self.best.len().min(start + size.max(1));
                if !self.attempt([&self.best[..start], &self.best[end..]].concat()) {
                    start = end;
                }
            }
        }
        self.best.len() < before
    }

    /// Several short delays can add up to a failure that one longer delay would give.
    fn merge_delays(&mut self) -> bool {
        let (late, rest): (Vec<Deviation>, Vec<Deviation>) =
            self.best.iter().partition(|((choice, _), _)| *choice == Choice::Late);
        if !(2..=MOST_MERGED).contains(&late.len()) {
            return false;
        }
        let length =
            late.iter().fold(0u64, |sum, (_, length)| sum.saturating_add(*length)).saturating_mul(MERGED_FACTOR);
        late.into_iter().any(|(key, _)| self.attempt([&rest[..], &[(key, length)]].concat()))
    }

    /// Halves each delay for as long as the run still fails.
    fn halve_delays(&mut self) -> bool {
        let mut halved = false;
        for (key, _) in self.best.clone() {
            while let Some(place) = self.best.iter().position(|it| it.0 == key && it.1 > 1)
                && matches!(key.0, Choice::Late | Choice::Delay | Choice::Reorder | Choice::Freeze | Choice::Death)
            {
                let mut candidate = self.best.clone();
                candidate[place].1 /= 2;
                if !self.attempt(candidate) {
                    break;
                }
                halved = true;
            }
        }
        halved
    }
}
