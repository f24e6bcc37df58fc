//! Pipeline parallelism: activations go forward and gradients back, while every stage computes.
//!
//! Each microbatch has a plan on each link, committed once. A stage queues its work and launches its receives ahead,
//! so its stream stays busy while it waits for a transfer.

mod ends;

use std::time::Duration;

use clap::{Parser, value_parser};
use rdt::{Checksum, Error, Group, Op, Ref, Result, SpawnOptions};
use serde::{Deserialize, Serialize};

use crate::ends::{Inbox, Outbox};

/// How much of each tensor's end enters the result. The simulator computes checksums byte by byte.
const TAIL: u64 = 4096;

/// Passes activations forward and gradients back, overlapped with compute.
#[derive(Clone, Copy, Parser, Serialize, Deserialize)]
struct Args {
    /// How many stages the model is cut into
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u32).range(2..=4096))]
    stages: u32,
    /// How many microbatches a step has
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = value_parser!(u32).range(1..=4096))]
    microbatches: u32,
    /// How many steps to time
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// The size of an activation, and of a gradient; K, M and G are powers of 1024
    #[arg(long, default_value = "1M", value_name = "SIZE", value_parser = size)]
    bytes: u64,
    /// A stage's busy time for one forward pass, such as 500us; a backward pass takes twice as long
    #[arg(long, default_value = "1ms", value_name = "TIME", value_parser = busy_time)]
    compute: Duration,
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

fn busy_time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time > Duration::from_secs(3600) => Err("the limit is one hour".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// The groups that join a stage to one neighbour. Each direction has its own, and so its own order of launches.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Link {
    forward: Group,
    backward: Group,
}

/// The pattern of what a stage sends. No two tensors of a run share one.
fn seed(step: u32, microbatch: u32, stage: u32, backward: bool) -> u64 {
    u64::from(step) << 32 | u64::from(microbatch << 16 | stage << 1 | u32::from(backward))
}

/// A stage's part in one direction. The first stage of a pass has no inbox, and its last has no outbox.
struct Pass {
    inbox: Option<Inbox>,
    outbox: Option<Outbox>,
}

impl Pass {
    fn new(args: &Args, receives: bool, sends: bool) -> Result<Self> {
        Ok(Self {
            inbox: receives.then(|| Inbox::new(args.microbatches, args.bytes)).transpose()?,
            outbox: sends.then(|| Outbox::new(args.microbatches, args.bytes)).transpose()?,
        })
    }

    /// Begins to commit a microbatch's plans.
    fn add_plans(&mut self, from: Option<Group>, to: Option<Group>, commits: &mut Vec<Op>) -> Result<()> {
        if let (Some(inbox), Some(group)) = (&mut self.inbox, from) {
            commits.push(inbox.add_plan(group)?);
        }
        if let (Some(outbox), Some(group)) = (&mut self.outbox, to) {
            commits.push(outbox.add_plan(group)?);
        }
        Ok(())
    }

    fn run(&mut self, busy: Duration, seed: u64) -> Result<()> {
        if let Some(inbox) = &mut self.inbox {
            inbox.await_next()?;
        }
        rdt::compute(busy)?;
        if let Some(outbox) = &mut self.outbox {
            outbox.send_next(seed)?;
        }
        Ok(())
    }
}

struct Stage {
    rank: u32,
    args: Args,
    forward: Pass,
    backward: Pass,
}

#[rdt::actor]
impl Stage {
    pub fn new(rank: u32, args: Args) -> Result<Self> {
        let has_previous = rank > 0;
        let has_next = rank + 1 < args.stages;
        let forward = Pass::new(&args, has_previous, has_next)?;
        let backward = Pass::new(&args, has_next, has_previous)?;
        Ok(Self { rank, args, forward, backward })
    }

    pub fn connect(&mut self, previous: Option<Link>, next: Option<Link>) -> Result<()> {
        for _ in 0..self.args.microbatches {
            let mut commits = Vec::new();
            self.forward.add_plans(previous.map(|it| it.forward), next.map(|it| it.forward), &mut commits)?;
            self.backward.add_plans(next.map(|it| it.backward), previous.map(|it| it.backward), &mut commits)?;
            rdt::wait_all(&commits)?;
        }
        Ok(())
    }

