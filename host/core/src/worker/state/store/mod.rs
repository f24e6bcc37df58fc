//! The objects that this worker has made, and the refs that it holds.

mod objects;
mod refs;

use alloc::collections::BTreeSet;

pub use refs::Waiter;

use crate::id::{ActorId, ObjectId};
use crate::id_map::IdMap;

#[derive(Debug, Default)]
pub struct Store {
    /// Those with tensors.
    objects: IdMap<ObjectId, objects::Made>,
    /// The same, of the living actors.
    by_maker: BTreeSet<(ActorId, ObjectId)>,
    /// For all of the worker's actors together.
    refs: IdMap<ObjectId, refs::Held>,
}
