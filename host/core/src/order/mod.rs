//! The order that guests establish, and the check of each use of manual memory against it.
//!
//! Each step of a stream has a number, and a [`Clock`] says how far each stream is known to have got. A use of
//! some bytes is sound if its clock covers every earlier use that conflicts with it. That depends on what the guest
//! has waited for, and not on what happened to finish first.

mod clock;
mod defect;
mod shadow;

use alloc::sync::Arc;
use core::fmt;

pub use clock::Clock;
pub(crate) use defect::{Defect, Flaw};
use serde::{Deserialize, Serialize};
pub(crate) use shadow::{Mode, Shadow};

use crate::id::{ActorId, StreamKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Free,
    Expose,
    Fill,
    Write,
    Copy,
    Compute,
    Check,
    Checksum,
    Read,
    Send,
    Recv,
    RemoteRead,
    RemoteWrite,
    Event,
    Wait,
    Launch,
    SpeculativeRead,
    Signal,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Free => "free",
            Self::Expose => "expose",
            Self::Fill => "fill",
            Self::Write => "write",
            Self::Copy => "copy",
            Self::Compute => "compute",
            Self::Check => "check",
            Self::Checksum => "checksum",
            Self::Read => "read",
            Self::Send => "send",
            Self::Recv => "recv",
            Self::RemoteRead => "remote read",
            Self::RemoteWrite => "remote write",
            Self::Event => "event",
            Self::Wait => "wait",
            Self::Launch => "launch",
            Self::SpeculativeRead => "speculative read",
            Self::Signal => "signal",
        })
    }
}

/// An actor and a place in its source.
#[derive(Debug, Serialize, Deserialize)]
pub struct Site {
    pub actor: ActorId,
    pub name: Arc<str>,
    pub place: Arc<str>,
}

/// One operation of the manual level.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub verb: Verb,
    pub site: Arc<Site>,
    /// Its stream and its number there. What the guest does by itself has the number 0.
    pub stream: StreamKey,
    pub step: u64,
}

/// A step's stream and its number there, which no other step of the run has.
pub type StepId = (StreamKey, u64);

impl Operation {
    pub fn id(&self) -> StepId {
        (self.stream, self.step)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}'s {} ({})", self.site.name, self.verb, self.site.place)
    }
}
