//! Vector clocks. A workload that stays at the managed level has only empty ones.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::{Operation, Verb};
use crate::id::{ActorId, StreamKey};

/// The entry of an actor all of whose work has ended.
const STOPPED: u64 = u64::MAX;
/// No id has this bit. With it, a stream's key names a second entry, which counts only its speculative reads.
const SPECULATIVE: u64 = 1 << 47;

/// The last step of each stream that is known to have ended, sorted by key. Streams and actors share one set of ids.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Clock(SmallVec<[(u64, u64); 2]>);

/// The derived one would copy entry by entry.
impl Clone for Clock {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }

    fn clone_from(&mut self, source: &Self) {
        self.0.clear();
        self.0.extend_from_slice(&source.0);
    }
}

/// As one string of bytes. Ids are long, so writing each as a varint would take a good part of a small message's time.
impl Serialize for Clock {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entries = self.0.iter().map(|&(key, step)| [key.to_le_bytes(), step.to_le_bytes()]);
        serializer.serialize_bytes(SmallVec::<[_; 16]>::from_iter(entries).as_flattened().as_flattened())
    }
}

impl<'de> Deserialize<'de> for Clock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (numbers, _) = <&[u8]>::deserialize(deserializer)?.as_chunks();
        let entries = numbers.as_chunks().0.iter();
        Ok(Self(entries.map(|&[key, step]| (u64::from_le_bytes(key), u64::from_le_bytes(step))).collect()))
    }
}

impl Clock {
    fn get(&self, key: u64) -> u64 {
        self.0.binary_search_by_key(&key, |entry| entry.0).map_or(0, |place| self.0[place].1)
    }

    fn raise(&mut self, key: u64, step: u64) {
        match self.0.binary_search_by_key(&key, |entry| entry.0) {
            Ok(place) => self.0[place].1 = step.max(self.0[place].1),
            Err(place) => self.0.insert(place, (key, step)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(&mut self, other: &Self) {
        if self.0.is_empty() {
            return self.clone_from(other);
        }
        let mut ours = self.0.iter_mut().peekable();
        let mut is_missing_any = false;
        for theirs in &other.0 {
            while ours.next_if(|ours| ours.0 < theirs.0).is_some() {}
            match ours.next_if(|ours| ours.0 == theirs.0) {
                Some(ours) => ours.1 = ours.1.max(theirs.1),
                None => is_missing_any = true,
            }
        }
        // Clocks that are joined again and again soon have the same keys.
        if is_missing_any {
            for &(key, step) in &other.0 {
                self.raise(key, step);
            }
        }
    }

    pub fn pass(&mut self, operation: &Operation) {
        self.raise(operation.stream.0, operation.step);
        if operation.verb == Verb::SpeculativeRead {
            self.raise(operation.stream.0 | SPECULATIVE, operation.step);
        }
    }

    /// What was known just before an operation that this clock has passed.
    pub fn before(&self, operation: &Operation) -> Self {
        let mut clock = self.clone();
        if let Ok(place) = clock.0.binary_search_by_key(&operation.stream.0, |entry| entry.0) {
            clock.0[place].1 = operation.step - 1;
        }
        clock
    }

    pub fn has_passed(&self, stream: StreamKey, step: u64) -> bool {
        self.get(stream.0) >= step
    }

    pub fn covers(&self, operation: &Operation) -> bool {
        self.has_passed(operation.stream, operation.step) || self.has_stopped(operation.site.actor)
    }

    pub fn covers_speculative(&self, read: &Operation) -> bool {
        self.covers(read) || self.get(read.stream.0 | SPECULATIVE) >= read.step
    }

    /// Takes from another clock only which speculative reads have ended.
    pub fn join_speculative(&mut self, other: &Self) {
        for &(key, step) in other.0.iter().filter(|entry| entry.0 & SPECULATIVE != 0) {
            self.raise(key, step);
        }
    }

    pub fn stop(&mut self, actor: ActorId) {
        self.raise(actor.0, STOPPED);
    }

    pub fn has_stopped(&self, actor: ActorId) -> bool {
        self.get(actor.0) == STOPPED
    }

    /// Takes from another clock only which actors have stopped.
    pub fn join_stops(&mut self, other: &Self) {
        for &(key, step) in other.0.iter().filter(|entry| entry.1 == STOPPED) {
            self.raise(key, step);
        }
    }
}
