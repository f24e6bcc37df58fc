//! From the outcome of a simulated run to its result and its story in text.

use std::fmt::Write;
use std::time::Duration;

use rdt_sim::{Choice, Outcome, SimConfig, Step};
use serde_json::{Map, Value, json};

use crate::results::run_result::RunResult;

/// How often each fault struck, for those that were allowed.
pub fn fault_counts(sim_config: &SimConfig, counts: &[u64]) -> Map<String, Value> {
    let all =
        Choice::FAULTS.iter().zip(counts).filter(|(fault, count)| sim_config.faults.contains(fault) || **count > 0);
    all.map(|(fault, &count)| (fault.name().into(), count.into())).collect()
}

pub fn run_result(sim_config: &SimConfig, outcome: Outcome) -> RunResult {
    let transport = outcome.transport;
    let link = outcome.link;
    let device = transport.memory.device();
    let latency = Duration::from_nanos(link.latency_ns);
    let across = if sim_config.nodes > 1 { format!(" across {} nodes", sim_config.nodes) } else { String::new() };
    RunResult {
        workload: sim_config.environment.arguments.first().cloned().unwrap_or_default(),
        seed: outcome.seed,
        elapsed: Duration::ZERO,
        fabric: outcome.fabric,
        paths: Vec::new(),
        backend: format!("a simulated {device}{across} ({} at {latency:?} and {} GB/s)", transport.name, link.gb_per_s),
        backend_keys: json!({
            "simulated": true,
            "device": "sim",
            "virtual_s": outcome.virtual_time.as_secs_f64(),
            "transcript_digest": hex::encode(outcome.transcript),
            "simulation": {
                "device": device,
                "transport": transport.name,
                "latency_s": latency.as_secs_f64(),
                "gb_per_s": link.gb_per_s,
                "style": outcome.style,
                "steps": outcome.steps,
                "faults": fault_counts(sim_config, &outcome.faults),
            },
        }),
        virtual_time: Some(outcome.virtual_time),
        ending: outcome.ending,
        tally: outcome.tally,
    }
}

pub fn numbered(story: &[Step]) -> String {
    let mut text = String::new();
    for (number, step) in (1..).zip(story) {
        let _ = writeln!(text, "{number:>4}. {}", step.text);
    }
    text
}
