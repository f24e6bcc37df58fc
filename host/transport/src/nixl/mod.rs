//! `nixl`: the receiver reads the source's pool with NIXL's UCX backend. `docs/transports/nixl.md` describes it.
//!
//! UCX is not allowed to emulate a read. So one that succeeds is one-sided in fact, and if the first on a link fails
//! while the source lives, the link falls back to [`sockets`]. That is also how the path is known.

mod agent;
mod api;
mod baseline;
mod batch;
mod extent;
mod gpu;
mod link;
mod readers;
mod settings;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use agent::{Agent, Area, Offer};
use extent::Piece;
use link::{Errand, Link};
use parking_lot::{FairMutex, Mutex};
use rdt_core::Result;
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::tensor::Walk;
use rdt_core::work::{Memory, Passage};
use readers::Readers;
use serde::{Deserialize, Serialize};
use settings::Role;
use sockets::Outboxes;

use crate::desk::{self, Answer, Question};
use crate::device::Stream;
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
    /// For an [`Offer`] of all that is backed of a pool.
    Offer(Memory),
    Alive,
    Connect {
        serial: u64,
        inbox: Offer,
    },
    Send {
        serial: u64,
        memory: Memory,
        pieces: Vec<Piece>,
    },
}

struct Nixl {
    kit: Kit,
    /// The agent that peers read from. Once started, it lasts as long as the process.
    source: Mutex<Option<Agent>>,
    outboxes: Outboxes,
    readers: Readers,
    /// `None` for a dead peer.
    links: Mutex<HashMap<WorkerId, Option<Arc<FairMutex<Link>>>>>,
}

impl Nixl {
    fn open(kit: Kit) -> Arc<dyn OneSided> {
        let (source, outboxes, readers, links) = Default::default();
        Arc::new(Self { kit, source, outboxes, readers, links })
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
        let errand = Errand { kit: &self.kit, readers: &self.readers, peer, memory, reach, aborted };
        let turn = || desk::until(aborted, || link.try_lock_for(desk::GLANCE));

        if !turn()?.is_unreadable(memory) {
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
            if read.is_ok() || !turn()?.is_unreadable(memory) {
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
                let offer = match &mut *self.source.lock() {
                    Some(agent) => agent,
                    place => place.insert(Agent::start(Role::Source, devices)?),
                }
                .offer(Area::Pool(memory))?;
                return Ok(Answer::new(&offer, None));
            }
            Ask::Alive => Ok(()),
            Ask::Connect { serial, inbox } => self.outboxes.connect(asker, serial, inbox, devices),
            Ask::Send { serial, memory, pieces } => self.outboxes.send(asker, serial, memory, &pieces, devices),
        }
        .map(|()| Answer::new(&(), None))
    }

    fn forget(&self, peer: WorkerId) {
        let link = self.links.lock().insert(peer, None);
        drop(link);
        self.readers.forget(peer);
        self.outboxes.forget(peer);
    }
}
