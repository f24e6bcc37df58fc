//! One sparse file in memory that holds the waker of every process of a run, and the channel of every pair.
//!
//! Each has an offset that follows from serial numbers, so two processes need no handshake to reach each other.
//! Only what is written takes room. The file is no longer than the processes so far need, since `ulimit -f` bounds it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rdt_transport::mapping::{Mapping, memory_file, resize};
use rustix::fs::FallocateFlags;

use crate::ipc::channel::ShmChannel;
use crate::ipc::waker::Waker;

/// The largest page of any machine.
const PAGE: u64 = 64 << 10;
const CHANNEL_BYTES: u64 = (ShmChannel::BYTES as u64).next_multiple_of(PAGE);

/// A process's waker is where its channel to itself would be.
fn channel_offset(later: usize, earlier: usize) -> u64 {
    (later as u64 * (later as u64 + 1) / 2 + earlier as u64) * CHANNEL_BYTES
}

/// The length of a file that has room for a process, and for all before it.
fn length_for(process: usize) -> u64 {
    channel_offset(process + 1, 0)
}

/// The segment as one process sees it. Processes go by their serial numbers.
#[derive(Debug)]
pub(crate) struct Segment {
    file: OwnedFd,
    own: usize,
}

impl Segment {
    /// For the node's own process, whose number is 0.
    pub fn create() -> io::Result<Self> {
        Ok(Self { file: memory_file("rdt-segment", length_for(0))?, own: 0 })
    }

    pub fn join(file: impl AsFd, own: usize) -> io::Result<Self> {
        if own > u16::MAX.into() || (rustix::fs::fstat(&file)?.st_size as u64) < length_for(own) {
            return Err(io::Error::other("this is not a link to a coordinator"));
        }
        Ok(Self { file: file.as_fd().try_clone_to_owned()?, own })
    }

    /// The node does this before it starts a process. Their numbers only rise.
    pub fn make_room(&self, process: usize) -> io::Result<()> {
        resize(&self.file, length_for(process))
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn own_waker(&self) -> io::Result<Waker> {
        self.waker(self.own)
    }

    fn waker(&self, process: usize) -> io::Result<Waker> {
        Mapping::at(&self.file, channel_offset(process, process), Waker::BYTES, true).map(Waker::new)
    }

    fn offset(&self, other: usize) -> u64 {
        channel_offset(self.own.max(other), self.own.min(other))
    }

    /// This process's end of its channel to another. It must be opened only once.
    pub fn channel(&self, other: usize) -> io::Result<ShmChannel> {
        Ok(ShmChannel::new(
            Mapping::at(&self.file, self.offset(other), ShmChannel::BYTES, true)?,
            self.own < other,
            self.waker(other)?,
        ))
    }

    /// Gives back the memory of the channel to a process that has ended. If that fails, it goes with the run.
    pub fn erase(&self, other: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(&self.file, flags, self.offset(other), CHANNEL_BYTES);
    }
}
