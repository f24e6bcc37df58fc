//! What a command ends with: an exit code, a JSON document and text for people. `docs/reference/command-line.md` has the keys.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use rdt_core::Finding;
use rdt_core::coordinator::{Ending, Tally};
use rdt_core::report::Channel;
use rdt_core::{Error, Result, refuse};
use rdt_runtime::cluster;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::results::run_result::RunResult;
use crate::results::tally::tally_keys;
use crate::results::verdict::Verdict;
use crate::terminal::escape::sanitize_json;
use crate::terminal::streams::{exit_code, printed, say};
use crate::terminal::text::count;

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
pub const FORMAT: u32 = 1;
/// The kind of warning for a file that a command that had failed anyway could not write.
pub const UNWRITTEN: &str = "unwritten-file";
/// The rest are in `--json`.
const MOST_WAITS: usize = 20;

#[derive(Debug)]
pub struct Document {
    verdict: Verdict,
    keys: Map<String, Value>,
    text: String,
    /// It is of a node other than the first, which prints nothing but an error.
    follows: bool,
}

/// A document as a recording has it.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredDocument {
    status: String,
    code: u8,
    pub error: Option<(String, String)>,
    pub keys: Map<String, Value>,
    text: String,
}

impl Document {
    pub fn to_stored(&self) -> StoredDocument {
        let Self { verdict: Verdict { status, code, error }, keys, text, .. } = self;
        StoredDocument {
            status: (*status).into(),
            code: *code,
            error: error.clone(),
            keys: keys.clone(),
            text: text.clone(),
        }
    }

    /// As `--json` prints it, but for `format`.
    pub fn to_json(&self) -> Value {
        let error = self.verdict.error.as_ref().map(|(kind, message)| json!({"kind": kind, "message": message}));
        let ending = [("status".into(), self.verdict.status.into()), ("error".into(), error.into())];
        Value::Object(self.keys.clone().into_iter().chain(ending).collect())
    }

    pub fn from_stored(StoredDocument { status, code, error, keys, text }: StoredDocument) -> Result<Self> {
        let endings =
            [("passed", 0), ("failed", 1), ("timed-out", 1), ("error", 2), ("error", 3), ("interrupted", 130)];
        match endings.into_iter().find(|&ending| ending == (&*status, code) && error.is_some() == (code != 0)) {
            Some((status, code)) => Ok(Self { keys, ..Self::new(Verdict { status, code, error }, text) }),
            None => refuse!(BadInput, "the recording is malformed: no run ends as {status:?} with exit code {code}"),
        }
    }

    /// Only a replay has this exit code, whatever kind a workload gives its own error.
    pub fn diverged(mut self) -> Self {
        self.verdict.code = 4;
        self
    }

    /// The error ends a command that had passed, and is a warning otherwise.
    pub fn with_write_error(mut self, error: Error) -> Self {
        if self.verdict.code == 0 {
            self.verdict = Verdict::of(&Ending::Failed(error));
        } else if let Some(Value::Array(warnings)) = self.keys.get_mut("warnings") {
            warnings.push(json!(Finding::of(&Error::new(UNWRITTEN, error.message()))));
        }
        self
    }

    pub fn with_tally(self, tally: &Tally) -> Self {
        self.with(tally_keys(tally, &[]))
    }

    pub fn new(verdict: Verdict, text: String) -> Self {
        Self { verdict, keys: Map::new(), text, follows: false }
    }

    pub fn of_follower(cluster::JobExit { code, message }: cluster::JobExit) -> Self {
        let verdict = Verdict { status: "", code, error: message.map(|message| (String::new(), message)) };
        Self { follows: true, ..Self::new(verdict, String::new()) }
    }

    /// What the other nodes of a job are told. The rest of a long error is in this one's output.
    pub fn job_exit(&self) -> cluster::JobExit {
        let message = self.verdict.error.as_ref().and_then(|(_, message)| message.lines().next());
        cluster::JobExit { code: self.verdict.code, message: message.map(Into::into) }
    }

