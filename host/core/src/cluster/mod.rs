//! Failure detection: when a worker counts as silent, and when a node is out of the run.
//!
//! | State machine | Runs on | Decides |
//! |---|---|---|
//! | [`Lease`] | Each end of a connection between nodes | When the other end has been silent for too long |
//! | [`Membership`] | Node 0 | Which nodes are lost, and which to evict when two cannot reach each other |
//! | [`SilenceMonitor`] | Node 0 | When to ping a worker, and how long it has been silent |
//!
//! A time is a `Duration` from any fixed origin. The live runtime and the simulator run the same machines.

mod lease;
mod membership;
mod silence;

pub use lease::{Lease, Role};
pub use membership::{Loss, Membership};
pub use silence::{SilenceAction, SilenceMonitor};
