//! A worker's channels to other workers: in shared memory on its own node, and through its gateway to the rest.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;

use rdt_core::id::WorkerId;
use rdt_core::message::peer::ToPeer;
use rdt_transport::messages::MessageSender;
use rdt_transport::network::{Network, Service};

use crate::ipc::channel::ShmChannel;
use crate::ipc::segment::Segment;

pub(crate) struct Peers {
    own: WorkerId,
    segment: Segment,
    local: BTreeMap<WorkerId, ShmChannel>,
    remote: Option<Remote>,
}

struct Remote {
    network: &'static Network,
    /// `None` for a lost peer.
    senders: BTreeMap<WorkerId, Option<MessageSender>>,
    arrivals: mpsc::Receiver<(WorkerId, Vec<u8>)>,
    /// Messages from peers that were told to open their end before this worker was.
    early: Vec<(WorkerId, Vec<u8>)>,
}

impl Peers {
    pub fn new(own: WorkerId, segment: Segment, network: Option<&'static Network>) -> io::Result<Self> {
        let mut remote = None;
        if let Some(network) = network {
            let (sender, arrivals) = mpsc::channel();
            let waker = segment.own_waker()?;
            network.receive(own, Service::Peers, move |peer, bytes| {
                if sender.send((peer, bytes)).is_ok() {
                    waker.wake();
                }
            })?;
            remote = Some(Remote { network, senders: BTreeMap::new(), arrivals, early: Vec::new() });
        }
        Ok(Self { own, remote, segment, local: BTreeMap::new() })
    }

    pub fn open_peer(&mut self, peer: WorkerId) -> io::Result<()> {
        match self.remote.as_mut().filter(|remote| remote.network.is_remote(peer)) {
            Some(remote) => {
                _ = remote
                    .senders
                    .insert(peer, Some(MessageSender::new(remote.network, self.own, peer, Service::Peers)))
            }
            None => _ = self.local.insert(peer, self.segment.channel(peer.serial())?),
        }
        // The peer may have written, and woken this worker, before now.
        self.segment.own_waker()?.wake();
        Ok(())
    }

    /// Sends at once, so that the peer can begin while this worker goes on.
    pub fn send_to_peer(&mut self, peer: WorkerId, message: &ToPeer) {
        if let Some(channel) = self.local.get_mut(&peer) {
            channel.send(message);
            channel.flush_to_watcher();
        } else if let Some(Some(sender)) = self.remote.as_ref().and_then(|remote| remote.senders.get(&peer)) {
            sender.send(message);
        }
    }

    pub fn close_peer(&mut self, peer: WorkerId) {
        if self.local.remove(&peer).is_some() {
            self.segment.erase(peer.serial());
        }
        if let Some(remote) = &mut self.remote {
            remote.senders.insert(peer, None);
        }
    }

    /// A peer on this node does not wake a worker that polls, so the worker must ask this.
    pub fn has_mail(&self) -> bool {
        self.local.values().any(ShmChannel::has_unread)
    }

    pub fn receive_from_peers(&mut self, mut take: impl FnMut(WorkerId, ToPeer)) {
        for (&peer, channel) in &mut self.local {
            channel.fill();
            channel.flush();
            while let Some(message) = channel.receive() {
                take(peer, message);
            }
        }
        let Some(Remote { senders, arrivals, early, .. }) = &mut self.remote else { return };
        early.extend(arrivals.try_iter());
        for (peer, bytes) in early.extract_if(.., |(peer, _)| senders.contains_key(peer)) {
            if senders[&peer].is_some() {
                take(peer, postcard::from_bytes(&bytes).expect("both ends are the same binary"));
            }
        }
    }
}
