//! Messages and wake-ups between the processes of one node, through shared memory.

pub(crate) mod channel;
mod ring;
pub(crate) mod segment;
pub(crate) mod waker;
