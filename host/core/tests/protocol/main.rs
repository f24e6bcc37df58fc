//! Tests of `Worker` and `Coordinator` together, in virtual time, with scripted guests and no Wasm.
//!
//! `cargo test -p rdt-core` runs them. `harness/mod.rs` shows how to write one.

mod harness;

mod aborts;
mod calls;
mod casts;
mod cluster;
mod collectives;
mod deaths;
mod driver_tensors;
mod fetches;
mod full_device;
mod holds;
mod manual;
mod memory;
mod network;
mod objects;
mod partial_deadlocks;
mod plans;
mod random;
mod relays;
mod remakes;
mod resharding;
mod restarts;
mod signals;
mod sometimes;
mod speculation;
mod tasks;
mod transports;
mod waits;
