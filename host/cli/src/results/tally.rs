//! The JSON keys that come from a run's tally: its results, transfers, memory and metrics.

use std::collections::BTreeSet;

use rdt_core::coordinator::Tally;
use rdt_core::fabric::TransportInfo;
use rdt_core::report::Traffic;
use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// Stands among the transports for copies within one worker.
pub const LOCAL: &str = "local";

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

/// The peak of the worker that held the most.
pub fn worker_peak_bytes(tally: &Tally) -> u64 {
    tally.usage.values().map(|usage| usage.peak_bytes).max().unwrap_or(0)
}

pub(super) fn tally_keys(tally: &Tally, transports: &[TransportInfo]) -> Value {
    let results = results(tally);
    let traffic = traffic(tally, transports);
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
    let mut keys = json!({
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
            "worker_peak_bytes": worker_peak_bytes(tally),
            "withheld_bytes": tally.usage.values().map(|usage| usage.withheld_bytes + usage.stranded_bytes).sum::<u64>(),
            "peak_withheld_bytes": tally.usage.values().map(|it| it.peak_withheld_bytes.max(it.stranded_bytes)).sum::<u64>(),
            "leaked_bytes": tally.leaked_bytes,
        },
        "findings": tally.findings,
        "waiting": tally.waiting,
        "warnings": tally.warnings,
        "metrics": Map::from_iter(metrics),
    });
    if let Some(groups) = &tally.process_groups {
        keys["process_groups"] = json!(groups);
    }
    keys
}
