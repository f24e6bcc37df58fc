//! A command's JSON document, as types.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::process::Output;

use serde::Deserialize;
use serde_json::Value;

/// How a command ended. Where `explore` found a failure, it describes that run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    pub status: Status,
    #[serde(skip)]
    pub exit_code: i32,
    /// Why it did not pass.
    pub error: Option<Failure>,
    /// What the workload set as results.
    #[serde(default)]
    pub results: BTreeMap<String, Value>,
    /// A hash of `results`.
    #[serde(default)]
    pub digest: String,
    /// A hash of all that the guests did and saw, for a run that was simulated, recorded or replayed.
    pub transcript_digest: Option<String>,
    pub seed: Option<u64>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub warnings: Vec<Finding>,
    /// The steps of a shrunk failure.
    #[serde(default)]
    pub story: Vec<Step>,
    /// Present if a recording was replayed without a divergence.
    pub replay: Option<Replayed>,
    /// What the guests printed, then the summary and any error, as a terminal would show them.
    #[serde(skip)]
    pub printed: String,
    /// The whole `--json` document.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// A stable name, such as `race` or `peer-lost`.
    pub kind: String,
    pub message: String,
}

/// A defect that the host detected, or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    pub kind: String,
    pub message: String,
    pub actors: Vec<String>,
    pub operations: Vec<String>,
    pub bytes: Option<Range<u64>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// In seconds of virtual time.
    pub virtual_s: f64,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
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
    pub(super) fn of(output: &Output) -> io::Result<Self> {
        let printed = String::from_utf8_lossy(&output.stderr).into_owned();
        let (Some(exit_code), Ok(json)) = (output.status.code(), serde_json::from_slice::<Value>(&output.stdout))
        else {
            return Err(io::Error::other(format!("rdt-host ended with {} and no result\n{printed}", output.status)));
        };
        Ok(Self { exit_code, printed, json: json.clone(), ..serde_json::from_value(json)? })
    }

    /// Panics, with the story and the error, unless the command passed.
    #[track_caller]
    pub fn assert_passed(&self) -> &Self {
        assert!(self.status == Status::Passed, "rdt-host exited with {}:\n{}", self.exit_code, self.printed);
        self
    }

    /// Panics unless a whole recording replayed as it was recorded. The recorded run may have failed.
    #[track_caller]
    pub fn assert_replayed(&self) -> &Self {
        let is_whole = self.replay.as_ref().is_some_and(|replay| !replay.partial);
        assert!(is_whole, "no whole recording was replayed:\n{}", self.printed);
        self
    }
}
