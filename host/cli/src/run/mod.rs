//! One run of a workload, live or simulated, from its request to its result.

pub mod prepared;
pub mod rerun;
pub mod simulated;
