//! Queues of work on manual tensors.

use std::time::Duration;

use super::{Region, Signal};
use crate::bindings::manual;
use crate::faults::Gate;
use crate::op::nanoseconds;
use crate::{Actor, Checksum, Op, Plan, Result, Tensor, site};

/// A queue of work on manual tensors, which runs in order and independently of all others.
///
/// Once something on it has failed, nothing later runs, each event gives that error, and so does the peer of each
/// later send and receive. Dropping it does not stop it. When its actor dies, its gates open, and it runs on as far
/// as it can without a send, a receive or the guest.
#[derive(Debug)]
pub struct Stream(manual::Stream);

impl Stream {
    /// A new stream, with nothing queued.
    pub fn new() -> Result<Self> {
        Ok(Self(manual::Stream::create()?))
    }

    /// Queues what [`Tensor::fill`] does.
    #[track_caller]
    pub fn fill(&self, view: &Tensor, seed: u64, offset: u64) -> Result<()> {
        Ok(self.0.fill(&view.0, seed, offset, site::caller())?)
    }

    /// Queues a write of all of a view's logical bytes.
    #[track_caller]
    pub fn write_bytes(&self, view: &Tensor, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write(&view.0, bytes, site::caller())?)
    }

    /// Queues what [`Tensor::copy_from`] does. The views have the same shape and dtype, and share no byte.
    #[track_caller]
    pub fn copy_from(&self, target: &Tensor, source: &Tensor) -> Result<()> {
        Ok(self.0.copy(&source.0, &target.0, site::caller())?)
    }

    /// Queues a launch of a committed plan of manual tensors, which holds up the stream until it has ended.
    #[track_caller]
    pub fn launch(&self, plan: &Plan) -> Result<()> {
        Ok(plan.0.launch_on(&self.0, site::caller())?)
    }

    /// Queues busy time, as a kernel would take.
    pub fn compute(&self, duration: Duration) -> Result<()> {
        Ok(self.0.compute(nanoseconds(duration))?)
    }

    /// Queues what [`Tensor::matches`] does, and synchronizes.
    #[track_caller]
    pub fn matches(&self, view: &Tensor, seed: u64, offset: u64) -> Result<bool> {
        Ok(self.0.matches(&view.0, seed, offset, site::caller())?)
    }

    /// Queues what [`Tensor::checksum`] does, and synchronizes.
    #[track_caller]
    pub fn checksum(&self, view: &Tensor) -> Result<Checksum> {
        Ok(Checksum(self.0.checksum(&view.0, site::caller())?))
    }

    /// Queues a read of a view's logical bytes, and synchronizes.
    #[track_caller]
    pub fn read_bytes(&self, view: &Tensor) -> Result<Vec<u8>> {
        Ok(self.0.read(&view.0, site::caller())?)
    }

    /// Queues a send. This actor's n-th send to a peer meets that peer's n-th [`recv`](Self::recv) from it, counted
    /// as they are queued, on whichever streams. It holds up the stream until the peer has every byte.
    #[track_caller]
    pub fn send(&self, view: &Tensor, to: &Actor) -> Result<()> {
        Ok(self.0.send(&view.0, &to.handle, site::caller())?)
    }

    /// Queues a receive, which holds up the stream until it has every byte of its send.
    ///
    /// Both must have the same dtype and number of elements, and kinds of memory that
    /// [`Ref::fetch_into`](crate::Ref::fetch_into) allows. If their shapes differ, one must be a view that
    /// [`Tensor::reshape`] can give the other's shape. Otherwise it is a `mismatch`, and no byte moves.
    #[track_caller]
    pub fn recv(&self, view: &Tensor, from: &Actor) -> Result<()> {
        Ok(self.0.recv(&view.0, &from.handle, site::caller())?)
    }

    /// Queues a one-sided read into a view, of as many bytes as it has, from `offset` bytes into a region.
    /// The owner's guest takes no part.
    #[track_caller]
    pub fn read_remote(&self, view: &Tensor, from: &Region, offset: u64) -> Result<()> {
        Ok(self.0.read_remote(&view.0, &from.owner.handle, from.key, offset, site::caller())?)
    }

    /// Like [`read_remote`](Self::read_remote), for bytes that may be written or freed meanwhile. A byte that raced is
    /// a finding only if it is used before it is overwritten or freed.
    #[track_caller]
    pub fn read_remote_speculative(&self, view: &Tensor, from: &Region, offset: u64) -> Result<()> {
        Ok(self.0.read_speculatively(&view.0, &from.owner.handle, from.key, offset, site::caller())?)
    }

    /// Queues a one-sided write of a view, at `offset` bytes into a region. The owner is not told.
    #[track_caller]
    pub fn write_remote(&self, view: &Tensor, to: &Region, offset: u64) -> Result<()> {
        Ok(self.0.write_remote(&view.0, &to.owner.handle, to.key, offset, None, site::caller())?)
    }

    /// Like [`write_remote`](Self::write_remote). Once every byte has landed, the owner gets `message` as a
    /// [`notification`](super::notification()).
    #[track_caller]
    pub fn write_remote_notify(&self, view: &Tensor, to: &Region, offset: u64, message: &[u8]) -> Result<()> {
        Ok(self.0.write_remote(&view.0, &to.owner.handle, to.key, offset, Some(message), site::caller())?)
    }

    /// Queues a one-sided store to a signal, which comes after all earlier work of this stream has landed.
    #[track_caller]
    pub fn set_signal(&self, signal: &Signal, value: u64) -> Result<()> {
        Ok(self.0.set_signal(&signal.owner.handle, signal.key, value, site::caller())?)
    }

    /// Like [`set_signal`](Self::set_signal), but adds to it, so several actors can share one signal.
    #[track_caller]
    pub fn add_to_signal(&self, signal: &Signal, amount: u64) -> Result<()> {
        Ok(self.0.add_to_signal(&signal.owner.handle, signal.key, amount, site::caller())?)
    }

    /// Records an event: an op that ends when all that is queued so far has ended, or with the stream's error.
    /// If it ends early, by [`Op::abort`] or with `stalled`, the stream goes on, and only [`Op::quiet`] orders
    /// anything after it.
    pub fn record(&self) -> Result<Op> {
        Ok(Op::plain(self.0.record()?))
    }

    /// Queues a wait for any op of this actor, such as another stream's event. If the op fails, so does this stream.
    pub fn wait<T>(&self, event: &Op<T>) -> Result<()> {
        Ok(self.0.wait(&event.handle)?)
    }

    /// Records an event, and waits for it.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }

    /// Holds back all that is queued from now on, until the gate opens.
    pub fn gate(&self) -> Result<Gate> {
        Ok(Gate(self.0.gate()?))
    }
}
