//! The best plain copy within one process, which benchmarks hold transfers against.
//!
//! The host copies here share no code with the `cpu` device, so that a slow device cannot lower its own bar.

#![allow(unsafe_code)]

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rdt_core::pattern::Pattern;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, SLAB_GRAIN};
use rdt_core::{Kind, Result, refuse};

use crate::devices::{Device, Window};
use crate::engine::Pool;
use crate::os::mapping::Mapping;

/// On the host, a timed span has no more copies than it takes to move this much and to reach every target.
const LONG_ENOUGH: u64 = 512 << 20;
/// A host method is given up once its best span, of at least two, takes this many times the best of any.
const GIVE_UP_RATIO: f64 = 1.25;

type Method = unsafe fn(*const u8, *mut u8, usize);

/// What to time: `copies` copies in a row from one source to `targets` targets in turn, `repeats` times over.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Trial {
    pub memory: Memory,
    pub bytes: u64,
    pub targets: u64,
    pub copies: u64,
    pub repeats: usize,
}

impl Trial {
    /// Where a target starts. The source is at 0.
    pub(crate) fn target(&self, copy: u64) -> u64 {
        (1 + copy % self.targets) * self.bytes.next_multiple_of(256)
    }

    pub(crate) fn median(&self, mut times: Vec<Duration>) -> f64 {
        times.sort();
        times[times.len() / 2].as_secs_f64() / self.copies as f64
    }

    /// The same on the host, with no more copies than are [`LONG_ENOUGH`].
    pub(crate) fn shortened_on_host(&self) -> Self {
        let copies = self.copies.min(LONG_ENOUGH.div_ceil(self.bytes.max(1)).max(self.targets));
        Self { memory: Memory::Host, copies, ..*self }
    }

    /// Room for the source and the targets, in whole slabs.
    pub(crate) fn pool_bytes(&self) -> u64 {
        (self.target(self.targets - 1) + self.bytes).max(1).next_multiple_of(SLAB_GRAIN)
    }

    /// A backed pool with room for the source and the targets.
    pub(crate) fn pool(&self) -> Result<Arc<dyn Device>> {
        self.pool_on(None)
    }

    /// The same for the receiver. A baseline's process is shown the source's card, and then the receiver's if that is
    /// another.
    pub(crate) fn receivers_pool(&self) -> Result<Arc<dyn Device>> {
        let cards = if self.memory == Memory::Cuda { crate::devices::cuda::cards()? } else { Vec::new() };
        self.pool_on(cards.get(1).map(|card| card.uuid.clone()))
    }

    fn pool_on(&self, card: Option<String>) -> Result<Arc<dyn Device>> {
        let size = self.pool_bytes();
        let device = Pool { memory: self.memory, card, limit: size }.open()?;
        device.grow(size).map(|()| device)
    }

    /// The pattern on the first card, as the receiver's card sees it. `None` if they are one card.
    fn source_for(&self, receiver: &dyn Device, pattern: Pattern) -> Result<Option<Arc<dyn Window>>> {
        if self.memory == Memory::Host || crate::devices::cuda::cards()?.len() < 2 {
            return Ok(None);
        }
        let source = Self { targets: 1, ..*self }.pool()?;
        let mut stream = source.stream()?;
        stream.fill(&CopyPlan::contiguous(0, 0, self.bytes), pattern)?;
        stream.drain()?;
        let window = receiver.window(source.capacity())?;
        window.attach(source.export(0)?)?;
        Ok(Some(window))
    }

    /// The median seconds a copy of the fastest method. On GPUs that is the driver's copy from the source's card.
    /// On the host it is `memcpy` or streaming stores, on one core or on all, in huge pages where there are any.
    pub fn plain_copy(&self) -> Result<f64> {
        let device = self.receivers_pool()?;
        let size = device.capacity();
        let mut stream = device.stream()?;
        let pattern = Pattern::new(1, 0);
        let span = |start| CopyPlan::contiguous(start, 0, self.bytes);
        let source = self.source_for(&*device, pattern)?;
        if source.is_none() {
            stream.fill(&span(0), pattern)?;
        }

        let seconds = match self.memory {
            Memory::Host => self.shortened_on_host().on_host(&device.export(0)?.descriptor, size)?,
            Memory::Cuda => {
                let mut time = || {
                    let start = Instant::now();
                    for copy in 0..self.copies {
                        stream.copy(source.as_ref(), &[CopyPlan::contiguous(0, self.target(copy), self.bytes)])?;
                    }
                    // Polled, because waking from a wait would count against the copies.
                    stream.mark()?;
                    while !stream.passed()? {}
                    Result::Ok(start.elapsed())
                };
                time()?;
                self.median((0..self.repeats).map(|_| time()).collect::<Result<_>>()?)
            }
        };
        if !stream.matches(&span(self.target(0)), pattern)? {
            refuse!(Device, "a plain copy of {} bytes gave wrong bytes", self.bytes);
        }
        Ok(seconds)
    }

