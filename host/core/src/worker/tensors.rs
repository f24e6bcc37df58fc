//! A guest's calls on tensors: each is checked against the claims on its bytes, then queued as work.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::Worker;
use super::allocation::Need;
use super::handles::{Handle, Tensor, Value};
use super::ops::{About, Product};
use crate::id::{ActorId, OpId};
use crate::limits::{Limit, Limits};
use crate::pattern::Pattern;
use crate::tensor::Layout;
use crate::work::{FileSpan, Region, Work};
use crate::{Result, refuse};

impl Tensor {
    fn region(&self) -> Region {
        Region::of(self.memory, &self.layout)
    }

    pub(super) fn check_pattern(&self, pattern: Pattern) -> Result<()> {
        if pattern.offset.checked_add(self.layout.bytes()).is_none() {
            refuse!(OutOfBounds, "{} at offset {} reaches past the end of the pattern", self.layout, pattern.offset);
        }
        Ok(())
    }
}

pub(super) fn check_copy(source: &Layout, target: &Layout, in_one_buffer: bool) -> Result<()> {
    if !source.fits(target) {
        refuse!(Mismatch, "a {source} cannot be copied to a {target}");
    }
    if in_one_buffer && source.overlaps(target) {
        refuse!(Overlap, "the source and the target of a copy share bytes");
    }
    Ok(())
}

impl Worker {
    /// An op whose value holds the new tensor.
    pub fn allocate(&mut self, actor: ActorId, dtype: &str, shape: &[u64], memory: Option<&str>) -> Result<OpId> {
        self.check_held_work(actor)?;
        self.request_tensor(actor, dtype, shape, memory, Need::Zeros)
    }

    pub(super) fn request_tensor(
        &mut self,
        actor: ActorId,
        dtype: &str,
        shape: &[u64],
        memory: Option<&str>,
        need: Need,
    ) -> Result<OpId> {
        self.config.limits.check(Limit::Rank, "axes", shape.len())?;
        let (memory, layout) = (self.memory_named(memory)?, Layout::contiguous(dtype.parse()?, shape)?);
        let op = self.new_op(actor, About::Memory);
        if let Need::Zeros = need
            && let Some(tensor) = self.reuse_temporary(actor, memory, &layout)
        {
            self.deliver_zeros(actor, op, vec![tensor], true);
            return Ok(op);
        }
        self.request_memory(actor, op, need, vec![(memory, layout)]);
        // Most allocations can end here, and so spare the guest a suspension.
        self.serve_allocation();
        Ok(op)
    }

    /// Memory that was used before is cleared first, so it shows nobody's bytes (rule 9).
    pub(super) fn deliver_zeros(&mut self, actor: ActorId, op: OpId, tensors: Vec<Tensor>, reused: bool) {
        for tensor in tensors.iter().filter(|_| reused) {
            self.queue(actor, Work::Zero(tensor.region()), &[tensor.buffer().expect("it was just allocated")], None);
        }
        self.finish_op(op, Ok(Product::Value(Arc::new(Value { tensors, ..Value::default() }))));
    }

    /// A handle to the tensor of an `allocate` that has ended.
    pub fn allocated(&mut self, actor: ActorId, op: OpId) -> Result<Handle> {
        let tensor = self.op_value(op)?.tensors[0].clone();
        Ok(self.hand_tensor(actor, tensor))
    }

    /// Another view of a tensor's bytes. `change` may only use the view methods of [`Layout`].
    pub fn view(
        &mut self,
        actor: ActorId,
        tensor: Handle,
        change: impl FnOnce(&Layout, &Limits) -> Result<Layout>,
    ) -> Result<Handle> {
        self.room_for_handles(actor, 1)?;
        let &Tensor { source, memory, ref layout } = self.tensor(actor, tensor);
        let layout = change(layout, &self.config.limits)?;
        Ok(self.hand_tensor(actor, Tensor { source, memory, layout }))
    }

