//! Memory that processes share. It has no name, so it ends with its last user, however that ends (rule 11).

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;

use rdt_core::error::Size;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

/// The size of a huge page. A mapping must start on one for its file's huge pages to be mapped whole.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// A file in memory, of zeros, which takes no room until it is touched. The name shows only in `/proc`.
pub fn memory_file(name: &str, len: u64) -> io::Result<OwnedFd> {
    let file = memfd_create(name, MemfdFlags::CLOEXEC)?;
    resize(&file, len)?;
    Ok(file)
}

pub fn resize(file: impl AsFd, len: u64) -> io::Result<()> {
    ftruncate(file, len).map_err(|error| match (error, getrlimit(Resource::Fsize).current) {
        (Errno::FBIG, Some(most)) => io::Error::other(format!(
            "{} of shared memory is needed, and `ulimit -f` lets a file have only {}; raise that limit",
            Size(len),
            Size(most)
        )),
        _ => error.into(),
    })
}

/// A shared mapping of a file. Its bytes can change at any time, so it lends out only a raw pointer.
#[derive(Debug)]
pub struct Mapping {
    reservation: *mut libc::c_void,
    start: *mut u8,
    len: usize,
}

// SAFETY: the mapping belongs to the process, not to a thread, and the type itself never touches its bytes.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(file: impl AsFd, len: usize, writable: bool) -> io::Result<Self> {
        Self::at(file, 0, len, writable)
    }

    /// `offset` is a multiple of the page size.
    pub fn at(file: impl AsFd, offset: u64, len: usize, writable: bool) -> io::Result<Self> {
        let none = ProtFlags::empty();
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let reservation = unsafe { mmap_anonymous(ptr::null_mut(), len + HUGE_PAGE, none, flags) }?;
        let start = reservation.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        let mapping = Self { reservation, start: start.cast(), len };
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: the range lies inside the reservation, which only this value knows of.
        unsafe { mmap(start, len, access, MapFlags::SHARED | MapFlags::FIXED, file, offset) }?;
        Ok(mapping)
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` reserved, and pointers into it must not outlive `self`.
        if let Err(error) = unsafe { munmap(self.reservation, self.len + HUGE_PAGE) } {
            tracing::warn!(%error, "could not unmap shared memory");
        }
    }
}
