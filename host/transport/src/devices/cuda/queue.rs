//! The driver's streams and events.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};
use rdt_core::Result;

use super::context::Context;
use super::driver::{Failure, call};

/// A wait polls for this long before it sleeps. Being woken by the driver takes longer than short work does.
const POLLING: Duration = Duration::from_millis(3);

/// The answer of a call that asks whether work has run.
fn has_run(answer: Result<(), Failure>) -> Result<bool, Failure> {
    match answer {
        Ok(()) => Ok(true),
        Err(failure) if failure.code == CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        Err(failure) => Err(failure),
    }
}

fn poll_then_sleep(
    poll: impl Fn() -> Result<(), Failure>,
    sleep: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    let start = Instant::now();
    while !has_run(poll())? {
        if start.elapsed() > POLLING {
            return sleep();
        }
        std::thread::yield_now();
    }
    Ok(())
}

/// A CUDA stream. It takes bare device addresses: its owner checks them, and keeps them mapped until the work has run.
pub(crate) struct Queue {
    context: Arc<Context>,
    pub raw: CUstream,
}

// SAFETY: a stream belongs to its context, not to a thread.
unsafe impl Send for Queue {}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn zero(&self, address: u64, len: u64) -> Result<()> {
        // SAFETY: the stream is live, and only device memory is touched.
        Ok(unsafe { call!(cuMemsetD8Async(address, 0, len as usize, self.raw)) }?)
    }

    pub fn copy(&self, from: u64, to: u64, len: u64) -> Result<()> {
        // SAFETY: the stream is live, and only device memory is touched.
        Ok(unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, len as usize, self.raw)) }?)
    }

    /// # Safety
    /// The host's bytes must be pinned, and left alone until the copy has run.
    pub unsafe fn upload(&self, from: *const u8, to: u64, len: u64) -> Result<()> {
        // SAFETY: the stream is live, and the caller has promised the rest.
        Ok(unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.cast(), len as usize, self.raw)) }?)
    }

    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn download(&self, from: u64, to: *mut u8, len: u64) -> Result<()> {
        // SAFETY: the stream is live, and the caller has promised the rest.
        Ok(unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, len as usize, self.raw)) }?)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        Ok(unsafe { call!(cuEventRecord(event.raw, self.raw)) }?)
    }

    /// Holds later work back, on the device, until the event has fired as it was last recorded.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        Ok(unsafe { call!(cuStreamWaitEvent(self.raw, event.raw, 0)) }?)
    }

    /// Waits until no queued work can still run, whatever it returns.
    ///
    /// One failure may be the call's own, with the work still under way. A second means a fault in the context,
    /// which stops all of its work.
    pub fn finish(&self) -> Result<()> {
        let wait = || {
            self.context.enter()?;
            // SAFETY: the stream is live.
            unsafe { poll_then_sleep(|| call!(cuStreamQuery(self.raw)), || call!(cuStreamSynchronize(self.raw))) }
        };
        Ok(wait().inspect_err(|_| _ = wait())?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is destroyed once.
        self.context.free(|| unsafe { call!(cuStreamDestroy_v2(self.raw)) });
    }
}

/// A CUDA event, without timing, which makes it cheaper.
pub(crate) struct Event {
    context: Arc<Context>,
    raw: CUevent,
}

// SAFETY: an event belongs to its context, not to a thread.
unsafe impl Send for Event {}

impl Event {
    /// An event to poll.
    pub fn polled(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// An event whose `wait` can sleep.
    pub fn awaited(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, CUevent_flags::CU_EVENT_BLOCKING_SYNC)
    }

    fn new(context: &Arc<Context>, waking: CUevent_flags) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuEventCreate(&mut raw, waking as u32 | CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn has_fired(&self) -> Result<bool> {
        // SAFETY: the event is live.
        Ok(has_run(unsafe { call!(cuEventQuery(self.raw)) })?)
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        Ok(unsafe { poll_then_sleep(|| call!(cuEventQuery(self.raw)), || call!(cuEventSynchronize(self.raw))) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is destroyed once, which is allowed before it has fired.
        self.context.free(|| unsafe { call!(cuEventDestroy_v2(self.raw)) });
    }
}
