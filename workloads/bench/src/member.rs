//! The one actor on each worker, when the job is a collective.

use std::ops::Range;
use std::time::Duration;

use rdt::{Checksum, Error, Group, Op, Plan, Reduction, Result, Tensor};

use crate::buffer::Level;
use crate::job::{Collective, Job, Phase};
use crate::lane::{Lane, Turn, Work};
use crate::operands::Operands;
use crate::schedule::Schedule;

/// One collective of an iteration. One that works in place has the same tensor twice.
#[derive(Clone)]
pub struct Call {
    collective: Collective,
    out: Tensor,
    x: Tensor,
    reduction: Reduction,
    root: u32,
}

impl Call {
    pub fn start(&self, group: Group) -> Result<Op> {
        match self.collective {
            Collective::AllReduce => group.all_reduce(&self.x, self.reduction),
            Collective::AllGather => group.all_gather(&self.out, &self.x),
            Collective::ReduceScatter => group.reduce_scatter(&self.out, &self.x, self.reduction),
            Collective::Broadcast => group.broadcast(&self.x, self.root),
            Collective::AllToAll => group.all_to_all(&self.out, &self.x),
        }
    }

    fn add_to(&self, plan: &Plan) -> Result<()> {
        match self.collective {
            Collective::AllReduce => plan.all_reduce(&self.x, self.reduction),
            Collective::AllGather => plan.all_gather(&self.out, &self.x),
            Collective::ReduceScatter => plan.reduce_scatter(&self.out, &self.x, self.reduction),
            Collective::Broadcast => plan.broadcast(&self.x, self.root),
            Collective::AllToAll => plan.all_to_all(&self.out, &self.x),
        }
    }
}

/// The tensors of one size. A *number* is a collective's place in its iteration.
#[derive(Default)]
struct Buffers {
    bytes: u64,
    seed: u32,
    /// By number. All turns read the same.
    sources: Vec<Tensor>,
    /// By turn, and then by number. The root of a broadcast has none.
    targets: Vec<Vec<Tensor>>,
    /// By number, what a reduction must give.
    results: Vec<Checksum>,
}

pub struct Member {
    job: Job,
    collective: Collective,
    rank: u32,
    group: Option<Group>,
    level: Level,
    held: Buffers,
    schedule: Schedule,
}

#[rdt::actor]
impl Member {
    pub fn new(job: Job, collective: Collective, rank: u32) -> Result<Self> {
        let level = Level::of(&job)?;
        Ok(Self { job, collective, rank, group: None, level, held: Buffers::default(), schedule: Schedule::default() })
    }

    pub fn join(&mut self, group: Group) {
        self.group = Some(group);
    }

    /// Makes the tensors and the lanes for a size. A reduction that is not checked is one of zeros, which the simulator
    /// never has to work out.
    pub fn prepare(&mut self, bytes: u64, seed: u32, is_checked: bool) -> Result<()> {
        self.held = Buffers { bytes, seed, ..Buffers::default() };
        self.allocate()?;
        if is_checked || !self.collective.reduces() {
            self.fill_sources()?;
        }
        if is_checked && self.collective.reduces() {
            self.held.results = self.results()?;
        }
        for turn in 0..self.job.depth as usize {
            let lane = self.lane(turn)?;
            self.schedule.turns.push(Turn(vec![lane]));
        }
        Ok(())
    }

    /// Returns when its part of the phase started and ended.
    pub fn run(&mut self, phase: Phase) -> Result<Range<Duration>> {
        self.group()?.barrier()?.wait()?;
        let start = rdt::now();
        self.schedule.run(&self.job, phase, self.held.bytes, true)?;
        Ok(start..rdt::now())
    }

    /// Fills the targets that a phase writes with what nobody sends, or with the input of an all-reduce.
    pub fn spoil(&self, phase: Phase) -> Result<()> {
        for (number, target) in self.reached(phase) {
            if self.collective == Collective::AllReduce {
                self.operands(number).write_input(&self.level, target, self.rank)?;
            } else {
                self.level.fill(target, !self.seed(0, number), 0)?;
            }
        }
        Ok(())
    }

    pub fn count_wrong(&self, phase: Phase) -> Result<u64> {
        // In a longer phase, it has reduced its own results over and over.
        if self.collective == Collective::AllReduce && phase != Phase::Single {
            return Ok(0);
        }
        self.reached(phase).map(|(number, target)| Ok(u64::from(!self.is_right(number, target)?))).sum()
    }

    pub fn release(&mut self) -> Result<()> {
        self.schedule = Schedule::default();
        let Buffers { sources, targets, .. } = std::mem::take(&mut self.held);
        targets.into_iter().flatten().chain(sources).try_for_each(|tensor| self.level.release(&tensor))
    }
}

