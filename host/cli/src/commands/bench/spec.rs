//! From the flags of `bench` to a run that can work, or the reason why there is none.

use std::collections::BTreeMap;

use rdt_core::error::Size;
use rdt_core::id::WorkerId;
use rdt_core::limits::{Limit, Limits};
use rdt_core::{Result, refuse};
use serde_json::{Value, json};

use crate::arguments::bench::{Bench, Level, MOST_WORKERS, Operation, Pattern, name};
use crate::machine::Machine;

/// Each has a process for its baseline, and a line of the table.
const MOST_SIZES: usize = 1024;
/// Of one iteration. It is also the most runs that a manual view can have.
const MOST_SEGMENTS: u64 = 1 << 20;
/// The same, where each is an operation with a view of its own.
const MOST_ONE_SIDED: u64 = 1 << 16;
/// What a pool rounds each tensor up to.
const GRAIN: u128 = 256;

#[derive(Debug)]
pub struct Spec<'a> {
    pub flags: &'a Bench,
    /// In rising order, and at least one.
    pub sizes: Vec<u64>,
    pub operation: Operation,
    pub level: Level,
    pub pattern: Pattern,
    pub workers: u32,
    pub depth: u32,
    /// `None` for pairs.
    pub root: Option<u32>,
}

fn level(operation: Operation) -> Level {
    if operation == Operation::Fetch { Level::Managed } else { Level::Manual }
}

fn operation_and_level(flags: &Bench) -> Result<(Operation, Level)> {
    if flags.planned {
        if let Some(operation) = flags.operation.filter(|&operation| operation != Operation::Send) {
            refuse!(Usage, "--planned measures sends and receives; leave out --operation {}", name(operation));
        }
        return Ok((Operation::Send, flags.level.unwrap_or(Level::Managed)));
    }
    match (flags.operation, flags.level) {
        (Some(operation), Some(given)) if given != level(operation) => {
            let its = name(level(operation));
            let operation = name(operation);
            refuse!(Usage, "--operation {operation} is of the {its} level; leave out --level {}", name(given))
        }
        (Some(operation), _) => Ok((operation, level(operation))),
        (None, Some(Level::Manual)) => Ok((Operation::Send, Level::Manual)),
        (None, _) => Ok((Operation::Fetch, Level::Managed)),
    }
}

/// The ranks that nccl-tests would have, if `-g` or `-t` is given.
pub fn ranks(flags: &Bench, nodes: u32) -> Option<u64> {
    let [gpus, threads] = [flags.ngpus, flags.nthreads].map(|count| u64::from(count.unwrap_or(1)));
    flags.ngpus.or(flags.nthreads).map(|_| gpus * threads * u64::from(nodes))
}

/// The pattern, the number of workers, and the root.
fn traffic(flags: &Bench, nodes: u32) -> Result<(Pattern, u32, Option<u32>)> {
    let ranks = ranks(flags, nodes).map(|ranks| ranks.max(2));
    if let Some(ranks) = ranks.filter(|&ranks| ranks > MOST_WORKERS.into()) {
        refuse!(Usage, "-g times -t on each node makes {ranks} workers, and bench takes at most {MOST_WORKERS}");
    }
    let is_odd = ranks.is_some_and(|ranks| ranks % 2 == 1);
    let pattern = flags.pattern.unwrap_or(if is_odd { Pattern::OneToMany } else { Pattern::OneToOne });
    let given = ranks.map(|ranks| ranks as u32).or(flags.workers);
    if matches!(pattern, Pattern::OneToMany | Pattern::ManyToOne) {
        let workers = given.unwrap_or(4);
        let root = flags.root.unwrap_or(0);
        if root >= workers {
            refuse!(Usage, "--root {root} is not one of the {workers} workers, which count from 0");
        }
        return Ok((pattern, workers, Some(root)));
    }
    let workers = given.unwrap_or(2);
    let name = name(pattern);
    if workers % 2 == 1 {
        let flag = if ranks.is_some() { "-g times -t on all nodes" } else { "--workers" };
        refuse!(Usage, "{name} runs in pairs, so {flag} must be even, not {workers}");
    }
    // Scripts for nccl-tests give its default to every test.
    if flags.root.is_some_and(|root| root != 0) {
        refuse!(Usage, "{name} has no root; --root is for --pattern one-to-many and many-to-one");
    }
    Ok((pattern, workers, None))
}

