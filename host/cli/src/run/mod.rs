//! One run of a workload, live or simulated, from its request to its result.

pub mod live;
pub mod prepared;
pub mod request;
pub mod rerun;
pub mod sim_result;
pub mod sim_transport;
pub mod simulated;
