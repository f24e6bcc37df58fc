//! Runs guests in Wasmtime, and turns their calls into calls on a [`Worker`](rdt_core::worker::Worker).
//!
//! It has no thread and no clock of its own: whoever owns the [`Guests`] decides when each one runs.
//!
//! This crate is internal to rdt-host and has no stable interface.

mod bindings;
mod compiled;
mod growth;
mod guests;
mod instance;
mod interfaces;
mod linker;
mod replay;
mod state;
mod storage;
mod wasi;
mod wire;
mod workload;

pub use guests::Guests;
pub use replay::{DIVERGED, Divergence, Replay};
pub use state::{Clock, Environment, Host, Simulation, World};
pub use storage::{Input, Inventory, Member, Output, Publication, Staging, Stamp, is_mounted};
pub use workload::{Pacing, Workload};
