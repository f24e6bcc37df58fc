//! `nixl`: the receiver reads the source's pool with NIXL. `docs/transports/nixl.md` describes it.
//!
//! UCX is not allowed to emulate a read. So one that succeeds is one-sided in fact, and if the first on a link fails
//! while the source lives, the link takes another [`route`]. That is also how the path is known.

mod agent;
mod agents;
mod api;
mod backend;
mod baseline;
mod batch;
mod extent;
mod gpu;
mod link;
mod pipeline;
mod request;
mod route;
mod settings;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use agent::{Agent, Area};
use agents::Agents;
pub(crate) use api::check_libfabric;
use link::{Errand, Link};
use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, Transfer};
use route::{Description, Route};
use serde::{Deserialize, Serialize};
use settings::{Role, Setup};
use sockets::{Batch, Outboxes};

use crate::desk::{Answer, Desk, Question};
use crate::device::Stream;
use crate::mapped::{CUDA_IPC, Mapped};
use crate::shortage;
use crate::transport::lost;
use crate::transport::{Kit, OneSided, Open, Registration, Transport};

pub(crate) const NIXL: Registration = Registration {
    name: "nixl",
    reach: Reach::Alike,
    crossing: Crossing::Pulled,
    relayed: true,
    survey: api::survey,
    baseline: baseline::bare_reads,
    open: Open::OneSided(Nixl::open),
};

/// A receiver's questions to a source.
#[derive(Serialize, Deserialize)]
enum Ask {
    /// For a [`Description`].
    Describe(Memory),
    /// For an [`agent::Offer`] of all that is backed of an area.
    Offer(Area),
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

/// NIXL knows nothing of a stream's order, so this waits for the work on it.
fn wait_for(stream: &mut dyn Stream, memory: Memory) -> Result<()> {
    match memory {
        Memory::Host => Ok(()),
        Memory::Cuda => stream.read(&CopyPlan::contiguous(0, 0, 1), 0, &mut [0]),
    }
}

struct Nixl {
    kit: Kit,
    setup: Setup,
    /// The agent that peers read from. Once started, it lasts as long as the process.
    source: Mutex<Option<Agent>>,
    /// The living peers that it has been offered to.
    offered: Mutex<BTreeSet<WorkerId>>,
    outboxes: Outboxes,
    readers: Agents,
    network_readers: Agents,
    inboxes: Agents,
    mapped: OnceLock<Arc<dyn OneSided>>,
    /// Whether the first read of each kind of memory on each node worked.
    readable_nodes: Mutex<HashMap<(u32, Memory), bool>>,
    /// `None` for a dead peer.
    links: Mutex<HashMap<WorkerId, Option<Arc<Link>>>>,
}

impl Nixl {
    fn open(kit: Kit) -> Arc<dyn OneSided> {
        Arc::new(Self {
            setup: Setup::new(kit.devices.clone(), &kit.nics, kit.desk.network.map(|network| &*network.interface)),
            kit,
            source: Mutex::default(),
            offered: Mutex::default(),
            outboxes: Outboxes::new(),
            readers: Agents::new(Role::Initiator),
            network_readers: Agents::new(Role::NetworkReader),
            inboxes: Agents::new(Role::Inbox),
            mapped: OnceLock::new(),
            readable_nodes: Mutex::default(),
            links: Mutex::default(),
        })
    }

    /// Maps GPUs' pools. Each source's own `cuda-ipc` answers it.
    fn mapped(&self) -> &dyn OneSided {
        let desk = Desk { transport: CUDA_IPC.name, ..self.kit.desk };
        &**self.mapped.get_or_init(|| Mapped::open(&Kit { desk, ..self.kit.clone() }, Memory::Cuda))
    }
}

impl OneSided for Nixl {
    fn pull(&self, stream: &mut dyn Stream, transfer: &Transfer, aborted: &AtomicBool) -> Result<()> {
        let &Transfer { peer, to: memory, ref copy_plans, .. } = transfer;
        let Some(link) = self.links.lock().entry(peer).or_insert_with(|| Some(Arc::default())).clone() else {
            return Err(lost(peer));
        };
        let copy_plans = || copy_plans.iter().filter(|copy_plan| copy_plan.bytes() > 0);
        let Some(reach) = copy_plans().map(|copy_plan| copy_plan.reach().0).max() else { return Ok(()) };
        let errand = Errand { nixl: self, transfer, reach, aborted };

        let route = link.route(&errand, stream)?;
        match route {
            Route::Mapped => return self.mapped().pull(stream, transfer, aborted),
            Route::Staged => return batch::staged(copy_plans(), stream, |from, to| link.receive(&errand, from, to)),
            Route::Direct | Route::DirectAndMapped => {}
        }
        wait_for(stream, memory)?;
        link.read(&errand, copy_plans().filter(|copy_plan| !batch::is_fine(copy_plan)))?;
        let fine = copy_plans().filter(|copy_plan| batch::is_fine(copy_plan));
        if route == Route::DirectAndMapped {
            let rest = Transfer { copy_plans: fine.cloned().collect(), ..*transfer };
            return if rest.copy_plans.is_empty() { Ok(()) } else { self.mapped().pull(stream, &rest, aborted) };
        }
        batch::staged(fine, stream, |pieces, unload| match memory {
            Memory::Host => link.read_to_buffer(&errand, pieces, unload),
            // CUDA IPC cannot read into host memory.
            Memory::Cuda => link.receive(&errand, pieces, unload),
        })
    }
}

impl Transport for Nixl {
    fn answer(&self, question: &Question) -> Result<Answer> {
        let (asker, setup) = (question.asker, &self.setup);
        match question.read() {
            Ask::Describe(memory) => Ok(Answer::new(&Description::of(setup, memory)?, None)),
            Ask::Offer(area) => {
                let mut offered = self.offered.lock();
                offered.insert(asker);
                require_descriptors(offered.len())?;
                drop(offered);
                let offer = match &mut *self.source.lock() {
                    Some(agent) => agent,
                    place => place.insert(Agent::start(Role::Source, setup)?),
                }
                .offer(area)?;
                Ok(Answer::new(&offer, None))
            }
            Ask::Alive => Ok(Answer::new(&(), None)),
            Ask::Send(batch) => Ok(Answer::new(&self.outboxes.send(asker, &batch, setup)?, None)),
        }
    }

    fn forget(&self, peer: WorkerId) {
        let link = self.links.lock().insert(peer, None);
        drop(link);
        self.offered.lock().remove(&peer);
        for agents in [&self.readers, &self.network_readers, &self.inboxes] {
            agents.forget(peer);
        }
        self.outboxes.forget(peer);
        if self.setup.has_gpu() {
            self.mapped().forget(peer);
        }
    }
}
