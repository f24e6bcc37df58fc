//! Messages and wake-ups between the processes of one node, through shared memory.

pub(crate) mod channel;
pub(crate) mod polling;
mod ring;
pub(crate) mod segment;
pub(crate) mod waker;
