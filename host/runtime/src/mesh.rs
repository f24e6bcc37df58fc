//! One sparse file in memory that holds the bell of every process of a run, and the link of every pair.
//!
//! Each has an offset that follows from serial numbers, so two processes need no handshake to reach each other.
//! Only what is written takes room. The file is no longer than the processes so far need, since `ulimit -f` bounds it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rdt_transport::mapping::{Mapping, memory_file, resize};
use rustix::fs::FallocateFlags;

use crate::bell::Bell;
use crate::link::Link;

/// The largest page of any machine.
const PAGE: u64 = 64 << 10;
const LINK_BYTES: u64 = (Link::BYTES as u64).next_multiple_of(PAGE);

/// A process's bell is where its link to itself would be.
fn link_place(later: usize, earlier: usize) -> u64 {
    (later as u64 * (later as u64 + 1) / 2 + earlier as u64) * LINK_BYTES
}

/// The length of a file that has room for a process, and for all before it.
fn length_for(process: usize) -> u64 {
    link_place(process + 1, 0)
}

/// The mesh as one process sees it. Processes go by their serial numbers.
#[derive(Debug)]
pub(crate) struct Mesh {
    file: OwnedFd,
    own: usize,
}

impl Mesh {
    /// For the node's own process, whose number is 0.
    pub fn create() -> io::Result<Self> {
        Ok(Self { file: memory_file("rdt-mesh", length_for(0))?, own: 0 })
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

    pub fn own_bell(&self) -> io::Result<Bell> {
        self.bell(self.own)
    }

    fn bell(&self, process: usize) -> io::Result<Bell> {
        Mapping::at(&self.file, link_place(process, process), Bell::BYTES, true).map(Bell::new)
    }

    fn place(&self, other: usize) -> u64 {
        link_place(self.own.max(other), self.own.min(other))
    }

    /// This process's end of its link to another. It must be opened only once.
    pub fn link(&self, other: usize) -> io::Result<Link> {
        Ok(Link::new(
            Mapping::at(&self.file, self.place(other), Link::BYTES, true)?,
            self.own < other,
            self.bell(other)?,
        ))
    }

    /// Gives back the memory of the link to a process that has ended. If that fails, it goes with the run.
    pub fn erase(&self, other: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(&self.file, flags, self.place(other), LINK_BYTES);
    }
}
