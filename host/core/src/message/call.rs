//! A call on its way from the caller to the callee.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Address, payload};
use crate::id::{ActorId, ObjectId};
use crate::order::Clock;
use crate::work::TransportId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallKind {
    Main,
    Construct,
    Method,
    /// Answered by the worker once the constructor has returned. The guest never sees it.
    Ready,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PutOptions {
    pub copy: bool,
    pub transport: Option<TransportId>,
}

/// Arguments with no tensors.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inline {
    #[serde(with = "payload")]
    pub payload: Arc<[u8]>,
    pub refs: Vec<ObjectId>,
    pub actors: Vec<Address>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Arguments {
    Inline(Inline),
    /// Arguments with tensors travel as an object of their own.
    Stored(ObjectId),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub caller: ActorId,
    pub target: Address,
    pub kind: CallKind,
    pub name: String,
    pub arguments: Arguments,
    pub fetch: Vec<ObjectId>,
    /// The object that the call makes. The caller holds one grant of it from the start.
    pub result: Option<ObjectId>,
    pub returns: PutOptions,
    /// The slots that a constructor waits for.
    pub slots: u32,
    /// The payload bytes that it keeps in memory while it is queued, or 0 if they are too few to count.
    pub weight: u64,
    /// How many deaths come before it in the coordinator's order. A restart comes before the death that it causes.
    pub deaths: usize,
    /// What its caller knew to have ended.
    pub clock: Clock,
}

impl Call {
    /// One with no arguments and no result.
    pub(crate) fn new(caller: ActorId, target: Address, kind: CallKind, name: String) -> Self {
        Self {
            caller,
            target,
            kind,
            name,
            arguments: Arguments::Inline(Inline::default()),
            fetch: Vec::new(),
            result: None,
            returns: PutOptions::default(),
            slots: 0,
            weight: 0,
            deaths: 0,
            clock: Clock::default(),
        }
    }

    /// The call's name in the origin of an error.
    pub fn label(&self) -> &str {
        if self.kind == CallKind::Construct { "new" } else { &self.name }
    }

    /// The objects that must be fetched before the call starts.
    pub fn needs(&self) -> impl Iterator<Item = ObjectId> {
        let stored = match self.arguments {
            Arguments::Stored(object) => Some(object),
            Arguments::Inline(_) => None,
        };
        stored.into_iter().chain(self.fetch.iter().copied())
    }

    /// The refs that are only passed on.
    pub fn passes(&self) -> &[ObjectId] {
        match &self.arguments {
            Arguments::Inline(object) => &object.refs,
            Arguments::Stored(_) => &[],
        }
    }
}
