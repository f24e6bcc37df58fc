//! What a command ends with: an exit code, a JSON document and text for people. `docs/command-line.md` has the keys.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use rdt_core::Finding;
use rdt_core::coordinator::{Ending, Tally};
use rdt_core::fabric::TransportInfo;
use rdt_core::report::{Channel, Traffic};
use rdt_core::{Error, Kind, Result, refuse};
use rdt_runtime::cluster::{self, INTERRUPTED};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::building::TOOLCHAIN;
use crate::console::{harmless_json, printed, say, unless_lost};
use crate::record::Record;
use crate::summary::count;

pub const FORMAT: u32 = 1;
/// Stands among the transports for copies within one worker.
pub const LOCAL: &str = "local";
/// The kind of warning for a file that a command that had failed anyway could not write.
pub const UNWRITTEN: &str = "unwritten-file";
/// The rest are in `--json`.
const MOST_WAITS: usize = 20;

#[derive(Debug)]
pub struct Verdict {
    pub status: &'static str,
    code: u8,
    /// Its kind and message.
    error: Option<(String, String)>,
}

impl Verdict {
    pub fn of(ending: &Ending) -> Self {
        let (status, code, kind, message) = match ending {
            Ending::Passed => return Self { status: "passed", code: 0, error: None },
            Ending::Deadlock => unreachable!("the coordinator makes a finding of it"),
            Ending::Failed(error) | Ending::Hung(error) => {
                let is = |kinds: [Kind; 2]| kinds.into_iter().any(|kind| error.is(kind));
                match () {
                    () if error.kind() == INTERRUPTED && error.origin().is_none() => {
                        return Self::of(&Ending::Interrupted);
                    }
                    // The user's mistake is the same whichever call came upon it.
                    () if is([Kind::Usage, Kind::BadInput]) => ("error", 2, error.kind(), error.message().into()),
                    () if is([Kind::Device, Kind::Io]) => ("error", 3, error.kind(), error.to_string()),
                    () if error.kind() == TOOLCHAIN && error.origin().is_none() => {
                        ("error", 3, TOOLCHAIN, error.to_string())
                    }
                    () => ("failed", 1, error.kind(), error.to_string()),
                }
            }
            Ending::TimedOut(limit) => {
                ("timed-out", 1, "deadline", format!("the run did not end within --timeout {limit:?}"))
            }
            Ending::Interrupted => ("interrupted", 130, "interrupted", "the run was interrupted".into()),
        };
        Self { status, code, error: Some((kind.into(), message)) }
    }
}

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
pub struct Kept {
    status: String,
    code: u8,
    pub error: Option<(String, String)>,
    pub keys: Map<String, Value>,
    text: String,
}

impl Document {
    pub fn kept(&self) -> Kept {
        let Self { verdict: Verdict { status, code, error }, keys, text, .. } = self;
        Kept { status: (*status).into(), code: *code, error: error.clone(), keys: keys.clone(), text: text.clone() }
    }

    /// As `--json` prints it, but for `format`.
    pub fn to_json(&self) -> Value {
        let error = self.verdict.error.as_ref().map(|(kind, message)| json!({"kind": kind, "message": message}));
        let ending = [("status".into(), self.verdict.status.into()), ("error".into(), error.into())];
        Value::Object(self.keys.clone().into_iter().chain(ending).collect())
    }

