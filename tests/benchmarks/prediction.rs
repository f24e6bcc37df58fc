//! The simulator against live runs on hosts in network namespaces, whose links have a limited rate. Its link is fitted
//! to a `bench` between two of them, and to none of the jobs that it then predicts.

use tempfile::TempDir;

use crate::binary::{Document, command};
use crate::cluster::job;
use crate::network::Network;
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings};

const HOSTS: usize = 4;
/// Low enough that the links are the limit, and not the two cores that all hosts may share.
const RATE: &str = "400mbit";

/// Each has its words, its command, the pointer to its time, and the milliseconds in that time's unit.
const JOBS: [(&str, &str, &str, f64); 4] = [
    ("weight-sync of 64 MiB, 1 to 3", "run weight-sync -- --rounds 3", "/metrics/sync/p50", 1e3),
    (
        "weight-sync, 2 to 2 by columns",
        "run weight-sync -- --rounds 3 --trainers 2 --rollouts 2 --split columns",
        "/metrics/sync/p50",
        1e3,
    ),
    ("pipeline of 4 stages", "run pipeline -- --steps 3", "/metrics/step/p50", 1e3),
    ("all-to-all of 16 MiB", "bench --pattern all-to-all -b 16M -e 16M -n 2 -w 1 --depth 1", "/rows/0/time_us", 1e-3),
];

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let network = match Network::new(HOSTS).and_then(|network| network.limit(RATE).map(|()| network)) {
        Ok(network) => network,
        Err(cause) => return Ok(vec![Row::unmeasured("the simulator against a limited link", &cause)]),
    };
    let home = TempDir::new()?;
    let link = home.path().join("link.json");
    let measured = job(&network, home.path(), 2, "bench --transport tcp -b 8 -e 4M -f 8 -n 4 -w 1")?;
    std::fs::write(&link, measured.0.to_string())?;

    let mut rows = Vec::new();
    for (what, words, pointer, milliseconds) in JOBS {
        let (verb, rest) = words.split_once(' ').expect("it has arguments");
        let mut simulated = command(&format!("{verb} --sim --json --transport tcp --nodes {HOSTS} --link"));
        let predicted = Document::of(simulated.arg(&link).args(rest.split(' ')))?.number(pointer)? * milliseconds;
        let samples = repeat(settings.repeats, || {
            let live = job(&network, home.path(), HOSTS, &format!("{verb} --transport tcp {rest}"))?;
            Ok(Sample { measured: predicted, baseline: live.number(pointer)? * milliseconds })
        })?;
        rows.push(Row::judged(&format!("simulated against live: {what}"), Target::Within(0.25), "ms", samples));
    }
    Ok(rows)
}