fn sizes(flags: &Bench) -> Result<Vec<u64>> {
    let first = flags.minbytes.or(flags.segment).unwrap_or(8);
    let factor = flags.stepfactor.unwrap_or(if flags.stepbytes.is_some() { 1 } else { 2 });
    let step = flags.stepbytes.unwrap_or(1 << 20);
    let next = |size: &u64| if factor > 1 { size.checked_mul(factor) } else { size.checked_add(step) };
    let sizes = std::iter::successors(Some(first), next).take_while(|&size| size <= flags.maxbytes);
    let sizes = Vec::from_iter(sizes.take(MOST_SIZES + 1));
    let first = Size(first);
    let largest = Size(flags.maxbytes);
    if sizes.is_empty() {
        refuse!(Usage, "the first size (-b {first}) is above the largest (-e {largest})");
    }
    if sizes.len() > MOST_SIZES {
        refuse!(Usage, "from {first} to {largest} there are more than {MOST_SIZES} sizes; give a larger -i");
    }
    let dtype = flags.datatype;
    let bits = flags.datatype.bits();
    if let Some(size) = flags.segment.iter().chain(&sizes).find(|&size| !(size * 8).is_multiple_of(bits)) {
        refuse!(
            Usage,
            "{size} bytes are not a whole number of {dtype} elements, which have {bits} bits; change -b or -d"
        );
    }
    if let Some(segment) = flags.segment
        && let Some(size) = sizes.iter().find(|size| !size.is_multiple_of(segment))
    {
        refuse!(Usage, "{size} bytes are not a whole number of segments of {segment}; change -b, -i or --segment");
    }
    Ok(sizes)
}

impl<'a> Spec<'a> {
    pub fn of(flags: &'a Bench, nodes: u32) -> Result<Self> {
        let (pattern, workers, root) = traffic(flags, nodes)?;
        let depth = if flags.blocking == 0 { flags.depth } else { 1 };
        let sizes = sizes(flags)?;
        let (operation, level) = operation_and_level(flags)?;
        let spec = Self { flags, sizes, operation, level, pattern, workers, depth, root };
        spec.check_segments()?;
        spec.check_streams()?;
        spec.check_plans()?;
        Ok(spec)
    }

    fn largest(&self) -> u64 {
        self.sizes[self.sizes.len() - 1]
    }

    /// A link leads from one sender to one receiver.
    pub fn links(&self) -> u32 {
        match self.pattern {
            Pattern::OneToOne => self.workers / 2,
            Pattern::BothWays => self.workers,
            Pattern::OneToMany | Pattern::ManyToOne => self.workers - 1,
        }
    }

    /// How many links lead from a worker, and how many to it.
    fn links_at(&self, worker: u32) -> (u32, u32) {
        match (self.pattern, self.root == Some(worker)) {
            (Pattern::OneToOne, _) => (1 - worker % 2, worker % 2),
            (Pattern::BothWays, _) => (1, 1),
            (Pattern::OneToMany, true) => (self.links(), 0),
            (Pattern::OneToMany, false) => (0, 1),
            (Pattern::ManyToOne, true) => (0, self.links()),
            (Pattern::ManyToOne, false) => (1, 0),
        }
    }

    /// Whether each link also has a way back, with one target, for round trips.
    fn echoes(&self) -> bool {
        self.operation == Operation::Send && self.pattern != Pattern::BothWays
    }

    fn check_segments(&self) -> Result<()> {
        let Some(segment) = self.flags.segment else { return Ok(()) };
        let one_sided = matches!(self.operation, Operation::Read | Operation::Write);
        let most = if one_sided { MOST_ONE_SIDED } else { MOST_SEGMENTS };
        let count = (self.largest() / segment).saturating_mul(self.flags.agg_iters.into());
        if count > most {
            refuse!(
                Usage,
                "an iteration of {} has {count} segments, and {} takes at most {most}; lower -e, or raise --segment",
                Size(self.largest()),
                name(self.operation)
            );
        }
        Ok(())
    }

    /// A manual operation has a stream for each iteration in flight on each link, and up to two more on each worker.
    /// One launch serves all of a worker's links.
    fn check_streams(&self) -> Result<()> {
        let busiest = (0..self.workers).map(|worker| {
            let (out, into) = self.links_at(worker);
            match self.operation {
                Operation::Fetch => 0,
                Operation::Send if self.flags.planned => u32::from(self.level == Level::Manual),
                Operation::Send => out + into,
                Operation::Read => into,
                Operation::Write => out,
            }
        });
        let streams = u64::from(busiest.max().unwrap_or(0) * self.depth) + 2;
        let most = Limits::default()[Limit::Streams];
        if streams > most {
            refuse!(Usage, "one worker would need {streams} streams, and can have {most}; lower --depth or --workers");
        }
        Ok(())
    }

