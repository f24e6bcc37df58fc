//! From a failing seed to the fewest and smallest deviations that still fail in the same way.

use crate::plan::{Course, Outcome, Plan, Watcher};
use crate::schedule::{Choice, Schedule, Site};
use crate::world::run;

/// The steps that all trials together may take. It is not a time, so that a seed always shrinks to the same case.
const BUDGET: u64 = 30_000_000;
const MAX_TRIALS: u64 = 4000;

type Deviation = ((Choice, Site), u64);

struct Shrinker<'a> {
    plan: &'a Plan,
    failure: &'a Outcome,
    watcher: &'a dyn Watcher,
    best: Vec<Deviation>,
    steps: u64,
    trials: u64,
}

/// Returns the smallest failing run that it finds, with its schedule and story.
pub fn shrink(plan: &Plan, failure: &Outcome, watcher: &dyn Watcher) -> Outcome {
    let best = run(plan, failure.seed, Course::Recorded, watcher).schedule.0.into_iter().collect();
    let mut shrinker = Shrinker { plan, failure, watcher, best, steps: 0, trials: 0 };
    // Often the order does not matter at all, or the faults do not.
    shrinker.attempt(Vec::new());
    for faults in [true, false] {
        shrinker
            .attempt(shrinker.best.iter().copied().filter(|((choice, _), _)| choice.is_fault() == faults).collect());
    }
    while shrinker.remove_chunks() | shrinker.halve_delays() {}
    run(plan, failure.seed, Course::Narrated(Schedule(shrinker.best.into_iter().collect())), watcher)
}

impl Shrinker<'_> {
    /// Keeps the candidate if it fails as the original did, less the deviations that its run never came to.
    fn attempt(&mut self, candidate: Vec<Deviation>) -> bool {
        if candidate == self.best
            || self.steps > BUDGET
            || self.trials > MAX_TRIALS
            || self.watcher.cut_short().is_some()
        {
            return false;
        }
        let course = Course::Scripted(Schedule(candidate.into_iter().collect()));
        let outcome = run(self.plan, self.failure.seed, course, self.watcher);
        self.steps += outcome.steps;
        self.trials += 1;
        let fails = outcome.symptom() == self.failure.symptom();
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
