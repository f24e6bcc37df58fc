//! The calls of a guest that maps its worker's pool, and so reads and writes its tensors without asking.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::id::{ActorId, BufferId, OpId, PlanId};
use crate::limits::Limit;
use crate::plan::Side;
use crate::report::Report;
use crate::tensor::Layout;
use crate::worker::Worker;
use crate::worker::state::ops::About;
use crate::worker::state::pools::{Change, RequestKind};
use crate::worker::value::{Handle, Item, Storage, Tensor, Value};
use crate::{Finding, Result};

/// A view of a plan that is launched.
#[derive(Debug)]
pub struct LaunchedView {
    pub tensor: Tensor,
    /// By this step or any other.
    pub is_written: bool,
    pub side: Arc<Side>,
    pub position: usize,
}

impl Worker {
    /// From now on, the guest must take the changes to its actor's bytes.
    pub fn keep_changes(&mut self, actor: ActorId) {
        self.pools.keep_changes(actor);
    }

    pub fn take_changes(&mut self, actor: ActorId) -> Vec<Change> {
        self.pools.take_changes(actor)
    }

    pub fn launched_views(&self, plan: PlanId) -> impl Iterator<Item = LaunchedView> {
        let plan = &self.plans[plan];
        plan.views().enumerate().map(|(position, (buffer, view))| {
            let tensor = Tensor { storage: Storage::Buffer(buffer), memory: view.memory, layout: view.layout.clone() };
            let is_written = view.role.writes() || self.pools.check_readable(&tensor).is_err();
            LaunchedView { tensor, is_written, side: plan.side.clone(), position }
        })
    }

    /// An op whose value holds new tensors that have not been cleared. Each has a dtype, a shape and perhaps a memory.
    pub fn allocate_blank(&mut self, actor: ActorId, wanted: &[(String, Vec<u64>, Option<String>)]) -> Result<OpId> {
        self.room_for_handles(actor, wanted.len())?;
        let mut layouts = Vec::with_capacity(wanted.len());
        for (dtype, shape, memory) in wanted {
            self.config.limits.check(Limit::Rank, "axes", shape.len())?;
            layouts.push((self.pools.memory_named(memory.as_deref())?, Layout::contiguous(dtype.parse()?, shape)?));
        }
        let op = self.new_op(actor, About::Memory);
        self.pools.request(actor, op, RequestKind::Blank, layouts);
        self.serve_allocation();
        Ok(op)
    }

    /// Gives up a value's handle for one to the same value, whose tied tensors stay so wherever it goes.
    pub fn keep_ties(&mut self, actor: ActorId, value: Handle) -> Handle {
        let Item::Value(value) = self.actors.take(actor, value) else { unreachable!("the guest has just packed it") };
        self.actors.give(actor, Item::Value(Arc::new(Value { keeps_ties: true, ..Arc::unwrap_or_clone(value) })))
    }

    /// Whether a small transfer that counts as over has yet to read or write its bytes. Only an action can do that.
    pub fn has_eager_actions(&self) -> bool {
        self.cx.has_eager_actions()
    }

    pub fn has_queued_work(&self, buffer: BufferId) -> bool {
        self.pools.queued_work(buffer).is_some()
    }

    /// An op that ends when the work that is queued on these buffers has run.
    pub fn after_work_on(&mut self, actor: ActorId, buffers: &[BufferId]) -> OpId {
        match buffers.iter().filter_map(|&buffer| self.pools.queued_work(buffer)).max() {
            Some(work) => self.after_work(actor, work),
            None => self.synchronize(actor),
        }
    }

    /// Whether it may be written. It is an error if it may not even be read.
    pub fn is_writable(&self, tensor: &Tensor) -> Result<bool> {
        self.pools.check_readable(tensor)?;
        Ok(self.pools.check_writable(tensor).is_ok())
    }

    /// The guest may have written the tensor, so a fetch that was parked in it no longer counts.
    pub fn note_written(&mut self, tensor: &Tensor) {
        self.unpark_targets(tensor);
    }

    /// Gives the actor a handle to each of the tensors of an op's value.
    pub fn hand_op_tensors(&mut self, actor: ActorId, op: OpId) -> Result<Vec<Handle>> {
        let value = self.op_value(op)?;
        Ok(value.tensors.iter().map(|tensor| self.hand_tensor(actor, tensor.clone())).collect())
    }

    pub fn report_finding(&mut self, finding: Finding) {
        self.cx.report(Report::Finding(finding));
    }
}
