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
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

pub use crate::net::unix::{check_user, connect};
use crate::net::{rpc, unix};
pub use crate::os::ulimit::{Retries, lacks_descriptors};

/// A gateway's first byte if the worker has taken the connection. It sends none if the worker is not there.
pub const TAKEN: u8 = 0;
/// Its first byte if either node's process had no descriptor for the connection.
pub const NO_DESCRIPTOR: u8 = 1;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Service {
    Rpc,
    /// The messages of the manual level.
    Peers,
    NcclStatus,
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
        rpc::address(run, self.worker, self.service)
    }
}

pub fn gateway(run: u128, node: u32) -> io::Result<SocketAddr> {
    unix::abstract_name(run, format_args!("node-{node}"))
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
    pub fence_timeout: Duration,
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
        let mut socket = unix::connect(&gateway(self.run, self.node)?).await?;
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
}
