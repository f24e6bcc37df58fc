//! How workers set their links up: one asks another's transport a question, and gets bytes and perhaps a descriptor.
//!
//! Each question has a connection to a Unix socket, whose name is abstract and leaves no file. Anyone can connect to
//! such a name, so both ends check the other's user. A question for another node goes through
//! [a gateway](crate::network), and its answer has no descriptor.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdt_core::id::WorkerId;
use rdt_core::{Kind, Result};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::network::{Network, Service};
use crate::transport::lost;

/// How often a worker that waits for a silent peer looks whether it should give up.
pub(crate) const GLANCE: Duration = Duration::from_millis(5);

/// Repeats an attempt that takes a [`GLANCE`] to fail.
pub(crate) fn until<T>(aborted: &AtomicBool, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    while !aborted.load(Ordering::Relaxed) {
        if let Some(outcome) = attempt() {
            return Ok(outcome);
        }
    }
    Err(Kind::Aborted.error("the transfer was aborted"))
}

/// One transport's desk on one worker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Desk {
    /// Random, so that runs on one machine do not meet.
    pub run: u128,
    pub worker: WorkerId,
    pub transport: &'static str,
    /// `None` on one machine.
    pub network: Option<&'static Network>,
}

#[derive(Debug)]
pub(crate) struct Question {
    pub asker: WorkerId,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    bytes: Vec<u8>,
    descriptor: Option<OwnedFd>,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every question and answer can be encoded")
}

impl Question {
    pub fn read<T: DeserializeOwned>(&self) -> T {
        postcard::from_bytes(&self.bytes).expect("both ends are the same binary")
    }
}

impl Answer {
    pub fn new(value: &impl Serialize, descriptor: Option<OwnedFd>) -> Self {
        Self { bytes: encode(value), descriptor }
    }

    pub fn read<T: DeserializeOwned>(&self) -> T {
        postcard::from_bytes(&self.bytes).expect("both ends are the same binary")
    }

    /// The one that was sent. The kernel drops it if this process has no room for it.
    pub fn descriptor(self) -> Result<OwnedFd> {
        self.descriptor.ok_or_else(|| Kind::Device.error("no descriptor is free; raise `ulimit -n`"))
    }
}

/// Gives a question to the transport of that name.
pub(crate) type Clerk = dyn Fn(&str, &Question) -> Result<Answer> + Send + Sync;

pub(crate) fn abstract_name(run: u128, name: std::fmt::Arguments<'_>) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rdt-host/{run:032x}/{name}"))
}

pub(crate) fn address(run: u128, worker: WorkerId, service: Service) -> io::Result<SocketAddr> {
    abstract_name(run, format_args!("{}/{service:?}", worker.serial()))
}

pub(crate) fn connect(address: &SocketAddr) -> io::Result<UnixStream> {
    let socket = UnixStream::connect_addr(address)?;
    check_user(&socket).map(|()| socket)
}

pub fn check_user(socket: impl AsFd) -> io::Result<()> {
    if rustix::net::sockopt::socket_peercred(socket)?.uid != rustix::process::geteuid() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other end belongs to another user"));
    }
    Ok(())
}

/// Answers for as long as the process lives.
pub(crate) fn serve(run: u128, worker: WorkerId, clerk: Arc<Clerk>) -> io::Result<()> {
    listen(&address(run, worker, Service::Desk)?, move |socket| reply(socket, &*clerk))
}

/// Each connection has a thread, so a frozen caller holds up no other.
pub(crate) fn listen(
    address: &SocketAddr,
    attend: impl Fn(&UnixStream) -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    let (listener, attend) = (UnixListener::bind_addr(address)?, Arc::new(attend));
    let accept = move |socket: UnixStream| {
        let attend = attend.clone();
        check_user(&socket)?;
        // An asker that has died, or given up, is no fault of this worker's.
        std::thread::Builder::new().name("clerk".into()).spawn(move || drop(attend(&socket)))
    };
    let desk = move || {
        let errors = listener.incoming().filter_map(|socket| socket.and_then(&accept).err());
        // Another user's calls must cost this one's no time.
        for error in errors.filter(|error| error.kind() != io::ErrorKind::PermissionDenied) {
            tracing::warn!(%error, "could not take a peer's question");
            // A lack of descriptors would otherwise make this spin.
            std::thread::sleep(Duration::from_millis(200));
        }
    };
    std::thread::Builder::new().name("desk".into()).spawn(desk).map(drop)
}

fn reply(mut socket: &UnixStream, clerk: &Clerk) -> io::Result<()> {
    let mut request = Vec::new();
    socket.read_to_end(&mut request)?;
    let (transport, asker, bytes): (&str, _, _) = postcard::from_bytes(&request).map_err(io::Error::other)?;
    let answer = clerk(transport, &Question { asker, bytes });
    let descriptors = Vec::from_iter(answer.iter().flat_map(|answer| &answer.descriptor).map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let bytes = encode(&answer.as_ref().map(|answer| &answer.bytes));
    let sent = rustix::net::sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
    socket.write_all(&bytes[sent..])
}

impl Desk {
    /// Asks the same transport on a peer. A frozen peer keeps this waiting until `aborted` is set.
    pub fn ask(&self, peer: WorkerId, question: &impl Serialize, aborted: &AtomicBool) -> Result<Answer> {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        self.exchange(peer, encode(question), aborted).map_err(|error| match error.kind() {
            ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => lost(peer),
            _ => Kind::Device.error(format!("{} cannot reach {peer}: {error}", self.transport)),
        })?
    }

    fn exchange(&self, peer: WorkerId, question: Vec<u8>, aborted: &AtomicBool) -> io::Result<Result<Answer>> {
        let connected = match self.network.filter(|network| network.is_remote(peer)) {
            Some(network) => network.connect(peer, Service::Desk, aborted)?,
            None => Ok(connect(&address(self.run, peer, Service::Desk)?)?),
        };
        let mut socket = match connected {
            Ok(socket) => socket,
            Err(aborted) => return Ok(Err(aborted)),
        };
        socket.write_all(&encode(&(self.transport, self.worker, question)))?;
        socket.shutdown(Shutdown::Write)?;
        socket.set_read_timeout(Some(GLANCE))?;
        let (mut reply, mut descriptor, mut chunk) = (Vec::new(), None, [0; 4096]);
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let received = until(aborted, || {
                let buffers = &mut [IoSliceMut::new(&mut chunk)];
                let received = rustix::net::recvmsg(&socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC);
                Some(received).filter(|received| !matches!(received, Err(Errno::AGAIN | Errno::INTR)))
            });
            match received.map(|received| received.map(|message| message.bytes)) {
                Ok(Ok(0)) => break,
                Ok(len) => reply.extend(&chunk[..len?]),
                Err(aborted) => return Ok(Err(aborted)),
            }
            descriptor = descriptor.or(control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            }));
        }
        let bytes: Result<Vec<u8>> = postcard::from_bytes(&reply).map_err(|_| io::ErrorKind::UnexpectedEof)?;
        Ok(bytes.map(|bytes| Answer { bytes, descriptor }))
    }
}