    /// A worker's plan has a step for each transfer of each of its links.
    fn check_plans(&self) -> Result<()> {
        if !self.flags.planned {
            return Ok(());
        }
        let links = (0..self.workers).map(|worker| self.links_at(worker)).map(|(out, into)| out + into);
        let steps = u64::from(links.max().unwrap_or(0)) * u64::from(self.flags.agg_iters);
        let most = Limits::default()[Limit::PlanSteps];
        if steps > most {
            refuse!(Usage, "one worker's plan would have {steps} steps, and can have {most}; lower -m or --workers");
        }
        Ok(())
    }

    /// What a worker's tensors take at the largest size.
    fn memory_of(&self, worker: u32) -> u128 {
        let (out, into) = self.links_at(worker);
        let buffers = if self.echoes() { 1 + out } else { out.min(1) } + into * self.depth;
        let copies = u128::from(self.flags.agg_iters) * (1 + u128::from(self.flags.segment.is_some()));
        // Workers that wait for each other at the start of a phase do so by sending a byte.
        let token = self.pattern != Pattern::OneToOne || self.operation == Operation::Send;
        u128::from(buffers) * (u128::from(self.largest()) * copies).next_multiple_of(GRAIN) + u128::from(token) * GRAIN
    }

    /// Refuses what would outgrow a worker's ceiling, or a device that several workers share.
    pub fn check_memory(&self, machine: &Machine) -> Result<()> {
        const ADVICE: &str = "lower -e, --depth or --workers";
        let largest = Size(self.largest());
        let shown = |bytes| Size(u64::try_from(bytes).unwrap_or(u64::MAX));
        let mut devices = BTreeMap::<_, u128>::new();
        for worker in 0..self.workers {
            let slot = machine.hardware.fabric.device_slot(WorkerId::new(worker));
            let need = self.memory_of(worker);
            let limit = machine.hardware.pools[slot][0].limit;
            if need > limit.into() {
                // In nccl-tests, `--memory 1` asks for a report.
                let advice =
                    if limit == 1 { "it is a ceiling here, and --json reports the memory used" } else { ADVICE };
                let need = format!("{need} bytes ({})", shown(need));
                let limit = Size(limit);
                refuse!(Usage, "at {largest}, worker {worker} needs {need}, and --memory is {limit}; {advice}");
            }
            let card = machine.cards[slot].as_ref().map(|card| (card.ordinal, card.memory_bytes));
            let node = machine.hardware.fabric.node(WorkerId::new(worker));
            // Of another node's host memory, only the ceiling on each worker is known.
            *devices.entry((node, card)).or_default() += if node == 0 || card.is_some() { need } else { 0 };
        }
        for ((_, card), need) in devices {
            let (device, total) = match card {
                Some((ordinal, total)) => (format!("card {ordinal}"), total),
                None => ("this machine".into(), rdt_transport::host_memory_bytes()),
            };
            if need > (total / 10 * 9).into() {
                let need = shown(need);
                let total = Size(total);
                refuse!(Usage, "at {largest}, the workers need {need}, over 90% of the {total} of {device}; {ADVICE}");
            }
        }
        Ok(())
    }

    /// Those of the workload.
    pub fn arguments(&self) -> Vec<String> {
        let flags = self.flags;
        let always = [
            format!("--operation={}", name(self.operation)),
            format!("--pattern={}", name(self.pattern)),
            format!("--workers={}", self.workers),
            format!("--bytes={}", Vec::from_iter(self.sizes.iter().map(u64::to_string)).join(",")),
            format!("--dtype={}", flags.datatype),
            format!("--iterations={}", flags.iters),
            format!("--aggregate={}", flags.agg_iters),
            format!("--warmup={}", flags.warmup_iters),
            format!("--depth={}", self.depth),
            format!("--cycles={}", flags.run_cycles),
            format!("--checks={}", flags.check),
        ];
        let root = self.root.map(|root| format!("--root={root}"));
        let segment = flags.segment.map(|bytes| format!("--segment={bytes}"));
        let planned = flags.planned.then(|| format!("--planned={}", name(self.level)));
        always.into_iter().chain(root).chain(segment).chain(planned).collect()
    }

    /// The keys of the document that say what was measured.
    pub fn keys(&self) -> Value {
        json!({
            "level": name(self.level),
            "planned": self.flags.planned,
            "operation": name(self.operation),
            "pattern": name(self.pattern),
            "links": self.links(),
            "root": self.root,
            "segment_bytes": self.flags.segment,
            "dtype": self.flags.datatype.name(),
            "depth": self.depth,
            "iters": self.flags.iters,
            "agg_iters": self.flags.agg_iters,
        })
    }
}
