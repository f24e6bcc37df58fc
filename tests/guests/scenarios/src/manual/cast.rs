//! The actors of a manual program. It runs in A, and directs B and C, which each have a worker of their own.

use std::time::Duration;

use rdt::manual::{self, Region, Stream};
use rdt::{Actor, Dtype, Error, Group, Result, SpawnOptions, Tensor};

use super::launches;
use crate::expect::{MOMENT, fails, pool_empties};

/// The size of most tensors. The ranges in the list of programs are written for it.
pub const BYTES: u64 = 64;

pub struct Cast {
    pub a: Actor,
    pub b: PartnerHandle,
    pub c: PartnerHandle,
}

pub fn spawn_on(worker: u32) -> Result<PartnerHandle> {
    Partner::spawn_with(SpawnOptions::new().worker(worker))
}

#[track_caller]
pub fn unwritten(bytes: u64) -> Result<Tensor> {
    manual::allocate(Dtype::U8, &[bytes])
}

/// A tensor whose fill is ordered before all that this guest does next.
#[track_caller]
pub fn written(bytes: u64, seed: u64) -> Result<Tensor> {
    let (stream, tensor) = (Stream::new()?, unwritten(bytes)?);
    stream.fill(&tensor, seed, 0)?;
    stream.synchronize()?;
    Ok(tensor)
}

/// Reads a view on a stream.
#[track_caller]
pub fn holds(stream: &Stream, view: &Tensor, seed: u64) -> Result<()> {
    assert!(stream.matches(view, seed, 0)?, "{view:?} does not hold pattern {seed}");
    Ok(())
}

/// An operation is refused either as it is queued, or as the error of its stream.
#[track_caller]
pub fn refused(kind: &str, stream: &Stream, queued: Result<()>) -> Error {
    fails(kind, queued.and_then(|()| stream.synchronize()))
}

/// Lets queued work finish, without ordering anything after it.
pub fn pause() -> Result<()> {
    rdt::sleep(MOMENT)
}

/// Each call has a stream of its own, so an error does not stick to the next. Unless it says otherwise,
/// a call waits for its work.
#[derive(Default)]
pub struct Partner {
    exposed: Option<Tensor>,
}

#[rdt::actor]
impl Partner {
    pub fn play(&self, name: &str, b: PartnerHandle, c: PartnerHandle) -> Result<()> {
        let a = rdt::this_actor().expect("a partner is not the driver");
        (super::find(name)?.play)(&Cast { a, b, c })
    }

    pub fn send(&self, to: Actor, bytes: u64, seed: u64) -> Result<()> {
        let stream = Stream::new()?;
        stream.send(&written(bytes, seed)?, &to)?;
        stream.synchronize()
    }

    pub fn send_elements(&self, to: Actor, dtype: Dtype, count: u64) -> Result<()> {
        let (stream, source) = (Stream::new()?, manual::allocate(dtype, &[count])?);
        stream.fill(&source, 1, 0)?;
        stream.send(&source, &to)?;
        stream.synchronize()
    }

    /// Sends every other column of a transposed matrix, as 4 by 4 elements of `U32`.
    pub fn send_strided(&self, to: Actor, seed: u64) -> Result<()> {
        let stream = Stream::new()?;
        let view = manual::allocate(Dtype::U32, &[8, 4])?.permute(&[1, 0])?.slice_step(1, 0..8, 2)?;
        stream.fill(&view, seed, 0)?;
        stream.send(&view, &to)?;
        stream.synchronize()
    }

    pub fn recv(&self, from: Actor, bytes: u64, seed: u64) -> Result<()> {
        let (stream, target) = (Stream::new()?, unwritten(bytes)?);
        stream.recv(&target, &from)?;
        holds(&stream, &target, seed)
    }

