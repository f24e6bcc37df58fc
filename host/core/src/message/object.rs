//! Actors and objects, as other processes know them.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::payload;
use crate::id::{ActorId, ObjectId, WorkerId};
use crate::order::Clock;
use crate::tensor::Layout;
use crate::work::{Memory, TransportId};
use crate::{Error, Kind, Result};

/// An actor's address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub id: ActorId,
    /// The id that it was spawned with. Calls and kills go to the latest instance of that.
    pub identity: ActorId,
    /// How many instances have come before this one.
    pub restarts: u32,
    pub worker: WorkerId,
    pub name: Arc<str>,
    pub class: Arc<str>,
}

impl Address {
    pub fn new(id: ActorId, worker: WorkerId, name: Arc<str>, class: Arc<str>) -> Self {
        Self { id, identity: id, restarts: 0, worker, name, class }
    }

    pub fn driver() -> Self {
        Self::new(ActorId::DRIVER, WorkerId::DRIVER, "driver".into(), Arc::default())
    }
}

/// All of an object but its tensors' bytes, which stay in the maker's pool.
#[derive(Debug, Serialize, Deserialize)]
pub struct Object {
    pub maker: Address,
    pub transport: Option<TransportId>,
    #[serde(with = "payload")]
    pub payload: Arc<[u8]>,
    pub tensors: Vec<(Memory, Layout)>,
    pub refs: Vec<ObjectId>,
    pub actors: Vec<Address>,
    /// What its maker knew to have ended.
    pub clock: Clock,
    /// Its call may run again if its tensors are lost.
    pub may_be_remade: bool,
    /// Tensors that are the very same view are so in each copy too, and move once.
    pub keeps_ties: bool,
}

impl Object {
    pub fn is_bare_payload(&self) -> bool {
        self.tensors.is_empty() && self.refs.is_empty()
    }
}

/// What became of a ref. Sending one to a worker grants it each ref nested in the object.
pub type Outcome = Result<Arc<Object>>;

/// The error for a use of an object that came after its `free`.
pub fn freed_error() -> Error {
    Kind::Freed.error("the object was freed")
}

/// The error of all that is still under way when the run ends.
pub(crate) fn run_over() -> Error {
    Kind::Killed.error("the run is over")
}

/// The error of a group whose member of this name has died, or has given the group up.
pub(crate) fn lost_member(name: &str, cause: &Error) -> Error {
    Kind::PeerLost.error(alloc::format!("the group has lost {name}: {}", cause.message()))
}

/// News that an actor is dead, or certain to die.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Death {
    pub actor: ActorId,
    pub cause: Error,
}

/// What a worker is told of a ref along with its grant, so that it can fetch without asking.
#[derive(Debug, Serialize, Deserialize)]
pub enum RefStatus {
    /// An `Answer` will follow.
    Pending,
    Known(Outcome),
    /// With the error that fetches get from now on.
    Freed(Error),
}

/// What takes the place of an object whose fetch has failed.
#[derive(Debug, Serialize, Deserialize)]
pub enum Successor {
    /// This grants it.
    Remade(ObjectId, RefStatus),
    /// Nothing can, for this reason.
    Impossible(String),
    /// The object is not lost, so the fetch has failed for a cause of its own.
    Unneeded,
}
