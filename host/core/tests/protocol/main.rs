//! Tests of `Worker` and `Coordinator` together, in virtual time, with scripted guests and no Wasm.
//!
//! `cargo test --release -p rdt-core` runs them. `harness/mod.rs` shows how to write one.

mod harness;

mod aborts;
mod calls;
mod casts;
mod cluster;
mod collectives;
mod deaths;
mod fetches;
mod manual;
mod memory;
mod objects;
mod partial_deadlocks;
mod plans;
mod random;
mod relays;
mod transports;
mod waits;
