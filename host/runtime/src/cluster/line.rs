//! Ordered messages of any size between two nodes. Sending never blocks. A line that has nothing to carry sends
//! empty frames, from a thread that nothing else holds up, so silence means that the node or the network is gone.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rdt_transport::secure::{Channel, FRAME, Reader, Writer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::door::{Alarm, Door};
use rdt_transport::framing::Buffer;

/// Silence is counted in this many steps, so that a pause of this process is held against nobody.
pub(super) const STEPS: u32 = 40;
/// The frames that may wait to be taken in.
const WAITING: usize = 64;

pub(super) fn step(silence: Duration) -> Duration {
    (silence / STEPS).max(Duration::from_millis(1))
}

/// The next frame, or an error of kind `TimedOut`.
pub(super) async fn hear(reader: &mut Reader, silence: Duration) -> io::Result<Vec<u8>> {
    let mut frame = pin!(reader.receive());
    for _ in 0..STEPS {
        if let Ok(frame) = timeout(step(silence), &mut frame).await {
            return frame;
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

pub(super) struct Line {
    outward: mpsc::UnboundedSender<Arc<Vec<u8>>>,
    inward: mpsc::Receiver<io::Result<Vec<u8>>>,
    backlog: Arc<AtomicUsize>,
    unsent: Buffer,
    received: Buffer,
    /// Nothing follows what has been taken in.
    pub end: Option<io::Error>,
    tasks: [AbortHandle; 2],
}

impl Line {
    pub fn new(Channel { reader, writer }: Channel, door: &Door, silence: Duration) -> Self {
        let ((outward, queue), (arrivals, inward)) = (mpsc::unbounded_channel(), mpsc::channel(WAITING));
        let backlog = Arc::<AtomicUsize>::default();
        let tasks = [
            door.reactor().spawn(read(reader, silence, arrivals, door.alarm.clone())).abort_handle(),
            door.reactor()
                .spawn(write(writer, step(silence), queue, backlog.clone(), door.alarm.clone()))
                .abort_handle(),
        ];
        Self { outward, inward, backlog, unsent: Buffer::default(), received: Buffer::default(), end: None, tasks }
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
        let _ = self.outward.send(bytes);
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
        for arrival in std::iter::from_fn(|| self.inward.try_recv().ok()).take(WAITING) {
            match arrival {
                Ok(frame) => self.received.bytes.extend(frame),
                Err(error) => self.end = Some(error),
            }
        }
    }

    /// Whether the other end has said something, or has gone.
    pub fn has_news(&mut self) -> bool {
        self.fill();
        self.end.is_some() || !self.received.rest().is_empty()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.received.pop()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

async fn read(mut reader: Reader, silence: Duration, arrivals: mpsc::Sender<io::Result<Vec<u8>>>, alarm: Alarm) {
    loop {
        let frame = hear(&mut reader, silence).await;
        let last = frame.is_err();
        if !frame.as_ref().is_ok_and(Vec::is_empty) {
            let _ = arrivals.send(frame).await;
            alarm.ring();
        }
        if last {
            return;
        }
    }
}

/// The reader hears of an error too.
async fn write(
    mut writer: Writer,
    beat: Duration,
    mut queue: mpsc::UnboundedReceiver<Arc<Vec<u8>>>,
    backlog: Arc<AtomicUsize>,
    alarm: Alarm,
) -> io::Result<()> {
    loop {
        match timeout(beat, queue.recv()).await {
            Ok(Some(bytes)) => {
                for frame in bytes.chunks(FRAME) {
                    writer.send(frame).await?;
                }
                if backlog.fetch_sub(bytes.len(), Ordering::Relaxed) > FRAME {
                    alarm.ring();
                }
            }
            Ok(None) => return Ok(()),
            Err(_) => writer.send(&[]).await?,
        }
    }
}
