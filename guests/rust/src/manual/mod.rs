//! The manual level: streams, sends, one-sided transfers and frees, with the sharp edges of CUDA and NCCL.
//!
//! Nothing here waits unless it is told to. The host checks each use of each byte against the order that the guest
//! has established, whatever the timing was; `wit/manual.wit` lists what establishes one. A defect is a *finding*.
//! It refuses the operation, fails the run, and names the file and line that called this module. Mark a wrapper
//! `#[track_caller]` to have its caller named instead.

mod memory;
mod notification;
mod signal;
mod stream;

pub use self::memory::{Region, allocate, allocate_in, expose, free_now};
pub use self::notification::{Notification, notification};
pub use self::signal::Signal;
pub use self::stream::Stream;
