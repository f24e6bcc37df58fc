//! How a receiver finds a sender, and how each makes sure of the other.
//!
//! Each listener has a secret of its own, which a receiver gets from its RPC endpoint. The caller says who it is, the
//! class, and how many of the queue's transfers it is past. The listener answers with the first to move, and with the
//! key of [the records](super::records) if it will encrypt. All of that goes over the handshake's channel.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rdt_core::Result;
use rdt_core::id::WorkerId;
use rdt_core::transports::tcp::Class;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::reactor::reactor_for;
use super::records::Key;
use crate::net::rpc::RpcEndpoint;
use crate::net::secure::{self, Channel, Secret};
use crate::os::ulimit;
use crate::run_failure::fail_run;

/// Port 0 has the kernel pick one.
pub(super) const INTERFACE: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
/// A caller that has yet to prove itself is dropped after this long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    pub socket: SocketAddr,
    /// It also keeps a program that has taken over a dead worker's port from being believed.
    secret: Secret,
}

/// The caller, its queue's place in [`Class::ALL`], and its count.
type Greeting = (WorkerId, usize, u64);

/// A receiver that knows the secret.
pub(super) struct Call {
    pub peer: WorkerId,
    pub class: Class,
    pub passed: u64,
    channel: Channel,
}

/// What a call gives both ends.
#[derive(Debug)]
pub(super) struct Connection {
    pub socket: TcpStream,
    /// The number of the first transfer that neither end is past.
    pub first: u64,
    pub key: Option<Key>,
}

/// Waits for as long as the peer is frozen.
pub(super) async fn locate(rpc: RpcEndpoint, peer: WorkerId) -> Result<Address> {
    let mut address: Address = rpc.call_async(peer, &()).await?.read();
    if let Some(network) = rpc.network {
        address.socket.set_ip(network.host_of(peer));
    }
    Ok(address)
}

/// Opens a port for as long as the process lives.
pub(super) fn listen(rpc: RpcEndpoint, take: impl Fn(Call) + Send + Sync + 'static) -> io::Result<Address> {
    let reactor = reactor_for(Class::Small);
    let _entered = reactor.enter();
    let listener = secure::listen(rpc.network.map_or(INTERFACE.into(), |network| (network.bind, 0).into()))?;
    let address = Address { socket: listener.local_addr()?, secret: Secret::random() };
    let take = move |caller: io::Result<_>| match caller.and_then(Call::of) {
        Ok(call) => take(call),
        Err(error) => tracing::debug!(%error, "dropped a connection"),
    };
    let take = Arc::new(take);
    reactor.spawn(async move {
        // A closed port would tell peers that this worker is dead.
        loop {
            let error = secure::serve_on(&listener, address.secret, HANDSHAKE_TIMEOUT, take.clone()).await;
            fail_run(ulimit::failed("tcp cannot take a connection", &error));
        }
    });
    Ok(address)
}

impl Call {
    fn of((channel, greeting): (Channel, Vec<u8>)) -> io::Result<Self> {
        let (peer, class, passed): Greeting = postcard::from_bytes(&greeting).map_err(io::Error::other)?;
        let class = *Class::ALL.get(class).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { peer, class, passed, channel })
    }

    /// The connection moves to the reactor that runs this.
    pub async fn accept(mut self, first: u64, key: Option<Key>) -> io::Result<Connection> {
        self.channel.writer.send(&postcard::to_stdvec(&(first, &key)).expect("it can be encoded")).await?;
        Ok(Connection { socket: TcpStream::from_std(self.channel.into_socket().into_std()?)?, first, key })
    }
}

impl Address {
    /// The other end of [`Call::accept`].
    pub async fn call(self, caller: WorkerId, class: Class, passed: u64) -> io::Result<Connection> {
        let greeting = postcard::to_stdvec::<Greeting>(&(caller, class as usize, passed)).expect("it can be encoded");
        let mut channel = Channel::call(TcpStream::connect(self.socket).await?, &self.secret, &greeting).await?;
        let (first, key) = postcard::from_bytes(&channel.reader.receive().await?).map_err(io::Error::other)?;
        Ok(Connection { socket: channel.into_socket(), first, key })
    }
}
