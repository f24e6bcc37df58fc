//! How a receiver finds a sender, and how each makes sure of the other.
//!
//! Each listener has a secret of its own, which a receiver gets from its desk. The caller says who it is, the class,
//! and how many of the link's transfers it is past. The listener answers with its own count.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rdt_core::Result;
use rdt_core::id::WorkerId;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::give_up;
use super::reactor::Class;
use crate::desk::Desk;
use crate::secure::{self, Channel, Secret};

/// Port 0 has the kernel pick one.
pub(super) const INTERFACE: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
/// A caller that has yet to prove itself is dropped after this long.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    pub socket: SocketAddr,
    /// It also keeps a program that has taken over a dead worker's port from being believed.
    secret: Secret,
}

/// The caller, its link's place in [`Class::ALL`], and its count.
type Greeting = (WorkerId, usize, u64);

/// A receiver that knows the secret.
pub(super) struct Call {
    pub peer: WorkerId,
    pub class: Class,
    passed: u64,
    socket: std::net::TcpStream,
}

/// Blocks, for as long as the peer is frozen and `given_up` is not set.
pub(super) fn locate(desk: Desk, peer: WorkerId, given_up: &AtomicBool) -> Result<Address> {
    let mut address: Address = desk.ask(peer, &(), given_up)?.read();
    desk.network.into_iter().for_each(|network| address.socket.set_ip(network.host_of(peer)));
    Ok(address)
}

/// Opens a port for as long as the process lives.
pub(super) fn listen(desk: Desk, take: impl Fn(Call) + Send + Sync + 'static) -> io::Result<Address> {
    let reactor = Class::Small.reactor();
    let _entered = reactor.enter();
    let listener = secure::listen(desk.network.map_or(INTERFACE.into(), |network| (network.bind, 0).into()))?;
    let address = Address { socket: listener.local_addr()?, secret: Secret::random() };
    let take = move |caller: io::Result<_>| match caller.and_then(Call::of) {
        Ok(call) => take(call),
        Err(error) => tracing::debug!(%error, "dropped a connection"),
    };
    let serving = secure::serve(listener, address.secret, PATIENCE, take);
    reactor.spawn(async { give_up("take a connection", serving.await) });
    Ok(address)
}

impl Call {
    fn of((channel, greeting): (Channel, Vec<u8>)) -> io::Result<Self> {
        let (peer, class, passed): Greeting = postcard::from_bytes(&greeting).map_err(io::Error::other)?;
        let class = *Class::ALL.get(class).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { peer, class, passed, socket: channel.into_socket().into_std()? })
    }

    /// Gives the connection, on the caller's reactor, and the number of the first transfer that neither end is past.
    pub async fn answer(self, passed: u64) -> io::Result<(TcpStream, u64)> {
        let mut socket = TcpStream::from_std(self.socket)?;
        socket.write_u64_le(passed).await?;
        Ok((socket, passed.max(self.passed)))
    }
}

impl Address {
    /// The other end of [`Call::answer`], which gives the same.
    pub async fn call(self, caller: WorkerId, class: Class, passed: u64) -> io::Result<(TcpStream, u64)> {
        let greeting = postcard::to_stdvec::<Greeting>(&(caller, class as usize, passed)).expect("it can be encoded");
        let socket = TcpStream::connect(self.socket).await?;
        let mut socket = Channel::call(socket, &self.secret, &greeting).await?.into_socket();
        let first = socket.read_u64_le().await?.max(passed);
        Ok((socket, first))
    }
}
