//! Counters that peers change one-sidedly, and that their owner waits for.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::actor::require_actor;
use crate::bindings::manual;
use crate::{Actor, Op, Result, site};

/// A counter that starts at 0. It can be an argument or a result, and lasts until it is freed or its owner dies.
///
/// Any actor changes it with [`Stream::set_signal`](super::Stream::set_signal) or
/// [`Stream::add_to_signal`](super::Stream::add_to_signal). The methods here are for its owner alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signal {
    /// The actor that made it.
    pub owner: Actor,
    /// Its number, which is not used twice in a run.
    pub key: u64,
}

impl Signal {
    /// A new signal, which this actor owns.
    #[track_caller]
    pub fn new() -> Result<Self> {
        let key = manual::create_signal(site::caller())?;
        let owner = require_actor("own a signal")?;
        Ok(Self { owner, key })
    }

    /// Its value now, ordered after the change that brought it there. Never waits.
    pub fn poll(&self) -> Result<u64> {
        Ok(manual::poll_signal(self.key)?)
    }

    /// An op that ends when it is at `value` or above, ordered after the change that brought it that far.
    /// The guest can wait for that op, and so can [a stream](super::Stream::wait).
    #[track_caller]
    pub fn reached(&self, value: u64) -> Result<Op> {
        Ok(Op::plain(manual::signal_reached(self.key, value, site::caller())?))
    }

    /// Ends it. The ops that wait for it fail with `freed`, and so does a stream that changes it later.
    pub fn free(&self) -> Result<()> {
        Ok(manual::free_signal(self.key)?)
    }
}

impl Serialize for Signal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.owner, self.key).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Signal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(owner, key)| Self { owner, key })
    }
}
