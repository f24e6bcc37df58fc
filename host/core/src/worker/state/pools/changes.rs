//! What has happened to an actor's bytes, for a guest that can touch them without asking.

use alloc::vec::Vec;

use super::Pools;
use crate::id::{ActorId, BufferId, OpId, PlanId, WorkId};
use crate::tensor::ClaimId;
use crate::worker::value::Tensor;

/// Names a claim. Another claim may get the same key once this one has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimKey {
    pub buffer: BufferId,
    /// It is a fetch's, and not an object's.
    pub writes: bool,
    pub(super) id: ClaimId,
}

#[derive(Debug)]
pub enum Change {
    Claimed(ClaimKey, Tensor),
    Unclaimed(ClaimKey),
    LaunchBegan(PlanId),
    LaunchEnded(PlanId),
    WorkQueued(BufferId),
    OpEnded(OpId),
}

impl Pools {
    pub fn keep_changes(&mut self, actor: ActorId) {
        self.changes.entry(actor).or_default();
    }

    pub fn forget_changes(&mut self, actor: ActorId) {
        self.changes.remove(&actor);
    }

    pub fn take_changes(&mut self, actor: ActorId) -> Vec<Change> {
        self.changes.get_mut(&actor).map(core::mem::take).unwrap_or_default()
    }

    #[inline]
    pub fn keeps_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    #[inline]
    pub fn note_change(&mut self, actor: ActorId, change: impl FnOnce() -> Change) {
        if let Some(changes) = self.changes.get_mut(&actor) {
            changes.push(change());
        }
    }

    /// The last work on the buffer, unless all has run.
    pub fn queued_work(&self, buffer: BufferId) -> Option<WorkId> {
        self.buffers.get(&buffer).filter(|buffer| buffer.queued_uses > 0)?.last_work
    }
}