    pub fn fill(&mut self, actor: ActorId, tensor: Handle, pattern: Pattern) -> Result<()> {
        let tensor = self.tensor(actor, tensor).clone();
        tensor.check_pattern(pattern)?;
        let buffer = self.check_writable(&tensor)?;
        self.queue(actor, Work::Fill(tensor.region(), pattern), &[buffer], None);
        Ok(())
    }

    pub(super) fn check_write(&self, actor: ActorId, tensor: Handle, bytes: &[u8]) -> Result<()> {
        self.config.limits.check(Limit::PayloadBytes, "bytes in one write", bytes.len())?;
        let layout = &self.tensor(actor, tensor).layout;
        if bytes.len() as u64 != layout.bytes() {
            refuse!(Mismatch, "a {layout} has {} bytes, not {}", layout.bytes(), bytes.len());
        }
        Ok(())
    }

    pub fn write(&mut self, actor: ActorId, tensor: Handle, bytes: Vec<u8>) -> Result<()> {
        self.check_write(actor, tensor, &bytes)?;
        let tensor = self.tensor(actor, tensor).clone();
        let buffer = self.check_writable(&tensor)?;
        self.queue(actor, Work::Write(tensor.region(), bytes), &[buffer], None);
        Ok(())
    }

    pub fn copy(&mut self, actor: ActorId, source: Handle, target: Handle) -> Result<()> {
        let (source, target) = (self.tensor(actor, source).clone(), self.tensor(actor, target).clone());
        check_copy(&source.layout, &target.layout, self.check_readable(&source)? == self.check_writable(&target)?)?;
        self.queue_copy(actor, &source, &target);
        Ok(())
    }

    pub(super) fn queue_copy(&mut self, actor: ActorId, source: &Tensor, target: &Tensor) {
        let work = Work::copy((source.memory, &source.layout), (target.memory, &target.layout));
        let buffers = [source, target].map(|tensor| tensor.buffer().expect("both were checked"));
        self.queue(actor, work, &buffers, None);
    }

    pub fn compute(&mut self, actor: ActorId, nanoseconds: u64) -> Result<()> {
        self.memory_named(None)?;
        self.queue(actor, Work::Busy { nanoseconds }, &[], None);
        Ok(())
    }

    pub fn matches(&mut self, actor: ActorId, tensor: Handle, pattern: Pattern) -> Result<OpId> {
        self.tensor(actor, tensor).check_pattern(pattern)?;
        self.inspect(actor, tensor, |region| Work::Matches(region, pattern))
    }

    pub fn checksum(&mut self, actor: ActorId, tensor: Handle) -> Result<OpId> {
        self.inspect(actor, tensor, Work::Checksum)
    }

    pub fn read(&mut self, actor: ActorId, tensor: Handle) -> Result<OpId> {
        self.config.limits.check(
            Limit::PayloadBytes,
            "bytes in one read",
            self.tensor(actor, tensor).layout.bytes(),
        )?;
        self.inspect(actor, tensor, Work::Read)
    }

    pub fn save(&mut self, actor: ActorId, tensor: Handle, file: FileSpan) -> Result<OpId> {
        self.inspect(actor, tensor, |region| Work::Save(region, file))
    }

    pub fn load(&mut self, actor: ActorId, tensor: Handle, file: FileSpan) -> Result<OpId> {
        self.check_writable(&self.tensor(actor, tensor).clone())?;
        self.inspect(actor, tensor, |region| Work::Load(region, file))
    }

    /// Queues work on a tensor whose end the guest waits for.
    fn inspect(&mut self, actor: ActorId, tensor: Handle, work: impl FnOnce(Region) -> Work) -> Result<OpId> {
        let tensor = self.tensor(actor, tensor);
        let (buffer, work) = (self.check_readable(tensor)?, work(tensor.region()));
        let op = self.new_op(actor, About::Stream);
        self.queue(actor, work, &[buffer], Some(op));
        Ok(op)
    }
}
