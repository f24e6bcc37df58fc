//! Runs a script as the driver of a simulated run, once for each of some seeds.
//!
//! ```ignore
//! Test::default().passes(|| async {
//!     let [maker, reader] = actors()?;
//!     let object = maker.make(1, SMALL)?;
//!     reader.check(&object, 1)?.wait().await
//! });
//! ```
//!
//! The seed chooses the schedule, the faults, and a one-sided or a two-sided transport. The simulator's checker of each
//! rule watches every run, so a test asserts only what is particular to it.

mod api;
mod assertions;
mod jobs;
mod manual;
mod plans;
mod report;
mod script;
mod steps;

use std::sync::Arc;
use std::time::Duration;

pub use api::*;
pub use assertions::*;
pub use jobs::*;
pub use manual::*;
pub use plans::*;
use rdt_core::coordinator::{Ending, Timeouts};
pub use rdt_core::limits::{Limit, Limits};
pub use rdt_core::message::Fault;
pub use rdt_core::trace::Probe;
pub use rdt_core::{Error, Kind, Result};
use rdt_guest::Environment;
pub use rdt_sim::{Choice, Hardware, Link, RunMode};
use rdt_sim::{Observer, Outcome, SimConfig, TRANSPORTS};
pub use report::*;
use script::Scripts;
pub use script::{host, keep, kept, running, seed, trap};
pub use steps::*;

pub const MICROSECOND: Duration = Duration::from_micros(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Test {
    pub seeds: u64,
    pub transport: Option<&'static str>,
    pub nodes: u32,
    /// The ceiling of each pool.
    pub memory: Option<u64>,
    pub limits: Limits,
    pub hardware: Hardware,
    /// Most scripts sleep to come to the state that they are about, so this is off.
    pub holds_past_sleeps: bool,
    pub max_steps: u64,
    pub faults: &'static [Choice],
    /// Each must be reached by some run, or the test has missed what it is about.
    pub probes: &'static [Probe],
}

impl Default for Test {
    fn default() -> Self {
        Self {
            seeds: 40,
            transport: None,
            nodes: 1,
            memory: None,
            limits: Limits::default(),
            hardware: Hardware::default(),
            holds_past_sleeps: false,
            max_steps: 1_000_000,
            faults: &[],
            probes: &[],
        }
    }
}

struct Unobserved;

impl Observer for Unobserved {
    fn cut_short(&self) -> Option<Ending> {
        None
    }
}

impl Test {
    pub fn over(transport: &'static str) -> Self {
        Self { transport: Some(transport), ..Self::default() }
    }

    /// `PROPTEST_CASES` sets the number of seeds, as it does for the other property tests.
    pub fn with_many_seeds() -> Self {
        let seeds = std::env::var("PROPTEST_CASES").map_or(600, |cases| cases.parse().unwrap());
        Self { seeds, ..Self::default() }
    }

    pub fn reaching(self, probes: &'static [Probe]) -> Self {
        Self { probes, ..self }
    }

    pub fn run<F: Script<()>>(&self, seed: u64, driver: fn() -> F) -> Outcome {
        self.run_as(RunMode::Seeded, seed, driver)
    }

    pub fn run_as<F: Script<()>>(&self, mode: RunMode, seed: u64, driver: fn() -> F) -> Outcome {
        rdt_sim::run(&self.config(driver), seed, mode, &Unobserved)
    }

    fn config<F: Script<()>>(&self, driver: fn() -> F) -> SimConfig {
        SimConfig {
            workload: Arc::new(Scripts::new(driver)),
            environment: Environment::default(),
            workers: None,
            nodes: self.nodes,
            memory: self.memory,
            transport: self.transport.map(|name| TRANSPORTS.iter().find(|it| it.name == name).unwrap()),
            plugins: Vec::new(),
            hardware: self.hardware,
            faults: self.faults.into(),
            spared: Vec::new(),
            limits: self.limits,
            timeouts: Timeouts::default(),
            has_ranks: false,
            holds_past_sleeps: self.holds_past_sleeps,
            max_steps: Some(self.max_steps),
            fail_fast: false,
        }
    }

    /// Gives the outcome of each seed.
    #[track_caller]
    pub fn passes<F: Script<()>>(&self, driver: fn() -> F) -> Vec<Outcome> {
        self.ends(driver, |ending| *ending == Ending::Passed)
    }

    /// Requires every run to fail with an error of this kind, whose message has this text.
    #[track_caller]
    pub fn fails<F: Script<()>>(&self, kind: Kind, text: &str, driver: fn() -> F) {
        self.ends(driver, |ending| matches!(ending, Ending::Failed(it) if it.is(kind) && it.message().contains(text)));
    }

    #[track_caller]
    fn ends<F: Script<()>>(&self, driver: fn() -> F, is_right: impl Fn(&Ending) -> bool) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for seed in 0..self.seeds {
            let outcome = self.run(seed, driver);
            if !is_right(&outcome.ending) {
                let config = self.config(driver);
                let shrunk = rdt_sim::shrink(&config, &outcome, &Unobserved);
                let story = rdt_sim::tell(&config, &shrunk, rdt_sim::StoryLength::Short, &Unobserved);
                let lines = Vec::from_iter(story.into_iter().map(|step| step.text));
                panic!("seed {seed} ended with {:?}, and shrinks to:\n{}", outcome.ending, lines.join("\n"));
            }
            outcomes.push(outcome);
        }
        for &probe in self.probes {
            assert!(outcomes.iter().any(|it| it.probes[probe as usize] > 0), "no run reached {}", probe.name());
        }
        outcomes
    }
}
