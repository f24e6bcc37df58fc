//! A few threads that run any number of streams, for those of which a worker has one for each peer.
//!
//! A pull can wait for a frozen peer. So while other streams wait for a thread, one that has had its time is stopped,
//! and later begun again with twice the time. It does no harm to repeat: both ends' memory is the pull's until it ends.
//! Such repeats leave one thread to the other streams.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rdt_core::id::WorkId;
use rdt_core::work::{Output, StreamId, Work};
use rdt_core::{Kind, Result};

use crate::net::reactor::RPC;

const THREADS: usize = 4;
const FIRST_TIME: Duration = Duration::from_millis(100);

/// Runs work to its end on one thread. It gives an error of kind `aborted` if it stopped for the flag.
pub(super) type Runner = Box<dyn FnMut(Work, &AtomicBool) -> Result<Output> + Send>;

pub(super) struct ThreadPool {
    name: &'static str,
    new_runner: Box<dyn Fn() -> Runner + Send + Sync>,
    report: Box<dyn Fn(WorkId, Result<Output>) + Send + Sync>,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    /// Each stream that has work. Its first job is running, or else the stream is in `ready`.
    queues: HashMap<StreamId, VecDeque<Job>>,
    ready: VecDeque<StreamId>,
    running: HashMap<StreamId, Attempt>,
    threads: usize,
    is_watched: bool,
    is_closed: bool,
}

struct Job {
    id: WorkId,
    work: Work,
    /// The worker's own abort, which is final.
    aborted: Arc<AtomicBool>,
    stops: u32,
}

struct Attempt {
    stop: Arc<AtomicBool>,
    deadline: Instant,
    is_repeat: bool,
}

impl State {
    fn take_ready(&mut self) -> Option<StreamId> {
        let may_repeat = self.running.values().filter(|attempt| attempt.is_repeat).count() < THREADS - 1;
        let is_quick = |job: &Job| job.stops == 0 || job.aborted.load(Ordering::Relaxed);
        let place = self.ready.iter().position(|stream| may_repeat || is_quick(&self.queues[stream][0]))?;
        self.ready.remove(place)
    }
}

impl ThreadPool {
    pub fn new(
        name: &'static str,
        new_runner: impl Fn() -> Runner + Send + Sync + 'static,
        report: impl Fn(WorkId, Result<Output>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let new_runner = Box::new(new_runner);
        let report = Box::new(report);
        Arc::new(Self { name, new_runner, report, state: Mutex::default(), has_work: Condvar::new() })
    }

    /// After setting `aborted`, call [`Self::check_aborts`].
    pub fn push(self: &Arc<Self>, stream: StreamId, id: WorkId, work: Work, aborted: Arc<AtomicBool>) -> Result<()> {
        let mut state = self.state.lock();
        let job = Job { id, work, aborted, stops: 0 };
        if let Some(queue) = state.queues.get_mut(&stream) {
            queue.push_back(job);
            return Ok(());
        }
        if state.threads <= state.queues.len() && state.threads < THREADS {
            let pool = self.clone();
            match std::thread::Builder::new().name(self.name.into()).spawn(move || pool.serve()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(super::no_thread(&error)),
                Err(_) => {}
            }
        }
        state.queues.insert(stream, [job].into());
        state.ready.push_back(stream);
        self.has_work.notify_one();
        // With one thread kept from repeats, as many streams as threads can already mean that one waits.
        if state.queues.len() >= state.threads.max(2) && !state.is_watched {
            state.is_watched = true;
            RPC.handle().spawn(self.clone().watch());
        }
        Ok(())
    }

    pub fn check_aborts(&self) {
        let state = self.state.lock();
        for (stream, attempt) in &state.running {
            if state.queues[stream][0].aborted.load(Ordering::Relaxed) {
                attempt.stop.store(true, Ordering::Relaxed);
            }
        }
        self.has_work.notify_one();
    }

    /// Has each thread end once it finds no work. A thread keeps the worker's pools for as long as it lives.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_work.notify_all();
    }

    /// Stops overdue work for as long as a stream may have to wait.
    async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(FIRST_TIME / 4).await;
            let mut state = self.state.lock();
            if state.queues.len() < state.threads.max(2) {
                state.is_watched = false;
                return;
            }
            if !state.ready.is_empty() {
                for attempt in state.running.values().filter(|attempt| attempt.deadline <= Instant::now()) {
                    attempt.stop.store(true, Ordering::Relaxed);
                }
            }
        }
    }

    fn serve(&self) {
        let mut run = (self.new_runner)();
        let mut state = self.state.lock();
        loop {
            let Some(stream) = state.take_ready() else {
                if state.is_closed {
                    return;
                }
                self.has_work.wait(&mut state);
                continue;
            };
            let job = &state.queues[&stream][0];
            let work = job.work.clone();
            let stop = Arc::new(AtomicBool::new(job.aborted.load(Ordering::Relaxed)));
            let deadline = Instant::now() + FIRST_TIME * 2u32.saturating_pow(job.stops);
            let attempt = Attempt { stop: stop.clone(), deadline, is_repeat: job.stops > 0 };
            state.running.insert(stream, attempt);
            let result = MutexGuard::unlocked(&mut state, || run(work, &stop));
            state.running.remove(&stream);
            self.end_attempt(&mut state, stream, result);
            // The end of a repeat may let another thread begin one.
            if state.ready.len() > 1 {
                self.has_work.notify_one();
            }
        }
    }

    fn end_attempt(&self, state: &mut State, stream: StreamId, result: Result<Output>) {
        let queue = state.queues.get_mut(&stream).expect("a stream keeps its queue while it runs");
        if result.as_ref().is_err_and(|error| error.is(Kind::Aborted)) && !queue[0].aborted.load(Ordering::Relaxed) {
            queue[0].stops += 1;
        } else {
            (self.report)(queue[0].id, result);
            queue.pop_front();
        }
        if queue.is_empty() {
            state.queues.remove(&stream);
        } else {
            state.ready.push_back(stream);
        }
    }
}
