//! The parts of a worker. Each keeps its tables private, and sees of the others only their ids and plain data.
//!
//! A part never calls another. Where a change has consequences elsewhere, the method returns them, and a flow carries
//! them on.

pub mod actors;
pub mod call_queues;
pub mod deaths;
pub mod direct_calls;
pub mod fetches;
pub mod groups;
pub mod idleness;
pub mod launches;
pub mod ops;
pub mod parking;
pub mod peers;
pub mod plans;
pub mod pools;
pub mod store;
pub mod streams;
pub mod transfers;
pub mod wait_reports;
