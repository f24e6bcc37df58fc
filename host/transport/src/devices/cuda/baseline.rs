//! The plain copy between a card and the host. It uses the driver's own pinned memory, so that a slow ring cannot
//! lower its own bar.
#![allow(unsafe_code)]

use std::ptr;
use std::time::Instant;

use rdt_core::Result;

use super::context::Context;
use super::driver::call;
use super::queue::Queue;
use crate::baseline::Trial;

/// The median seconds that a copy takes in the faster direction, on the first card.
pub(crate) fn pinned_copy(trial: &Trial) -> Result<f64> {
    let pool = trial.pool()?;
    let context = Context::open(0)?;
    let queue = Queue::new(&context)?;
    let mut host = ptr::null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuMemHostAlloc(&mut host, trial.bytes.max(1) as usize, 0)) }?;
    let host = host.cast::<u8>();
    let time = |copy: &dyn Fn(u64) -> Result<()>| {
        let span = || {
            let start = Instant::now();
            let queued = (0..trial.copies).try_for_each(|number| copy(pool.address() + trial.target(number)));
            queued.and(queue.finish()).map(|()| start.elapsed())
        };
        span()?;
        Ok(trial.median((0..trial.repeats).map(|_| span()).collect::<Result<_>>()?))
    };
    // SAFETY: the buffer is pinned and holds this many bytes, and each span waits for its copies.
    let [up, down]: [Result<f64>; 2] = unsafe {
        [time(&|to| queue.upload(host, to, trial.bytes)), time(&|from| queue.download(from, host, trial.bytes))]
    };
    // SAFETY: the buffer is freed once, and no copy uses it.
    context.free(|| unsafe { call!(cuMemFreeHost(host.cast())) });
    Ok(up?.min(down?))
}
