//! A worker's channels to other workers: in shared memory on its own node, and through its gateway to the rest.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;

use rdt_core::id::WorkerId;
use rdt_core::message::peer::ToPeer;
use rdt_transport::network::{Courier, Network, Service};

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
    couriers: BTreeMap<WorkerId, Option<Courier>>,
    arrivals: mpsc::Receiver<(WorkerId, Vec<u8>)>,
    /// Messages from peers that were told to open their end before this worker was.
    early: Vec<(WorkerId, Vec<u8>)>,
}

impl Peers {
    pub fn new(own: WorkerId, mesh: Mesh, network: Option<&'static Network>) -> io::Result<Self> {
        let mut far = None;
        if let Some(network) = network {
            let (sender, arrivals) = mpsc::channel();
            let bell = mesh.own_bell()?;
            network.receive(own, Service::Peers, move |peer, bytes| {
                if sender.send((peer, bytes)).is_ok() {
                    bell.ring();
                }
            })?;
            far = Some(Far { network, couriers: BTreeMap::new(), arrivals, early: Vec::new() });
        }
        Ok(Self { own, far, mesh, near: BTreeMap::new() })
    }

    pub fn meet(&mut self, peer: WorkerId) -> io::Result<()> {
        match self.far.as_mut().filter(|far| far.network.is_remote(peer)) {
            Some(far) => _ = far.couriers.insert(peer, Some(Courier::new(far.network, self.own, peer, Service::Peers))),
            None => _ = self.near.insert(peer, self.mesh.link(peer.serial())?),
        }
        // The peer may have written, and woken this worker, before now.
        self.mesh.own_bell()?.ring();
        Ok(())
    }

    /// Sends at once, so that the peer can begin while this worker goes on.
    pub fn tell(&mut self, peer: WorkerId, message: &ToPeer) {
        if let Some(link) = self.near.get_mut(&peer) {
            link.send(message);
            link.flush();
        } else if let Some(Some(courier)) = self.far.as_ref().and_then(|far| far.couriers.get(&peer)) {
            courier.send(message);
        }
    }

    pub fn part(&mut self, peer: WorkerId) {
        if self.near.remove(&peer).is_some() {
            self.mesh.erase(peer.serial());
        }
        if let Some(far) = &mut self.far {
            far.couriers.insert(peer, None);
        }
    }

    pub fn hear(&mut self, mut take: impl FnMut(WorkerId, ToPeer)) {
        for (&peer, link) in &mut self.near {
            link.fill();
            link.flush();
            while let Some(message) = link.receive() {
                take(peer, message);
            }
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