    pub fn of_kept(Kept { status, code, error, keys, text }: Kept) -> Result<Self> {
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
    pub fn also_failing(mut self, error: Error) -> Self {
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
    pub fn verdict(&self) -> cluster::JobExit {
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

    pub fn of_run(record: &Record, text: String) -> Self {
        let Record { workload, seed, elapsed, ending, tally, fabric, venue_keys, paths, .. } = record;
        let mut verdict = Verdict::of(ending);
        verdict.error.iter_mut().for_each(|(_, message)| {
            // A signal keeps its exit code, so the finding cannot be the error.
            if let (Ending::Interrupted, Some(first)) = (ending, tally.findings.first()) {
                *message += &format!(", after a finding: {}", first.message);
            }
            *message += &waits(tally);
            if let more @ 1.. = tally.findings.len().saturating_sub(1) {
                *message += &format!("\n  and {}; see --json", count(more, "more finding"));
            }
        });
        Self::new(verdict, text)
            .with(json!({"workload": workload, "seed": seed, "elapsed_s": elapsed.as_secs_f64()}))
            .with(json!({"nodes": fabric.nodes()}))
            .with(tally_keys(tally, &fabric.transports))
            .with(json!({"paths": paths}))
            .with(venue_keys.clone())
    }

    pub fn saying(self, text: String) -> Self {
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
            let text = harmless_json(&format!("{:#}", Value::Object(self.keys)));
            printed(writeln!(stdout, "{text}").and_then(|()| stdout.flush()));
        }
        unless_lost(self.verdict.code)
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

pub fn results(tally: &Tally) -> Map<String, Value> {
    let parse = |json| serde_json::from_str(json).expect("the sandbox has checked each result");
    tally.results.iter().map(|(key, (json, _))| (key.clone(), parse(json))).collect()
}

/// SHA-256 over RFC 8785 JSON.
pub fn digest(results: &Map<String, Value>) -> String {
    hex::encode(Sha256::digest(serde_json_canonicalizer::to_vec(results).expect("parsed JSON has a canonical form")))
}

/// What one transport has carried.
#[derive(Debug, Serialize)]
pub struct Carried<'a> {
    pub completed: u64,
    pub bytes: u64,
    /// The methods that its library chose.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub paths: BTreeSet<&'a str>,
}

/// For each transport that carried anything.
pub fn traffic<'a>(tally: &'a Tally, transports: &'a [TransportInfo]) -> Vec<(&'a str, Carried<'a>)> {
    let carried = |position: usize| {
        let each = || tally.usage.values().map(|usage| usage.traffic[position]);
        let paths = tally.paths.keys().filter(|(id, _)| usize::from(id.0) == position);
        Carried {
            completed: each().map(|traffic| traffic.completed).sum(),
            bytes: each().map(|traffic| traffic.bytes).sum(),
            paths: paths.filter_map(|(_, path)| path.method.as_deref()).collect(),
        }
    };
    let all = transports.iter().enumerate().map(|(position, transport)| (transport.name.as_str(), carried(position)));
    let local = |count: fn(&Traffic) -> u64| tally.usage.values().map(|usage| count(&usage.local)).sum();
    let local = Carried { completed: local(|it| it.completed), bytes: local(|it| it.bytes), paths: BTreeSet::new() };
    all.chain([(LOCAL, local)]).filter(|(_, carried)| carried.completed > 0).collect()
}

pub fn peak_bytes(tally: &Tally) -> u64 {
    tally.usage.values().map(|usage| usage.peak_bytes).sum()
}

fn tally_keys(tally: &Tally, transports: &[TransportInfo]) -> Value {
    let (results, traffic) = (results(tally), traffic(tally, transports));
    let metrics = tally.metrics.iter().map(|(name, metric)| {
        let [min, p25, p50, p75, p99, max] = [0.0, 0.25, 0.5, 0.75, 0.99, 1.0].map(|share| metric.quantile(share));
        (
            name.clone(),
            json!({
                "unit": metric.unit, "count": metric.count(),
                "min": min, "p25": p25, "p50": p50, "p75": p75, "p99": p99, "max": max,
            }),
        )
    });
    json!({
        "simulated": false,
        "workers": tally.workers,
        "digest": digest(&results),
        "results": results,
        "transfers": {
            "completed": traffic.iter().map(|(_, traffic)| traffic.completed).sum::<u64>(),
            "failed": tally.usage.values().map(|usage| usage.failed_transfers).sum::<u64>(),
            "bytes": traffic.iter().map(|(_, traffic)| traffic.bytes).sum::<u64>(),
            "by_transport": std::collections::BTreeMap::from_iter(traffic),
        },
        "paths": [],
        "memory": {
            "peak_bytes": peak_bytes(tally),
            "withheld_bytes": tally.usage.values().map(|usage| usage.withheld_bytes + usage.stranded_bytes).sum::<u64>(),
            "peak_withheld_bytes": tally.usage.values().map(|it| it.peak_withheld_bytes.max(it.stranded_bytes)).sum::<u64>(),
            "leaked_bytes": tally.leaked_bytes,
        },
        "findings": tally.findings,
        "waiting": tally.waiting,
        "warnings": tally.warnings,
        "metrics": Map::from_iter(metrics),
    })
}
