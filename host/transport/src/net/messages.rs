//! One-way messages, in order, to a service of a worker on another node.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rdt_core::id::WorkerId;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use super::framing::Buffer;
use super::network::{Network, Service};
use super::reactor::{RPC, unless};
use super::{rpc, unix};
use crate::os::ulimit::{self, Retries, lacks_descriptors};
use crate::run_failure::fail_run;

/// How soon a sender calls again at a worker that has yet to open the service.
const REDIAL: Duration = Duration::from_millis(20);
/// A read has room for at least this much.
const READ_BYTES: usize = 8 << 10;

impl Network {
    /// Gives `take` the encoded messages of each [`MessageSender`], in their order, for as long as the process lives.
    /// It must not block.
    pub fn receive(
        &self,
        own: WorkerId,
        service: Service,
        take: impl Fn(WorkerId, Vec<u8>) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let take = Arc::new(take);
        unix::listen(&rpc::address(self.run, own, service)?, move |socket, _| read_messages(socket, take.clone()))
            .map(drop)
    }
}

/// A connection's first message names its sender.
async fn read_messages(mut socket: UnixStream, take: Arc<impl Fn(WorkerId, Vec<u8>)>) -> io::Result<()> {
    let mut buffer = Buffer::default();
    let sender = postcard::from_bytes(&next_message(&mut socket, &mut buffer).await?).map_err(io::Error::other)?;
    loop {
        take(sender, next_message(&mut socket, &mut buffer).await?);
    }
}

async fn next_message(socket: &mut UnixStream, buffer: &mut Buffer) -> io::Result<Vec<u8>> {
    loop {
        if let Some(message) = buffer.pop_with(<[u8]>::to_vec) {
            return Ok(message);
        }
        buffer.bytes.reserve(READ_BYTES);
        if socket.read_buf(&mut buffer.bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Takes messages to a service of a worker on another node, and never blocks. Those for a dead worker are dropped.
#[derive(Debug)]
pub struct MessageSender {
    queue: mpsc::UnboundedSender<Vec<u8>>,
    /// Dropping it ends the attempts to connect.
    _wanted: oneshot::Sender<()>,
}

impl MessageSender {
    pub fn new(network: &'static Network, own: WorkerId, peer: WorkerId, service: Service) -> Self {
        let (queue, mut messages) = mpsc::unbounded_channel::<Vec<u8>>();
        let (wanted, dropped) = oneshot::channel();
        RPC.handle().spawn(async move {
            let Some(Some(mut socket)) = unless(dropped, dial(network, peer, service)).await else { return };
            while let Some(message) = messages.recv().await {
                if socket.write_all(&message).await.is_err() {
                    return;
                }
            }
        });
        let sender = Self { queue, _wanted: wanted };
        sender.send(&own);
        sender
    }

    pub fn send(&self, message: &impl Serialize) {
        let mut buffer = Buffer::default();
        buffer.push(message);
        _ = self.queue.send(buffer.bytes);
    }
}

async fn dial(network: &Network, peer: WorkerId, service: Service) -> Option<UnixStream> {
    let mut retries = Retries::default();
    loop {
        match network.connect(peer, service).await {
            Ok(socket) => return Some(socket),
            Err(error) if lacks_descriptors(&error) => {
                if !retries.pause().await {
                    fail_run(ulimit::failed(format_args!("cannot link to {peer}"), &error));
                    return None;
                }
            }
            Err(_) => tokio::time::sleep(REDIAL).await,
        }
    }
}
