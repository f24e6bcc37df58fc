//! What a worker knows of the other nodes of a cluster, and how it talks to their workers.
//!
//! It connects to its own node's *gateway*, a Unix socket, and names a worker and one of its services. The gateway
//! carries the bytes both ways, encrypted, to that service's own Unix socket. A gateway that cannot do so has one of
//! the two nodes put out of the run, so a worker need only wait.

use std::io::{self, BufReader, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdt_core::Result;
use rdt_core::fabric::Fabric;
use rdt_core::id::WorkerId;
use serde::{Deserialize, Serialize};

pub use crate::desk::check_user;
use crate::desk::{self, GLANCE};

/// How soon a courier calls again at a worker that has yet to open the service.
const REDIAL: Duration = Duration::from_millis(20);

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
    desk::abstract_name(run, format_args!("node-{node}"))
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
    pub patience: Duration,
    /// Tensor bytes cross between nodes unencrypted, as `--plaintext` asks.
    pub plaintext: bool,
}

impl Network {
    pub fn is_remote(&self, peer: WorkerId) -> bool {
        self.fabric.node(peer) != self.node
    }

    /// What a worker's libraries must find in its environment, unless the user has set it.
    pub fn variables(&self) -> Option<(&'static str, &str)> {
        Some(("UCX_NET_DEVICES", &*self.interface)).filter(|(name, _)| std::env::var_os(name).is_none())
    }

    pub(crate) fn host_of(&self, peer: WorkerId) -> IpAddr {
        self.hosts[self.fabric.node(peer) as usize]
    }

    /// Returns once the worker has taken the connection. If it cannot, the error is that of a closed one.
    pub(crate) fn connect(
        &self,
        worker: WorkerId,
        service: Service,
        aborted: &AtomicBool,
    ) -> io::Result<Result<UnixStream>> {
        let (mut socket, mut header) = (desk::connect(&gateway(self.run, self.node)?)?, [0; Destination::BYTES]);
        let destination = Destination { node: self.fabric.node(worker), worker, service };
        postcard::to_slice(&destination, &mut header).expect("a destination fits");
        socket.write_all(&header)?;
        socket.set_read_timeout(Some(GLANCE))?;
        let waits = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        match desk::until(aborted, || Some(socket.read_exact(&mut [0])).filter(|it| !it.as_ref().is_err_and(waits))) {
            Ok(taken) => taken.map(|()| Ok(socket)),
            Err(aborted) => Ok(Err(aborted)),
        }
    }

    /// Gives `take` what each [`Courier`] brings, in its order, for as long as the process lives.
    pub fn receive(
        &self,
        own: WorkerId,
        service: Service,
        take: impl Fn(WorkerId, Vec<u8>) + Send + Sync + 'static,
    ) -> io::Result<()> {
        desk::listen(&desk::address(self.run, own, service)?, move |socket| {
            let mut socket = BufReader::new(socket);
            let mut next = || {
                let mut len = [0; 8];
                socket.read_exact(&mut len)?;
                let mut message = vec![0; u64::from_le_bytes(len) as usize];
                socket.read_exact(&mut message).map(|()| message)
            };
            let sender = postcard::from_bytes(&next()?).map_err(io::Error::other)?;
            loop {
                take(sender, next()?);
            }
        })
    }
}

/// Takes messages to a service of a worker on another node, and never blocks. Those for a dead worker are dropped.
#[derive(Debug)]
pub struct Courier {
    queue: mpsc::Sender<Vec<u8>>,
    dismissed: Arc<AtomicBool>,
}

impl Courier {
    pub fn new(network: &'static Network, own: WorkerId, peer: WorkerId, service: Service) -> io::Result<Self> {
        let ((queue, messages), dismissed) = (mpsc::channel::<Vec<u8>>(), Arc::new(AtomicBool::new(false)));
        let courier = Self { queue, dismissed: dismissed.clone() };
        std::thread::Builder::new().name("courier".into()).spawn(move || {
            let mut socket = loop {
                match network.connect(peer, service, &dismissed) {
                    Ok(Ok(socket)) => break socket,
                    _ if dismissed.load(Ordering::Relaxed) => return,
                    _ => std::thread::sleep(REDIAL),
                }
            };
            let _ = messages.iter().try_for_each(|message| socket.write_all(&message));
        })?;
        courier.send(&own);
        Ok(courier)
    }

    pub fn send(&self, message: &impl Serialize) {
        let mut bytes = postcard::to_extend(message, vec![0; 8]).expect("every message can be encoded");
        let len = bytes.len() as u64 - 8;
        bytes[..8].copy_from_slice(&len.to_le_bytes());
        let _ = self.queue.send(bytes);
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.dismissed.store(true, Ordering::Relaxed);
    }
}
