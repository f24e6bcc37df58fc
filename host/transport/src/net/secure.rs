//! TCP connections whose ends prove to each other that they know a secret, which never crosses the wire.
//!
//! The proof is a Noise handshake. Its messages have fixed sizes, so nothing that an unknown caller sends is parsed. A
//! recording of a caller's first message could be sent again, so a listener believes only the encrypted greeting
//! that follows its own answer.

#[cfg(test)]
mod fuzz;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use snow::{Builder, StatelessTransportState};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::os::ulimit::Retries;

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const TAG: usize = 16;
/// A public key and a tag.
const HANDSHAKE: usize = 32 + TAG;
/// A listener's answer to a caller with another secret.
const REFUSAL: [u8; HANDSHAKE] = [0; _];
/// The most that one frame holds.
pub const FRAME: usize = u16::MAX as usize - TAG;
const BACKLOG: u32 = 4096;
/// Callers that have yet to prove themselves hold no more descriptors than this.
const MOST_UNAUTHENTICATED: usize = 128;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Secret([u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    pub fn random() -> Self {
        Self(rand::random())
    }

    pub fn of(text: &[u8]) -> Self {
        Self(Sha256::digest(text).into())
    }

    fn builder(&self) -> Builder<'_> {
        Builder::new(PATTERN.parse().expect("the pattern is fixed")).psk(0, &self.0).expect("it is given one key")
    }
}

fn denied(_: snow::Error) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the other end has another secret")
}

/// Encrypted frames, each way.
pub struct Channel {
    pub reader: Reader,
    pub writer: Writer,
}

pub struct Reader {
    socket: OwnedReadHalf,
    keys: Arc<StatelessTransportState>,
    frames: u64,
}

pub struct Writer {
    socket: OwnedWriteHalf,
    keys: Arc<StatelessTransportState>,
    frames: u64,
}

impl Reader {
    /// It reads no further than the frame's end.
    pub async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut sealed = vec![0; self.socket.read_u16_le().await?.into()];
        self.socket.read_exact(&mut sealed).await?;
        let mut frame = vec![0; sealed.len()];
        let len = self.keys.read_message(self.frames, &sealed, &mut frame).map_err(denied)?;
        self.frames += 1;
        frame.truncate(len);
        Ok(frame)
    }
}

impl Writer {
    /// At most a [`FRAME`].
    pub async fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        let mut sealed = vec![0; 2 + frame.len() + TAG];
        let len = self.keys.write_message(self.frames, frame, &mut sealed[2..]).map_err(io::Error::other)?;
        self.frames += 1;
        sealed[..2].copy_from_slice(&(len as u16).to_le_bytes());
        self.socket.write_all(&sealed).await
    }
}

impl Channel {
    fn new(socket: TcpStream, handshake: snow::HandshakeState) -> io::Result<Self> {
        let keys = Arc::new(handshake.into_stateless_transport_mode().map_err(io::Error::other)?);
        let (inward, outward) = socket.into_split();
        let reader = Reader { socket: inward, keys: keys.clone(), frames: 0 };
        Ok(Self { reader, writer: Writer { socket: outward, keys, frames: 0 } })
    }

    /// An error of kind `PermissionDenied` means that the listener does not have this secret.
    pub async fn call(mut socket: TcpStream, secret: &Secret, greeting: &[u8]) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let mut handshake = secret.builder().build_initiator().map_err(io::Error::other)?;
        let mut message = REFUSAL;
        handshake.write_message(&[], &mut message).map_err(io::Error::other)?;
        socket.write_all(&message).await?;
        socket.read_exact(&mut message).await?;
        handshake.read_message(&message, &mut []).map_err(denied)?;
        let mut channel = Self::new(socket, handshake)?;
        channel.writer.send(greeting).await?;
        Ok(channel)
    }

    async fn accept(mut socket: TcpStream, secret: &Secret) -> io::Result<(Self, Vec<u8>)> {
        socket.set_nodelay(true)?;
        let mut handshake = secret.builder().build_responder().map_err(io::Error::other)?;
        let mut message = REFUSAL;
        socket.read_exact(&mut message).await?;
        if let Err(error) = handshake.read_message(&message, &mut []) {
            socket.write_all(&REFUSAL).await?;
            return Err(denied(error));
        }
        handshake.write_message(&[], &mut message).map_err(io::Error::other)?;
        socket.write_all(&message).await?;
        let mut channel = Self::new(socket, handshake)?;
        let greeting = channel.reader.receive().await?;
        Ok((channel, greeting))
    }

    /// This end's address, and the other's.
    pub fn ends(&self) -> io::Result<[IpAddr; 2]> {
        let socket = &self.reader.socket;
        Ok([socket.local_addr()?, socket.peer_addr()?].map(|address| address.ip().to_canonical()))
    }

    /// Ends the connection if the network drops it, or the other end stops reading, for well over `fence`.
    pub fn keep_alive(&self, fence: Duration) -> io::Result<()> {
        crate::net::keepalive::while_writing(self.reader.socket.as_ref(), fence)
    }

    /// For bytes that go in the clear, or under a cipher of their own.
    pub fn into_socket(self) -> TcpStream {
        self.reader.socket.reunite(self.writer.socket).expect("the halves are of one socket")
    }
}

/// Needs a reactor. The unspecified address of IPv6 takes calls of IPv4 too, or only those where there is no IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() } {
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(address.port() != 0)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Gives `take` each caller with its greeting, or why it was dropped. A caller has `timeout` to prove itself.
/// It returns only when no caller can be taken any more.
pub async fn serve(
    listener: TcpListener,
    secret: Secret,
    timeout: Duration,
    take: impl Fn(io::Result<(Channel, Vec<u8>)>) + Send + Sync + 'static,
) -> io::Error {
    serve_on(&listener, secret, timeout, Arc::new(take)).await
}

/// The same, but the port stays open afterwards.
pub(crate) async fn serve_on(
    listener: &TcpListener,
    secret: Secret,
    timeout: Duration,
    take: Arc<impl Fn(io::Result<(Channel, Vec<u8>)>) + Send + Sync + 'static>,
) -> io::Error {
    let permits = Arc::new(Semaphore::new(MOST_UNAUTHENTICATED));
    loop {
        let permit = permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        let take = take.clone();
        let mut retries = Retries::default();
        let socket = loop {
            match listener.accept().await {
                Ok((socket, _)) => break socket,
                Err(error) => {
                    if !retries.pause().await {
                        return error;
                    }
                }
            }
        };
        tokio::spawn(async move {
            let accepted = tokio::time::timeout(timeout, Channel::accept(socket, &secret)).await;
            take(accepted.unwrap_or_else(|late| Err(late.into())));
            drop(permit);
        });
    }
}
