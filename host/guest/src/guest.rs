//! What a kind of guest must offer.

use std::pin::Pin;
use std::sync::Arc;

use rdt_core::Error;
use rdt_core::message::Address;
use rdt_core::worker::Handle;

use crate::Host;

/// The code of a workload, from which each actor gets a guest.
pub trait Program: Send + Sync {
    /// It must not block. Whatever takes time or can fail belongs in the guest's first call.
    fn instantiate(&self, host: &Arc<Host>, actor: &Address) -> Box<dyn Guest>;

    /// Makes the guest that is running, if one is, give way soon. It may be called from a signal's handler.
    fn interrupt(&self) {}

    /// Whether its guests learn nothing but what the host tells them.
    fn is_sandboxed(&self) -> bool {
        true
    }
}

/// One actor's code and state. Once it is dropped, it must make no more calls on the host (rule 5).
pub trait Guest: Send {
    /// Runs one call, whose handle the guest now owns.
    ///
    /// The future is polled on the worker's thread, so each poll must be short (rule 10). A guest that has more to do
    /// wakes its waker before it gives way. Otherwise it is polled again after [`crate::Guests::wake`]: when a wait
    /// that it has begun on the host is over, or when the process that runs it has something to say.
    fn run(&mut self, call: Handle) -> CallFuture<'_>;

    /// For a guest that is a process, which has had something to say between two calls. An error is its death.
    fn poll_process(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

pub type CallFuture<'a> = Pin<Box<dyn Future<Output = CallEnd> + Send + 'a>>;

#[derive(Debug)]
pub enum CallEnd {
    /// With a value, which the worker takes over.
    Returned(Handle),
    /// The call has failed, and the guest can take another.
    Failed(Error),
    /// The guest cannot be entered again.
    Trapped(Error),
}
