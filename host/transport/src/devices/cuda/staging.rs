//! Pinned buffers that carry bytes and tables between the host and the card.
//!
//! The streams of a device share one cache of buffers, and an idle stream holds none. A stream waits only for
//! buffers that it queued itself, so a stalled stream cannot stall another.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::Result;

use super::context::Context;
use super::driver::call;
use super::queue::{Event, Queue};

pub(crate) const SMALL: usize = 64 << 10;
const LARGE: usize = 1 << 20;
/// Large buffers per device. When all are out, streams make do with small ones.
const MOST_LARGE: usize = 8;
/// A stream with this many buffers in flight waits for its oldest.
pub(crate) const DEPTH: usize = 4;

/// Pinned host memory, with as much device memory for kernels to work in.
pub(super) struct Buffer {
    context: Arc<Context>,
    host: *mut c_void,
    /// The address of the device side.
    pub scratch: u64,
    pub len: usize,
    /// Fires once the work that uses the buffer has run.
    used: Event,
    /// Whether queued work may still use the buffer.
    in_flight: bool,
}

// SAFETY: the buffer owns both allocations, and neither is tied to a thread.
unsafe impl Send for Buffer {}

impl Buffer {
    fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let used = Event::awaited(context)?;
        let mut host = ptr::null_mut();
        let mut scratch = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemHostAlloc(&mut host, len, 0)) }?;
        let mut buffer = Self { context: context.clone(), host, scratch: 0, len, used, in_flight: false };
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut scratch, len)) }?;
        buffer.scratch = scratch;
        Ok(buffer)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is freed once, and a buffer is dropped only when no work uses it.
        self.context.free(|| unsafe { call!(cuMemFreeHost(self.host)) });
        if self.scratch != 0 {
            // SAFETY: as above.
            self.context.free(|| unsafe { call!(cuMemFree_v2(self.scratch)) });
        }
    }
}

/// A borrowed buffer. Its host side is good for one copy, which gives it back.
pub(super) struct BufferGuard<'a> {
    buffer: &'a mut Buffer,
    queue: &'a Queue,
}

impl BufferGuard<'_> {
    pub fn len(&self) -> usize {
        self.buffer.len
    }

    /// Device memory of `len` bytes, which is the borrower's for all the work that it queues.
    pub fn scratch(&self) -> u64 {
        self.buffer.scratch
    }

    /// Queues a copy of `bytes` to a device address.
    pub fn upload(self, bytes: &[u8], to: u64) -> Result<()> {
        assert!(bytes.len() <= self.len());
        // SAFETY: the bytes fit. The host side was idle when it was lent, and is not lent again until this has run.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.buffer.host.cast(), bytes.len());
            self.queue.upload(self.buffer.host.cast(), to, bytes.len() as u64)
        }
    }

    /// Waits for the queue, and reads from a device address. The borrower must not use the scratch afterwards.
    pub fn download(self, from: u64, into: &mut [u8]) -> Result<()> {
        assert!(into.len() <= self.len());
        // SAFETY: the bytes fit, and the host side is not lent again until this has run.
        unsafe { self.queue.download(from, self.buffer.host.cast(), into.len() as u64) }?;
        self.queue.finish()?;
        self.buffer.in_flight = false;
        // SAFETY: the copy has run, and has written these bytes.
        unsafe { ptr::copy_nonoverlapping(self.buffer.host.cast(), into.as_mut_ptr(), into.len()) };
        Ok(())
    }
}

/// The idle buffers of a device. They are made on demand and then kept, because a free waits for the whole card.
pub(crate) struct BufferCache {
    context: Arc<Context>,
    idle: Mutex<IdleBuffers>,
}

#[derive(Default)]
struct IdleBuffers {
    small: Vec<Buffer>,
    large: Vec<Buffer>,
    large_made: usize,
}

impl BufferCache {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), idle: Mutex::default() }
    }

    fn take(&self, wanted: usize) -> Result<Buffer> {
        let mut idle = self.idle.lock();
        if wanted > SMALL {
            if let Some(buffer) = idle.large.pop() {
                return Ok(buffer);
            }
            if idle.large_made < MOST_LARGE {
                idle.large_made += 1;
                drop(idle);
                return Buffer::new(&self.context, LARGE).inspect_err(|_| self.idle.lock().large_made -= 1);
            }
        }
        let small = idle.small.pop();
        drop(idle);
        small.map_or_else(|| Buffer::new(&self.context, SMALL), Ok)
    }

    fn put(&self, buffer: Buffer) {
        let mut idle = self.idle.lock();
        if buffer.len == LARGE { idle.large.push(buffer) } else { idle.small.push(buffer) }
    }
}

/// A queue, with the buffers that its work still uses.
pub(super) struct Staging {
    pub queue: Queue,
    cache: Arc<BufferCache>,
    /// Oldest first. In a cell because borrows nest: one for the bytes, and one for the table that places them.
    in_flight: RefCell<VecDeque<Buffer>>,
}

impl Staging {
    pub fn new(queue: Queue, cache: Arc<BufferCache>) -> Self {
        Self { queue, cache, in_flight: RefCell::default() }
    }

    /// Lends `borrower` a buffer until the work that it queues has run. The buffer may be smaller than `wanted`.
    pub fn lend<T>(&self, wanted: usize, borrower: impl FnOnce(BufferGuard<'_>) -> Result<T>) -> Result<T> {
        if let Some(oldest) = self.in_flight.borrow().iter().rev().nth(DEPTH - 1) {
            oldest.used.wait()?;
        }
        self.reclaim()?;
        let mut buffer = self.cache.take(wanted)?;
        buffer.in_flight = true;
        let mut outcome = borrower(BufferGuard { buffer: &mut buffer, queue: &self.queue });
        if buffer.in_flight {
            outcome = outcome.and_then(|value| self.queue.record(&buffer.used).map(|()| value));
            if outcome.is_ok() {
                self.in_flight.borrow_mut().push_back(buffer);
                return outcome;
            }
            // No event covers what was queued before the failure. That failure is the one to report.
            _ = self.queue.finish();
        }
        self.cache.put(buffer);
        self.return_all();
        outcome
    }

    /// Returns the buffers whose work has run.
    pub fn reclaim(&self) -> Result<()> {
        let mut in_flight = self.in_flight.borrow_mut();
        while in_flight.front().map_or(Ok(false), |oldest| oldest.used.has_fired())? {
            self.cache.put(in_flight.pop_front().expect("it was just looked at"));
        }
        Ok(())
    }

    /// As [`Queue::finish`], and returns every buffer.
    pub fn finish(&self) -> Result<()> {
        let outcome = self.queue.finish();
        self.return_all();
        outcome
    }

    /// The queue must be empty.
    fn return_all(&self) {
        self.in_flight.borrow_mut().drain(..).for_each(|buffer| self.cache.put(buffer));
    }
}
