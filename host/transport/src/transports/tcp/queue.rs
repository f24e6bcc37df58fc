//! The [queue](tcp::Queue) of one direction and class of a pair, and the future that carries out its actions.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::transports::tcp::{self, Action, Class};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::body::Body;
use super::reactor::reactor_for;
use crate::transports::Side;

pub(super) struct Queue {
    pub peer: WorkerId,
    pub class: Class,
    state: Mutex<State>,
}

struct State {
    protocol: tcp::Queue<Body>,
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
        if let Some(running) = future.as_mut()
            && running.as_mut().poll(context).is_pending()
        {
            return Poll::Pending;
        }
        *future = None;
        Poll::Ready(())
    }
}

impl Queue {
    pub fn new(peer: WorkerId, side: Side, class: Class) -> Self {
        let state = State { protocol: tcp::Queue::new(peer, side), driver: None, idle: None };
        Self { peer, class, state: Mutex::new(state) }
    }

    pub fn is_driven(&self) -> bool {
        self.state.lock().driver.is_some()
    }

    /// Gives the protocol an input.
    pub fn with<T>(&self, input: impl FnOnce(&mut tcp::Queue<Body>) -> T) -> T {
        input(&mut self.state.lock().protocol)
    }

    /// Runs `future` in place of the one before it, whose transfer fails. One thread at a time may call this.
    pub fn drive(&self, future: impl Future<Output = ()> + Send + 'static) {
        let reactor = reactor_for(self.class);
        self.stop();
        let mut state = self.state.lock();
        if !state.protocol.is_peer_lost() {
            let driver = Arc::new(Driver { reactor, future: Mutex::new(Some(Box::pin(future))) });
            let polled = driver.clone();
            let task = driver.reactor.spawn(poll_fn(move |context| polled.poll(context)));
            state.driver = Some((driver, task.abort_handle()));
            state.idle = None;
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
        state.protocol.post(body);
        if state.protocol.is_peer_lost() {
            drop(state);
            return self.fail_queued();
        }
        let (Some(task), Some((driver, _))) = (state.idle.take(), state.driver.clone()) else { return };
        drop(state);
        let _entered = driver.reactor.enter();
        if self.class != Class::Small || driver.poll(&mut Context::from_waker(&task)).is_ready() {
            task.wake();
        }
    }

    pub async fn next_action(&self) -> Action<Body> {
        poll_fn(|context| {
            let mut state = self.state.lock();
            let Some(action) = state.protocol.poll_action() else {
                state.idle = Some(context.waker().clone());
                return Poll::Pending;
            };
            Poll::Ready(action)
        })
        .await
    }

    /// Fails every transfer, now and later.
    pub fn close(&self) {
        self.with(tcp::Queue::handle_peer_loss);
        self.stop();
        self.fail_queued();
    }

    /// Takes the place of the driver once the peer is lost.
    fn fail_queued(&self) {
        while let Some(action) = self.with(tcp::Queue::poll_action) {
            if let Action::Fail(body, error) = action {
                body.end(Err(error));
            }
        }
    }
}
