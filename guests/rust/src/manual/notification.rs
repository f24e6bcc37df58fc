//! Hearing that a one-sided write has landed.

use crate::bindings::{manual, objects};
use crate::{Actor, Error, Op, Result};

/// What a writer says with [`Stream::write_remote_notify`](super::Stream::write_remote_notify).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notification {
    /// The actor that wrote.
    pub sender: Actor,
    /// Its message.
    pub bytes: Vec<u8>,
}

/// An op that ends with this actor's next notification, and is ordered after that write.
/// Notifications go to such ops in the order in which they were made, and wait if there is none.
pub fn notification() -> Result<Op<Notification>> {
    Ok(Op::new(manual::notification()?, received))
}

fn received(op: &objects::Op) -> Result<Notification> {
    let value = op.value()?;
    let sender = value.actors()?.pop().ok_or_else(|| Error::new("invalid", "a notification lists no writer"))?;
    Ok(Notification { sender: Actor::wrap(sender), bytes: value.payload() })
}