    /// One forward and one backward pass in turns. In each tick, every microbatch under way moves on by one stage,
    /// so a stage has other work while a tensor travels.
    pub fn step(&mut self, step: u32) -> Result<()> {
        let Args { stages, microbatches, compute, .. } = self.args;
        for inbox in [&mut self.forward.inbox, &mut self.backward.inbox].into_iter().flatten() {
            inbox.begin_step()?;
        }
        // The ticks that a microbatch takes from here to the last stage and back.
        let lag = 2 * (stages - 1 - self.rank);
        for tick in 0..microbatches + lag {
            if tick < microbatches {
                self.forward.run(compute, seed(step, tick, self.rank, false))?;
            }
            if let Some(microbatch) = tick.checked_sub(lag) {
                self.backward.run(2 * compute, seed(step, microbatch, self.rank, true))?;
            }
        }
        for outbox in [&mut self.forward.outbox, &mut self.backward.outbox].into_iter().flatten() {
            outbox.end_step()?;
        }
        rdt::synchronize()
    }

    /// Checks all that a step has brought, and sums the checksums of the tails.
    pub fn check(&self, step: u32) -> Result<u64> {
        let bytes = self.args.bytes;
        let mut sum = 0u64;
        for (pass, backward) in [(&self.forward, false), (&self.backward, true)] {
            let Some(inbox) = &pass.inbox else { continue };
            let (what, sender) = if backward { ("gradient", self.rank + 1) } else { ("activation", self.rank - 1) };
            for (microbatch, tensor) in (0..).zip(inbox.tensors()) {
                if !tensor.matches(seed(step, microbatch, sender, backward), 0)? {
                    return Err(Error::failed(format!("the {what} of microbatch {microbatch} has wrong bytes")));
                }
                sum = sum.wrapping_add(tensor.slice(0, bytes.saturating_sub(TAIL)..bytes)?.checksum()?.0);
            }
        }
        Ok(sum)
    }
}

/// Fails as soon as one call does, since other stages may wait for that one for ever.
fn await_stages(calls: impl Iterator<Item = Result<Ref<()>>>) -> Result<()> {
    let mut running = calls.map(|call| call?.fetch()).collect::<Result<Vec<_>>>()?;
    while !running.is_empty() {
        let mut ended = rdt::wait(&running, 1, None)?;
        ended.sort_unstable();
        for position in ended.into_iter().rev() {
            running.swap_remove(position).status()?;
        }
    }
    Ok(())
}

fn connect(stages: &[StageHandle]) -> Result<()> {
    let mut links = vec![None];
    for pair in stages.windows(2) {
        links.push(Some(Link { forward: Group::new(pair)?, backward: Group::new(pair.iter().rev())? }));
    }
    links.push(None);
    await_stages(stages.iter().zip(links.windows(2)).map(|(stage, links)| stage.connect(links[0], links[1])))
}

#[rdt::main]
fn main(args: Args) -> Result<()> {
    rdt::start_workers(args.stages)?;
    let spawn = |rank| Stage::spawn_with(SpawnOptions::new().worker(rank).name(format!("stage-{rank}")), rank, args);
    let stages: Vec<_> = (0..args.stages).map(spawn).collect::<Result<_>>()?;
    rdt::ready(&stages)?;
    connect(&stages)?;

    let mut sum = 0u64;
    for step in 0..args.steps {
        rdt::progress(step.into(), args.steps.into());
        rdt::timed("step", || await_stages(stages.iter().map(|stage| stage.step(step))))?;
        let checks: Vec<_> = stages.iter().map(|stage| stage.check(step)).collect::<Result<_>>()?;
        sum = rdt::get_all(&checks)?.into_iter().fold(sum, u64::wrapping_add);
    }
    rdt::progress(args.steps.into(), args.steps.into());
    rdt::result("checksum", &Checksum(sum))
}