    /// Adds the members of a JSON object.
    pub fn with(mut self, keys: Value) -> Self {
        if let Value::Object(keys) = keys {
            self.keys.extend(keys);
        }
        self
    }

    /// A command that ended before a run began still has every key of one.
    pub fn unstarted(ending: &Ending) -> Self {
        Self::new(Verdict::of(ending), String::new())
            .with(json!({"device": null, "nodes": null, "seed": null, "elapsed_s": 0.0}))
            .with_tally(&Tally::default())
    }

    pub fn of_run(result: &RunResult, text: String) -> Self {
        let RunResult { workload, seed, elapsed, ending, tally, fabric, backend_keys, paths, .. } = result;
        let mut verdict = Verdict::of(ending);
        if let Some((_, message)) = &mut verdict.error {
            // A signal keeps its exit code, so the finding cannot be the error.
            if let (Ending::Interrupted, Some(first)) = (ending, tally.findings.first()) {
                *message += &format!(", after a finding: {}", first.message);
            }
            *message += &waits(tally);
            if let more @ 1.. = tally.findings.len().saturating_sub(1) {
                *message += &format!("\n  and {}; see --json", count(more, "more finding"));
            }
        }
        Self::new(verdict, text)
            .with(json!({"workload": workload, "seed": seed, "elapsed_s": elapsed.as_secs_f64()}))
            .with(json!({"nodes": fabric.nodes()}))
            .with(tally_keys(tally, &fabric.transports))
            .with(json!({"paths": paths}))
            .with(backend_keys.clone())
    }

    pub fn with_text(self, text: String) -> Self {
        Self { text, ..self }
    }

    /// Returns the exit code. Only the first document of a process is printed, so that a signal that comes
    /// at the very end cannot add a second.
    pub fn print(mut self, json: bool) -> u8 {
        static PRINTED: AtomicBool = AtomicBool::new(false);
        let mut stdout = std::io::stdout().lock();
        if PRINTED.swap(true, Ordering::AcqRel) {
            return self.verdict.code;
        }
        if !self.text.is_empty() {
            say(if json { Channel::Stderr } else { Channel::Stdout }, self.text.trim_end());
        }
        for warning in self.keys.get("warnings").and_then(Value::as_array).into_iter().flatten() {
            // The error says the same, with more context.
            let message = warning["message"].as_str().unwrap_or_default();
            if self
                .verdict
                .error
                .as_ref()
                .is_none_or(|(_, error)| !message.ends_with(error) && !error.ends_with(message))
            {
                say(Channel::Stderr, &format!("warning: {message}"));
            }
        }
        if let Some((kind, message)) = &self.verdict.error {
            say(Channel::Stderr, &format!("error: {message}"));
            self.keys.insert("error".into(), json!({"kind": kind, "message": message}));
        }
        if json && !self.follows {
            self.keys.extend([("format".into(), FORMAT.into()), ("status".into(), self.verdict.status.into())]);
            let text = sanitize_json(&format!("{:#}", Value::Object(self.keys)));
            printed(writeln!(stdout, "{text}").and_then(|()| stdout.flush()));
        }
        exit_code(self.verdict.code)
    }
}

/// A line for each actor of a run that was cut short: first those that a finding names, and the idle ones last.
fn waits(tally: &Tally) -> String {
    let named = BTreeSet::from_iter(tally.findings.iter().flat_map(|finding| &finding.actors));
    let mut waits = Vec::from_iter(&tally.waiting);
    waits.sort_by_cached_key(|wait| (!named.contains(&wait.actor), wait.idle));
    let more = waits.len().checked_sub(MOST_WAITS + 1).map(|more| format!("and {} more; see --json", more + 1));
    let lines = waits.iter().take(MOST_WAITS).map(|wait| wait.message.clone()).chain(more);
    lines.flat_map(|line| ["\n  ".into(), line]).collect()
}
