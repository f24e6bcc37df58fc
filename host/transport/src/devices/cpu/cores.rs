//! Sharing work out among the cores.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

/// Calling a helper costs a few microseconds, so it needs about this much to do to be of use.
const BYTES_PER_THREAD: u64 = 256 << 10;
/// Less work than this stays on its caller's thread.
pub(super) const LEAST_SHARED: u64 = 2 * BYTES_PER_THREAD;
/// How often a caller yields to its helpers before it sleeps.
const MOST_YIELDS: u32 = 100;

/// How long a helper looks for more work before it sleeps. Waking it takes as long as a copy of 256 KiB.
const LINGER: Duration = Duration::from_micros(100);

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
/// How many helpers there are: one for each core but the caller's. They start at first use.
static HELPERS: LazyLock<usize> = LazyLock::new(|| {
    for started in 0..*CORES - 1 {
        if std::thread::Builder::new().name("copy".into()).spawn(help).is_err() {
            return started;
        }
    }
    *CORES - 1
});
/// The calls that no helper has come to, each with the stretch to begin with.
static CALLS: Mutex<VecDeque<(TaskSlot, usize)>> = Mutex::new(VecDeque::new());
static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
static CALLED: Condvar = Condvar::new();

type Task<'a> = &'a (dyn Fn(usize) + Sync);
type TaskSlot = Arc<RwLock<Option<Task<'static>>>>;

/// The chunks that one thread begins with, in cache lines that no other's share.
#[repr(align(128))]
struct Stretch {
    next: AtomicU64,
    end: u64,
}

/// Helpers hold the lock while they work. Its drop waits for those, and turns away any that come later.
struct SharedTask(TaskSlot);

impl Drop for SharedTask {
    fn drop(&mut self) {
        let mut calls = CALLS.lock();
        calls.retain(|(slot, _)| !Arc::ptr_eq(slot, &self.0));
        CALL_COUNT.store(calls.len(), Ordering::Relaxed);
        drop(calls);
        // They are on their last chunks, which mostly take less than a sleep and a wake.
        for _ in 0..MOST_YIELDS {
            if !self.0.is_locked() {
                break;
            }
            std::thread::yield_now();
        }
        *self.0.write() = None;
    }
}

fn help() {
    loop {
        let start = Instant::now();
        while CALL_COUNT.load(Ordering::Relaxed) == 0 && start.elapsed() < LINGER {
            std::thread::yield_now();
        }
        let mut calls = CALLS.lock();
        if calls.is_empty() && start.elapsed() >= LINGER {
            CALLED.wait(&mut calls);
        }
        let call = calls.pop_front();
        CALL_COUNT.store(calls.len(), Ordering::Relaxed);
        drop(calls);
        if let Some((slot, stretch)) = call
            && let Some(guard) = slot.try_read()
            && let Some(task) = *guard
        {
            task(stretch);
        }
    }
}

/// Calls `work` for each `chunk` of `0..bytes`. Each thread begins with a stretch of its own, which its cache may hold
/// from the last time, and then takes what is left of the others. So one that has to share its core with another
/// worker does less, and one that has not woken yet holds nobody up.
pub(super) fn share(bytes: u64, chunk: u64, work: impl Fn(Range<u64>) + Sync) {
    share_beside(1, bytes, chunk, work);
}

/// The same, by one of several workers that are busy at once.
pub(super) fn share_beside(busy_workers: u32, bytes: u64, chunk: u64, work: impl Fn(Range<u64>) + Sync) {
    let work = |number: u64| work(number * chunk..bytes.min((number + 1) * chunk));
    share_among((bytes / BYTES_PER_THREAD.max(chunk)).min(most_threads(busy_workers)), bytes.div_ceil(chunk), work);
}

/// For each of so many workers that are busy at once. A helper that takes a core from another worker only delays it.
pub(super) fn most_threads(busy_workers: u32) -> u64 {
    if busy_workers <= 1 { u64::MAX } else { *CORES as u64 / u64::from(busy_workers) }
}

/// The items of a list that a chunk reaches, each with its part of it. The list is one string of units, so that small
/// items share a chunk. `bounds` has where each item starts, and then where the last one ends.
#[inline]
pub(super) fn parts_in(bounds: &[u64], chunk: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
    let first = bounds.partition_point(|&start| start <= chunk.start) - 1;
    let reached = (first..bounds.len() - 1).take_while(move |&item| bounds[item] < chunk.end);
    reached.map(move |item| {
        let start = bounds[item];
        (item, chunk.start.saturating_sub(start)..bounds[item + 1].min(chunk.end) - start)
    })
}

/// Calls `work` for the numbers below `chunks`, on up to `wanted` threads.
pub(crate) fn share_among(wanted: u64, chunks: u64, work: impl Fn(u64) + Sync) {
    let work = &work;
    if wanted < 2 || *HELPERS == 0 {
        return (0..chunks).for_each(work);
    }
    let threads = wanted.min(*HELPERS as u64 + 1);
    let stretch =
        |thread: u64| Stretch { next: (chunks * thread / threads).into(), end: chunks * (thread + 1) / threads };
    let stretches = Vec::from_iter((0..threads).map(stretch));
    let task = |thread: usize| {
        for Stretch { next, end } in stretches[thread..].iter().chain(&stretches[..thread]) {
            loop {
                let chunk = next.fetch_add(1, Ordering::Relaxed);
                if chunk >= *end {
                    break;
                }
                work(chunk);
            }
        }
    };
    // SAFETY: the task is reached only through `shared`, which is dropped before it, even by a panic.
    let shared =
        SharedTask(Arc::new(RwLock::new(Some(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(&task) }))));
    let mut calls = CALLS.lock();
    calls.extend((1..stretches.len()).map(|stretch| (shared.0.clone(), stretch)));
    CALL_COUNT.store(calls.len(), Ordering::Relaxed);
    drop(calls);
    for _ in 1..threads {
        CALLED.notify_one();
    }
    task(0);
}