impl Member {
    fn group(&self) -> Result<Group> {
        self.group.ok_or_else(|| Error::failed("this member has joined no group"))
    }

    fn seed(&self, rank: u32, number: usize) -> u64 {
        u64::from(self.held.seed) << 32 ^ u64::from(rank) << 16 ^ number as u64
    }

    fn operands(&self, number: usize) -> Operands {
        Operands { reduce: self.job.reduce, members: self.job.workers.into(), seed: self.seed(0, number) }
    }

    /// Those of one member's part.
    fn part_bytes(&self) -> u64 {
        self.held.bytes / u64::from(self.job.workers)
    }

    fn elements(&self, bytes: u64) -> u64 {
        bytes * 8 / self.job.dtype.bits()
    }

    fn allocate(&mut self) -> Result<()> {
        let whole = self.held.bytes;
        let (source, target) = match self.collective {
            Collective::AllReduce => (None, Some(whole)),
            Collective::AllGather => (Some(self.part_bytes()), Some(whole)),
            Collective::ReduceScatter => (Some(whole), Some(self.part_bytes())),
            Collective::Broadcast if self.rank == self.job.root => (Some(whole), None),
            Collective::Broadcast => (None, Some(whole)),
            Collective::AllToAll => (Some(whole), Some(whole)),
        };
        if let Some(bytes) = source {
            self.held.sources = self.tensors(bytes)?;
        }
        if let Some(bytes) = target {
            self.held.targets = (0..self.job.depth).map(|_| self.tensors(bytes)).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// One for each number.
    fn tensors(&self, bytes: u64) -> Result<Vec<Tensor>> {
        (0..self.job.aggregate).map(|_| self.level.allocate(self.job.dtype, &[self.elements(bytes)])).collect()
    }

    fn fill_sources(&self) -> Result<()> {
        let own_offset = u64::from(self.rank) * self.part_bytes();
        for (number, source) in self.held.sources.iter().enumerate() {
            match self.collective {
                Collective::AllReduce | Collective::ReduceScatter => {
                    self.operands(number).write_input(&self.level, source, self.rank)?;
                }
                Collective::AllGather => self.level.fill(source, self.seed(0, number), own_offset)?,
                Collective::Broadcast => self.level.fill(source, self.seed(0, number), 0)?,
                Collective::AllToAll => self.level.fill(source, self.seed(self.rank, number), 0)?,
            }
        }
        Ok(())
    }

    /// The first turn's targets serve as scratch.
    fn results(&self) -> Result<Vec<Checksum>> {
        let parts_before = if self.collective == Collective::ReduceScatter { self.rank } else { 0 };
        let first = u64::from(parts_before) * self.elements(self.part_bytes());
        let mut results = Vec::new();
        for (number, target) in self.held.targets[0].iter().enumerate() {
            self.operands(number).write_result(&self.level, target, first)?;
            results.push(self.level.checksum(target)?);
        }
        Ok(results)
    }

    fn lane(&self, turn: usize) -> Result<Lane> {
        let outs = self.held.targets.get(turn).unwrap_or(&self.held.sources);
        let inputs = if self.held.sources.is_empty() { outs } else { &self.held.sources };
        let calls = outs.iter().zip(inputs).map(|(out, x)| Call {
            collective: self.collective,
            out: out.clone(),
            x: x.clone(),
            reduction: self.job.reduce.into(),
            root: self.job.root,
        });
        if self.job.planned.is_none() {
            return Ok(Lane::calls(self.group()?, calls.collect()));
        }
        let plan = self.group()?.plan()?;
        for call in calls {
            call.add_to(&plan)?;
        }
        plan.commit()?;
        if self.job.is_managed() { Ok(Lane::launch(plan)) } else { Lane::manual(Work::Launch(plan)) }
    }

    /// The targets that a phase writes, each with its number.
    fn reached(&self, phase: Phase) -> impl Iterator<Item = (usize, &Tensor)> {
        self.held.targets.iter().take(self.job.targets_reached(phase)).flat_map(|turn| turn.iter().enumerate())
    }

    fn is_right(&self, number: usize, target: &Tensor) -> Result<bool> {
        match self.collective {
            Collective::AllReduce | Collective::ReduceScatter => {
                Ok(self.level.checksum(target)? == self.held.results[number])
            }
            Collective::AllGather | Collective::Broadcast => self.level.matches(target, self.seed(0, number), 0),
            Collective::AllToAll => {
                let elements = self.elements(self.part_bytes());
                let own_offset = u64::from(self.rank) * self.part_bytes();
                for sender in 0..self.job.workers {
                    let first = u64::from(sender) * elements;
                    let part = target.slice(0, first..first + elements)?;
                    if !self.level.matches(&part, self.seed(sender, number), own_offset)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }
}
