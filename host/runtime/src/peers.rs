//! A worker's links to other workers: in shared memory on its own node, and by courier to the others.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;

use rdt_core::id::WorkerId;
use rdt_core::message::peer::ToPeer;
use rdt_transport::messages::MessageSender;
use rdt_transport::network::{Network, Service};

use crate::bell::Bell;
use crate::link::Link;
use crate::mesh::Mesh;

pub(crate) struct Peers {
    own: WorkerId,
    mesh: Mesh,
    near: BTreeMap<WorkerId, Link>,
    far: Option<Far>,
}

struct Far {
    network: &'static Network,
    /// `None` for a lost peer.
    couriers: BTreeMap<WorkerId, Option<MessageSender>>,
    arrivals: mpsc::Receiver<(WorkerId, Vec<u8>)>,
    /// A peer may hear of the meeting first, and its messages then wait.
    early: Vec<(WorkerId, Vec<u8>)>,
}

impl Peers {
    pub fn new(own: WorkerId, mesh: Mesh, network: Option<&'static Network>) -> io::Result<Self> {
        let far = network.map(|network| {
            let ((sender, arrivals), bell) = (mpsc::channel(), mesh.own_bell()?);
            network.receive(own, Service::Peers, move |peer, bytes| {
                sender.send((peer, bytes)).map_or((), |()| bell.ring())
            })?;
            io::Result::Ok(Far { network, couriers: BTreeMap::new(), arrivals, early: Vec::new() })
        });
        Ok(Self { own, far: far.transpose()?, mesh, near: BTreeMap::new() })
    }

    pub fn meet(&mut self, peer: WorkerId) -> io::Result<()> {
        match self.far.as_mut().filter(|far| far.network.is_remote(peer)) {
            Some(far) => {
                _ = far.couriers.insert(peer, Some(MessageSender::new(far.network, self.own, peer, Service::Peers)))
            }
            None => _ = self.near.insert(peer, self.mesh.link(peer.serial())?),
        }
        // The peer may have written, and rung, before now.
        self.mesh.own_bell().as_ref().map(Bell::ring).map_err(|error| error.kind().into())
    }

    /// At once, so that the peer can begin while this worker goes on.
    pub fn tell(&mut self, peer: WorkerId, message: &ToPeer) {
        if let Some(link) = self.near.get_mut(&peer) {
            link.send(message);
            link.flush();
        } else if let Some(Some(courier)) = self.far.as_ref().and_then(|far| far.couriers.get(&peer)) {
            courier.send(message);
        }
    }

    pub fn part(&mut self, peer: WorkerId) {
        self.near.remove(&peer).into_iter().for_each(|_| self.mesh.erase(peer.serial()));
        self.far.iter_mut().for_each(|far| _ = far.couriers.insert(peer, None));
    }

    pub fn hear(&mut self, mut take: impl FnMut(WorkerId, ToPeer)) {
        for (&peer, link) in &mut self.near {
            link.fill();
            link.flush();
            std::iter::from_fn(|| link.receive()).for_each(|message| take(peer, message));
        }
        let Some(Far { couriers, arrivals, early, .. }) = &mut self.far else { return };
        early.extend(arrivals.try_iter());
        for (peer, bytes) in early.extract_if(.., |(peer, _)| couriers.contains_key(peer)) {
            if couriers[&peer].is_some() {
                take(peer, postcard::from_bytes(&bytes).expect("both ends are the same binary"));
            }
        }
    }
}
