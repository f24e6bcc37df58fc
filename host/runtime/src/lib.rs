//! The live world: worker processes, the links to them, real time, and the loops that carry out what
//! `rdt_core` decides. No rule of the protocol lives here.
//!
//! This crate is internal to rdt-host and has no stable interface.

mod bell;
pub mod cluster;
mod coordinator;
mod link;
mod mesh;
mod node;
mod peers;
mod plan;
mod processes;
mod ring;
mod stopper;
mod ticker;
mod watch;
mod worker;

pub use coordinator::run;
pub use plan::{Hardware, Plan};
pub use stopper::{Listener, Stopper};
pub use worker::serve;
