//! Carries a worker's connections to the workers of other nodes, as [`rdt_transport::network`] describes.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::coordinator::Timeouts;
use rdt_transport::network::{self, Destination, NO_DESCRIPTOR, Retries, TAKEN, check_user, lacks_descriptors};
use rdt_transport::secure::{Channel, FRAME, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::heartbeat;
use super::listener::{self, Event, EventSender, Listener};
use super::protocol::Hello;

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// This node has run out of descriptors, which says nothing about another node.
struct NoDescriptor;

pub(super) struct Gateway {
    run: u128,
    node: u32,
    listeners: Vec<SocketAddr>,
    secret: Secret,
    timeouts: Timeouts,
    events: EventSender,
    /// The nodes with which this one exchanges heartbeats.
    watched: Mutex<BTreeSet<u32>>,
}

impl Gateway {
    pub fn open(
        listener: &Listener,
        run: u128,
        node: u32,
        listeners: Vec<SocketAddr>,
        secret: Secret,
        timeouts: Timeouts,
    ) -> io::Result<()> {
        let _entered = listener.reactor().enter();
        let unix = std::os::unix::net::UnixListener::bind_addr(&network::gateway(run, node)?)?;
        unix.set_nonblocking(true)?;
        let unix = UnixListener::from_std(unix)?;
        let spare = unix.as_fd().try_clone_to_owned()?;
        listener.runs.lock().insert(run.to_string());
        let events = listener.sender.clone();
        let gateway = Arc::new(Self { run, node, listeners, secret, timeouts, events, watched: Mutex::default() });
        tokio::spawn(gateway.serve(unix, spare));
        Ok(())
    }

    /// `spare` is given up for a moment when there is no other descriptor with which to tell a caller so.
    async fn serve(self: Arc<Self>, unix: UnixListener, spare: OwnedFd) {
        let mut spare = Some(spare);
        let mut retries = Retries::default();
        loop {
            if let Ok((socket, _)) = unix.accept().await {
                retries = Retries::default();
                tokio::spawn(self.clone().open_tunnel(socket));
            } else if !retries.pause().await {
                drop(spare.take());
                while let Ok(socket) = rustix::net::accept_with(&unix, rustix::net::SocketFlags::CLOEXEC) {
                    let _ = rustix::net::send(socket, &[NO_DESCRIPTOR], rustix::net::SendFlags::NOSIGNAL);
                }
                spare = unix.as_fd().try_clone_to_owned().ok();
                sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn open_tunnel(self: Arc<Self>, mut socket: UnixStream) -> io::Result<()> {
        check_user(&socket)?;
        let mut header = [0; Destination::BYTES];
        socket.read_exact(&mut header).await?;
        let to: Destination = postcard::from_bytes(&header).map_err(io::Error::other)?;
        if to.node as usize >= self.listeners.len() {
            return Err(io::Error::other(format!("the job has no node {}", to.node)));
        }
        if self.watched.lock().insert(to.node) {
            let gateway = self.clone();
            tokio::spawn(async move {
                let hello = Hello::Heartbeat { from: gateway.node, run: gateway.run.to_string() };
                match gateway.call(to.node, hello).await {
                    Ok(Some((channel, _))) => {
                        heartbeat::exchange(channel, to.node, gateway.timeouts, gateway.events.clone())
                    }
                    Ok(None) => {}
                    // The next connection tries again.
                    Err(NoDescriptor) => _ = gateway.watched.lock().remove(&to.node),
                }
            });
        }
        let hello = Hello::Tunnel { from: self.node, run: self.run.to_string(), to };
        match self.call(to.node, hello).await {
            Ok(Some((channel, answer))) if answer == [TAKEN] => {
                // A worker that has given up is told nothing, and its tunnel still ends in order.
                let _ = socket.write_u8(TAKEN).await;
                splice(socket, channel, to.node, self.timeouts.fence, &self.events);
                Ok(())
            }
            Ok(Some((_, answer))) => socket.write_all(&answer).await,
            Ok(None) => Ok(()),
            Err(NoDescriptor) => socket.write_u8(NO_DESCRIPTOR).await,
        }
    }

    /// A listener drops a caller that is slow, as all are in a partition, so only a refusal is final.
    async fn call(&self, node: u32, hello: Hello) -> Result<Option<(Channel, Vec<u8>)>, NoDescriptor> {
        let attempts = async {
            let mut retries = Retries::default();
            loop {
                let socket = TcpStream::connect(self.listeners[node as usize]);
                match async { listener::connect(socket.await?, self.secret, &hello).await }.await {
                    Ok(answer) => return Ok(Some(answer)),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
                    Err(error) if lacks_descriptors(&error) => {
                        if !retries.pause().await {
                            return Err(NoDescriptor);
                        }
                    }
                    Err(_) => sleep(RETRY_DELAY).await,
                }
            }
        };
        let answer = timeout(self.timeouts.fence, attempts).await.unwrap_or(Ok(None))?;
        if answer.is_none() {
            self.events.send(Event::Unreachable(node));
        }
        Ok(answer)
    }
}

/// The far end of a tunnel. Its first frame holds the caller's first byte, if there is to be one.
pub(super) fn accept_tunnel(
    mut channel: Channel,
    from: u32,
    run: &str,
    to: Destination,
    fence: Duration,
    events: EventSender,
) {
    let run = run.parse().unwrap_or_default();
    tokio::spawn(async move {
        let socket = network::connect(&to.socket(run)?).await;
        let answer: &[u8] = match &socket {
            Ok(_) => &[TAKEN],
            Err(error) if lacks_descriptors(error) => &[NO_DESCRIPTOR],
            Err(_) => &[],
        };
        channel.writer.send(answer).await?;
        splice(socket?, channel, from, fence, &events);
        io::Result::Ok(())
    });
}

/// An empty frame ends a direction. Any other end has lost bytes, which the workers cannot make up for.
fn splice(socket: UnixStream, channel: Channel, peer: u32, fence: Duration, events: &EventSender) {
    // A worker that stops reading for this long has been fenced.
    channel.keep_alive(fence).expect("a TCP socket has these options");
    let Channel { mut reader, mut writer } = channel;
    let (mut source, mut sink) = socket.into_split();
    let outgoing = async move {
        let mut chunk = Vec::new();
        loop {
            chunk.clear();
            let len = (&mut source).take(FRAME as u64).read_buf(&mut chunk).await.unwrap_or(0);
            writer.send(&chunk).await?;
            if len == 0 {
                return Ok(());
            }
            chunk.reserve(len);
        }
    };
    let incoming = async move {
        loop {
            match reader.receive().await? {
                frame if frame.is_empty() => return Ok(()),
                frame => drop(sink.write_all(&frame).await),
            }
        }
    };
    tokio::spawn(report_failure(outgoing, peer, events.clone()));
    tokio::spawn(report_failure(incoming, peer, events.clone()));
}

async fn report_failure(direction: impl Future<Output = io::Result<()>>, peer: u32, events: EventSender) {
    if direction.await.is_err() {
        events.send(Event::Unreachable(peer));
    }
}

#[cfg(test)]
mod tests {
    use proptest::array::uniform16;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn fuzz_a_header_that_names_no_node_of_the_job_opens_nothing() {
        let listener = Listener::new().unwrap();
        let gateway = Arc::new(Gateway {
            run: 1,
            node: 0,
            listeners: Vec::new(),
            secret: Secret::random(),
            timeouts: Timeouts::default(),
            events: listener.sender.clone(),
            watched: Mutex::default(),
        });
        proptest!(|(header in uniform16(prop_oneof![0..3u8, any::<u8>()]))| {
            let opened = listener.reactor().block_on(async {
                let (mut caller, socket) = UnixStream::pair().unwrap();
                caller.write_all(&header).await.unwrap();
                gateway.clone().open_tunnel(socket).await
            });
            prop_assert!(opened.is_err());
            prop_assert!(gateway.watched.lock().is_empty());
        });
    }
}
