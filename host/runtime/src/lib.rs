//! The live runtime: worker processes, the channels to them, real time, and the loops that carry out what `rdt_core`
//! decides. No rule of the protocol lives here.
//!
//! [`run`] is the coordinator's process, and [`serve`] is a worker's. [`cluster`] joins several machines.
//!
//! This crate is internal to rdt-host and has no stable interface.

mod bell;
mod clock;
pub mod cluster;
mod coordinator;
mod framing;
mod link;
mod mesh;
mod node;
mod peers;
mod plan;
mod processes;
mod ring;
mod stopper;
mod ticker;
mod worker;

pub use coordinator::run;
pub use plan::{Hardware, Plan};
pub use stopper::{Listener, Stopper};
pub use worker::serve;
