//! The simulated world: the real guests and the real `rdt_core` on one thread in virtual time, with every order,
//! delay and fault decided by a seed. No rule of the protocol lives here.
//!
//! This crate is internal to rdt-host and has no stable interface.

#![forbid(unsafe_code)]

mod checks;
mod chooser;
mod config;
mod event;
mod event_queue;
mod explore;
mod fit;
mod hardware;
mod memory;
mod network;
mod schedule;
mod shrink;
mod story;
mod world;

pub use config::{BusiestLink, Observer, Outcome, RunMode, SimConfig};
pub use explore::{Exploration, Failure, Search, explore};
pub use fit::{Measured, Timing};
pub use hardware::{Hardware, LINKS, Link, TRANSPORTS, Transport};
pub use schedule::{Choice, Schedule};
pub use shrink::shrink;
pub use story::{History, Quiet, Step, StepKind, StoryLength, readable_time, tell};
pub use world::run;
