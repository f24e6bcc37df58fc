//! The thread behind one stream. It keeps the device's queue fed, and reports each piece of work as its event fires.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdt_core::id::WorkId;
use rdt_core::work::{Memory, Output, StreamId, Work};
use rdt_core::{Error, Result};

use super::executor::Executor;
use super::{EngineEvent, EventSender, Hardware};
use crate::devices::Fence;

/// Busy time is queued in slices, so that the end of the run can cut it short.
const BUSY_SLICE: u64 = 20_000_000;
/// An event is polled without a pause for this long, which covers most copies, and then at intervals.
const EAGER: Duration = Duration::from_millis(3);
const INTERVAL: Duration = Duration::from_micros(50);
/// A GPU's thread stays awake this long for its next work, since waking it takes longer than a small copy.
const LINGER: Duration = Duration::from_micros(200);
/// The same where no other thread wants the core. It covers a round through the coordinator and another card.
const LONG_LINGER: Duration = Duration::from_millis(2);

pub(super) struct Job {
    pub id: WorkId,
    pub work: Work,
    pub aborted: Arc<AtomicBool>,
    /// From [`StreamThread::fence`], if the work must follow another thread's.
    pub behind: Option<mpsc::Receiver<Fence>>,
}

#[allow(clippy::large_enum_variant, reason = "the largest is the commonest")]
enum Command {
    Run(Job),
    /// Sends a fence behind the thread's work so far, or hangs up once that has ended.
    Fence(mpsc::Sender<Fence>),
}

/// The engine's end of a thread. Dropping it ends the thread.
pub(super) struct StreamThread {
    commands: mpsc::Sender<Command>,
    outstanding: usize,
    is_closed: bool,
}

impl StreamThread {
    pub fn start(stream: StreamId, hardware: Arc<Hardware>, events: EventSender) -> Result<Self> {
        let (commands, queue) = mpsc::channel();
        let runner = Runner {
            stream,
            executor: Executor::new(hardware.clone()),
            events,
            linger: if hardware.has_spare_cores { LONG_LINGER } else { LINGER },
            hardware,
            in_flight: VecDeque::new(),
            memory: Memory::Host,
            progressed: Instant::now(),
        };
        match std::thread::Builder::new().name("stream".into()).spawn(move || runner.serve(&queue)) {
            Ok(_) => Ok(Self { commands, outstanding: 0, is_closed: false }),
            Err(error) => Err(super::no_thread(&error)),
        }
    }

    pub fn push(&mut self, job: Job) {
        self.outstanding += 1;
        self.commands.send(Command::Run(job)).expect("a stream's thread outlives its sender");
    }

    /// For a job of another thread that must follow all that has been pushed here.
    pub fn fence(&self) -> mpsc::Receiver<Fence> {
        let (sender, fence) = mpsc::channel();
        self.commands.send(Command::Fence(sender)).expect("a stream's thread outlives its sender");
        fence
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// Returns whether the thread can now be dropped.
    pub fn complete_one(&mut self) -> bool {
        self.outstanding -= 1;
        self.is_idle() && self.is_closed
    }

    /// Returns whether the thread can now be dropped.
    pub fn close(&mut self) -> bool {
        self.is_closed = true;
        self.is_idle()
    }
}

struct Runner {
    stream: StreamId,
    executor: Executor,
    events: EventSender,
    hardware: Arc<Hardware>,
    /// Queued work, each with an event behind it on the stream of `memory`. A slice of busy time has no id.
    in_flight: VecDeque<(Option<WorkId>, Output)>,
    memory: Memory,
    linger: Duration,
    progressed: Instant,
}

impl Runner {
    fn serve(mut self, queue: &mpsc::Receiver<Command>) {
        loop {
            let command = if self.in_flight.is_empty() { self.next(queue) } else { queue.try_recv().ok() };
            match command {
                Some(Command::Run(job)) => self.begin(job),
                Some(Command::Fence(follower)) => self.fence(&follower),
                None if self.in_flight.is_empty() => return,
                None => self.pause(),
            }
            self.collect();
        }
    }

    /// Waits for a message, or for its sender's end.
    fn next<T>(&self, queue: &mpsc::Receiver<T>) -> Option<T> {
        while self.memory == Memory::Cuda && self.progressed.elapsed() < self.linger {
            match queue.try_recv() {
                Err(mpsc::TryRecvError::Empty) => std::thread::yield_now(),
                message => return message.ok(),
            }
        }
        queue.recv().ok()
    }

    fn fence(&mut self, follower: &mpsc::Sender<Fence>) {
        if self.in_flight.is_empty() {
            return;
        }
        match self.executor.stream(self.memory).and_then(|stream| stream.fence()) {
            Ok(Some(fence)) => _ = follower.send(fence),
            // The follower can still wait here for the work's end.
            Ok(None) | Err(_) => self.wait_for_all(),
        }
    }

    fn follow(&mut self, leader: &mpsc::Receiver<Fence>) -> Result<()> {
        self.progressed = Instant::now();
        match self.next(leader) {
            Some(fence) => self.executor.stream(self.memory)?.follow(fence),
            None => Ok(()),
        }
    }

    fn begin(&mut self, Job { id, mut work, aborted, behind }: Job) {
        // The streams of two kinds of memory know nothing of each other's order.
        let memory = self.executor.memory(&work);
        if memory != self.memory {
            self.wait_for_all();
            self.memory = memory;
        }
        if let Some(leader) = behind
            && let Err(error) = self.follow(&leader)
        {
            self.wait_for_all();
            return self.report(Some(id), Err(error));
        }
        if let Work::Busy { nanoseconds } = &mut work {
            while *nanoseconds > BUSY_SLICE && !self.hardware.skips_busy_time.load(Ordering::Relaxed) {
                *nanoseconds -= BUSY_SLICE;
                self.enqueue(None, Work::Busy { nanoseconds: BUSY_SLICE }, &aborted);
                self.wait_for_all();
            }
            if self.hardware.skips_busy_time.load(Ordering::Relaxed) {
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
                self.wait_for_all();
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
                Ok(true) => {
                    let (id, output) = self.in_flight.pop_front().expect("an event has work in flight");
                    self.report(id, Ok(output));
                }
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

    fn wait_for_all(&mut self) {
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
        if let Some(id) = id {
            self.events.send(Some(self.stream), EngineEvent::Ended(id, result));
        }
    }
}
