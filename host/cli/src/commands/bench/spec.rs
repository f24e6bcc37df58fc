//! From the flags of `bench` to a run that can work, or the reason why there is none.

use std::collections::BTreeMap;

use rdt_core::error::Size;
use rdt_core::id::WorkerId;
use rdt_core::limits::{Limit, Limits};
use rdt_core::numeric::{Reduction, check_cast};
use rdt_core::tensor::Dtype;
use rdt_core::{Kind, Result, refuse};
use serde_json::{Value, json};

use crate::arguments::bench::{Bench, Level, MOST_WORKERS, Operation, Pattern, name};
use crate::machine::Machine;

/// The pipelined phases of a size, and those of its baseline. In the simulator they would all be alike.
pub const REPEATS: usize = 5;
/// Each has a process for its baseline, and a line of the table.
const MOST_SIZES: usize = 1024;
/// Of one iteration. It is also the most runs that a manual view can have.
const MOST_SEGMENTS: u64 = 1 << 20;
/// The same, where each is an operation with a view of its own.
const MOST_ONE_SIDED: u64 = 1 << 16;
/// What a pool rounds each tensor up to.
const GRAIN: u128 = 256;
const ADVICE: &str = "lower -e, --depth or --workers";

#[derive(Debug)]
pub struct Spec<'a> {
    pub flags: &'a Bench,
    /// In rising order, and at least one.
    pub sizes: Vec<u64>,
    /// A collective counts as sends and receives.
    pub operation: Operation,
    pub level: Level,
    pub pattern: Pattern,
    pub workers: u32,
    pub depth: u32,
    /// `None` for a pattern that has none.
    pub root: Option<u32>,
    pub dtype: Dtype,
    /// `None` for a pattern that reduces nothing.
    pub reduction: Option<Reduction>,
    pub iters: u32,
}

fn shown(bytes: u128) -> Size {
    Size(u64::try_from(bytes).unwrap_or(u64::MAX))
}

fn level(operation: Operation) -> Level {
    if operation == Operation::Fetch { Level::Managed } else { Level::Manual }
}

fn operation_and_level(flags: &Bench, pattern: Pattern) -> Result<(Operation, Level)> {
    if pattern.is_collective() {
        let name = name(pattern);
        let of_links = [
            ("--operation", flags.operation.is_some()),
            ("--segment", flags.segment.is_some()),
            ("--cast", flags.cast.is_some()),
        ];
        if let Some((flag, _)) = of_links.iter().find(|flag| flag.1) {
            refuse!(Usage, "{name} is a collective; leave out {flag}");
        }
        if flags.level == Some(Level::Manual) && !flags.planned {
            refuse!(Usage, "at the manual level, {name} is a step of a plan; add --planned");
        }
        return Ok((Operation::Send, flags.level.unwrap_or(Level::Managed)));
    }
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
    if matches!(pattern, Pattern::OneToMany | Pattern::ManyToOne | Pattern::Broadcast) {
        let workers = given.unwrap_or(4);
        let root = flags.root.unwrap_or(0);
        if root >= workers {
            refuse!(Usage, "--root {root} is not one of the {workers} workers, which count from 0");
        }
        return Ok((pattern, workers, Some(root)));
    }
    let workers = given.unwrap_or(if pattern.is_collective() { 4 } else { 2 });
    let name = name(pattern);
    if workers % 2 == 1 && !pattern.is_collective() {
        let flag = if ranks.is_some() { "-g times -t on all nodes" } else { "--workers" };
        refuse!(Usage, "{name} runs in pairs, so {flag} must be even, not {workers}");
    }
    // Scripts for nccl-tests give its default to every test.
    if flags.root.is_some_and(|root| root != 0) {
        refuse!(Usage, "{name} has no root; --root is for --pattern one-to-many, many-to-one and broadcast");
    }
    Ok((pattern, workers, None))
}

