//! The devices that hold tensors, the transports that move them, and the [`Engine`] that runs a worker's
//! [`Work`](rdt_core::work::Work) on both.
//!
//! This crate is internal to rdt-host and has no stable interface.

pub mod baseline;
mod cpu;
pub mod cuda;
mod desk;
mod device;
mod engine;
mod example;
mod keepalive;
mod library;
mod local;
#[cfg(test)]
mod loopback;
mod mapped;
pub mod mapping;
pub mod network;
mod nixl;
pub mod numa;
pub mod placement;
pub mod rdma;
mod reactor;
mod registry;
pub mod secure;
mod shortage;
mod staged;
mod tcp;
pub mod topology;
mod transport;

pub use cpu::host_memory_bytes;
pub use engine::{Engine, News, Pool, Setup};
pub use registry::{REGISTRY, registration};
pub use tcp::baseline as socket_copy;
pub use transport::Registration;
