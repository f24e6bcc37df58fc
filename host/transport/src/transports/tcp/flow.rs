//! The life of a queue at each end: get a connection, and move one transfer after another over it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rdt_core::work::Memory;
use rdt_core::{Kind, Result, refuse};

use super::address::{self, Call, Connection};
use super::body::Body;
use super::queue::Queue;
use super::records::Key;
use super::staged::Streams;
use super::wire::{Fault, Header, Reader, Writer};
use super::{broken, direct, staged};
use crate::net::keepalive;
use crate::net::rpc::RpcEndpoint;
use crate::os::ulimit::{self, PAUSE, Retries};

/// A listener drops a caller that is slow to speak, as one is that was frozen at that moment.
const REDIALS: usize = 3;

/// Ends with its connection. Later transfers wait for the receiver's next call.
pub(super) async fn send(queue: Arc<Queue>, call: Call, key: Option<Key>, streams: Arc<Streams>) {
    let Ok(Connection { socket, first, key }) = call.accept(queue.passed(), key).await else { return };
    let mut writer = Writer::new(socket, key);
    loop {
        let body = Arc::new(queue.next(first).await);
        if !end(&queue, &body, send_one(&mut writer, &body, &streams).await) {
            return;
        }
    }
}

/// Goes on calling even with nothing queued, because only a call tells the sender which transfers have failed here.
pub(super) async fn receive(queue: Arc<Queue>, rpc: RpcEndpoint, streams: Arc<Streams>) {
    let mut retries = Retries::default();
    loop {
        match connect(&queue, rpc).await {
            Ok(Connection { socket, first, key }) => {
                retries = Retries::default();
                let mut reader = Reader::new(socket, key);
                loop {
                    let body = Arc::new(queue.next(first).await);
                    if !end(&queue, &body, receive_one(&mut reader, &body, &streams).await) {
                        break;
                    }
                }
            }
            Err(error) => {
                queue.fail_queued(&error);
                if error.is(Kind::PeerLost) {
                    tokio::time::sleep(PAUSE).await;
                } else if !retries.pause().await {
                    ulimit::fail_run(error);
                    retries = Retries::default();
                }
            }
        }
    }
}

async fn connect(queue: &Queue, rpc: RpcEndpoint) -> Result<Connection> {
    let mut redials = 0..REDIALS;
    loop {
        let address = address::locate(rpc, queue.peer).await?;
        let timeout = rpc.network.map_or(Duration::MAX, |network| network.fence_timeout);
        match tokio::time::timeout(timeout, address.call(rpc.worker, queue.class, queue.passed())).await {
            Ok(Err(_)) if redials.next().is_some() => {}
            // The sender needs no such watch, since the receiver's next call takes its connection's place.
            Ok(outcome) => {
                let watched = outcome.and_then(|call| keepalive::while_reading(&call.socket, timeout).map(|()| call));
                return watched.map_err(|error| broken(queue.peer, &error));
            }
            Err(_) => {
                refuse!(PeerLost, "{} does not answer at {}; is a firewall in the way?", queue.peer, address.socket)
            }
        }
    }
}

/// Returns whether the connection can go on.
fn end(queue: &Queue, body: &Body, outcome: io::Result<Result<()>>) -> bool {
    let sound = outcome.is_ok();
    body.settle(outcome.unwrap_or_else(|error| Err(broken(queue.peer, &error))));
    sound
}

async fn send_one(writer: &mut Writer, body: &Arc<Body>, streams: &Arc<Streams>) -> io::Result<Result<()>> {
    writer.begin(body.header());
    let outcome = Fault::split(match body.memory {
        Memory::Host => direct::send(writer, body).await,
        Memory::Cuda => staged::send(writer, body, streams).await,
    })?;
    writer.finish(outcome.as_ref().err()).await?;
    Ok(outcome)
}

async fn receive_one(reader: &mut Reader, body: &Arc<Body>, streams: &Arc<Streams>) -> io::Result<Result<()>> {
    let (sent, expected) = (reader.begin().await?, body.header());
    let outcome = Fault::split(match body.memory {
        _ if sent != expected => Err(out_of_step(sent, expected)),
        Memory::Host => direct::receive(reader, body).await,
        Memory::Cuda => staged::receive(reader, body, streams).await,
    })?;
    let theirs = reader.finish().await?;
    Ok(outcome.and(theirs.map_err(|error| error.about("the sender failed"))))
}

fn out_of_step(sent: Header, expected: Header) -> Fault {
    Kind::Device.error(format!("{sent} arrived in place of {expected}")).into()
}
