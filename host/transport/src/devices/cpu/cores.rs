//! Sharing work out among the cores.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;

/// Calling a helper costs a few microseconds, so it needs about this much to do to be of use.
const BYTES_PER_THREAD: u64 = 256 << 10;
/// Less work than this stays on its caller's thread.
pub(super) const LEAST_SHARED: u64 = 2 * BYTES_PER_THREAD;
/// How often a caller yields to its helpers before it sleeps.
const MOST_YIELDS: u32 = 100;

/// One thread for each core but the caller's. They start at first use, and sleep soon after their last work.
static HELPERS: LazyLock<Option<rayon::ThreadPool>> = LazyLock::new(|| {
    let helpers = std::thread::available_parallelism().ok().map(|cores| cores.get() - 1).filter(|&count| count > 0)?;
    rayon::ThreadPoolBuilder::new().num_threads(helpers).thread_name(|_| "copy".into()).build().ok()
});
/// Calls that no helper has come to. More would only pile up while the cores are taken.
static UNANSWERED: AtomicUsize = AtomicUsize::new(0);

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// The chunks that one thread begins with, in cache lines that no other's share.
#[repr(align(128))]
struct Stretch {
    next: AtomicU64,
    end: u64,
}

/// Helpers hold the lock while they work. Its drop waits for those, and turns away any that come later.
struct SharedTask(Arc<RwLock<Option<Task<'static>>>>);

impl Drop for SharedTask {
    fn drop(&mut self) {
        // They are on their last chunks, which mostly take less than a sleep and a wake.
        (0..MOST_YIELDS).take_while(|_| self.0.is_locked()).for_each(|_| std::thread::yield_now());
        *self.0.write() = None;
    }
}

/// Calls `work` for each `chunk` of `0..bytes`. Each thread begins with a stretch of its own, which its cache may hold
/// from the last time, and then takes what is left of the others. So one that has to share its core with another
/// worker does less, and one that has not woken yet holds nobody up.
pub(super) fn share(bytes: u64, chunk: u64, work: impl Fn(Range<u64>) + Sync) {
    let work = |number: u64| work(number * chunk..bytes.min((number + 1) * chunk));
    share_among(bytes / BYTES_PER_THREAD.max(chunk), bytes.div_ceil(chunk), work);
}

/// The same for the numbers below `chunks`, on up to `wanted` threads.
pub(crate) fn share_among(wanted: u64, chunks: u64, work: impl Fn(u64) + Sync) {
    let work = &work;
    let Some(helpers) = (wanted > 1).then(|| HELPERS.as_ref()).flatten() else { return (0..chunks).for_each(work) };
    let threads = wanted.min(helpers.current_num_threads() as u64 + 1);
    let stretch =
        |thread: u64| Stretch { next: (chunks * thread / threads).into(), end: chunks * (thread + 1) / threads };
    let stretches = Vec::from_iter((0..threads).map(stretch));
    let task = |thread: usize| {
        for Stretch { next, end } in stretches[thread..].iter().chain(&stretches[..thread]) {
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|it| it < end).for_each(work);
        }
    };
    // SAFETY: the task is reached only through `shared`, which is dropped before it, even by a panic.
    let shared =
        SharedTask(Arc::new(RwLock::new(Some(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(&task) }))));
    for thread in
        (1..stretches.len()).take_while(|_| UNANSWERED.load(Ordering::Relaxed) < 2 * helpers.current_num_threads())
    {
        let task = shared.0.clone();
        UNANSWERED.fetch_add(1, Ordering::Relaxed);
        helpers.spawn(move || {
            UNANSWERED.fetch_sub(1, Ordering::Relaxed);
            if let Some(guard) = task.try_read()
                && let Some(task) = *guard
            {
                task(thread);
            }
        });
    }
    task(0);
}
