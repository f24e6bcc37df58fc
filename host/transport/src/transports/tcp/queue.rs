//! The queue of one direction and class of a pair, and the future that works through it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::{Error, Kind};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::body::Body;
use super::lost;
use super::reactor::Class;

pub(super) struct Queue {
    pub peer: WorkerId,
    pub class: Class,
    /// Changes only under the lock of `state`.
    closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Body>,
    /// How many have left the queue. Both ends queue the same transfers, so this numbers them alike.
    passed: u64,
    driver: Option<(Arc<Driver>, AbortHandle)>,
    /// Wakes the driver's task, if it waits for nothing but the queue.
    idle: Option<Waker>,
}

/// A task's future, which other threads can also poll and drop.
struct Driver {
    reactor: Handle,
    future: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
}

impl Driver {
    fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut future = self.future.lock();
        future.as_mut().map_or(Poll::Ready(()), |future| future.as_mut().poll(context)).map(|()| *future = None)
    }
}

impl Queue {
    pub fn new(peer: WorkerId, class: Class) -> Self {
        Self { peer, class, closed: false.into(), state: Mutex::default() }
    }

    pub fn is_driven(&self) -> bool {
        self.state.lock().driver.is_some()
    }

    pub fn passed(&self) -> u64 {
        self.state.lock().passed
    }

    /// Runs `future` in place of the one before it, whose transfer fails. One thread at a time may call this.
    pub fn drive(&self, future: impl Future<Output = ()> + Send + 'static) {
        let reactor = self.class.reactor();
        self.stop();
        let mut state = self.state.lock();
        if !self.closed.load(Ordering::Relaxed) {
            let driver = Arc::new(Driver { reactor, future: Mutex::new(Some(Box::pin(future))) });
            let polled = driver.clone();
            let task = driver.reactor.spawn(poll_fn(move |context| polled.poll(context)));
            (state.driver, state.idle) = (Some((driver, task.abort_handle())), None);
        }
    }

    /// Once this returns, the future and its socket are gone.
    pub fn stop(&self) {
        let driver = self.state.lock().driver.take();
        if let Some((driver, task)) = driver {
            *driver.future.lock() = None;
            task.abort();
        }
    }

    /// On an idle queue of small transfers, the caller takes the first steps itself. They never wait, and take less
    /// time than waking the reactor would.
    pub fn push(&self, body: Body) {
        let mut state = self.state.lock();
        if self.closed.load(Ordering::Relaxed) {
            drop(state);
            return body.end(Err(lost(self.peer)));
        }
        state.queue.push_back(body);
        let (Some(task), Some((driver, _))) = (state.idle.take(), state.driver.clone()) else { return };
        drop(state);
        let _entered = driver.reactor.enter();
        if self.class != Class::Small || driver.poll(&mut Context::from_waker(&task)).is_ready() {
            task.wake();
        }
    }

    /// The next transfer from number `first` on. The peer has given up those before it.
    pub async fn next(&self, first: u64) -> Body {
        loop {
            let (number, body) = poll_fn(|context| {
                let mut state = self.state.lock();
                let Some(body) = state.queue.pop_front() else {
                    state.idle = Some(context.waker().clone());
                    return Poll::Pending;
                };
                state.passed += 1;
                Poll::Ready((state.passed - 1, body))
            })
            .await;
            if number >= first {
                return body;
            }
            body.end(Err(Kind::Device.error(format!("it was cut off from {} before it could end", self.peer))));
        }
    }

    pub fn fail_queued(&self, error: &Error) {
        let mut state = self.state.lock();
        let queued = std::mem::take(&mut state.queue);
        state.passed += queued.len() as u64;
        drop(state);
        queued.into_iter().for_each(|body| body.end(Err(error.clone())));
    }

    /// Fails every transfer, now and later.
    pub fn close(&self) {
        let state = self.state.lock();
        self.closed.store(true, Ordering::Relaxed);
        drop(state);
        self.stop();
        self.fail_queued(&lost(self.peer));
    }
}
