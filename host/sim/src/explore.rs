//! Many seeds on all cores, until one fails.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rdt_core::Error;
use rdt_core::Finding;
use rdt_core::coordinator::Ending;
use rdt_core::report::ProcessGroups;
use rdt_core::trace::Probe;

use crate::config::{Observer, Outcome, RunMode, SimConfig};
use crate::schedule::Choice;
use crate::world::run;

/// One run in this many is done twice, to prove that its seed decides it.
const REPEAT_EVERY: u64 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    /// The seeds to try before those from `first_seed` on.
    pub corpus: &'a [u64],
    pub first_seed: u64,
    /// With those of the corpus.
    pub runs: u64,
    pub threads: usize,
}

impl Search<'_> {
    pub fn seed(&self, run: u64) -> u64 {
        match run.checked_sub(self.corpus.len() as u64) {
            Some(later) => self.first_seed + later,
            None => self.corpus[run as usize],
        }
    }
}

#[derive(Debug)]
pub enum Failure {
    Run(Box<Outcome>),
    /// Its repeat differed, or with ranks did not fail in the same way, so there is nothing to shrink.
    Nondeterministic(Box<Outcome>),
}

/// The sums over the runs up to and including the first that failed. They do not depend on the number of threads.
#[derive(Debug)]
pub struct Exploration {
    pub runs: u64,
    pub repeated: u64,
    pub steps: u64,
    /// By [`Probe::ALL`].
    pub probes: [u64; Probe::ALL.len()],
    /// By [`Choice::FAULTS`].
    pub faults: [u64; Choice::FAULTS.len()],
    pub styles: BTreeMap<&'static str, u64>,
    /// The workload's own cases, of `sometimes`: how often each has held, which may be never.
    pub cases: BTreeMap<String, u64>,
    /// There were more than [`Self::MOST_CASES`], and the later ones are left out.
    pub has_more_cases: bool,
    /// The first run, whose results stand for those of a search that passes.
    pub first: Option<Box<Outcome>>,
    /// The first later seed whose results differ from those, and a key in which they do.
    pub differing: Option<(u64, String)>,
    /// With ranks, the first seed whose two runs differed. For other workloads that is a failure.
    pub unrepeatable: Option<u64>,
    pub failure: Option<Failure>,
    pub cut_short: Option<Ending>,
}

struct Trial {
    outcome: Outcome,
    /// Whether a repeat gave the same, if there was one.
    repeatable: Option<bool>,
    /// Whether the repeat differed so much that the search ends, with nothing to shrink.
    is_erratic: bool,
}

fn is_same_run(one: &Outcome, other: &Outcome) -> bool {
    (one.transcript, one.steps, one.virtual_time, &one.ending)
        == (other.transcript, other.steps, other.virtual_time, &other.ending)
}

impl Trial {
    fn of(config: &SimConfig, search: Search<'_>, number: u64, observer: &dyn Observer) -> Self {
        let once = |mode| run(config, search.seed(number), mode, observer);
        if config.has_ranks {
            return Self::of_ranks(number, || once(RunMode::Seeded));
        }
        let mut first_ending = None;
        if !number.is_multiple_of(REPEAT_EVERY) {
            let outcome = once(RunMode::Unhashed);
            if outcome.failure_signature().is_none() {
                return Self { outcome, repeatable: None, is_erratic: false };
            }
            first_ending = Some(outcome.ending);
        }
        let outcome = once(RunMode::Seeded);
        let repeat = once(RunMode::Seeded);
        let is_same = is_same_run(&outcome, &repeat) && first_ending.is_none_or(|ending| ending == outcome.ending);
        let repeatable = (!repeat.was_cut_short()).then_some(is_same);
        Self { outcome, repeatable, is_erratic: repeatable == Some(false) }
    }

    /// An unchanged program need not repeat. If either of its runs fails, that is the outcome.
    fn of_ranks(number: u64, once: impl Fn() -> Outcome) -> Self {
        let outcome = once();
        let has_failed = outcome.failure_signature().is_some();
        let is_repeated = has_failed || number.is_multiple_of(REPEAT_EVERY) && !outcome.was_cut_short();
        if !is_repeated {
            return Self { outcome, repeatable: None, is_erratic: false };
        }
        let repeat = once();
        if repeat.was_cut_short() {
            return Self { outcome, repeatable: None, is_erratic: false };
        }
        let repeatable = Some(is_same_run(&outcome, &repeat));
        let is_erratic = outcome.failure_signature() != repeat.failure_signature();
        Self { outcome: if is_erratic && !has_failed { repeat } else { outcome }, repeatable, is_erratic }
    }

    fn ends_the_search(&self) -> bool {
        self.outcome.ending != Ending::Passed || self.is_erratic
    }
}

