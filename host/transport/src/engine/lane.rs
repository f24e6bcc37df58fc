//! The thread behind one stream. It keeps the device's queue fed, and reports each piece of work as its event fires.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdt_core::id::WorkId;
use rdt_core::work::{Memory, Output, StreamId, Work};
use rdt_core::{Error, Result};

use super::executor::Executor;
use super::{Hardware, News, Outlet};

/// Busy time is queued in slices, so that the end of the run can cut it short.
const BUSY_SLICE: u64 = 20_000_000;
/// An event is polled without a pause for this long, which covers most copies, and then at intervals.
const EAGER: Duration = Duration::from_millis(3);
const INTERVAL: Duration = Duration::from_micros(50);
/// A GPU's lane stays awake this long for its next work, since waking it takes longer than a small copy.
const LINGER: Duration = Duration::from_micros(200);

/// Work, and the flag that is set when it is aborted.
type Job = (WorkId, Work, Arc<AtomicBool>);

/// The engine's end of a lane. Dropping it ends the thread.
pub(super) struct Lane {
    jobs: mpsc::Sender<Job>,
    outstanding: usize,
    dismissed: bool,
}

impl Lane {
    pub fn start(stream: StreamId, hardware: Arc<Hardware>, outlet: Outlet) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let runner = Runner {
            stream,
            executor: Executor::new(hardware.clone()),
            outlet,
            hardware,
            in_flight: VecDeque::new(),
            memory: Memory::Host,
            progressed: Instant::now(),
        };
        match std::thread::Builder::new().name("lane".into()).spawn(move || runner.serve(&queue)) {
            Ok(_) => Ok(Self { jobs, outstanding: 0, dismissed: false }),
            Err(error) => Err(super::no_thread(&error)),
        }
    }

    pub fn push(&mut self, job: Job) {
        self.outstanding += 1;
        self.jobs.send(job).expect("a lane's thread outlives its sender");
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// Returns whether the lane can now be dropped.
    pub fn complete_one(&mut self) -> bool {
        self.outstanding -= 1;
        self.is_idle() && self.dismissed
    }

    /// Returns whether the lane can now be dropped.
    pub fn dismiss(&mut self) -> bool {
        self.dismissed = true;
        self.is_idle()
    }
}

struct Runner {
    stream: StreamId,
    executor: Executor,
    outlet: Outlet,
    hardware: Arc<Hardware>,
    /// Queued work, each with an event behind it on the stream of `memory`. A slice of busy time has no id.
    in_flight: VecDeque<(Option<WorkId>, Output)>,
    memory: Memory,
    progressed: Instant,
}

impl Runner {
    fn serve(mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let job = if self.in_flight.is_empty() { self.next(queue) } else { queue.try_recv().ok() };
            match job {
                Some(job) => self.begin(job),
                None if self.in_flight.is_empty() => return,
                None => self.pause(),
            }
            self.collect();
        }
    }

    /// Waits for work, or for the lane's end.
    fn next(&self, queue: &mpsc::Receiver<Job>) -> Option<Job> {
        while self.memory == Memory::Cuda && self.progressed.elapsed() < LINGER {
            match queue.try_recv() {
                Err(mpsc::TryRecvError::Empty) => std::thread::yield_now(),
                job => return job.ok(),
            }
        }
        queue.recv().ok()
    }

    fn begin(&mut self, (id, mut work, aborted): Job) {
        // The streams of two kinds of memory know nothing of each other's order.
        let memory = self.executor.memory(&work);
        if memory != self.memory {
            self.settle();
            self.memory = memory;
        }
        if let Work::Busy { nanoseconds } = &mut work {
            while *nanoseconds > BUSY_SLICE && !self.hardware.hurried.load(Ordering::Relaxed) {
                *nanoseconds -= BUSY_SLICE;
                self.enqueue(None, Work::Busy { nanoseconds: BUSY_SLICE }, &aborted);
                self.settle();
            }
            if self.hardware.hurried.load(Ordering::Relaxed) {
                *nanoseconds = 0;
            }
        }
        self.enqueue(Some(id), work, &aborted);
    }

    fn enqueue(&mut self, id: Option<WorkId>, work: Work, aborted: &AtomicBool) {
        self.progressed = Instant::now();
        let queued = self.executor.run(work, aborted);
        match queued.and_then(|output| self.executor.stream(self.memory)?.mark().map(|()| output)) {
            Ok(output) => self.in_flight.push_back((id, output)),
            Err(error) => {
                self.settle();
                // Part of it may have been queued, and its memory is released as soon as this is reported.
                self.executor.drain();
                self.report(id, Err(error));
            }
        }
    }

    /// Reports the work whose events have fired.
    fn collect(&mut self) {
        while !self.in_flight.is_empty() {
            match self.executor.stream(self.memory).and_then(|stream| stream.passed()) {
                Ok(false) => return,
                Ok(true) => self.in_flight.pop_front().into_iter().for_each(|(id, output)| self.report(id, Ok(output))),
                Err(error) => self.fail_all(&error),
            }
            self.progressed = Instant::now();
        }
    }

    fn fail_all(&mut self, error: &Error) {
        self.executor.drain();
        while let Some((id, _)) = self.in_flight.pop_front() {
            self.report(id, Err(error.clone()));
        }
    }

    fn settle(&mut self) {
        self.collect();
        while !self.in_flight.is_empty() {
            self.pause();
            self.collect();
        }
    }

    fn pause(&self) {
        if self.progressed.elapsed() < EAGER { std::thread::yield_now() } else { std::thread::sleep(INTERVAL) }
    }

    fn report(&self, id: Option<WorkId>, result: Result<Output>) {
        id.into_iter()
            .zip([result])
            .for_each(|(id, result)| self.outlet.send(Some(self.stream), News::Ended(id, result)));
    }
}
