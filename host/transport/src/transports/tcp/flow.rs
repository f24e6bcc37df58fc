//! Carries out the actions of each end's [queue](rdt_core::transports::tcp) on a socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rdt_core::transports::tcp::{self, Action};
use rdt_core::work::Memory;
use rdt_core::{Kind, Result};

use super::address::{self, Call, Connection};
use super::body::Body;
use super::queue::Queue;
use super::records::Key;
use super::staged::Streams;
use super::wire::{Fault, Header, Reader, Writer};
use super::{broken, direct, staged};
use crate::net::keepalive;
use crate::net::rpc::RpcEndpoint;
use crate::os::ulimit::PAUSE;
use crate::run_failure::fail_run;

/// Ends with its connection. Later transfers wait for the receiver's next call.
pub(super) async fn send(queue: Arc<Queue>, call: Call, key: Option<Key>, streams: Arc<Streams>) {
    let first = queue.with(|protocol| protocol.handle_call(call.passed));
    let Ok(Connection { socket, key, .. }) = call.accept(first, key).await else {
        return queue.with(tcp::Queue::handle_break);
    };
    let mut writer = Writer::new(socket, key);
    loop {
        match queue.next_action().await {
            Action::Move(body) => {
                let body = Arc::new(body);
                if !end(&queue, &body, send_one(&mut writer, &body, &streams).await) {
                    return;
                }
            }
            Action::Fail(body, error) => body.end(Err(error)),
            Action::Connect { .. } | Action::FailRun(_) => unreachable!("only a receiver connects"),
        }
    }
}

pub(super) async fn receive(queue: Arc<Queue>, rpc: RpcEndpoint, streams: Arc<Streams>) {
    let mut reader = None;
    loop {
        match queue.next_action().await {
            Action::Connect { passed, pauses } => {
                // The broken connection is closed first.
                drop(reader.take());
                if pauses {
                    tokio::time::sleep(PAUSE).await;
                }
                reader = connect(&queue, rpc, passed).await;
            }
            Action::Move(body) => {
                let reader = reader.as_mut().expect("a half moves only on a connection");
                let body = Arc::new(body);
                end(&queue, &body, receive_one(reader, &body, &streams).await);
            }
            Action::Fail(body, error) => body.end(Err(error)),
            Action::FailRun(error) => fail_run(error),
        }
    }
}

/// Calls the sender once, and tells the queue how that went.
async fn connect(queue: &Queue, rpc: RpcEndpoint, passed: u64) -> Option<Reader> {
    let fail = |error| {
        queue.with(|protocol| protocol.handle_connect_failure(error));
        None
    };
    let address = match address::locate(rpc, queue.peer).await {
        Ok(address) => address,
        Err(error) => return fail(error),
    };
    let timeout = rpc.network.map_or(Duration::MAX, |network| network.fence_timeout);
    match tokio::time::timeout(timeout, address.call(rpc.worker, queue.class, passed)).await {
        Ok(Ok(Connection { socket, first, key })) => {
            // The sender needs no such watch, since the receiver's next call takes its connection's place.
            if let Err(error) = keepalive::while_reading(&socket, timeout) {
                return fail(broken(queue.peer, &error));
            }
            queue.with(|protocol| protocol.handle_connected(first));
            Some(Reader::new(socket, key))
        }
        Ok(Err(error)) => {
            queue.with(|protocol| protocol.handle_dropped_call(broken(queue.peer, &error)));
            None
        }
        Err(_) => {
            let message = format!("{} does not answer at {}; is a firewall in the way?", queue.peer, address.socket);
            fail(Kind::PeerLost.error(message))
        }
    }
}

/// Settles a half that was moved, and tells the queue. Returns whether the connection can go on.
fn end(queue: &Queue, body: &Body, outcome: io::Result<Result<()>>) -> bool {
    match outcome {
        Ok(outcome) => {
            body.settle(outcome);
            queue.with(tcp::Queue::handle_moved);
            true
        }
        Err(error) => {
            body.settle(Err(broken(queue.peer, &error)));
            queue.with(tcp::Queue::handle_break);
            false
        }
    }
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
    let sent = reader.begin().await?;
    let expected = body.header();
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
