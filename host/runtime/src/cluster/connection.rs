//! Ordered messages of any size between node 0 and a follower. Sending never blocks.
//!
//! An idle connection sends empty frames as heartbeats, from a thread that nothing else holds up. So silence means that
//! the node or the network is gone.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rdt_core::cluster::Lease;
use rdt_transport::framing::Buffer;
use rdt_transport::secure::{Channel, FRAME, Reader, Writer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::heartbeat;
use super::listener::{Listener, MainWaker};

/// The frames that may wait to be taken in.
const MAX_WAITING_FRAMES: usize = 64;

pub(super) struct Connection {
    outgoing: mpsc::UnboundedSender<Arc<Vec<u8>>>,
    incoming: mpsc::Receiver<io::Result<Vec<u8>>>,
    backlog: Arc<AtomicUsize>,
    unsent: Buffer,
    received: Buffer,
    /// Why the connection has ended. It is `TimedOut` if the lease has expired.
    pub end: Option<io::Error>,
    tasks: [AbortHandle; 2],
}

impl Connection {
    pub fn new(Channel { reader, writer }: Channel, listener: &Listener, lease: Lease) -> Self {
        let interval = heartbeat::interval(&lease);
        let (outgoing, queue) = mpsc::unbounded_channel();
        let (arrivals, incoming) = mpsc::channel(MAX_WAITING_FRAMES);
        let backlog = Arc::<AtomicUsize>::default();
        let tasks = [
            listener.reactor().spawn(read(reader, lease, arrivals, listener.waker.clone())).abort_handle(),
            listener
                .reactor()
                .spawn(write(writer, interval, queue, backlog.clone(), listener.waker.clone()))
                .abort_handle(),
        ];
        Self { outgoing, incoming, backlog, unsent: Buffer::default(), received: Buffer::default(), end: None, tasks }
    }

    /// Adds a message to the next [`Self::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.unsent.push(message);
    }

    pub fn flush(&mut self) {
        if !self.unsent.bytes.is_empty() {
            let bytes = std::mem::take(&mut self.unsent.bytes);
            self.send_shared(bytes.into());
        }
    }

    /// Sends the bytes of a [`Buffer`] at once.
    pub fn send_shared(&self, bytes: Arc<Vec<u8>>) {
        self.backlog.fetch_add(bytes.len(), Ordering::Relaxed);
        let _ = self.outgoing.send(bytes);
    }

    pub fn send_now(&mut self, message: &impl Serialize) {
        self.send(message);
        self.flush();
    }

    /// The bytes that wait for the socket.
    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    /// Takes in what has arrived, up to a bound, so a flood cannot keep the reader here.
    pub fn fill(&mut self) {
        for arrival in std::iter::from_fn(|| self.incoming.try_recv().ok()).take(MAX_WAITING_FRAMES) {
            match arrival {
                Ok(frame) => self.received.bytes.extend(frame),
                Err(error) => self.end = Some(error),
            }
        }
    }

    /// Whether the other end has said something, or has gone.
    pub fn has_input(&mut self) -> bool {
        self.fill();
        self.end.is_some() || !self.received.rest().is_empty()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.received.pop()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        for task in &self.tasks {
            task.abort();
        }
    }
}

async fn read(mut reader: Reader, mut lease: Lease, arrivals: mpsc::Sender<io::Result<Vec<u8>>>, waker: MainWaker) {
    loop {
        let frame = heartbeat::receive(&mut reader, &mut lease).await;
        let last = frame.is_err();
        if !frame.as_ref().is_ok_and(Vec::is_empty) {
            let _ = arrivals.send(frame).await;
            waker.wake();
        }
        if last {
            return;
        }
    }
}

/// An error needs no report, since the reader gets one too.
async fn write(
    mut writer: Writer,
    beat: Duration,
    mut queue: mpsc::UnboundedReceiver<Arc<Vec<u8>>>,
    backlog: Arc<AtomicUsize>,
    waker: MainWaker,
) -> io::Result<()> {
    loop {
        match timeout(beat, queue.recv()).await {
            Ok(Some(bytes)) => {
                for frame in bytes.chunks(FRAME) {
                    writer.send(frame).await?;
                }
                if backlog.fetch_sub(bytes.len(), Ordering::Relaxed) > FRAME {
                    waker.wake();
                }
            }
            Ok(None) => return Ok(()),
            Err(_) => writer.send(&[]).await?,
        }
    }
}
