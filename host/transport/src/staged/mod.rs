//! `host`: the sender's device copies into a ring in shared host memory, while the receiver's copies out of it.
//!
//! Each direction of each pair has a ring, and a task at either end, so a frozen peer holds up only its own pair. One
//! thread runs all of a worker's sends, and another its receives.

mod chunks;
mod end;
mod handshake;
mod pump;
mod ring;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::work::{Memory, Transfer};
use rdt_core::{Error, Kind, Result};
use tokio::task::JoinHandle;

use self::end::End;
use self::pump::Pump;
use self::ring::Budget;
use crate::desk::{Answer, Question};
use crate::reactor::Reactor;
use crate::transport::lost;
use crate::transport::{Half, Kit, Open, Registration, Side, Transport, TwoSided};

pub(crate) const HOST: Registration = Registration {
    name: "host",
    reach: Reach::Any,
    crossing: Crossing::None,
    relayed: true,
    survey: || Ok("two overlapped copies through pinned host memory".into()),
    baseline: |trial| match trial.memory {
        Memory::Host => trial.plain_copy(),
        Memory::Cuda => crate::cuda::pinned_copy(trial),
    },
    open: Open::TwoSided(|kit| Staged::open(kit)),
};

// Each has a helper that pins rings.
static SENDS: Reactor = Reactor::new("host-send", 1);
static RECEIVES: Reactor = Reactor::new("host-recv", 1);

struct Staged {
    kit: Kit,
    budget: Budget,
    /// `None` for a dead peer.
    peers: Mutex<HashMap<WorkerId, Option<HashMap<Side, Link>>>>,
}

/// One direction of a pair, as other threads see it.
struct Link {
    end: Arc<End>,
    /// It ends when the peer is forgotten, and leaves its pump to be closed.
    task: JoinHandle<Option<Pump>>,
}

/// What one end makes of the other's failure.
fn failed_by(peer: WorkerId, message: &str) -> Error {
    Kind::Device.error(format!("{peer} failed its half: {message}"))
}

fn reactor(side: Side) -> tokio::runtime::Handle {
    if side == Side::Send { SENDS.handle() } else { RECEIVES.handle() }
}

impl Link {
    fn start(kit: Kit, peer: WorkerId, side: Side) -> Self {
        let end = Arc::new(End::new(kit, peer, side));
        let own = end.clone();
        let task = reactor(side).spawn(async move {
            let (ring, first) = own.shake_hands().await?;
            Some(Pump::new(own, ring).run(first).await)
        });
        Self { end, task }
    }

    /// Returns once all its halves have ended. It waits for the device here, where that holds up no other link.
    fn close(self) {
        self.end.forget();
        if let Some(pump) = reactor(self.end.side).block_on(self.task).expect("a link's task does not panic") {
            pump.close();
        }
        while let Some(half) = self.end.halves.pop() {
            (half.end)(Err(lost(self.end.peer)));
        }
    }
}

impl Staged {
    fn open(kit: Kit) -> Arc<Self> {
        Arc::new(Self { kit, budget: Budget::default(), peers: Mutex::default() })
    }

    /// Gives `item` to a link's end. If the peer is dead, it gives the item back.
    fn deliver<T>(&self, peer: WorkerId, side: Side, item: T, push: impl FnOnce(&End, T)) -> Result<(), T> {
        let mut peers = self.peers.lock();
        let Some(links) = peers.entry(peer).or_insert_with(|| Some(HashMap::new())) else { return Err(item) };
        let link = links.entry(side).or_insert_with(|| Link::start(self.kit.clone(), peer, side));
        push(&link.end, item);
        link.end.wake();
        Ok(())
    }
}

impl TwoSided for Staged {
    fn post(&self, half: Half) {
        let peer = half.transfer.peer;
        if let Err(half) = self.deliver(peer, half.side, half, |end, half| end.halves.push(half)) {
            (half.end)(Err(lost(peer)));
        }
    }
}

impl Transport for Staged {
    fn path(&self, transfer: &Transfer) -> Option<Path> {
        let is_on_host = transfer.from == Memory::Host && transfer.to == Memory::Host;
        Some(if is_on_host { Way::SharedMemory } else { Way::ThroughHost }.into())
    }

    fn answer(&self, question: &Question) -> Result<Answer> {
        let (step, answer) = handshake::hear(question, &self.budget)?;
        match self.deliver(question.asker, Side::Send, step, |end, step| end.steps.push(step)) {
            Ok(()) => Ok(answer),
            Err(_) => Err(lost(question.asker)),
        }
    }

    fn forget(&self, peer: WorkerId) {
        let links = self.peers.lock().insert(peer, None);
        links.flatten().into_iter().flat_map(HashMap::into_values).for_each(Link::close);
    }
}
