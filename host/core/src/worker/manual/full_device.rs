//! A device that runs an actor's blocking steps one at a time, in the order in which they became ready.
//!
//! A GPU promises no more than that: a kernel that waits for a peer may keep all others from starting.

use alloc::collections::{BTreeMap, VecDeque};

use crate::id::{ActorId, StreamKey};

/// By actor, the streams whose first steps block. That of the first is running. No queue is empty.
#[derive(Debug, Default)]
pub(super) struct FullDevice(BTreeMap<ActorId, VecDeque<StreamKey>>);

impl FullDevice {
    /// Whether the stream's first step may run. If not, it has a place in the queue.
    pub fn admits(&mut self, actor: ActorId, key: StreamKey) -> bool {
        let queue = self.0.entry(actor).or_default();
        if !queue.contains(&key) {
            queue.push_back(key);
        }
        queue[0] == key
    }

    /// The stream that keeps this one from running.
    pub fn ahead_of(&self, actor: ActorId, key: StreamKey) -> Option<StreamKey> {
        let queue = self.0.get(&actor)?;
        (queue[0] != key && queue.contains(&key)).then_some(queue[0])
    }

    /// A stream's first step has ended. Gives the stream whose turn it is.
    #[inline]
    pub fn leave(&mut self, actor: ActorId, key: StreamKey) -> Option<StreamKey> {
        let queue = self.0.get_mut(&actor)?;
        queue.retain(|&queued| queued != key);
        let next = queue.front().copied();
        if next.is_none() {
            self.0.remove(&actor);
        }
        next
    }
}
