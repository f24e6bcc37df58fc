//! Pipeline parallelism: activations go forward and gradients back, while every stage computes.
//!
//! Nothing here waits for a transfer. A call only queues work on its actor's stream, and the host fetches the next
//! call's argument meanwhile.

use std::time::Duration;

use clap::{Parser, value_parser};
use rdt::{Checksum, Dtype, Error, Ref, Result, SpawnOptions, Tensor};
use serde::{Deserialize, Serialize};

/// How much of each tensor's end enters the result. The simulator computes checksums byte by byte.
const TAIL: u64 = 4096;

/// Passes activations forward and gradients back, overlapped with compute.
#[derive(Parser)]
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

/// One microbatch's way through all stages, in one direction.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pass {
    step: u32,
    microbatch: u32,
    backward: bool,
}

impl Pass {
    /// The pattern of what a stage sends. No two tensors of a run share one.
    fn seed(self, stage: u32) -> u64 {
        u64::from(self.step) << 32 | u64::from(self.microbatch << 16 | stage << 1 | u32::from(self.backward))
    }
}

struct Stage {
    rank: u32,
    stages: u32,
    bytes: u64,
    compute: Duration,
    /// What this step has brought, kept to be checked outside the timed span.
    received: Vec<(Pass, Tensor)>,
}

#[rdt::actor]
impl Stage {
    pub fn new(rank: u32, stages: u32, bytes: u64, compute: Duration) -> Self {
        Self { rank, stages, bytes, compute, received: Vec::new() }
    }

    /// The first stage of a pass has no input, and its last has no output.
    pub fn run(&mut self, pass: Pass, input: Option<Tensor>) -> Result<Option<Tensor>> {
        self.received.extend(input.map(|input| (pass, input)));
        rdt::compute(if pass.backward { 2 * self.compute } else { self.compute })?;
        if self.rank == if pass.backward { 0 } else { self.stages - 1 } {
            return Ok(None);
        }
        let output = Tensor::zeros(Dtype::U8, &[self.bytes])?;
        output.fill(pass.seed(self.rank), 0)?;
        Ok(Some(output))
    }

    pub fn drain(&self) -> Result<()> {
        rdt::synchronize()
    }

    /// Checks and releases all that has arrived, and sums the checksums of the tails.
    pub fn check(&mut self) -> Result<u64> {
        let mut sum = 0u64;
        for (pass, tensor) in self.received.drain(..) {
            let (what, sender) =
                if pass.backward { ("gradient", self.rank + 1) } else { ("activation", self.rank - 1) };
            if !tensor.matches(pass.seed(sender), 0)? {
                let microbatch = pass.microbatch;
                return Err(Error::failed(format!("the {what} of microbatch {microbatch} has wrong bytes")));
            }
            sum = sum.wrapping_add(tensor.slice(0, self.bytes.saturating_sub(TAIL)..self.bytes)?.checksum()?.0);
        }
        Ok(sum)
    }
}

/// One forward and one backward pass in turns. In each tick, every microbatch under way moves on by one stage,
/// so a stage has other work while a tensor travels.
fn step(stages: &[StageHandle], step: u32, microbatches: u32) -> Result<()> {
    let last = stages.len() as u32 - 1;
    let mut latest: Vec<Option<Ref<Option<Tensor>>>> = vec![None; microbatches as usize];
    for tick in 0..microbatches + 2 * last {
        for backward in [false, true] {
            let Some(head) = tick.checked_sub(if backward { last } else { 0 }) else { continue };
            for microbatch in head.saturating_sub(last)..microbatches.min(head + 1) {
                let hops = head - microbatch;
                let stage = &stages[if backward { last - hops } else { hops } as usize];
                let (pass, latest) = (Pass { step, microbatch, backward }, &mut latest[microbatch as usize]);
                *latest = Some(match latest.take() {
                    Some(input) => stage.run(pass, input)?,
                    None => stage.run(pass, None)?,
                });
            }
        }
    }
    // A call that fails makes each later one of its microbatch fail too.
    let ends = latest.iter().flatten().map(|end| Ok(end.meta()?.untyped()));
    let drains = stages.iter().map(|stage| stage.drain()?.fetch());
    rdt::wait_all(&ends.chain(drains).collect::<Result<Vec<_>>>()?)
}

#[rdt::main]
fn main(args: Args) -> Result<()> {
    rdt::start_workers(args.stages)?;
    let spawn = |rank| {
        let options = SpawnOptions::new().worker(rank).name(format!("stage-{rank}"));
        Stage::spawn_with(options, rank, args.stages, args.bytes, args.compute)
    };
    let stages: Vec<_> = (0..args.stages).map(spawn).collect::<Result<_>>()?;
    rdt::ready(&stages)?;

    let mut sum = 0u64;
    for number in 0..args.steps {
        rdt::progress(number.into(), args.steps.into());
        rdt::timed("step", || step(&stages, number, args.microbatches))?;
        let checks: Vec<_> = stages.iter().map(StageHandle::check).collect::<Result<_>>()?;
        sum = rdt::get_all(&checks)?.into_iter().fold(sum, u64::wrapping_add);
    }
    rdt::progress(args.steps.into(), args.steps.into());
    rdt::result("checksum", &Checksum(sum))
}
