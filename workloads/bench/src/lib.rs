//! The transfers and collectives that `rdt-host bench` measures. That command checks the arguments, and works out the
//! figures.
//!
//! For each size it reports two metrics, in seconds: `latency/BYTES`, of one iteration alone, and `pipelined/BYTES`,
//! which is the span of a phase over the transfers that all links made in it, or over its collectives. The result
//! `wrong/BYTES` counts the targets that a phase left with the wrong bytes.

mod buffer;
mod job;
mod lane;
mod member;
mod node;
mod operands;
mod schedule;
mod team;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use clap::{Parser, value_parser};
use rdt::{Error, Result};

use crate::job::{Job, Operation, Phase, size};
use crate::team::{Members, Nodes, Team};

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
    /// How many times the pipelined phase runs for each size
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    repeats: u32,
    #[command(flatten)]
    job: Job,
}

struct Bench<'a> {
    args: &'a Args,
    team: Box<dyn Team>,
}

impl<'a> Bench<'a> {
    fn spawn(args: &'a Args) -> Result<Self> {
        let team: Box<dyn Team> = match args.job.collective {
            Some(collective) => Box::new(Members::spawn(&args.job, collective, args.checks > 0)?),
            None => Box::new(Nodes::spawn(&args.job, args.checks > 0)?),
        };
        Ok(Self { args, team })
    }

    /// Returns the number of wrong targets.
    fn measure(&self, bytes: u64, seed: u32) -> Result<u64> {
        let job = &self.args.job;
        self.team.prepare(bytes, seed)?;
        self.run(Phase::Warmup)?;

        let mut wrong = self.checked(Phase::Latency)?.1;
        let links = if job.collective.is_some() { 1 } else { job.links().count() };
        let transfers = links as f64 * f64::from(job.iterations) * f64::from(job.aggregate);
        for _ in 0..self.args.repeats {
            let (span, failed) = self.checked(Phase::Pipelined)?;
            rdt::observe(&format!("pipelined/{bytes}"), "s", span.as_secs_f64() / transfers)?;
            wrong += failed;
        }
        for _ in 0..self.args.checks {
            wrong += self.checked(Phase::Single)?.1;
        }
        self.team.release()?;
        Ok(wrong)
    }

    /// Runs a phase on spoiled targets. Returns its span, and the number of targets that it left wrong.
    /// Each step ends on every node before the next begins, so no check competes with a timed transfer.
    fn checked(&self, phase: Phase) -> Result<(Duration, u64)> {
        if self.args.checks == 0 {
            return Ok((self.run(phase)?, 0));
        }
        self.team.spoil(phase)?;
        let span = self.run(phase)?;
        Ok((span, self.team.count_wrong(phase)?.into_iter().sum()))
    }

    /// Returns the time from the first node's start to the last one's end.
    fn run(&self, phase: Phase) -> Result<Duration> {
        let before = rdt::now();
        let spans = self.team.run(phase)?;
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

#[rdt::main]
fn main(args: Args) -> Result<()> {
    if args.job.root >= args.job.workers {
        return Err(Error::usage("--root must be below --workers"));
    }
    if args.job.planned.is_some() && args.job.collective.is_none() && args.job.operation != Operation::Send {
        return Err(Error::usage("--planned needs --operation send"));
    }
    rdt::start_workers(args.job.workers)?;
    let bench = Bench::spawn(&args)?;
    let steps = u64::from(args.cycles) * args.bytes.len() as u64;
    let mut wrong = BTreeMap::<u64, u64>::new();
    for (step, &bytes) in (0..steps).zip(args.bytes.iter().cycle()) {
        rdt::progress(step, steps);
        *wrong.entry(bytes).or_default() += bench.measure(bytes, step as u32)?;
    }
    rdt::progress(steps, steps);
    let mut checked = wrong.iter().filter(|_| args.checks > 0);
    checked.try_for_each(|(bytes, wrong)| rdt::result(&format!("wrong/{bytes}"), wrong))
}
