//! The objects that this worker has made, and the refs that it holds.

mod objects;
mod refs;

use alloc::collections::{BTreeMap, BTreeSet};

pub use refs::Waiter;

use crate::id::{ActorId, ObjectId};

#[derive(Debug, Default)]
pub struct Store {
    /// Those with tensors.
    objects: BTreeMap<ObjectId, objects::Made>,
    /// The same, of the living actors.
    by_maker: BTreeSet<(ActorId, ObjectId)>,
    /// For all of the worker's actors together.
    refs: BTreeMap<ObjectId, refs::Held>,
}
