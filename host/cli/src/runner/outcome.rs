//! How a command ended, and assertions on that.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

/// The exit code of a replay that diverged.
const DIVERGED: i32 = 4;

/// How a command ended. Where `explore` found a failure, it describes that run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    pub status: Status,
    pub exit_code: i32,
    /// Why it did not pass.
    pub error: Option<Failure>,
    /// What the workload set as results.
    pub results: BTreeMap<String, Value>,
    /// A hash of `results`.
    pub digest: String,
    /// A hash of all that the guests did and saw, for a run that was simulated, recorded or replayed.
    pub transcript_digest: Option<String>,
    pub seed: Option<u64>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The steps of a shrunk failure.
    pub story: Vec<Step>,
    /// What a replay says of its recording. Only `exit_code` tells whether it diverged.
    pub replay: Option<Replayed>,
    /// What the guests printed, then the summary and any error, as a terminal would show them.
    pub printed: String,
    /// The whole `--json` document.
    pub document: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    Passed,
    /// The workload failed, the host has a finding, or a replay diverged or was partial.
    Failed,
    TimedOut,
    /// The command line, an input or the machine is at fault.
    Error,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// A stable name, such as `race` or `peer-lost`.
    pub kind: String,
    pub message: String,
}

/// A defect that the host detected, or a warning.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    pub kind: String,
    pub message: String,
    pub actors: Vec<String>,
    pub operations: Vec<String>,
    pub bytes: Option<Range<u64>>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// In seconds of virtual time.
    pub virtual_s: f64,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replayed {
    /// `transcript` or `schedule`.
    pub mode: String,
    pub steps: u64,
    /// The version of rdt-host that made the recording.
    pub release: String,
    /// Whether the recording ends before its run did.
    pub partial: bool,
}

impl Outcome {
    /// Panics, with the story and the error, unless the command passed.
    #[track_caller]
    pub fn assert_passed(&self) -> &Self {
        assert!(self.status == Status::Passed, "rdt-host exited with {}:\n{}", self.exit_code, self.printed);
        self
    }

    /// Panics unless the workload itself failed: a timeout, a wrong flag or a broken replay will not do.
    #[track_caller]
    pub fn assert_failed(&self) -> &Self {
        let has_failed = self.status == Status::Failed && self.is_sound();
        assert!(has_failed, "the workload did not fail; rdt-host exited with {}:\n{}", self.exit_code, self.printed);
        self
    }

    /// Panics unless the error is of this kind.
    #[track_caller]
    pub fn assert_failed_with(&self, kind: &str) -> &Self {
        let actual = self.error.as_ref().map(|error| &*error.kind);
        assert!(
            actual == Some(kind),
            "expected an error of kind {kind}, not {}:\n{}",
            actual.unwrap_or("none"),
            self.printed
        );
        self
    }

    /// Panics unless a whole recording replayed as it was recorded. The recorded run may have failed.
    #[track_caller]
    pub fn assert_replayed(&self) -> &Self {
        let is_whole = self.replay.is_some() && self.is_sound();
        assert!(is_whole, "no whole recording was replayed as recorded:\n{}", self.printed);
        self
    }

    fn is_sound(&self) -> bool {
        self.exit_code != DIVERGED && self.replay.as_ref().is_none_or(|replay| !replay.partial)
    }
}
