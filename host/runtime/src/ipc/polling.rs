//! How a process looks for its next message before it goes to sleep.

use std::time::{Duration, Instant};

use super::waker::{HasMail, Waker};

/// How long a process polls for its next message before it sleeps. Waking from sleep takes about a tenth of this.
const POLL_TIME: Duration = Duration::from_micros(100);
/// The same on GPUs, whose work and whose switches between processes make a round take longer.
const LONG_POLL_TIME: Duration = Duration::from_millis(2);

/// A peer that has a core of its own answers a small message within this.
const SPIN_TIME: Duration = Duration::from_micros(10);
/// After spins that came to nothing, up to so many waits go without one.
const MOST_SKIPPED_SPINS: u32 = 256;
/// A yield that takes this long has given a busy program its time slice.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// For how long a process then does not yield, at first and at most.
const YIELD_PAUSES: [Duration; 2] = [Duration::from_millis(8), Duration::from_secs(1)];

/// The threads that poll: the worker's loop, an actor's two streams, and a transport's.
const THREADS_OF_A_GPU_WORKER: usize = 4;
/// The threads that relay a worker's messages. Each worker may have a node of its own.
const THREADS_OF_A_NODE: usize = 2;

/// How a process polls before it sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Polling {
    /// There is a core for every process.
    Spin,
    /// There is a core for every thread, and GPUs move the bytes.
    Long,
    /// The process that will send the message may be waiting for this very core.
    Yield,
    /// The cores have real work to do.
    Off,
}

impl Polling {
    /// `processes` is the number of those that run guests on this host.
    pub fn choose(processes: usize, on_gpus: bool, in_cluster: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = THREADS_OF_A_GPU_WORKER + if in_cluster { THREADS_OF_A_NODE } else { 0 };
        if on_gpus && cores > threads * processes + 1 {
            Self::Long
        } else if !in_cluster && cores > processes + 1 {
            Self::Spin
        } else {
            Self::Yield
        }
    }
}

/// Learns from its last waits whether spinning pays, and whether yielding is safe.
#[derive(Debug, Default)]
pub(crate) struct Poller {
    spins_to_skip: u32,
    spins_skipped: u32,
    /// When the last pause in yielding began, and its length.
    yield_pause: Option<(Instant, Duration)>,
}

impl Poller {
    /// As [`Waker::wait`].
    pub fn wait(&mut self, waker: &Waker, has_mail: HasMail<'_>, polling: Polling, timeout: Option<Duration>) {
        let start = Instant::now();
        if !self.poll(waker, has_mail, polling, timeout) {
            waker.wait(has_mail, timeout.map(|timeout| timeout.saturating_sub(start.elapsed())));
        }
    }

    /// The same, but it gives up where that would sleep. Returns whether anything has come.
    pub fn poll(&mut self, waker: &Waker, has_mail: HasMail<'_>, polling: Polling, timeout: Option<Duration>) -> bool {
        let has_news = || has_mail() || waker.is_woken();
        if polling != Polling::Off && !has_news() {
            let now = Instant::now();
            let within = |longest: Duration| now + timeout.map_or(longest, |timeout| timeout.min(longest));
            if polling == Polling::Yield {
                self.spin_briefly(has_news, within(SPIN_TIME));
                self.yield_until(has_news, now, within(POLL_TIME));
            } else {
                spin(has_news, within(if polling == Polling::Long { LONG_POLL_TIME } else { POLL_TIME }));
            }
        }
        waker.take_wake() || has_mail()
    }

    fn spin_briefly(&mut self, has_news: impl Fn() -> bool, end: Instant) {
        if self.spins_skipped < self.spins_to_skip {
            self.spins_skipped += 1;
            return;
        }
        self.spins_skipped = 0;
        self.spins_to_skip = if spin(has_news, end) { 0 } else { (2 * self.spins_to_skip + 1).min(MOST_SKIPPED_SPINS) };
    }

    /// A process that sleeps gets its core back as soon as it is woken. One that has yielded waits for the end of the
    /// other program's time slice, so it must not yield beside a busy one.
    fn yield_until(&mut self, has_news: impl Fn() -> bool, mut now: Instant, end: Instant) {
        if self.yield_pause.is_some_and(|(start, length)| now < start + length) {
            return;
        }
        while !has_news() && now < end {
            std::thread::yield_now();
            let before = std::mem::replace(&mut now, Instant::now());
            if now - before >= SLOW_YIELD {
                let [least, most] = YIELD_PAUSES;
                let recent = self.yield_pause.filter(|&(start, length)| before < start + 2 * length);
                self.yield_pause = Some((now, recent.map_or(least, |(_, length)| most.min(4 * length))));
            }
        }
    }
}

/// Returns whether news came.
fn spin(has_news: impl Fn() -> bool, end: Instant) -> bool {
    /// Reading the clock takes as long as a good part of a message's way.
    const LOOKS_PER_READING: u32 = 16;
    loop {
        for _ in 0..LOOKS_PER_READING {
            if has_news() {
                return true;
            }
            std::hint::spin_loop();
        }
        if Instant::now() >= end {
            return false;
        }
    }
}
