//! Allocations, and the claims that objects and fetches have on their bytes.

use core::ops::Range;

use super::Worker;
use super::handles::{Source, Tensor};
use super::ops::Product;
use crate::id::{ActorId, BufferId, OpId, WorkId};
use crate::tensor::{ClaimId, Claims, Footprint, Watchers};
use crate::trace::Note;
use crate::work::Memory;
use crate::{Result, refuse};

#[derive(Debug)]
pub(super) struct Buffer {
    /// Only this actor has views of it, so all its queued work is on one stream.
    pub owner: ActorId,
    pub memory: Memory,
    pub range: Range<u64>,
    /// Views, objects, fetches and queued work. The range returns to the pool at zero (rule 2).
    pub uses: u64,
    /// Those of them that are work on its owner's stream.
    pub queued_uses: u64,
    pub last_work: Option<WorkId>,
    /// It has no other uses, and is filed so.
    pub is_temporary: bool,
    /// Where it is to end, once this work has run.
    pub trim: Option<(WorkId, u64)>,
    shared: Claims,
    incoming: Claims,
    /// What a worker that was cut off may yet write.
    pub stranded: Claims,
    pub watchers: Watchers,
}

impl Buffer {
    pub fn new(owner: ActorId, memory: Memory, range: Range<u64>) -> Self {
        Self {
            owner,
            memory,
            range,
            uses: 1,
            queued_uses: 0,
            last_work: None,
            is_temporary: false,
            trim: None,
            shared: Claims::default(),
            incoming: Claims::default(),
            stranded: Claims::default(),
            watchers: Watchers::default(),
        }
    }

    pub fn is_shared(&self) -> bool {
        !self.shared.is_empty()
    }

    /// Only queued work and fetches use it.
    fn is_unseen(&self) -> bool {
        self.uses == self.queued_uses + self.incoming.len() as u64
    }

    fn claims(&mut self, reason: Reason) -> &mut Claims {
        match reason {
            Reason::Shared => &mut self.shared,
            Reason::Incoming => &mut self.incoming,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    /// Part of an object, so not to be written.
    Shared,
    /// The target of a fetch, so not to be touched.
    Incoming,
}

/// A hold on a view's bytes, and one use of its buffer.
#[derive(Debug)]
pub(super) struct Claim {
    pub tensor: Tensor,
    id: ClaimId,
    reason: Reason,
    /// For a fetch's target that is the very same view as an earlier one, that one's position.
    pub tied_to: Option<usize>,
}

impl Tensor {
    pub(super) fn check_distinct(&self) -> Result<()> {
        if self.layout.repeats() {
            refuse!(Overlap, "this {} lists an index twice, so it cannot be written", self.layout);
        }
        Ok(())
    }

    pub(super) fn buffer(&self) -> Result<BufferId> {
        match self.source {
            Source::Buffer(buffer) => Ok(buffer),
            Source::Manual(_) => {
                refuse!(
                    Invalid,
                    "this {} is a manual tensor, whose bytes are reached only through a stream",
                    self.layout
                )
            }
            Source::Object(_) => {
                refuse!(Remote, "{} only describes a tensor of an object; fetch it first", self.layout)
            }
        }
    }
}

impl Worker {
    pub(super) fn buffer_mut(&mut self, buffer: BufferId) -> &mut Buffer {
        self.buffers.get_mut(&buffer).expect("a buffer lives while it has uses")
    }

    pub(super) fn retain_tensor(&mut self, tensor: &Tensor) {
        match tensor.source {
            Source::Buffer(buffer) => self.buffer_mut(buffer).uses += 1,
            Source::Manual(buffer) => self.hold_allocation(buffer),
            Source::Object(_) => {}
        }
    }

    pub(super) fn release_tensor(&mut self, tensor: &Tensor) {
        match tensor.source {
            Source::Buffer(buffer) => self.release_buffer(buffer),
            Source::Manual(buffer) => self.release_allocation(buffer),
            Source::Object(_) => {}
        }
    }

    pub(super) fn release_buffer(&mut self, id: BufferId) {
        let buffer = self.buffer_mut(id);
        buffer.uses -= 1;
        let (uses, memory, range) = (buffer.uses, buffer.memory, buffer.range.clone());
        if buffer.queued_uses > 0 || buffer.is_temporary {
            self.review_temporary(id);
        }
        if uses > 0 && self.parking.has_targets_in(id) && self.buffers[&id].is_unseen() {
            self.unpark_buffer(id);
        }
        if uses == 0 {
            self.unpark_buffer(id);
            if self.buffers.remove(&id).is_some_and(|buffer| !buffer.stranded.is_empty()) {
                self.stranded_buffer_bytes += range.end - range.start;
                return;
            }
            self.note(|_| Note::Released { memory, range: range.clone() });
            self.pool_mut(memory).give_back(range);
            self.allocator.note_free();
        }
    }

    pub(super) fn check_readable(&self, tensor: &Tensor) -> Result<BufferId> {
        let id = tensor.buffer()?;
        self.check_not_stranded(id, &tensor.layout)?;
        let incoming = &self.buffers[&id].incoming;
        if !incoming.is_empty() && incoming.meets(&Footprint::of(&tensor.layout)) {
            refuse!(Busy, "a fetch is still to write bytes of this {}; wait for it first", tensor.layout);
        }
        Ok(id)
    }

    /// The caller is about to write the tensor, unless this refuses.
    pub(super) fn check_writable(&mut self, tensor: &Tensor) -> Result<BufferId> {
        self.unpark_targets(tensor);
        let id = self.check_readable(tensor)?;
        let shared = &self.buffers[&id].shared;
        if !shared.is_empty() && shared.meets(&Footprint::of(&tensor.layout)) {
            refuse!(
                Shared,
                "bytes of this {} are part of a live object; drop or free its refs and wait for `freed`, or put a copy",
                tensor.layout
            );
        }
        tensor.check_distinct().map(|()| id)
    }

    /// The last work queued on any of these tensors, if it has not finished.
    pub(super) fn last_work<'a>(&self, tensors: impl Iterator<Item = &'a Tensor>) -> Option<WorkId> {
        let last = tensors.filter_map(|tensor| self.buffers[&tensor.buffer().ok()?].last_work).max();
        last.filter(|work| self.works.contains_key(work))
    }

    /// Claims a tensor that has passed `check_readable` or `check_writable`.
    pub(super) fn claim(&mut self, tensor: &Tensor, reason: Reason) -> Claim {
        let buffer = self.buffer_mut(tensor.buffer().expect("the tensor was checked"));
        buffer.uses += 1;
        let id = buffer.claims(reason).add(Footprint::of(&tensor.layout));
        Claim { tensor: tensor.clone(), id, reason, tied_to: None }
    }

    pub(super) fn unclaim(&mut self, claim: Claim) {
        let id = claim.tensor.buffer().expect("only local tensors are claimed");
        let buffer = self.buffer_mut(id);
        buffer.claims(claim.reason).remove(claim.id);
        if let Reason::Shared = claim.reason {
            for op in buffer.watchers.take_freed(claim.id, &buffer.shared) {
                self.finish_op(op, Ok(Product::Nothing));
            }
        }
        self.release_buffer(id);
    }

    /// Ends `op` once no byte of the tensor is shared.
    pub(super) fn watch_freed(&mut self, tensor: &Tensor, op: OpId) -> Result<()> {
        let buffer = self.buffer_mut(tensor.buffer()?);
        if !buffer.watchers.add(op, Footprint::of(&tensor.layout), &buffer.shared) {
            self.finish_op(op, Ok(Product::Nothing));
        }
        Ok(())
    }
}
