//! The memory that two ends share: slots for the bytes, and a header of whose turn each slot is.
//!
//! Slots are numbered from the start of the ring, and go round. The sender hands them over in order once they are
//! filled, and the receiver hands them back in order once they are emptied. Each then writes a byte to a socket, so
//! that one thread can wait for many rings.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use rdt_core::{Error, Result};
use rustix::net::SendFlags;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::os::mapping::{Mapping, memory_file};
use crate::os::ulimit;
use crate::transports::Side;

/// Even the smallest transfer takes a slot, so there are many. A large one takes several at a time.
pub(super) const SLOTS: u64 = 64;
pub(super) const LARGE_SLOT: u64 = 256 << 10;
pub(super) const SMALL_SLOT: u64 = 16 << 10;
/// For each sender: enough for the other cards of a machine. A GPU pins all of a ring, however little it carries.
pub(super) const LARGE_RINGS: usize = 8;

/// The large rings that a worker may still make.
pub(super) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LARGE_RINGS)))
    }
}

#[repr(C)]
struct Header {
    /// For each side, how many slots it has handed to the other, modulo 2^32.
    counts: [Count; 2],
    /// Each belongs to the side whose turn its slot is.
    failures: [FailureText; SLOTS as usize],
}

#[repr(C, align(128))]
struct Count(AtomicU32);

/// Why the chunk that starts at a slot has failed. It is empty if the chunk has not.
#[repr(C)]
struct FailureText {
    len: AtomicU8,
    text: [AtomicU8; u8::MAX as usize],
}

pub(super) struct Ring {
    pub slots: Arc<Mapping>,
    pub slot_bytes: u64,
    header: Mapping,
    side: Side,
    waker: tokio::net::UnixStream,
    _budget: Option<OwnedSemaphorePermit>,
}

fn failed(error: io::Error) -> Error {
    ulimit::failed("cannot set up the shared memory of a link", &error)
}

fn file_bytes(slot_bytes: u64) -> u64 {
    SLOTS * slot_bytes + size_of::<Header>() as u64
}

impl Ring {
    /// The sender's, and what the receiver needs to join it. Both must be made within their reactors.
    pub fn create(budget: &Budget) -> Result<(Self, [OwnedFd; 2])> {
        let is_allowed = getrlimit(Resource::Fsize).current.is_none_or(|limit| file_bytes(LARGE_SLOT) <= limit);
        let permit = if is_allowed { budget.0.clone().try_acquire_owned().ok() } else { None };
        let slot_bytes = if permit.is_some() { LARGE_SLOT } else { SMALL_SLOT };
        let file = memory_file("rdt-ring", file_bytes(slot_bytes)).map_err(failed)?;
        let (near, far) = UnixStream::pair().map_err(failed)?;
        let ring = Self::map(&file, near, slot_bytes, Side::Send).map_err(failed)?;
        Ok((Self { _budget: permit, ..ring }, [file, far.into()]))
    }

    pub fn join(slot_bytes: u64, [file, waker]: [OwnedFd; 2]) -> Result<Self> {
        Self::map(&file, waker.into(), slot_bytes, Side::Receive).map_err(failed)
    }

    fn map(file: &OwnedFd, waker: UnixStream, slot_bytes: u64, side: Side) -> io::Result<Self> {
        // The receiver only reads, but not every card can pin memory that is mapped read-only.
        let slots = Arc::new(Mapping::new(file, (SLOTS * slot_bytes) as usize, true)?);
        let header = Mapping::at(file, SLOTS * slot_bytes, size_of::<Header>(), true)?;
        waker.set_nonblocking(true)?;
        Ok(Self { slots, slot_bytes, header, side, waker: tokio::net::UnixStream::from_std(waker)?, _budget: None })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and has this size, and any bytes are valid for a header of atomics.
        unsafe { &*self.header.start().cast() }
    }

    fn own_count(&self) -> &AtomicU32 {
        &self.header().counts[usize::from(self.side == Side::Send)].0
    }

    fn peer_count(&self) -> &AtomicU32 {
        &self.header().counts[usize::from(self.side != Side::Send)].0
    }

    fn failure_text(&self, slots: &Range<u64>) -> &FailureText {
        &self.header().failures[(slots.start % SLOTS) as usize]
    }

    /// Gives a chunk's slots to the peer, with the start of the message if its transfer has failed.
    pub fn hand_over(&self, slots: &Range<u64>, failure: Option<&Error>) {
        let failure_text = self.failure_text(slots);
        let message = failure.map_or("", Error::message);
        for (cell, byte) in failure_text.text.iter().zip(message.bytes()) {
            cell.store(byte, Ordering::Relaxed);
        }
        let len = message.len().min(failure_text.text.len());
        failure_text.len.store(len.max(failure.is_some().into()) as u8, Ordering::Relaxed);
        self.own_count().store(slots.end as u32, Ordering::Release);
        // A full socket wakes the peer as well, and a closed one has no peer to wake.
        _ = rustix::net::send(&self.waker, &[0], SendFlags::NOSIGNAL);
    }

    /// How many slots the peer has handed over, given an earlier answer.
    pub fn handed_over(&self, earlier: u64) -> u64 {
        earlier + u64::from(self.peer_count().load(Ordering::Acquire).wrapping_sub(earlier as u32))
    }

    /// The failure that came with a chunk's slots.
    pub fn failure(&self, slots: &Range<u64>) -> Option<String> {
        let FailureText { len, text } = self.failure_text(slots);
        let text = text[..len.load(Ordering::Relaxed).into()].iter().map(|cell| cell.load(Ordering::Relaxed));
        (text.len() > 0).then(|| String::from_utf8_lossy(&Vec::from_iter(text)).into_owned())
    }

    /// Waits until the peer may have handed over more, and for ever if it has gone.
    pub async fn wait(&self) {
        _ = self.waker.readable().await;
        match self.waker.try_read(&mut [0; 2 * SLOTS as usize]) {
            Ok(1..) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => std::future::pending().await,
        }
    }
}