    fn on_host(&self, pool: impl std::os::fd::AsFd, size: u64) -> Result<f64> {
        let mapping = match Mapping::new(pool, size as usize, true) {
            Ok(mapping) => mapping,
            Err(error) => refuse!(Device, "cannot map memory for the baseline: {error}"),
        };
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        let thread_counts = if self.bytes < 64 << 10 || cores == 1 { vec![1] } else { vec![1, cores] };
        let methods: [Method; 3] = [cached, streaming::<1>, streaming::<4>];
        let mut candidates: Vec<_> =
            thread_counts.iter().flat_map(|&threads| methods.map(|method| (threads, method, Vec::new()))).collect();
        // This maps the pages.
        self.time(&mapping, cores, cached);
        // The methods take turns, so that a disturbance does not fall on one alone.
        for repeat in 0..self.repeats {
            for (threads, method, times) in &mut candidates {
                times.push(self.time(&mapping, *threads, *method));
            }
            let best = candidates.iter().flat_map(|(.., times)| times).min().map_or(Duration::MAX, |best| *best);
            candidates
                .retain(|(.., times)| repeat == 0 || times.iter().any(|&time| time <= best.mul_f64(GIVE_UP_RATIO)));
        }
        Ok(candidates.into_iter().map(|(.., times)| self.median(times)).fold(f64::INFINITY, f64::min))
    }

    /// Each thread copies its own share of every copy, and never waits for the others.
    fn time(&self, mapping: &Mapping, threads: u64, method: Method) -> Duration {
        let share = self.bytes.div_ceil(threads).next_multiple_of(64);
        let ready = Barrier::new(threads as usize);
        let work = |thread: u64| {
            let from = self.bytes.min(thread * share);
            let source = mapping.start().wrapping_add(from as usize);
            let len = share.min(self.bytes - from) as usize;
            ready.wait();
            let start = Instant::now();
            for copy in 0..self.copies {
                // SAFETY: the source and each target lie apart in the mapping, and the shares do not overlap.
                unsafe { method(std::hint::black_box(source), source.add(self.target(copy) as usize), len) };
            }
            (start, Instant::now())
        };
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || work(thread))).collect();
            let own = work(0);
            let spans = others.into_iter().map(|thread| thread.join().expect("a copy does not panic"));
            let (start, end) = spans.fold(own, |all, one| (all.0.min(one.0), all.1.max(one.1)));
            end - start
        })
    }
}

/// Runs a baseline's two ends in two processes, joined by a socket. The caller must have started no thread or driver.
pub(crate) fn in_two_processes(
    source: impl FnOnce(UnixStream) -> Result<()>,
    receiver: impl FnOnce(UnixStream) -> Result<f64>,
) -> Result<f64> {
    let failed = |error| Kind::Device.error(format!("cannot start the baseline's second process: {error}"));
    let (near, far) = UnixStream::pair().map_err(failed)?;
    // SAFETY: the process has one thread.
    let Some(child) = rustix::process::Pid::from_raw(match unsafe { libc::fork() } {
        -1 => return Err(failed(std::io::Error::last_os_error())),
        pid => pid,
    }) else {
        drop(near);
        let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        source(far).unwrap_or_else(|error| tracing::error!(%error, "the baseline's source failed"));
        // SAFETY: the parent's exit handlers are not this process's to run.
        unsafe { libc::_exit(0) }
    };
    drop(far);
    let seconds = receiver(near);
    let _ = rustix::process::kill_process(child, rustix::process::Signal::KILL);
    let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    seconds
}

unsafe fn cached(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from, to, len) }
}

/// Streaming stores, to `PAGES` pages in turns while the next are prefetched. `to` is aligned to 32 bytes unless
/// `len` is 0.
unsafe fn streaming<const PAGES: usize>(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        const PAGE: usize = 4096;
        const TURN: usize = 256;

        #[target_feature(enable = "avx")]
        unsafe fn vectors<const PAGES: usize>(from: *const u8, to: *mut u8, len: usize) {
            use std::arch::x86_64::*;
            for turn in 0..len / TURN {
                let block = turn / (PAGES * PAGE / TURN);
                let within = turn % (PAGES * PAGE / TURN);
                let start = (block * PAGES + within % PAGES) * PAGE + within / PAGES * TURN;
                for at in (0..TURN / 32).map(|vector| start + vector * 32) {
                    if PAGES > 1 && at % 64 == 0 {
                        _mm_prefetch::<_MM_HINT_T0>(from.wrapping_add(at + PAGES * PAGE).cast());
                    }
                    // SAFETY: the caller's promise, and `len` is whole blocks.
                    unsafe { _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast())) };
                }
            }
            _mm_sfence();
        }
        let whole = len - len % (PAGES * PAGE);
        // SAFETY: the caller's promise, and AVX was detected.
        return unsafe {
            vectors::<PAGES>(from, to, whole);
            cached(from.add(whole), to.add(whole), len - whole);
        };
    }
    // SAFETY: the caller's promise.
    unsafe { cached(from, to, len) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A trial checks its target only once, after all the methods have written it.
    #[test]
    fn each_method_alone_copies_every_byte_and_no_more() {
        let source: Vec<u8> = (0..70_000u32).map(|at| (at % 251) as u8 + 1).collect();
        for method in [cached as Method, streaming::<1>, streaming::<4>] {
            for len in [0, 31, 4096, 16_384, 16_385, 70_000] {
                let mut memory = vec![0u8; len + 128];
                let start = memory.as_ptr().align_offset(32);
                // SAFETY: both vectors hold `len` bytes from there, and the target is aligned.
                unsafe { method(source.as_ptr(), memory.as_mut_ptr().add(start), len) };
                assert!(memory[start..][..len] == source[..len], "{len} bytes");
                assert!(memory[start + len..].iter().all(|&byte| byte == 0), "{len} bytes");
            }
        }
    }
}
