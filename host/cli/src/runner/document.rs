//! From a command's JSON document to the public types, which promise nothing about serde.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::process::Output;

use serde::Deserialize;
use serde_json::Value;

use super::outcome;

#[derive(Deserialize)]
struct Keys {
    #[serde(with = "Status")]
    status: outcome::Status,
    error: Option<Failure>,
    #[serde(default)]
    results: BTreeMap<String, Value>,
    #[serde(default)]
    digest: String,
    transcript_digest: Option<String>,
    seed: Option<u64>,
    #[serde(default)]
    findings: Vec<Finding>,
    #[serde(default)]
    warnings: Vec<Finding>,
    #[serde(default)]
    story: Vec<Step>,
    replay: Option<Replayed>,
}

#[derive(Deserialize)]
#[serde(remote = "outcome::Status", rename_all = "kebab-case")]
enum Status {
    Passed,
    Failed,
    TimedOut,
    Error,
    Interrupted,
}

#[derive(Deserialize)]
struct Failure {
    kind: String,
    message: String,
}

#[derive(Deserialize)]
struct Finding {
    kind: String,
    message: String,
    actors: Vec<String>,
    operations: Vec<String>,
    bytes: Option<Range<u64>>,
}

#[derive(Deserialize)]
struct Step {
    virtual_s: f64,
    text: String,
}

/// A replay that diverged need not have every key.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Replayed {
    mode: String,
    steps: u64,
    release: String,
    partial: bool,
}

pub(super) fn read(output: &Output) -> io::Result<outcome::Outcome> {
    let printed = String::from_utf8_lossy(&output.stderr).into_owned();
    let (Some(exit_code), Ok(document)) = (output.status.code(), serde_json::from_slice::<Value>(&output.stdout))
    else {
        return Err(io::Error::other(format!("rdt-host ended with {} and no result\n{printed}", output.status)));
    };
    let keys = Keys::deserialize(&document)?;
    let finding = |Finding { kind, message, actors, operations, bytes }| outcome::Finding {
        kind,
        message,
        actors,
        operations,
        bytes,
    };
    Ok(outcome::Outcome {
        status: keys.status,
        exit_code,
        error: keys.error.map(|Failure { kind, message }| outcome::Failure { kind, message }),
        results: keys.results,
        digest: keys.digest,
        transcript_digest: keys.transcript_digest,
        seed: keys.seed,
        findings: keys.findings.into_iter().map(finding).collect(),
        warnings: keys.warnings.into_iter().map(finding).collect(),
        story: keys.story.into_iter().map(|Step { virtual_s, text }| outcome::Step { virtual_s, text }).collect(),
        replay: keys.replay.map(|Replayed { mode, steps, release, partial }| outcome::Replayed {
            mode,
            steps,
            release,
            partial,
        }),
        printed,
        document,
    })
}
