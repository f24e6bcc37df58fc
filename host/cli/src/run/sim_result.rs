//! From the outcome of a simulated run to its result and its story in text.

use std::fmt::Write;
use std::time::Duration;

use rdt_core::work::Memory;
use rdt_sim::{Choice, Link, Outcome, SimConfig, Step, readable_time};
use serde_json::{Map, Value, json};

use crate::results::run_result::RunResult;

/// How often each fault struck, for those that were allowed.
pub fn fault_counts(sim_config: &SimConfig, counts: &[u64]) -> Map<String, Value> {
    let all =
        Choice::FAULTS.iter().zip(counts).filter(|(fault, count)| sim_config.faults.contains(fault) || **count > 0);
    all.map(|(fault, &count)| (fault.name().into(), count.into())).collect()
}

/// A fitted rate has more digits than it is worth.
fn figures(link: Link) -> String {
    let rate: f64 = format!("{:.3e}", link.gb_per_s).parse().expect("it is a number");
    format!("{:?} and {rate} GB/s", Duration::from_nanos(link.latency_ns))
}

pub fn run_result(sim_config: &SimConfig, outcome: Outcome) -> RunResult {
    let transport = outcome.transport;
    let link = outcome.link;
    let device = transport.memory.device();
    let latency = Duration::from_nanos(link.latency_ns);
    let message_s = |link| Duration::from_nanos(transport.message_ns_on(link)).as_secs_f64();
    let node_link = outcome.node_link.map(|link| {
        let latency = Duration::from_nanos(link.latency_ns);
        json!({"latency_s": latency.as_secs_f64(), "gb_per_s": link.gb_per_s})
    });
    let busiest = outcome.busiest_link.map(|it| json!({"name": it.name.to_string(), "busy_s": it.time.as_secs_f64()}));
    let within = outcome.node_link.map(|link| format!(", and {} within a node", figures(link))).unwrap_or_default();
    let across = if sim_config.nodes > 1 { format!(" across {} nodes", sim_config.nodes) } else { String::new() };
    RunResult {
        workload: sim_config.environment.arguments.first().cloned().unwrap_or_default(),
        seed: outcome.seed,
        elapsed: Duration::ZERO,
        fabric: outcome.fabric,
        paths: Vec::new(),
        backend: format!("a simulated {device}{across} ({} at {}{within})", transport.name, figures(link)),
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
                "message_s": message_s(link),
                "node_link": node_link,
                "nics": sim_config.hardware.nics,
                "guest_time": !sim_config.hardware.has_instant_guests,
                "busiest_link": busiest,
                "style": outcome.style,
                "steps": outcome.steps,
                "faults": fault_counts(sim_config, &outcome.faults),
            },
        }),
        virtual_time: Some(outcome.virtual_time),
        busiest_link: outcome.busiest_link,
        has_unlimited_gpus: transport.memory == Memory::Cuda && sim_config.memory.is_none(),
        ending: outcome.ending,
        tally: outcome.tally,
    }
}

/// After a long hold, many steps have times that read alike. Those are given from the step before.
pub fn numbered(story: &[Step]) -> String {
    let mut text = String::new();
    let mut before = 0;
    for (number, step) in (1..).zip(story) {
        let now = (step.virtual_s * 1e9).round() as u64;
        let mut time = readable_time(now);
        if step.virtual_s >= 1.0 && time == readable_time(before) {
            time = format!("+{}", readable_time(now.saturating_sub(before)));
        }
        let _ = writeln!(text, "{number:>4}. {time:>8}  {}", step.text);
        before = now;
    }
    text
}
