//! What other threads hand to the task at one end of a ring.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use tokio::sync::Notify;

use super::handshake::Step;
use crate::net::reactor::unless;
use crate::transports::{Half, Side, TransportContext};

pub(super) struct Queue<T>(Mutex<VecDeque<T>>);

impl<T> Queue<T> {
    pub fn push(&self, item: T) {
        self.0.lock().push_back(item);
    }

    pub fn pop(&self) -> Option<T> {
        self.0.lock().pop_front()
    }
}

pub(super) struct End {
    pub context: TransportContext,
    pub peer: WorkerId,
    pub side: Side,
    pub halves: Queue<Half>,
    pub steps: Queue<Step>,
    forgotten: AtomicBool,
    wakeup: Notify,
}

impl End {
    pub fn new(context: TransportContext, peer: WorkerId, side: Side) -> Self {
        let halves = Queue(Mutex::default());
        let steps = Queue(Mutex::default());
        Self { context, peer, side, halves, steps, forgotten: false.into(), wakeup: Notify::new() }
    }

    /// Has the task look at its queues again.
    pub fn wake(&self) {
        self.wakeup.notify_one();
    }

    pub async fn woken(&self) {
        self.wakeup.notified().await;
    }

    pub fn forget(&self) {
        self.forgotten.store(true, Ordering::Release);
        self.wake();
    }

    pub fn is_forgotten(&self) -> bool {
        self.forgotten.load(Ordering::Acquire)
    }

    /// Waits for an item of one of its queues, or until the peer is forgotten.
    pub async fn next<T>(&self, queue: &Queue<T>) -> Option<T> {
        while !self.is_forgotten() {
            match queue.pop() {
                Some(item) => return Some(item),
                None => self.woken().await,
            }
        }
        None
    }

    pub async fn unless_forgotten<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let forgotten = async {
            while !self.is_forgotten() {
                self.woken().await;
            }
        };
        unless(forgotten, work).await
    }
}