    /// Passes on each of `count` messages.
    pub fn relay(&self, from: Actor, to: Actor, bytes: u64, count: u64) -> Result<()> {
        let (stream, buffer) = (Stream::new()?, unwritten(bytes)?);
        (0..count).try_for_each(|_| {
            stream.recv(&buffer, &from)?;
            stream.send(&buffer, &to)?;
            stream.synchronize()
        })
    }

    /// See [`send_then_recv`].
    pub fn send_then_recv(&self, peer: Actor, wait_between: bool) -> Result<()> {
        send_then_recv(&peer, wait_between)
    }

    /// See [`shift`].
    pub fn shift(&self, left: Actor, right: Actor, own_seed: u64, left_seed: u64) -> Result<()> {
        shift(&left, &right, own_seed, left_seed)
    }

    /// See [`launches::exchange`].
    pub fn exchange(&self, group: Group, rounds: u64) -> Result<()> {
        launches::exchange(group, rounds)
    }

    /// See [`launches::gather_maxima`].
    pub fn gather_maxima(&self, group: Group, rounds: u8) -> Result<()> {
        launches::gather_maxima(group, rounds)
    }

    pub fn expose(&mut self, bytes: u64, seed: u64) -> Result<Region> {
        manual::expose(self.exposed.insert(written(bytes, seed)?))
    }

    pub fn free_exposed(&mut self) -> Result<()> {
        manual::free_now(&self.exposed.take().expect("a tensor was exposed"))
    }

    /// Reads a whole region.
    pub fn read(&self, region: Region, seed: u64) -> Result<()> {
        let (stream, target) = (Stream::new()?, unwritten(region.size)?);
        stream.read_remote(&target, &region, 0)?;
        holds(&stream, &target, seed)
    }

    /// Queues the read of a whole region behind the receive of one byte from its owner.
    pub fn recv_then_read(&self, region: Region, seed: u64) -> Result<()> {
        let (stream, target) = (Stream::new()?, unwritten(region.size)?);
        stream.recv(&unwritten(1)?, &region.owner)?;
        stream.read_remote(&target, &region, 0)?;
        holds(&stream, &target, seed)
    }

    pub fn write(&self, region: Region, offset: u64, bytes: u64, seed: u64) -> Result<()> {
        let stream = Stream::new()?;
        stream.write_remote(&written(bytes, seed)?, &region, offset)?;
        stream.synchronize()
    }

    pub fn write_and_notify(&self, region: Region, seed: u64, message: Vec<u8>) -> Result<()> {
        let stream = Stream::new()?;
        stream.write_remote_notify(&written(region.size, seed)?, &region, 0, &message)?;
        stream.synchronize()
    }

    pub fn write_and_fail(&self, region: Region, seed: u64) -> Result<()> {
        let size = region.size;
        self.write(region, 0, size, seed)?;
        Err(Error::failed("as asked"))
    }

    /// Queues a write behind some busy time, and does not wait for it.
    pub fn write_later(&self, region: Region, seed: u64) -> Result<()> {
        let (stream, source) = (Stream::new()?, written(region.size, seed)?);
        stream.compute(Duration::from_millis(30))?;
        stream.write_remote(&source, &region, 0)
    }

    pub fn pool_empties(&self) {
        pool_empties();
    }
}

/// Sends and then receives on one stream, which never ends if the peer does the same.
pub fn send_then_recv(peer: &Actor, wait_between: bool) -> Result<()> {
    let stream = Stream::new()?;
    stream.send(&written(BYTES, 1)?, peer)?;
    if wait_between {
        stream.synchronize()?;
    }
    stream.recv(&unwritten(BYTES)?, peer)?;
    stream.synchronize()
}

/// Sends to the right and then receives from the left, on two streams.
pub fn shift(left: &Actor, right: &Actor, own_seed: u64, left_seed: u64) -> Result<()> {
    let (sends, receives, target) = (Stream::new()?, Stream::new()?, unwritten(BYTES)?);
    sends.send(&written(BYTES, own_seed)?, right)?;
    receives.recv(&target, left)?;
    holds(&receives, &target, left_seed)?;
    sends.synchronize()
}
