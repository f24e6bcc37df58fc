//! The rules of rdt-host, as state machines.
//!
//! A [`Coordinator`](coordinator::Coordinator) and each [`Worker`](worker::Worker) take guest calls, messages,
//! completions and the time as inputs, and hand out plain-data actions. The crate is `no_std`, so it has no way
//! to reach a clock, a thread, a file or a randomly ordered map.
//!
//! This crate is internal to rdt-host and has no stable interface.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod actor_state;
pub mod cluster;
pub mod coordinator;
pub mod error;
pub mod fabric;
mod finding;
pub mod id;
mod id_map;
pub mod limits;
pub mod message;
pub mod narration;
pub mod numeric;
pub mod order;
pub mod path;
pub mod pattern;
pub mod plan;
pub mod report;
pub mod tensor;
pub mod trace;
pub mod transports;
pub mod waits;
pub mod work;
pub mod worker;

pub use error::{Error, Kind, Result};
pub use finding::Finding;
