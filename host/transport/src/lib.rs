//! The devices that hold tensors, the transports that move them, and the [`Engine`] that runs a worker's
//! [`Work`](rdt_core::work::Work) on both.
//!
//! This crate is internal to rdt-host and has no stable interface.

pub mod baseline;
mod devices;
mod engine;
mod net;
mod os;
mod run_failure;
pub mod topology;
mod transports;

pub use devices::cpu::host_memory_bytes;
pub use devices::cuda;
pub use engine::{Engine, EngineEvent, Pool, Setup};
pub use net::{framing, messages, network, secure};
pub use os::mapping;
pub use topology::{numa, placement, rdma};
pub use transports::registry::{REGISTRY, registration};
pub use transports::tcp::baseline as socket_copy;
pub use transports::{Registration, nccl, plugin};
