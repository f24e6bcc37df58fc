//! The ops that a guest's event loop watches. It names each once, so a turn of the loop costs only as much as has ended.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::{About, Ops};
use crate::id::{ActorId, OpId};
use crate::worker::context::Context;

/// Each op has the token that its guest knows it by.
#[derive(Debug, Default)]
pub struct Watched {
    pub pending: BTreeMap<OpId, u64>,
    /// Those that have ended or been dropped, until the guest takes their tokens.
    pub ended: BTreeMap<OpId, u64>,
    /// The last op for a further call that was watched.
    next_call: Option<OpId>,
}

impl Watched {
    pub fn len(&self) -> usize {
        self.pending.len() + self.ended.len()
    }

    pub fn is_for_many_calls(&self) -> bool {
        self.next_call.is_some_and(|op| self.pending.contains_key(&op))
    }
}

impl Ops {
    /// Returns how many ops its actor now watches.
    pub fn watch(&mut self, id: OpId, token: u64) -> usize {
        let op = self.ops.get_mut(&id).expect("the guest holds the op");
        op.is_watched = true;
        let watched = self.watched.entry(op.actor).or_default();
        if matches!(op.about, About::NextCall) {
            watched.next_call = Some(id);
        }
        let list = if op.has_ended() { &mut watched.ended } else { &mut watched.pending };
        list.insert(id, token);
        watched.len()
    }

    pub fn unwatch(&mut self, id: OpId) {
        let op = self.ops.get_mut(&id).expect("the guest holds the op");
        op.is_watched = false;
        if let Some(watched) = self.watched.get_mut(&op.actor) {
            watched.pending.remove(&id);
            watched.ended.remove(&id);
        }
    }

    /// The op has ended, or its guest has dropped it.
    #[inline]
    pub fn end_watch(&mut self, id: OpId, cx: &mut Context) {
        let Some(op) = self.ops.get(&id).filter(|op| op.is_watched) else { return };
        let Some(watched) = self.watched.get_mut(&op.actor) else { return };
        let Some(token) = watched.pending.remove(&id) else { return };
        watched.ended.insert(id, token);
        if let Some(wait) = self.waits.get_mut(&op.actor).filter(|wait| wait.is_for_watched) {
            wait.count_ended(op.actor, 1, cx);
        }
    }

    /// In the order of their tokens.
    pub fn take_ended_watches(&mut self, actor: ActorId) -> Vec<(u64, OpId)> {
        let ended = self.watched.get_mut(&actor).map(|watched| core::mem::take(&mut watched.ended));
        let mut ended = Vec::from_iter(ended.into_iter().flatten().map(|(op, token)| (token, op)));
        ended.sort_unstable();
        ended
    }

    pub fn forget_watches(&mut self, actor: ActorId) {
        self.watched.remove(&actor);
    }
}
