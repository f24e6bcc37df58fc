//! The transfers that `rdt-host bench` measures. That command checks the arguments, and works out the figures.
//!
//! For each size it reports two metrics, in seconds: `latency/BYTES`, of one iteration alone, and `pipelined/BYTES`,
//! which is the span of a phase over the transfers that all links made in it. The result `wrong/BYTES` counts the
//! targets that a phase left with the wrong bytes.

mod buffer;
mod job;
mod lane;
mod node;
mod schedule;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use clap::{Parser, value_parser};
use rdt::{Error, Group, Ref, Result, SpawnOptions};
use serde::de::DeserializeOwned;

use crate::job::{Job, Operation, Phase, size};
use crate::node::{Node, NodeHandle};

/// How many times the pipelined phase runs for each size.
const REPEATS: u32 = 5;

/// Times transfers between workers, one at a time and pipelined.
#[derive(Parser)]
struct Args {
    /// The sizes to time; K, M and G are powers of 1024
    #[arg(long, default_value = "8,1K,1M", value_name = "SIZES", value_delimiter = ',', value_parser = size)]
    bytes: Vec<u64>,
    /// How many times to go through the sizes
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    cycles: u32,
    /// Untimed iterations that are checked one by one; with 0, the timed phases are not checked either
    #[arg(long, default_value_t = 1, value_name = "N")]
    checks: u32,
    #[command(flatten)]
    job: Job,
}

/// The nodes, by worker.
struct Team<'a> {
    args: &'a Args,
    nodes: Vec<NodeHandle>,
}

impl<'a> Team<'a> {
    fn spawn(args: &'a Args) -> Result<Self> {
        let spawn = |worker| {
            Node::spawn_with(SpawnOptions::new().worker(worker).name(format!("node-{worker}")), &args.job, worker)
        };
        let nodes: Vec<_> = (0..args.job.workers).map(spawn).collect::<Result<_>>()?;
        rdt::ready(&nodes)?;
        let team = Self { args, nodes };
        let members = (0..args.job.workers).map(|worker| team.address(worker));
        let group = if args.job.planned.is_some() { Some(Group::new(members)?) } else { None };
        team.ask(|worker, node| {
            node.introduce(BTreeMap::from_iter(args.job.peers(worker).map(|peer| (peer, team.address(peer)))), group)
        })?;
        Ok(team)
    }

    fn address(&self, worker: u32) -> rdt::Actor {
        rdt::Actor::clone(&self.nodes[worker as usize])
    }

    /// Makes a call on every node at once.
    fn ask<T: DeserializeOwned>(&self, mut call: impl FnMut(u32, &NodeHandle) -> Result<Ref<T>>) -> Result<Vec<T>> {
        answers((0..).zip(&self.nodes).map(|(worker, node)| call(worker, node)))
    }

    /// Returns the number of wrong targets.
    fn measure(&self, bytes: u64, seed: u32) -> Result<u64> {
        let job = &self.args.job;
        let mut offers = Vec::from_iter(self.nodes.iter().map(|_| BTreeMap::new()));
        for (maker, made) in (0u32..).zip(self.ask(|_, node| node.allocate(bytes, seed))?) {
            for (taker, offer) in made {
                offers[taker as usize].insert(maker, offer);
            }
        }
        self.ask(|worker, node| node.connect(std::mem::take(&mut offers[worker as usize])))?;
        self.run(Phase::Warmup)?;

        let mut wrong = self.checked(Phase::Latency)?.1;
        let transfers = job.links().count() as f64 * f64::from(job.iterations) * f64::from(job.aggregate);
        for _ in 0..REPEATS {
            let (span, failed) = self.checked(Phase::Pipelined)?;
            rdt::observe(&format!("pipelined/{bytes}"), "s", span.as_secs_f64() / transfers)?;
            wrong += failed;
        }
        for _ in 0..self.args.checks {
            wrong += self.checked(Phase::Single)?.1;
        }
        self.ask(|_, node| node.release())?;
        Ok(wrong)
    }

    /// Runs a phase on spoiled targets. Returns its span, and the number of targets that it left wrong.
    /// Each step ends on every node before the next begins, so no check competes with a timed transfer.
    fn checked(&self, phase: Phase) -> Result<(Duration, u64)> {
        if self.args.checks == 0 {
            return Ok((self.run(phase)?, 0));
        }
        self.ask(|_, node| node.spoil(phase))?;
        let span = self.run(phase)?;
        Ok((span, self.ask(|_, node| node.count_wrong(phase))?.into_iter().sum()))
    }

    /// Returns the time from the first node's start to the last one's end.
    fn run(&self, phase: Phase) -> Result<Duration> {
        let before = rdt::now();
        let players = self.args.job.players().into_iter();
        let spans = answers(players.map(|worker| self.nodes[worker as usize].run(phase)))?;
        let whole = before..rdt::now();
        let Range { start, end } = spans
            .into_iter()
            .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
            // The workers of one machine share a clock, but the interface does not promise that.
            .filter(|all| whole.start <= all.start && all.end <= whole.end)
            .unwrap_or(whole);
        Ok(end - start)
    }
}

/// Fails as soon as one call does, since that leaves its peers waiting for it.
fn answers<T: DeserializeOwned>(calls: impl Iterator<Item = Result<Ref<T>>>) -> Result<Vec<T>> {
    let calls: Vec<_> = calls.collect::<Result<_>>()?;
    let ops: Vec<_> = calls.iter().map(Ref::fetch).collect::<Result<_>>()?;
    let mut pending = Vec::from_iter(&ops);
    while !pending.is_empty() {
        pending.swap_remove(rdt::wait_any(pending.iter().copied())?).status()?;
    }
    ops.into_iter().map(rdt::Op::get).collect()
}

#[rdt::main]
fn main(args: Args) -> Result<()> {
    if args.job.root >= args.job.workers {
        return Err(Error::usage("--root must be below --workers"));
    }
    if args.job.planned.is_some() && args.job.operation != Operation::Send {
        return Err(Error::usage("--planned needs --operation send"));
    }
    rdt::start_workers(args.job.workers)?;
    let team = Team::spawn(&args)?;
    let steps = u64::from(args.cycles) * args.bytes.len() as u64;
    let mut wrong = BTreeMap::<u64, u64>::new();
    for (step, &bytes) in (0..steps).zip(args.bytes.iter().cycle()) {
        rdt::progress(step, steps);
        *wrong.entry(bytes).or_default() += team.measure(bytes, step as u32)?;
    }
    rdt::progress(steps, steps);
    let mut checked = wrong.iter().filter(|_| args.checks > 0);
    checked.try_for_each(|(bytes, wrong)| rdt::result(&format!("wrong/{bytes}"), wrong))
}
