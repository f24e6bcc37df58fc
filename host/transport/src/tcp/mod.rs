//! `tcp`: each direction and size class of a pair of workers has a lasting connection, which the receiver opens.

mod address;
pub mod baseline;
mod body;
mod direct;
mod flow;
#[cfg(test)]
mod fuzz;
mod link;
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
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::work::Transfer;
use rdt_core::{Error, Result};

use self::address::{Address, Call};
use self::body::Body;
use self::link::Link;
use self::reactor::Class;
use self::records::Key;
use self::staged::Streams;
use crate::desk::{Answer, Question};
use crate::shortage;
use crate::transport::lost;
use crate::transport::{Half, Kit, Open, Registration, Side, Transport, TwoSided};

pub(crate) const TCP: Registration = Registration {
    name: "tcp",
    reach: Reach::Any,
    crossing: Crossing::Pulled,
    relayed: true,
    survey: || Ok("sockets, within a node and between nodes".into()),
    baseline: baseline::plain_socket_copy,
    open: Open::TwoSided(|kit| Tcp::open(kit)),
};

type Links = HashMap<(Side, Class), Arc<Link>>;

struct Tcp {
    this: Weak<Self>,
    kit: Kit,
    streams: Arc<Streams>,
    /// Where this worker listens, once a receiver has asked.
    address: Mutex<Option<Address>>,
    /// `None` for a dead peer.
    peers: Mutex<HashMap<WorkerId, Option<Links>>>,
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
        _ => shortage::failed(format_args!("the connection to {peer} failed"), error),
    }
}

impl Tcp {
    fn open(kit: Kit) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            kit,
            streams: Arc::default(),
            address: Mutex::default(),
            peers: Mutex::default(),
        })
    }

    fn link(&self, peer: WorkerId, side: Side, class: Class) -> Option<Arc<Link>> {
        let mut peers = self.peers.lock();
        let links = peers.entry(peer).or_insert_with(|| Some(Links::new())).as_mut()?;
        Some(links.entry((side, class)).or_insert_with(|| Arc::new(Link::new(peer, class))).clone())
    }

    fn listen(&self) -> Result<Address> {
        let mut place = self.address.lock();
        if let Some(address) = *place {
            return Ok(address);
        }
        let this = self.this.clone();
        match address::listen(self.kit.desk, move |call| this.upgrade().map_or((), |tcp| tcp.take(call))) {
            Ok(address) => Ok(*place.insert(address)),
            Err(error) => Err(shortage::failed(format_args!("{} cannot open a port", self.kit.desk.worker), &error)),
        }
    }

    /// A receiver calls again only when it has given up its last connection, so the new one takes that one's place.
    fn take(&self, call: Call) {
        if let Some(link) = self.link(call.peer, Side::Send, call.class) {
            let encrypts = self.kit.desk.network.is_some_and(|network| network.encrypts(call.peer));
            link.drive(flow::send(link.clone(), call, encrypts.then(Key::random), self.streams.clone()));
        }
    }
}

impl TwoSided for Tcp {
    fn post(&self, half: Half) {
        let (peer, side) = (half.transfer.peer, half.side);
        let body = Body::new(half, &self.kit.devices);
        let Some(link) = self.link(peer, side, Class::of(body.bytes)) else { return body.end(Err(lost(peer))) };
        if side == Side::Receive && !link.is_driven() {
            link.drive(flow::receive(link.clone(), self.kit.desk, self.streams.clone()));
        }
        link.push(body);
    }
}

impl Transport for Tcp {
    fn path(&self, transfer: &Transfer) -> Option<Path> {
        let network = self.kit.desk.network.filter(|network| network.is_on_other_host(transfer.peer));
        Some(Path { interface: Some(network.map_or("lo", |it| &it.interface).into()), ..Way::Sockets.into() })
    }

    fn answer(&self, _question: &Question) -> Result<Answer> {
        Ok(Answer::new(&self.listen()?, None))
    }

    fn forget(&self, peer: WorkerId) {
        let links = self.peers.lock().insert(peer, None);
        links.flatten().iter().flat_map(Links::values).for_each(|link| link.close());
    }
}