fn sizes(flags: &Bench, dtype: Dtype) -> Result<Vec<u64>> {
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
    let bits = dtype.bits();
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

/// Rounds each size down to whole elements for every worker, and leaves out those that come to nothing new.
fn in_equal_parts(mut sizes: Vec<u64>, dtype: Dtype, workers: u32) -> Result<Vec<u64>> {
    let least = u64::from(workers) * dtype.bits() / 8;
    for size in &mut sizes {
        *size -= *size % least;
    }
    sizes.dedup();
    sizes.retain(|&size| size > 0);
    if sizes.is_empty() {
        refuse!(Usage, "one {dtype} element for each of {workers} workers takes {least} bytes; raise -e");
    }
    Ok(sizes)
}

fn reduction(name: &str, dtype: Dtype) -> Result<Reduction> {
    if dtype == Dtype::BOOL {
        refuse!(Usage, "bench reduces numbers, and not BOOL; change -d");
    }
    let reduction = name.parse::<Reduction>().and_then(|reduction| reduction.check(dtype).map(|()| reduction));
    reduction.map_err(|error| Kind::Usage.error(error.message()))
}

impl<'a> Spec<'a> {
    pub fn of(flags: &'a Bench, nodes: u32) -> Result<Self> {
        let (pattern, workers, root) = traffic(flags, nodes)?;
        let depth = if flags.blocking == 0 { flags.depth } else { 1 };
        let needs_floats = pattern.is_collective() || flags.cast.is_some();
        let dtype = flags.datatype.unwrap_or(if needs_floats { Dtype::F32 } else { Dtype::U8 });
        if pattern.is_collective() && dtype.bits() < 8 {
            refuse!(Usage, "bench takes whole bytes for the elements of a collective, and not {dtype}; change -d");
        }
        let mut sizes = sizes(flags, dtype)?;
        if pattern.has_parts() {
            sizes = in_equal_parts(sizes, dtype, workers)?;
        }
        let reduction = if pattern.reduces() { Some(reduction(&flags.op, dtype)?) } else { None };
        let iters = flags.iters.unwrap_or(if flags.sim { 4 } else { 20 });
        let (operation, level) = operation_and_level(flags, pattern)?;
        let spec = Self { flags, sizes, operation, level, pattern, workers, depth, root, dtype, reduction, iters };
        spec.check_cast()?;
        spec.check_segments()?;
        spec.check_streams()?;
        spec.check_plans()?;
        Ok(spec)
    }

    fn largest(&self) -> u64 {
        self.sizes[self.sizes.len() - 1]
    }

    /// A line for each flag that does not do what it says.
    pub fn notes(&self, nodes: u32) -> Vec<String> {
        let mut notes = Vec::new();
        if self.reduction.is_none() && self.flags.op != "sum" {
            notes.push(format!("-o {} (--op) has no effect: {} reduces nothing", self.flags.op, name(self.pattern)));
        }
        if ranks(self.flags, nodes) == Some(1) {
            notes.push("-g and -t give one worker, and a transfer needs two, so there are two".into());
        }
        notes
    }

    /// A link leads from one sender to one receiver. A collective counts as one.
    pub fn links(&self) -> u32 {
        match self.pattern {
            Pattern::OneToOne => self.workers / 2,
            Pattern::BothWays => self.workers,
            Pattern::OneToMany | Pattern::ManyToOne => self.workers - 1,
            _ => 1,
        }
    }

    /// How many links lead from a worker, and how many to it. The host chooses those of a collective.
    fn links_at(&self, worker: u32) -> (u32, u32) {
        match (self.pattern, self.root == Some(worker)) {
            (Pattern::OneToOne, _) => (1 - worker % 2, worker % 2),
            (Pattern::BothWays, _) => (1, 1),
            (Pattern::OneToMany, true) => (self.links(), 0),
            (Pattern::OneToMany, false) => (0, 1),
            (Pattern::ManyToOne, true) => (0, self.links()),
            (Pattern::ManyToOne, false) => (1, 0),
            _ => (0, 0),
        }
    }

    /// Whether each link also has a way back, with one target, for round trips.
    fn echoes(&self) -> bool {
        self.operation == Operation::Send && self.pattern != Pattern::BothWays
    }

    fn check_cast(&self) -> Result<()> {
        let Some(target) = self.flags.cast else { return Ok(()) };
        if self.operation != Operation::Fetch && !self.flags.planned {
            refuse!(Usage, "only fetches and plans cast; use --operation fetch or --planned");
        }
        check_cast(self.dtype, target).map_err(|error| Kind::Usage.error(error.message()))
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
        if self.pattern.is_collective() {
            return self.memory_of_member(worker);
        }
        let (out, into) = self.links_at(worker);
        let (sources, echoes) = if self.echoes() { (1, out) } else { (out.min(1), 0) };
        let copies = u128::from(self.flags.agg_iters) * (1 + u128::from(self.flags.segment.is_some()));
        let source = u128::from(self.largest()) * copies;
        let target = source * u128::from(self.flags.cast.unwrap_or(self.dtype).bits()) / u128::from(self.dtype.bits());
        // What a cast must give is worked out in one more source and target.
        let extra = u32::from(self.flags.cast.is_some() && self.flags.check > 0);
        // Workers that wait for each other at the start of a phase do so by sending a byte.
        let token = self.pattern != Pattern::OneToOne || self.operation == Operation::Send;
        u128::from(sources + extra) * source.next_multiple_of(GRAIN)
            + u128::from(echoes + into * self.depth + extra) * target.next_multiple_of(GRAIN)
            + u128::from(token) * GRAIN
    }

    fn memory_of_member(&self, worker: u32) -> u128 {
        let whole = u128::from(self.largest()).next_multiple_of(GRAIN);
        let part = u128::from(self.largest() / u64::from(self.workers)).next_multiple_of(GRAIN);
        let (source, target) = match self.pattern {
            Pattern::AllGather => (part, whole),
            Pattern::ReduceScatter => (whole, part),
            Pattern::AllToAll => (whole, whole),
            Pattern::Broadcast if self.root == Some(worker) => (whole, 0),
            _ => (0, whole),
        };
        (source + target * u128::from(self.depth)) * u128::from(self.flags.agg_iters)
    }

    /// Refuses what would outgrow a worker's ceiling.
    pub fn check_ceiling(&self, worker: u32, limit: u64) -> Result<()> {
        let need = self.memory_of(worker);
        if need > limit.into() {
            // In nccl-tests, `--memory 1` asks for a report.
            let advice = if limit == 1 { "it is a ceiling here, and --json reports the memory used" } else { ADVICE };
            let need = format!("{need} bytes ({})", shown(need));
            let largest = Size(self.largest());
            let limit = Size(limit);
            refuse!(Usage, "at {largest}, worker {worker} needs {need}, and --memory is {limit}; {advice}");
        }
        Ok(())
    }

    /// Refuses what would outgrow a worker's ceiling, or a device that several workers share.
    pub fn check_memory(&self, machine: &Machine) -> Result<()> {
        let largest = Size(self.largest());
        let mut devices = BTreeMap::<_, u128>::new();
        for worker in 0..self.workers {
            let slot = machine.hardware.fabric.device_slot(WorkerId::new(worker));
            let need = self.memory_of(worker);
            self.check_ceiling(worker, machine.hardware.pools[slot][0].limit)?;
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
        let mut words = vec![
            format!("--workers={}", self.workers),
            format!("--bytes={}", Vec::from_iter(self.sizes.iter().map(u64::to_string)).join(",")),
            format!("--dtype={}", self.dtype),
            format!("--iterations={}", self.iters),
            format!("--aggregate={}", flags.agg_iters),
            format!("--warmup={}", flags.warmup_iters.unwrap_or(if flags.sim { 1 } else { 5 })),
            format!("--repeats={}", if flags.sim { 1 } else { REPEATS }),
            format!("--depth={}", self.depth),
            format!("--cycles={}", flags.run_cycles),
            format!("--checks={}", flags.check),
        ];
        if self.pattern.is_collective() {
            words.push(format!("--collective={}", name(self.pattern)));
        } else {
            words.push(format!("--operation={}", name(self.operation)));
            words.push(format!("--pattern={}", name(self.pattern)));
        }
        words.extend(self.root.map(|root| format!("--root={root}")));
        words.extend(self.reduction.map(|reduction| format!("--reduce={reduction}")));
        words.extend(flags.cast.map(|dtype| format!("--cast={dtype}")));
        words.extend(flags.segment.map(|bytes| format!("--segment={bytes}")));
        words.extend(flags.planned.then(|| format!("--planned={}", name(self.level))));
        words
    }

    /// The keys of the document that say what was measured.
    pub fn keys(&self) -> Value {
        let has_links = !self.pattern.is_collective();
        json!({
            "level": name(self.level),
            "planned": self.flags.planned,
            "operation": has_links.then(|| name(self.operation)),
            "pattern": name(self.pattern),
            "links": has_links.then(|| self.links()),
            "root": self.root,
            "segment_bytes": self.flags.segment,
            "dtype": self.dtype.name(),
            "cast": self.flags.cast.map(Dtype::name),
            "op": self.reduction.map(Reduction::name),
            "depth": self.depth,
            "iters": self.iters,
            "agg_iters": self.flags.agg_iters,
        })
    }
}
