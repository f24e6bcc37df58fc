//! What a worker knows of the other nodes of a cluster, and how it talks to their workers.
//!
//! It connects to its own node's *gateway*, a Unix socket, and names a worker and one of its services. The gateway
//! carries the bytes both ways, encrypted, to that service's own Unix socket. A gateway that cannot do so has one of
//! the two nodes put out of the run, so a worker need only wait.

use std::io;
use std::net::IpAddr;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rdt_core::fabric::Fabric;
use rdt_core::id::WorkerId;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

pub use crate::local::{check_user, connect};
use crate::reactor::{DESK, unless};
pub use crate::shortage::{Retries, lacks_descriptors};
use crate::{desk, local, shortage};

/// How soon a courier calls again at a worker that has yet to open the service.
const REDIAL: Duration = Duration::from_millis(20);

/// A gateway's first byte if the worker has taken the connection. It sends none if the worker is not there.
pub const TAKEN: u8 = 0;
/// Its first byte if either node's process had no descriptor for the connection.
pub const NO_DESCRIPTOR: u8 = 1;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Service {
    Desk,
    /// The messages of the manual level.
    Peers,
    NcclBoard,
}

/// What a connection to a gateway begins with, padded with zeros.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub node: u32,
    pub worker: WorkerId,
    pub service: Service,
}

impl Destination {
    pub const BYTES: usize = 16;

    /// On its own node.
    pub fn socket(self, run: u128) -> io::Result<SocketAddr> {
        desk::address(run, self.worker, self.service)
    }
}

pub fn gateway(run: u128, node: u32) -> io::Result<SocketAddr> {
    local::abstract_name(run, format_args!("node-{node}"))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub run: u128,
    pub node: u32,
    pub fabric: Arc<Fabric>,
    /// Each node's address, as this one reaches it.
    pub hosts: Vec<IpAddr>,
    /// Where to listen.
    pub bind: IpAddr,
    /// The one that leads to the other nodes, for libraries that want its name.
    pub interface: String,
    /// The fence timeout, which is also how long a connection may take to be made.
    pub timeouts: Duration,
    /// Tensor bytes cross between nodes unencrypted, as `--plaintext` asks.
    pub plaintext: bool,
}

impl Network {
    pub fn is_remote(&self, peer: WorkerId) -> bool {
        self.fabric.node(peer) != self.node
    }

    /// A peer that is not can be reached at its own socket, and passed descriptors, whichever node it is on.
    pub fn is_on_other_host(&self, peer: WorkerId) -> bool {
        // The first device slots are those of the nodes, in their order.
        self.fabric.host(peer) != self.fabric.device_slots[self.node as usize].host
    }

    /// Whether the bytes of tensors that go to this peer over `tcp` are encrypted.
    pub(crate) fn encrypts(&self, peer: WorkerId) -> bool {
        self.is_remote(peer) && !self.plaintext
    }

    pub(crate) fn host_of(&self, peer: WorkerId) -> IpAddr {
        self.hosts[self.fabric.node(peer) as usize]
    }

    /// Returns once the worker has taken the connection. If it cannot, the error is that of a closed one.
    pub(crate) async fn connect(&self, worker: WorkerId, service: Service) -> io::Result<UnixStream> {
        let mut socket = local::connect(&gateway(self.run, self.node)?).await?;
        let mut header = [0; Destination::BYTES];
        let destination = Destination { node: self.fabric.node(worker), worker, service };
        postcard::to_slice(&destination, &mut header).expect("a destination fits");
        // A gateway with no descriptor to spare answers and closes without reading.
        _ = socket.write_all(&header).await;
        match socket.read_u8().await? {
            TAKEN => Ok(socket),
            _ => Err(Errno::MFILE.into()),
        }
    }

    /// Gives `take` what each [`Courier`] brings, in its order, for as long as the process lives. It must not block.
    pub fn receive(
        &self,
        own: WorkerId,
        service: Service,
        take: impl Fn(WorkerId, Vec<u8>) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let take = Arc::new(take);
        local::listen(&desk::address(self.run, own, service)?, move |socket, _| {
            let (mut socket, take) = (BufReader::new(socket), take.clone());
            async move {
                let sender = postcard::from_bytes(&next_message(&mut socket).await?).map_err(io::Error::other)?;
                loop {
                    take(sender, next_message(&mut socket).await?);
                }
            }
        })
    }
}

async fn next_message(socket: &mut BufReader<UnixStream>) -> io::Result<Vec<u8>> {
    let mut message = vec![0; socket.read_u64_le().await? as usize];
    socket.read_exact(&mut message).await?;
    Ok(message)
}

/// Takes messages to a service of a worker on another node, and never blocks. Those for a dead worker are dropped.
#[derive(Debug)]
pub struct Courier {
    queue: mpsc::UnboundedSender<Vec<u8>>,
    /// Dropping it ends the attempts to connect.
    _wanted: oneshot::Sender<()>,
}

impl Courier {
    pub fn new(network: &'static Network, own: WorkerId, peer: WorkerId, service: Service) -> Self {
        let ((queue, mut messages), (wanted, dismissed)) = (mpsc::unbounded_channel::<Vec<u8>>(), oneshot::channel());
        DESK.handle().spawn(async move {
            let Some(Some(mut socket)) = unless(dismissed, dial(network, peer, service)).await else { return };
            while let Some(message) = messages.recv().await {
                if socket.write_all(&message).await.is_err() {
                    return;
                }
            }
        });
        let courier = Self { queue, _wanted: wanted };
        courier.send(&own);
        courier
    }

    pub fn send(&self, message: &impl Serialize) {
        let mut bytes = postcard::to_extend(message, vec![0; 8]).expect("every message can be encoded");
        let len = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&len.to_le_bytes());
        let _ = self.queue.send(bytes);
    }
}

async fn dial(network: &Network, peer: WorkerId, service: Service) -> Option<UnixStream> {
    let mut retries = Retries::default();
    loop {
        match network.connect(peer, service).await {
            Ok(socket) => return Some(socket),
            Err(error) if lacks_descriptors(&error) => {
                if !retries.pause().await {
                    shortage::fail_run(shortage::failed(format_args!("cannot link to {peer}"), &error));
                    return None;
                }
            }
            Err(_) => tokio::time::sleep(REDIAL).await,
        }
    }
}
