//! The threads that wait on sockets. Each serves any number of peers as tasks, so a worker's threads do not grow with
//! its peers, and a frozen peer holds up only its own task.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

/// Carries requests, answers, and messages for other nodes. A worker starts it before anything else.
pub(crate) static RPC: Reactor = Reactor::new("rpc", 4);

/// One thread, which starts at first use and lasts as long as the process.
pub(crate) struct Reactor {
    name: &'static str,
    /// The most threads for its `spawn_blocking`. Work on those must never wait for a peer without a bound.
    helpers: usize,
    started: Mutex<Option<Handle>>,
}

impl Reactor {
    pub const fn new(name: &'static str, helpers: usize) -> Self {
        Self { name, helpers, started: Mutex::new(None) }
    }

    pub fn start(&self) -> io::Result<Handle> {
        let mut started = self.started.lock();
        if let Some(handle) = &*started {
            return Ok(handle.clone());
        }
        let runtime = Builder::new_current_thread()
            .thread_name(format!("{}-helper", self.name))
            .max_blocking_threads(self.helpers)
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name(self.name.into()).spawn(move || runtime.block_on(pending::<()>()))?;
        Ok(started.insert(handle).clone())
    }

    /// If there is no descriptor or thread for this one, the RPC endpoint's does its work.
    pub fn handle(&self) -> Handle {
        self.start().or_else(|_| RPC.start()).expect("the RPC reactor has started")
    }
}

/// The outcome of `work`, or `None` if `stop` ends first.
pub(crate) async fn unless<T>(stop: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let mut stop = pin!(stop);
    let mut work = pin!(work);
    poll_fn(|context| {
        if stop.as_mut().poll(context).is_ready() {
            return Poll::Ready(None);
        }
        work.as_mut().poll(context).map(Some)
    })
    .await
}
