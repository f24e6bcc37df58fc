//! From a request for memory to its tensors: find addresses, back them, and hand them to whoever asked.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use crate::id::{ActorId, OpId};
use crate::limits::Limit;
use crate::tensor::Layout;
use crate::trace::Probe;
use crate::work::{StreamId, Work};
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::worker::state::pools::{NoRoom, Placed, Request, RequestKind};
use crate::worker::state::streams::{Barrier, Next, Purpose};
use crate::worker::value::{Handle, Tensor, Value};
use crate::{Error, Kind, Result};

impl Worker {
    /// The bytes in use in the device's own pool, and its ceiling.
    pub fn memory_use(&self) -> (u64, u64) {
        self.pools.used_and_limit()
    }

    /// The bytes in use in all its pools.
    pub fn held_bytes(&self) -> u64 {
        self.pools.held_bytes()
    }

    /// An op whose value holds the new tensor.
    pub fn allocate(&mut self, actor: ActorId, dtype: &str, shape: &[u64], memory: Option<&str>) -> Result<OpId> {
        self.check_held_work(actor)?;
        self.request_tensor(actor, dtype, shape, memory, RequestKind::Zeros)
    }

    /// A handle to the tensor of an `allocate` that has ended.
    pub fn allocated(&mut self, actor: ActorId, op: OpId) -> Result<Handle> {
        let tensor = self.op_value(op)?.tensors[0].clone();
        Ok(self.hand_tensor(actor, tensor))
    }

    pub(in crate::worker) fn request_tensor(
        &mut self,
        actor: ActorId,
        dtype: &str,
        shape: &[u64],
        memory: Option<&str>,
        kind: RequestKind,
    ) -> Result<OpId> {
        self.config.limits.check(Limit::Rank, "axes", shape.len())?;
        if let RequestKind::Manual = kind {
            self.pools.require_device()?;
        }
        let memory = self.pools.memory_named(memory)?;
        let layout = Layout::contiguous(dtype.parse()?, shape)?;
        let op = self.new_op(actor, About::Memory);
        if let RequestKind::Zeros = kind
            && let Some((tensor, trim)) = self.pools.reuse_temporary(actor, memory, &layout)
        {
            if let Some((buffer, work)) = trim {
                self.after(Some(work), Next::Trim(buffer, work));
            }
            self.deliver_zeros(actor, op, vec![tensor], true);
            return Ok(op);
        }
        self.pools.request(actor, op, kind, vec![(memory, layout)]);
        // Most allocations can end here, and so spare the guest a suspension.
        self.serve_allocation();
        Ok(op)
    }

    /// A request is dropped when its turn comes if its fetch was abandoned, or its guest cancelled or dead.
    fn still_needs(&self, request: &Request) -> bool {
        match &request.kind {
            RequestKind::Fetch => self.fetches.get(request.op).is_some(),
            RequestKind::Scratch(scratch) => self.waits_for_scratch(scratch.actor, scratch.group),
            RequestKind::Zeros | RequestKind::Blank | RequestKind::Manual | RequestKind::Snapshot(_) => {
                self.ops.is_wanted(request.op)
            }
        }
    }

    /// Tries the first request. Returns whether anything changed.
    pub(in crate::worker) fn serve_allocation(&mut self) -> bool {
        let Some(request) = self.pools.next_request() else { return false };
        if self.still_needs(&request) {
            let has_reclaimed_all = self.pools.has_reclaimed_all();
            match self.place_request(request) {
                Ok(placed) => self.back_request(placed),
                Err(no_room) if has_reclaimed_all || self.pools.exceeds_pool(&no_room) => {
                    self.cx.probe(Probe::PoolFull);
                    let error = self.pools.out_of_memory(&no_room, |id| self.actors.name(id).unwrap_or("a dead actor"));
                    self.refuse_request(no_room.request, error);
                }
                Err(no_room) => {
                    self.wait_for_room(no_room.request);
                    return true;
                }
            }
        }
        self.pools.end_request();
        true
    }

    /// If it does not fit, the finished copies of parked fetches are dropped to make room.
    fn place_request(&mut self, request: Request) -> Result<Placed, NoRoom> {
        let no_room = match self.pools.place(request, &mut self.cx) {
            Ok(placed) => return Ok(placed),
            Err(no_room) => no_room,
        };
        let has_evicted = self.evict_copies(no_room.request.op);
        if has_evicted { self.pools.place(no_room.request, &mut self.cx) } else { Err(no_room) }
    }

    fn wait_for_room(&mut self, request: Request) {
        let needs_barrier = self.pools.wait_for_room(request);
        if needs_barrier {
            self.cx.probe(Probe::PoolReclaimed);
            self.after_all_work(Barrier::Reclaim);
        }
    }

    fn back_request(&mut self, placed: Placed) {
        let mut last = None;
        for (memory, end) in self.pools.unbacked(&placed.tensors) {
            let grow = |to| {
                self.streams.submit(StreamId::Pool, Work::Grow { memory, to }, Purpose::Grow(memory, to), &mut self.cx)
            };
            last = last.max(self.pools.back(memory, end, grow));
        }
        self.after(last, Next::Deliver(placed));
    }

    /// Hands memory to its user once the growth that it waited for has ended, with `failure` if that failed.
    pub(super) fn deliver(&mut self, placed: Placed, failure: Option<&Error>) {
        let Placed { request, tensors, reused } = placed;
        if !self.still_needs(&request) {
            return self.release_tensors(&tensors);
        }
        if !self.pools.unbacked(&tensors).is_empty() {
            self.release_tensors(&tensors);
            let error = failure.cloned().unwrap_or_else(|| Kind::OutOfMemory.error("the pool could not grow"));
            let error = error.about(self.config.id);
            if error.is(Kind::OutOfMemory) {
                return self.pools.retry_without_growth(request, error);
            }
            return self.refuse_request(request, error);
        }
        self.cx.usage.peak_bytes = self.cx.usage.peak_bytes.max(self.pools.held_bytes());
        match request.kind {
            RequestKind::Zeros => self.deliver_zeros(request.actor, request.op, tensors, reused),
            RequestKind::Blank => self.deliver_zeros(request.actor, request.op, tensors, false),
            RequestKind::Manual => self.deliver_manual(request.op, tensors, reused),
            RequestKind::Fetch => self.deliver_to_fetch(request.op, tensors),
            RequestKind::Scratch(scratch) => self.deliver_scratch(*scratch, Ok(tensors)),
            RequestKind::Snapshot(value) => self.deliver_snapshot(request.actor, request.op, &value, tensors),
        }
    }

    /// Memory that was used before is cleared first, so it shows nobody's bytes (rule 9).
    fn deliver_zeros(&mut self, actor: ActorId, op: OpId, tensors: Vec<Tensor>, reused: bool) {
        if reused {
            for tensor in &tensors {
                let buffer = tensor.buffer().expect("it was just allocated");
                self.queue(actor, Work::Zero(tensor.region()), &[buffer], None);
            }
        }
        self.finish_op(op, Ok(Product::Value(Arc::new(Value { tensors, ..Value::default() }))));
    }

    fn refuse_request(&mut self, request: Request, error: Error) {
        match request.kind {
            RequestKind::Fetch => self.end_fetch(request.op, Err(error)),
            RequestKind::Scratch(scratch) => self.deliver_scratch(*scratch, Err(error)),
            RequestKind::Zeros | RequestKind::Blank | RequestKind::Manual | RequestKind::Snapshot(_) => {
                self.finish_op(request.op, Err(error))
            }
        }
    }
}
