//! Jobs on hosts in network namespaces: `tcp` against a plain socket copy on the same link, and 32 hosts against 4.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use tempfile::TempDir;

use crate::binary::{Document, command};
use crate::network::Network;
use crate::row::{Row, Sample, Target, repeat};
use crate::{Result, Settings};

const MEBIBYTES: [u64; 2] = [64, 256];
const FEW: usize = 4;
const MANY: usize = 32;

pub fn measure(settings: &Settings) -> Result<Vec<Row>> {
    let network = match Network::new(MANY) {
        Ok(network) => network,
        Err(cause) => return Ok(vec![Row::unmeasured("jobs on several hosts", &cause)]),
    };
    let home = TempDir::new()?;
    let job = |hosts, words: &str| job(&network, home.path(), hosts, words);

    let mut rows = Vec::new();
    for (how, flag, target) in [("encrypted", "", 0.6), ("with --plaintext", "--plaintext", 0.9)] {
        for size in MEBIBYTES {
            let samples = repeat(settings.repeats, || {
                let run = job(2, &format!("bench --transport tcp {flag} -b {size}M -e {size}M -n 8"))?;
                let baseline = run.number("/rows/0/baseline_gb_per_s")?;
                Ok(Sample { measured: run.number("/rows/0/gb_per_s")?, baseline })
            })?;
            let what = format!("bench on cpu over tcp between two hosts, {how}, {size} MiB");
            rows.push(Row::judged(&what, Target::AtLeast(target), "GB/s", samples));
        }
    }

    let milliseconds = |hosts| -> Result<f64> {
        let start = Instant::now();
        let run = job(hosts, &format!("run ping-pong --workers {hosts} -- --rounds 1"))?;
        let elapsed = start.elapsed();
        if run.0["nodes"] != hosts || run.0["workers"] != hosts {
            return Err(format!("a job on {hosts} hosts did not have a worker on each").into());
        }
        Ok(elapsed.as_secs_f64() * 1e3)
    };
    // This fills the cache.
    milliseconds(FEW)?;
    let samples =
        repeat(settings.repeats, || Ok(Sample { baseline: milliseconds(FEW)?, measured: milliseconds(MANY)? }))?;
    rows.push(Row::judged(
        &format!("launch to exit on {MANY} hosts, against {FEW}"),
        Target::AtMost(8.0),
        "ms",
        samples,
    ));
    Ok(rows)
}

/// Starts a node on each of the first `hosts`, and returns once all have exited. `words` begin with the command.
pub fn job(network: &Network, home: &Path, hosts: usize, words: &str) -> Result<Document> {
    let (verb, rest) = words.split_once(' ').ok_or("a job needs a command and its arguments")?;
    let start = |rank| {
        let flags = format!("--json --device cpu --nodes {hosts} --rank {rank} --join-timeout 60s");
        let plain = command(&format!("{verb} {flags} {rest}"));
        let mut node = network.command(rank, plain.get_program());
        node.args(plain.get_args()).env("HOME", home).env("XDG_CACHE_HOME", home.join("cache"));
        node.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let nodes = Vec::from_iter((0..hosts).map(start));
    // Every node is waited for before any failure is reported.
    let outputs = Vec::from_iter(nodes.into_iter().map(|node| node?.wait_with_output()));
    let outputs = outputs.into_iter().collect::<std::io::Result<Vec<_>>>()?;
    Document::from_output(outputs.iter().find(|output| !output.status.success()).unwrap_or(&outputs[0]))
}
