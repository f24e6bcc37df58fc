//! Calls from a transport on one worker to the same transport on another. A response can carry descriptors.
//!
//! Each request has [a connection](crate::net::unix) of its own. A request for another host goes through
//! [a gateway](crate::net::network), and its response has no descriptor.

#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdt_core::id::WorkerId;
use rdt_core::{Error, Kind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::AbortHandle;

use crate::net::network::{Network, Service};
use crate::net::reactor::{RPC, unless};
use crate::net::unix;
use crate::os::ulimit::{self, Retries};
use crate::transports::lost;

/// How often a thread that waits for a silent peer looks whether it should give up.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The same while it waits for an answer, which wakes it by itself.
const ABORT_INTERVAL: Duration = Duration::from_millis(40);

pub(crate) fn was_aborted() -> Error {
    Kind::Aborted.error("the transfer was aborted")
}

/// Repeats an attempt that takes a [`POLL_INTERVAL`] to fail.
pub(crate) fn until<T>(aborted: &AtomicBool, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    while !aborted.load(Ordering::Relaxed) {
        if let Some(outcome) = attempt() {
            return Ok(outcome);
        }
    }
    Err(was_aborted())
}

/// One transport's RPC endpoint on one worker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RpcEndpoint {
    /// Random, so that runs on one machine do not meet.
    pub run: u128,
    pub worker: WorkerId,
    pub transport: &'static str,
    /// `None` on one machine.
    pub network: Option<&'static Network>,
}

#[derive(Debug)]
pub(crate) struct RpcRequest {
    pub caller: WorkerId,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct RpcResponse {
    bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every request and response can be encoded")
}

impl RpcRequest {
    pub fn read<T: DeserializeOwned>(&self) -> T {
        postcard::from_bytes(&self.bytes).expect("both ends are the same binary")
    }
}

impl RpcResponse {
    pub fn new(value: &impl Serialize, descriptors: impl IntoIterator<Item = OwnedFd>) -> Self {
        Self { bytes: encode(value), descriptors: Vec::from_iter(descriptors) }
    }

    pub fn read<T: DeserializeOwned>(&self) -> T {
        postcard::from_bytes(&self.bytes).expect("both ends are the same binary")
    }

    /// Those that were sent. The kernel drops any that this process has no room for.
    pub fn descriptors<const N: usize>(self) -> Result<[OwnedFd; N]> {
        self.descriptors.try_into().map_err(|_| Kind::Device.error("no descriptor is free; raise `ulimit -n`"))
    }

    pub fn descriptor(self) -> Result<OwnedFd> {
        self.descriptors().map(|[only]| only)
    }
}

/// Gives a request to the transport of that name.
pub(crate) type Handler = dyn Fn(&str, &RpcRequest) -> Result<RpcResponse> + Send + Sync;

pub(crate) fn address(run: u128, worker: WorkerId, service: Service) -> io::Result<SocketAddr> {
    unix::abstract_name(run, format_args!("{}/{service:?}", worker.serial()))
}

/// Answers until it is aborted.
pub(crate) fn serve(run: u128, worker: WorkerId, handler: Arc<Handler>) -> io::Result<AbortHandle> {
    unix::listen(&address(run, worker, Service::Rpc)?, move |socket, permit| reply(socket, permit, handler.clone()))
}

async fn reply(mut socket: UnixStream, permit: OwnedSemaphorePermit, handler: Arc<Handler>) -> io::Result<()> {
    let mut permit = Some(permit);
    let (request, _) = {
        let mut request = pin!(unix::receive(&socket));
        match tokio::time::timeout(POLL_INTERVAL, &mut request).await {
            Ok(request) => request?,
            // The caller may be frozen.
            Err(_) => {
                drop(permit.take());
                request.await?
            }
        }
    };
    let (transport, caller, bytes): (String, _, _) = postcard::from_bytes(&request).map_err(io::Error::other)?;
    let answer = tokio::task::spawn_blocking(move || handler(&transport, &RpcRequest { caller, bytes })).await?;
    drop(permit);
    let error = match answer {
        Ok(RpcResponse { bytes, descriptors }) => {
            let bytes = encode(&Ok::<_, Error>(bytes));
            let mut retries = Retries::default();
            loop {
                match unix::send(&mut socket, &bytes, &descriptors).await {
                    // `ulimit -n` also bounds the descriptors that are on their way between all of a user's processes.
                    Err(error) if ulimit::lacks_descriptors(&error) => {
                        if !retries.pause().await {
                            break ulimit::failed("cannot pass a descriptor to a peer", &error);
                        }
                    }
                    outcome => return outcome,
                }
            }
        }
        Err(error) => error,
    };
    socket.write_all(&encode(&Err::<Vec<u8>, _>(error))).await
}

impl RpcEndpoint {
    /// Asks the same transport on a peer. A frozen peer keeps this thread waiting until `aborted` is set.
    pub fn call(&self, peer: WorkerId, request: &impl Serialize, aborted: &AtomicBool) -> Result<RpcResponse> {
        let abort = async {
            while !aborted.load(Ordering::Relaxed) {
                tokio::time::sleep(ABORT_INTERVAL).await;
            }
        };
        RPC.handle().block_on(unless(abort, self.call_async(peer, request))).unwrap_or_else(|| Err(was_aborted()))
    }

    /// The same for a task. A frozen peer keeps it waiting until it is dropped.
    pub async fn call_async(&self, peer: WorkerId, request: &impl Serialize) -> Result<RpcResponse> {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected, UnexpectedEof};
        self.exchange(peer, encode(request)).await.map_err(|error| match error.kind() {
            ConnectionRefused | ConnectionReset | BrokenPipe | NotConnected | UnexpectedEof => lost(peer),
            _ => ulimit::failed(format_args!("{} cannot reach {peer}", self.transport), &error),
        })?
    }

    async fn exchange(&self, peer: WorkerId, request: Vec<u8>) -> io::Result<Result<RpcResponse>> {
        let mut socket = match self.network.filter(|network| network.is_on_other_host(peer)) {
            Some(network) => network.connect(peer, Service::Rpc).await?,
            None => unix::connect(&address(self.run, peer, Service::Rpc)?).await?,
        };
        socket.write_all(&encode(&(self.transport, self.worker, request))).await?;
        socket.shutdown().await?;
        let (reply, descriptors) = unix::receive(&socket).await?;
        let bytes: Result<Vec<u8>> = postcard::from_bytes(&reply).map_err(|_| io::ErrorKind::UnexpectedEof)?;
        Ok(bytes.map(|bytes| RpcResponse { bytes, descriptors }))
    }
}