impl Exploration {
    /// Each run has a limit on its names, but every run may bring new ones.
    pub const MOST_CASES: usize = 10_000;

    /// Those of the run that failed, or else of the first.
    pub fn process_groups(&self) -> Option<&ProcessGroups> {
        let run = match &self.failure {
            Some(Failure::Run(run) | Failure::Nondeterministic(run)) => run,
            None => self.first.as_ref()?,
        };
        run.tally.process_groups.as_ref()
    }

    fn add(&mut self, Trial { mut outcome, repeatable, is_erratic }: Trial, config: &SimConfig) {
        if outcome.was_cut_short() {
            self.cut_short = Some(outcome.ending);
            return;
        }
        self.runs += 1;
        self.repeated += u64::from(repeatable.is_some());
        self.steps += outcome.steps;
        *self.styles.entry(outcome.style).or_default() += 1;
        for (sum, count) in self.probes.iter_mut().zip(outcome.probes) {
            *sum += count;
        }
        for (sum, count) in self.faults.iter_mut().zip(outcome.faults) {
            *sum += count;
        }
        for (name, count) in &outcome.tally.sometimes {
            if let Some(sum) = self.cases.get_mut(name) {
                *sum = sum.saturating_add(*count);
            } else if self.cases.len() < Self::MOST_CASES {
                self.cases.insert(name.clone(), *count);
            } else {
                self.has_more_cases = true;
            }
        }
        if repeatable == Some(false) {
            if config.has_ranks {
                self.unrepeatable.get_or_insert(outcome.seed);
            } else {
                let error = nondeterminism(outcome.seed, config);
                outcome.tally.findings.push(Finding::of(&error));
                outcome.ending = Ending::Failed(error);
            }
        }
        if is_erratic {
            self.failure = Some(Failure::Nondeterministic(outcome.into()));
        } else if outcome.ending != Ending::Passed {
            self.failure = Some(Failure::Run(outcome.into()));
        } else if let Some(first) = &self.first {
            let ours = &first.tally.results;
            let theirs = &outcome.tally.results;
            let differs = |key: &&String| ours.get(*key).map(|it| &it.0) != theirs.get(*key).map(|it| &it.0);
            if self.differing.is_none()
                && let Some(key) = ours.keys().chain(theirs.keys()).find(differs)
            {
                self.differing = Some((outcome.seed, key.clone()));
            }
        } else {
            self.first = Some(outcome.into());
        }
    }

    fn is_over(&self) -> bool {
        self.failure.is_some() || self.cut_short.is_some()
    }
}

fn nondeterminism(seed: u64, config: &SimConfig) -> Error {
    if config.workload.is_sandboxed() {
        return Error::new("nondeterminism", format!("two runs of seed {seed} differed"));
    }
    let message = format!(
        "the workload's own code is not deterministic: two runs of seed {seed} printed or asked for different things. \
         Look for threads, files, process ids, addresses of objects, datetime.now(), and randomness that no seed decides"
    );
    Error::new("nondeterministic-workload", message)
}

/// `progress` is told the number of runs that have been counted.
pub fn explore(
    config: &SimConfig,
    search: Search<'_>,
    observer: &dyn Observer,
    progress: &(dyn Fn(u64) + Sync),
) -> Exploration {
    let exploration = Exploration {
        runs: 0,
        repeated: 0,
        steps: 0,
        probes: [0; _],
        faults: [0; _],
        styles: BTreeMap::new(),
        cases: BTreeMap::new(),
        has_more_cases: false,
        first: None,
        differing: None,
        unrepeatable: None,
        failure: None,
        cut_short: None,
    };
    // Trials wait here until all before them have been counted.
    let shared = Mutex::new((exploration, BTreeMap::new()));
    let next = AtomicU64::new(0);
    let end = AtomicU64::new(search.runs);
    let work = || {
        while let number = next.fetch_add(1, Ordering::Relaxed)
            && number < end.load(Ordering::Relaxed)
        {
            let trial = Trial::of(config, search, number, observer);
            if trial.ends_the_search() {
                end.fetch_min(number, Ordering::Relaxed);
            }
            let (exploration, waiting) = &mut *shared.lock();
            waiting.insert(number, trial);
            while let Some(trial) = waiting.remove(&exploration.runs).filter(|_| !exploration.is_over()) {
                exploration.add(trial, config);
            }
            progress(exploration.runs);
        }
    };
    std::thread::scope(|scope| {
        // With fewer threads than were wanted, the search only takes longer.
        for _ in 1..search.threads {
            let _ = std::thread::Builder::new().name("explore".into()).spawn_scoped(scope, work);
        }
        work();
    });
    shared.into_inner().0
}
