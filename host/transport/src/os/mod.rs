//! What devices and transports need of the operating system: shared libraries, shared memory and resource limits.

pub(crate) mod library;
pub mod mapping;
pub(crate) mod ulimit;
