//! How workers set their links up: one asks another's transport a question, and gets bytes and perhaps descriptors.
//!
//! Each question has [a connection](crate::local) of its own. A question for another host goes through
//! [a gateway](crate::network), and its answer has no descriptor.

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

use crate::local;
use crate::network::{Network, Service};
use crate::reactor::{DESK, unless};
use crate::shortage::{self, Retries};
use crate::transport::lost;

/// How often a thread that waits for a silent peer looks whether it should give up.
pub(crate) const GLANCE: Duration = Duration::from_millis(5);
/// The same while it waits for an answer, which wakes it by itself.
const ABORT_INTERVAL: Duration = Duration::from_millis(40);

fn was_aborted() -> Error {
    Kind::Aborted.error("the transfer was aborted")
}

/// Repeats an attempt that takes a [`GLANCE`] to fail.
pub(crate) fn until<T>(aborted: &AtomicBool, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    while !aborted.load(Ordering::Relaxed) {
        if let Some(outcome) = attempt() {
            return Ok(outcome);
        }
    }
    Err(was_aborted())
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
    descriptors: Vec<OwnedFd>,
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

/// Gives a question to the transport of that name.
pub(crate) type Clerk = dyn Fn(&str, &Question) -> Result<Answer> + Send + Sync;

pub(crate) fn address(run: u128, worker: WorkerId, service: Service) -> io::Result<SocketAddr> {
    local::abstract_name(run, format_args!("{}/{service:?}", worker.serial()))
}

/// Answers for as long as the process lives.
pub(crate) fn serve(run: u128, worker: WorkerId, clerk: Arc<Clerk>) -> io::Result<()> {
    local::listen(&address(run, worker, Service::Desk)?, move |socket, place| reply(socket, place, clerk.clone()))
}

async fn reply(mut socket: UnixStream, place: OwnedSemaphorePermit, clerk: Arc<Clerk>) -> io::Result<()> {
    let mut place = Some(place);
    let (request, _) = {
        let mut request = pin!(local::receive(&socket));
        match tokio::time::timeout(GLANCE, &mut request).await {
            Ok(request) => request?,
            // The asker may be frozen.
            Err(_) => {
                drop(place.take());
                request.await?
            }
        }
    };
    let (transport, asker, bytes): (String, _, _) = postcard::from_bytes(&request).map_err(io::Error::other)?;
    let answer = tokio::task::spawn_blocking(move || clerk(&transport, &Question { asker, bytes })).await?;
    drop(place);
    let error = match answer {
        Ok(Answer { bytes, descriptors }) => {
            let (bytes, mut retries) = (encode(&Ok::<_, Error>(bytes)), Retries::default());
            loop {
                match local::send(&mut socket, &bytes, &descriptors).await {
                    // `ulimit -n` also bounds the descriptors that are on their way between all of a user's processes.
                    Err(error) if shortage::lacks_descriptors(&error) => {
                        if !retries.pause().await {
                            break shortage::failed("cannot pass a descriptor to a peer", &error);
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

impl Desk {
    /// Asks the same transport on a peer. A frozen peer keeps this thread waiting until `aborted` is set.
    pub fn ask(&self, peer: WorkerId, question: &impl Serialize, aborted: &AtomicBool) -> Result<Answer> {
        let abort = async {
            while !aborted.load(Ordering::Relaxed) {
                tokio::time::sleep(ABORT_INTERVAL).await;
            }
        };
        DESK.handle().block_on(unless(abort, self.ask_async(peer, question))).unwrap_or_else(|| Err(was_aborted()))
    }

    /// The same for a task. A frozen peer keeps it waiting until it is dropped.
    pub async fn ask_async(&self, peer: WorkerId, question: &impl Serialize) -> Result<Answer> {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotConnected, UnexpectedEof};
        self.exchange(peer, encode(question)).await.map_err(|error| match error.kind() {
            ConnectionRefused | ConnectionReset | BrokenPipe | NotConnected | UnexpectedEof => lost(peer),
            _ => shortage::failed(format_args!("{} cannot reach {peer}", self.transport), &error),
        })?
    }

    async fn exchange(&self, peer: WorkerId, question: Vec<u8>) -> io::Result<Result<Answer>> {
        let mut socket = match self.network.filter(|network| network.is_on_other_host(peer)) {
            Some(network) => network.connect(peer, Service::Desk).await?,
            None => local::connect(&address(self.run, peer, Service::Desk)?).await?,
        };
        socket.write_all(&encode(&(self.transport, self.worker, question))).await?;
        socket.shutdown().await?;
        let (reply, descriptors) = local::receive(&socket).await?;
        let bytes: Result<Vec<u8>> = postcard::from_bytes(&reply).map_err(|_| io::ErrorKind::UnexpectedEof)?;
        Ok(bytes.map(|bytes| Answer { bytes, descriptors }))
    }
}
