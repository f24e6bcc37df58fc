//! `tcp`: each direction and size class of a pair of workers has a lasting connection, which the receiver opens.

mod address;
pub mod baseline;
mod body;
mod direct;
mod flow;
#[cfg(test)]
mod fuzz;
mod queue;
mod reactor;
mod records;
mod socket;
mod staged;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::transports::tcp::Class;
use rdt_core::work::Transfer;
use rdt_core::{Error, Result};

use self::address::{Address, Call};
use self::body::Body;
use self::queue::Queue;
use self::records::Key;
use self::staged::Streams;
use crate::net::rpc::{RpcRequest, RpcResponse};
use crate::os::ulimit;
use crate::transports::{Half, Open, Registration, Side, Transport, TransportContext, TwoSided, lost};

pub(crate) const TCP: Registration = Registration {
    spec: &rdt_core::transports::TCP,
    survey: || Ok("sockets, within a node and between nodes".into()),
    baseline: baseline::plain_socket_copy,
    open: Open::TwoSided(|context| Tcp::open(context)),
};

type Queues = HashMap<(Side, Class), Arc<Queue>>;

struct Tcp {
    this: Weak<Self>,
    context: TransportContext,
    streams: Arc<Streams>,
    /// Where this worker listens, once a receiver has asked.
    address: Mutex<Option<Address>>,
    /// `None` for a dead peer.
    peers: Mutex<HashMap<WorkerId, Option<Queues>>>,
}

/// A socket often hears of a peer's death before the coordinator does.
fn broken(peer: WorkerId, error: &io::Error) -> Error {
    use io::ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, NotConnected, PermissionDenied,
        UnexpectedEof,
    };
    match error.kind() {
        // A listener without the secret has taken over its port.
        PermissionDenied => lost(peer),
        BrokenPipe | ConnectionAborted | ConnectionRefused | ConnectionReset | NotConnected | UnexpectedEof => {
            lost(peer)
        }
        _ => ulimit::failed(format_args!("the connection to {peer} failed"), error),
    }
}

impl Tcp {
    fn open(context: TransportContext) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            context,
            streams: Arc::default(),
            address: Mutex::default(),
            peers: Mutex::default(),
        })
    }

    fn queue(&self, peer: WorkerId, side: Side, class: Class) -> Option<Arc<Queue>> {
        let mut peers = self.peers.lock();
        let queues = peers.entry(peer).or_insert_with(|| Some(Queues::new())).as_mut()?;
        Some(queues.entry((side, class)).or_insert_with(|| Arc::new(Queue::new(peer, side, class))).clone())
    }

    fn listen(&self) -> Result<Address> {
        let mut place = self.address.lock();
        if let Some(address) = *place {
            return Ok(address);
        }
        let this = self.this.clone();
        let take = move |call| {
            if let Some(tcp) = this.upgrade() {
                tcp.take(call);
            }
        };
        match address::listen(self.context.rpc, take) {
            Ok(address) => Ok(*place.insert(address)),
            Err(error) => Err(ulimit::failed(format_args!("{} cannot open a port", self.context.rpc.worker), &error)),
        }
    }

    /// A receiver calls again only when it has given up its last connection, so the new one takes that one's place.
    fn take(&self, call: Call) {
        if let Some(queue) = self.queue(call.peer, Side::Send, call.class) {
            let encrypts = self.context.rpc.network.is_some_and(|network| network.encrypts(call.peer));
            queue.drive(flow::send(queue.clone(), call, encrypts.then(Key::random), self.streams.clone()));
        }
    }
}

impl TwoSided for Tcp {
    fn post(&self, half: Half) {
        let peer = half.transfer.peer;
        let side = half.side;
        let body = Body::new(half, &self.context.devices);
        let Some(queue) = self.queue(peer, side, Class::of(body.bytes)) else { return body.end(Err(lost(peer))) };
        if side == Side::Receive && !queue.is_driven() {
            queue.drive(flow::receive(queue.clone(), self.context.rpc, self.streams.clone()));
        }
        queue.push(body);
    }
}

impl Transport for Tcp {
    fn path(&self, transfer: &Transfer) -> Option<Path> {
        let network = self.context.rpc.network.filter(|network| network.is_on_other_host(transfer.peer));
        Some(Path { interface: Some(network.map_or("lo", |it| &it.interface).into()), ..Way::Sockets.into() })
    }

    fn respond(&self, _request: &RpcRequest) -> Result<RpcResponse> {
        Ok(RpcResponse::new(&self.listen()?, None))
    }

    fn forget(&self, peer: WorkerId) {
        let queues = self.peers.lock().insert(peer, None);
        for queue in queues.flatten().unwrap_or_default().values() {
            queue.close();
        }
    }
}
