//! Sockets between the processes of a run, on one node and between nodes. No tensor is known here.

pub mod framing;
pub(crate) mod keepalive;
#[cfg(test)]
pub(crate) mod loopback;
pub mod messages;
pub mod network;
pub(crate) mod reactor;
pub(crate) mod rpc;
pub mod secure;
mod unix;
