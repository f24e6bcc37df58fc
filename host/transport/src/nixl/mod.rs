//! `nixl`: the receiver reads the source's pool with NIXL's UCX backend. `docs/transports/nixl.md` describes it.
//!
//! UCX is not allowed to emulate a read. So one that succeeds is one-sided in fact, and if the first on a link fails
//! while the source lives, the link falls back to [`sockets`]. That is also how the path is known.

mod agent;
mod agents;
mod api;
mod baseline;
mod batch;
mod extent;
mod gpu;
mod link;
mod settings;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use agent::{Agent, Area};
use agents::Agents;
use link::{Errand, Link};
use parking_lot::{FairMutex, Mutex};
use rdt_core::Result;
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::tensor::Walk;
use rdt_core::work::{Memory, Passage};
use serde::{Deserialize, Serialize};
use settings::Role;
use sockets::{Batch, Outboxes};

use crate::desk::{self, Answer, Question};
use crate::device::Stream;
use crate::shortage;
use crate::transport::lost;
use crate::transport::{Kit, OneSided, Open, Registration, Transport};

pub(crate) const NIXL: Registration = Registration {
    name: "nixl",
    reach: Reach::Alike,
    crossing: Crossing::Drawn,
    relayed: true,
    survey: api::survey,
    baseline: baseline::bare_reads,
    open: Open::OneSided(Nixl::open),
};

/// A receiver's questions to a source.
#[derive(Serialize, Deserialize)]
enum Ask {
    /// For an [`agent::Offer`] of all that is backed of a pool.
    Offer(Memory),
    Alive,
    /// The answer says whether it has arrived.
    Send(Batch),
}

/// UCX crashes or waits for ever when it gets no descriptor, so these must be free before it is given anything new.
const SPARE_DESCRIPTORS: usize = 64;
/// And these for each reader, which connects at a time of its own.
const DESCRIPTORS_PER_READER: usize = 2;

fn require_descriptors(readers: usize) -> Result<()> {
    shortage::require_descriptors("NIXL", SPARE_DESCRIPTORS + DESCRIPTORS_PER_READER * readers)
}

struct Nixl {
    kit: Kit,
    /// The agent that peers read from. Once started, it lasts as long as the process.
    source: Mutex<Option<Agent>>,
    /// The living peers that it has been offered to.
    offered: Mutex<BTreeSet<WorkerId>>,
    outboxes: Outboxes,
    readers: Agents,
    inboxes: Agents,
    /// Whether the first read of host memory on each node worked. One that fails costs an agent, so the node's other
    /// workers are not tried.
    readable_nodes: Mutex<HashMap<u32, bool>>,
    /// `None` for a dead peer.
    links: Mutex<HashMap<WorkerId, Option<Arc<FairMutex<Link>>>>>,
}

impl Nixl {
    fn open(kit: Kit) -> Arc<dyn OneSided> {
        let (source, offered, readable_nodes, links) = Default::default();
        let [readers, inboxes] = [Role::Initiator, Role::Inbox].map(Agents::new);
        Arc::new(Self { kit, source, offered, outboxes: Outboxes::new(), readers, inboxes, readable_nodes, links })
    }
}

impl OneSided for Nixl {
    fn pull(&self, stream: &mut dyn Stream, passage: &Passage, aborted: &AtomicBool) -> Result<()> {
        let &Passage { peer, to: memory, ref walks, .. } = passage;
        let Some(link) = self.links.lock().entry(peer).or_insert_with(|| Some(Arc::default())).clone() else {
            return Err(lost(peer));
        };
        let walks = || walks.iter().filter(|walk| walk.bytes() > 0);
        let reach = walks().map(|walk| walk.reach().0).max().unwrap_or(0);
        let Self { kit, readers, inboxes, .. } = self;
        let errand = Errand { kit, readers, inboxes, peer, memory, reach, aborted };
        let turn = || desk::until(aborted, || link.try_lock_for(desk::GLANCE));

        let node = kit.desk.network.map_or(0, |network| network.fabric.node(peer));
        let is_hopeless = memory == Memory::Host && self.readable_nodes.lock().get(&node) == Some(&false);
        if !is_hopeless && !turn()?.is_unreadable(memory) {
            if memory == Memory::Cuda && reach > 0 {
                // NIXL knows nothing of the stream's order. This waits for its work, and makes the context current.
                stream.read(&Walk::contiguous(0, 0, 1), 0, &mut [0])?;
            }
            let (coarse, fine) = (walks().filter(|it| !batch::is_fine(it)), walks().filter(|it| batch::is_fine(it)));
            let read = batch::in_place(coarse, |pieces| turn()?.read(&errand, pieces, None)).and_then(|()| {
                batch::staged(fine, stream, |pieces, unload| match memory {
                    Memory::Host => turn()?.read(&errand, pieces, Some(unload)),
                    // CUDA IPC cannot read into host memory.
                    Memory::Cuda => turn()?.receive(&errand, pieces, unload),
                })
            });
            let is_unreadable = read.is_err() && turn()?.is_unreadable(memory);
            if memory == Memory::Host && (read.is_ok() || is_unreadable) {
                self.readable_nodes.lock().entry(node).or_insert(read.is_ok());
            }
            if !is_unreadable {
                return read;
            }
        }
        batch::staged(walks(), stream, |pieces, unload| turn()?.receive(&errand, pieces, unload))
    }
}

impl Transport for Nixl {
    fn answer(&self, question: &Question) -> Result<Answer> {
        let (asker, devices) = (question.asker, &self.kit.devices);
        match question.read() {
            Ask::Offer(memory) => {
                let mut offered = self.offered.lock();
                offered.insert(asker);
                require_descriptors(offered.len())?;
                drop(offered);
                let offer = match &mut *self.source.lock() {
                    Some(agent) => agent,
                    place => place.insert(Agent::start(Role::Source, devices)?),
                }
                .offer(Area::Pool(memory))?;
                Ok(Answer::new(&offer, None))
            }
            Ask::Alive => Ok(Answer::new(&(), None)),
            Ask::Send(batch) => Ok(Answer::new(&self.outboxes.send(asker, &batch, devices)?, None)),
        }
    }

    fn forget(&self, peer: WorkerId) {
        let link = self.links.lock().insert(peer, None);
        drop(link);
        self.offered.lock().remove(&peer);
        self.readers.forget(peer);
        self.inboxes.forget(peer);
        self.outboxes.forget(peer);
    }
}
