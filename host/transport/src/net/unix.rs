//! Unix sockets between the processes of a run on one node.
//!
//! Their names are abstract and leave no file. Anyone can connect to such a name, so both ends check the other's user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

use crate::net::reactor::RPC;
use crate::os::ulimit::{self, PAUSE, Retries};
use crate::run_failure::fail_run;

/// With one message.
const MOST_DESCRIPTORS: usize = 2;
/// Further callers wait in the kernel's queue, where they take no descriptor.
const MOST_CALLERS: usize = 8;

pub(crate) fn abstract_name(run: u128, name: std::fmt::Arguments<'_>) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rdt-host/{run:032x}/{name}"))
}

pub fn check_user(socket: impl AsFd) -> io::Result<()> {
    if rustix::net::sockopt::socket_peercred(socket)?.uid != rustix::process::geteuid() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other end belongs to another user"));
    }
    Ok(())
}

/// It waits while the listener's queue is full, as a frozen process's can be.
pub async fn connect(address: &SocketAddr) -> io::Result<UnixStream> {
    let address = SocketAddrUnix::new_abstract_name(address.as_abstract_name().expect("every name is abstract"))?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    loop {
        match rustix::net::connect(&socket, &address) {
            Ok(()) => break,
            Err(Errno::AGAIN) => tokio::time::sleep(PAUSE).await,
            Err(error) => return Err(error.into()),
        }
    }
    check_user(&socket)?;
    UnixStream::from_std(socket.into())
}

/// Gives each caller a task on the RPC reactor, until it is aborted. A task comes with one of a
/// few permits, which it must let go of rather than wait long for its caller.
pub(crate) fn listen<F: Future<Output = io::Result<()>> + Send + 'static>(
    address: &SocketAddr,
    serve: impl Fn(UnixStream, OwnedSemaphorePermit) -> F + Send + 'static,
) -> io::Result<AbortHandle> {
    let reactor = RPC.start()?;
    let _entered = reactor.enter();
    let listener = std::os::unix::net::UnixListener::bind_addr(address)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let permits = Arc::new(Semaphore::new(MOST_CALLERS));
    let task = reactor.spawn(async move {
        let mut retries = Retries::default();
        loop {
            let permit = permits.clone().acquire_owned().await.expect("the semaphore is never closed");
            match listener.accept().await {
                Ok((socket, _)) => {
                    retries = Retries::default();
                    // A caller that has died, or given up, is no fault of this worker's.
                    if check_user(&socket).is_ok() {
                        tokio::spawn(serve(socket, permit));
                    }
                }
                Err(error) => {
                    if !retries.pause().await {
                        fail_run(ulimit::failed("cannot take a peer's connection", &error));
                        retries = Retries::default();
                    }
                }
            }
        }
    });
    Ok(task.abort_handle())
}

/// If the descriptors cannot go, no byte does.
pub(crate) async fn send(socket: &mut UnixStream, bytes: &[u8], descriptors: &[OwnedFd]) -> io::Result<()> {
    let attempt = || {
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)), "a message has few descriptors");
        Ok(rustix::net::sendmsg(&*socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
    };
    let sent = socket.async_io(Interest::WRITABLE, attempt).await?;
    socket.write_all(&bytes[sent..]).await
}

/// All that comes until the other end closes. The kernel drops the descriptors that this process has no room for.
pub(crate) async fn receive(socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut bytes = Vec::new();
    let mut descriptors = Vec::new();
    let mut attempt = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut chunk = [0; 4096];
        let buffers = &mut [IoSliceMut::new(&mut chunk)];
        let len = rustix::net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        bytes.extend(&chunk[..len]);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        Ok(len)
    };
    while socket.async_io(Interest::READABLE, &mut attempt).await? > 0 {}
    Ok((bytes, descriptors))
}
