//! A queue of bytes in shared memory, with one writer and one reader. It takes no lock, so either can die at
//! any instruction without blocking the other.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rdt_transport::mapping::Mapping;

const CAPACITY: usize = 256 << 10;
/// Each counter has its own pair of cache lines, since they are fetched in pairs.
const SPACING: usize = 128;
const HEADER: usize = 4096;
/// The reader tells how far it has come only after so many bytes. A writer that waits for room has filled the ring, so
/// it is always told.
const READ_STEP: u64 = CAPACITY as u64 / 4;

/// The counters of bytes only ever grow.
#[derive(Clone, Copy)]
enum Counter {
    Written,
    Read,
    /// Not 0 while the writer waits for room.
    Starved,
}

#[derive(Debug)]
pub(crate) struct Ring {
    mapping: Arc<Mapping>,
    offset: usize,
    /// How many bytes this end has written or read.
    position: u64,
    /// [`Counter::Read`] as this end last saw it. Each look would fetch it from the other's cache.
    read: u64,
}

impl Ring {
    pub const BYTES: usize = HEADER + CAPACITY;

    /// The ring at `offset`, which starts as zeros. Each end must be used by one `Ring` only.
    pub fn new(mapping: Arc<Mapping>, offset: usize) -> Self {
        assert!(offset.is_multiple_of(HEADER) && offset + Self::BYTES <= mapping.size());
        Self { mapping, offset, position: 0, read: 0 }
    }

    fn counter(&self, counter: Counter) -> &AtomicU64 {
        // SAFETY: it is aligned, in the header, mapped while `self` lives, and only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.mapping.start().add(self.offset + counter as usize * SPACING).cast()) }
    }

    /// The at most two slices that hold `len` bytes from `position` on.
    fn slices(&self, position: u64, len: usize) -> [(*mut u8, usize); 2] {
        assert!(len <= CAPACITY, "the ring's counters are damaged");
        let data = self.mapping.start().wrapping_add(self.offset + HEADER);
        let at = position as usize % CAPACITY;
        let first = len.min(CAPACITY - at);
        [(data.wrapping_add(at), first), (data, len - first)]
    }

    /// Writes as much as fits, and returns how much that was. If it was not all, the next `read` says so.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        if self.room() < bytes.len() {
            self.read = self.counter(Counter::Read).load(Ordering::SeqCst);
        }
        if self.room() < bytes.len() {
            // The flag goes up before the second look, so a reader that has missed it has made room that is seen.
            self.counter(Counter::Starved).store(1, Ordering::SeqCst);
            self.read = self.counter(Counter::Read).load(Ordering::SeqCst);
        }
        let len = self.room().min(bytes.len());
        let mut from = bytes.as_ptr();
        for (to, len) in self.slices(self.position, len) {
            // SAFETY: the reader has finished with this slice, and the lengths add up to no more than `bytes`.
            from = unsafe {
                to.copy_from_nonoverlapping(from, len);
                from.add(len)
            };
        }
        self.position += len as u64;
        self.counter(Counter::Written).store(self.position, Ordering::Release);
        len
    }

    fn room(&self) -> usize {
        CAPACITY - (self.position - self.read) as usize
    }

    /// Whether there is anything to read.
    pub fn has_unread(&self) -> bool {
        // The bytes then cross between the cores along with the counter, and not after it.
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing that a program can see.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.slices(self.position, 0)[0].0.cast());
        }
        self.counter(Counter::Written).load(Ordering::Relaxed) != self.position
    }

    /// Appends all that is there. Returns whether the writer waits to hear that there is room.
    pub fn read(&mut self, into: &mut Vec<u8>) -> bool {
        let written = self.counter(Counter::Written).load(Ordering::Acquire);
        if written == self.position {
            return false;
        }
        for (from, len) in self.slices(self.position, (written - self.position) as usize) {
            // SAFETY: the writer has published this slice, and leaves it alone until `Read` has passed it.
            into.extend_from_slice(unsafe { std::slice::from_raw_parts(from, len) });
        }
        self.position = written;
        if written - self.read < READ_STEP {
            return false;
        }
        self.read = written;
        self.counter(Counter::Read).store(written, Ordering::SeqCst);
        let starved = self.counter(Counter::Starved);
        starved.load(Ordering::SeqCst) != 0 && starved.swap(0, Ordering::SeqCst) != 0
    }
}
