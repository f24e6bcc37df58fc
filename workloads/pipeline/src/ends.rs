//! The two ends of a link in one direction. Each has a plan for every microbatch, and launches them in order.

use std::collections::VecDeque;

use rdt::{Dtype, Group, Op, Plan, Result, Tensor};

/// The ranks in a link's group.
const SENDER: u32 = 0;
const RECEIVER: u32 = 1;
/// How many receives are launched ahead. A launch begins only after the work that was queued before it.
const AHEAD: usize = 4;
/// A sender fills one buffer while the other travels.
const BUFFERS: u32 = 2;

fn allocate(count: u32, bytes: u64) -> Result<Vec<Tensor>> {
    (0..count).map(|_| Tensor::zeros(Dtype::U8, &[bytes])).collect()
}

/// Keeps all that a step brings, to be checked outside the timed span.
pub struct Inbox {
    tensors: Vec<Tensor>,
    plans: Vec<Plan>,
    /// How many plans this step has launched.
    launched: usize,
    /// Oldest first.
    launches: VecDeque<Op>,
}

impl Inbox {
    pub fn new(microbatches: u32, bytes: u64) -> Result<Self> {
        Ok(Self { tensors: allocate(microbatches, bytes)?, plans: Vec::new(), launched: 0, launches: VecDeque::new() })
    }

    /// By microbatch.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// Begins to commit the next microbatch's plan.
    pub fn add_plan(&mut self, group: Group) -> Result<Op> {
        let plan = group.plan()?;
        plan.recv(&self.tensors[self.plans.len()], SENDER)?;
        let commit = plan.begin_commit()?;
        self.plans.push(plan);
        Ok(commit)
    }

    pub fn begin_step(&mut self) -> Result<()> {
        self.launched = 0;
        self.launch_ahead()
    }

    /// Waits until the next microbatch's tensor has arrived.
    pub fn await_next(&mut self) -> Result<()> {
        self.launches.pop_front().expect("a step has one receive for each microbatch").wait()?;
        self.launch_ahead()
    }

    fn launch_ahead(&mut self) -> Result<()> {
        while self.launches.len() < AHEAD && self.launched < self.plans.len() {
            self.launches.push_back(self.plans[self.launched].launch()?);
            self.launched += 1;
        }
        Ok(())
    }
}

/// Sends from a few buffers in turn.
pub struct Outbox {
    buffers: Vec<Tensor>,
    plans: Vec<Plan>,
    /// How many plans this step has launched.
    launched: usize,
    /// Oldest first. Each holds one buffer.
    launches: VecDeque<Op>,
}

impl Outbox {
    pub fn new(microbatches: u32, bytes: u64) -> Result<Self> {
        let buffers = allocate(BUFFERS.min(microbatches), bytes)?;
        Ok(Self { buffers, plans: Vec::new(), launched: 0, launches: VecDeque::new() })
    }

    fn buffer(&self, microbatch: usize) -> &Tensor {
        &self.buffers[microbatch % self.buffers.len()]
    }

    /// Begins to commit the next microbatch's plan.
    pub fn add_plan(&mut self, group: Group) -> Result<Op> {
        let plan = group.plan()?;
        plan.send(self.buffer(self.plans.len()), RECEIVER)?;
        let commit = plan.begin_commit()?;
        self.plans.push(plan);
        Ok(commit)
    }

    /// Waits for a free buffer. Then it queues a fill of that, and the next microbatch's launch behind it.
    pub fn send_next(&mut self, seed: u64) -> Result<()> {
        self.await_launches(self.buffers.len() - 1)?;
        self.buffer(self.launched).fill(seed, 0)?;
        self.launches.push_back(self.plans[self.launched].launch()?);
        self.launched += 1;
        Ok(())
    }

    pub fn end_step(&mut self) -> Result<()> {
        self.launched = 0;
        self.await_launches(0)
    }

    /// Waits until no more than `left` are under way.
    fn await_launches(&mut self, left: usize) -> Result<()> {
        let excess = self.launches.len().saturating_sub(left);
        self.launches.drain(..excess).try_for_each(|launch| launch.wait())
    }
}
