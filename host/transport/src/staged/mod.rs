//! `host`: the sender's device copies into a ring in shared host memory, while the receiver's copies out of it.
//!
//! Each direction of each pair has a ring, and a thread at either end, so a frozen peer holds up only its own pair.

mod chunks;
mod handshake;
mod pump;
mod ring;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use rdt_core::{Error, Kind, Result};

use self::handshake::Step;
use self::pump::Pump;
use crate::desk::{Answer, Question};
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
    open: Open::TwoSided(|kit| Arc::new(Staged { kit, peers: Mutex::default() })),
};

struct Staged {
    kit: Kit,
    /// `None` for a dead peer.
    peers: Mutex<HashMap<WorkerId, Option<HashMap<Side, Link>>>>,
}

/// One direction of a pair, as other threads see it.
struct Link {
    halves: mpsc::Sender<Half>,
    steps: mpsc::Sender<Step>,
    forgotten: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

/// The same, as its own thread sees it. Both channels close when the peer is forgotten.
struct End {
    kit: Kit,
    peer: WorkerId,
    side: Side,
    halves: mpsc::Receiver<Half>,
    steps: mpsc::Receiver<Step>,
    forgotten: Arc<AtomicBool>,
}

/// What one end makes of the other's failure.
fn failed_by(peer: WorkerId, message: &str) -> Error {
    Kind::Device.error(format!("{peer} failed its half: {message}"))
}

impl Link {
    fn start(kit: Kit, peer: WorkerId, side: Side) -> Self {
        let ((halves, posted), (steps, heard)) = (mpsc::channel(), mpsc::channel());
        let forgotten = Arc::<AtomicBool>::default();
        let end = End { kit, peer, side, halves: posted, steps: heard, forgotten: forgotten.clone() };
        // Without the thread, only this worker's end can tell the peer to stop waiting.
        let thread = std::thread::Builder::new().name("staged".into()).spawn(move || end.serve());
        Self { halves, steps, forgotten, thread: thread.expect("a worker can start a thread for a link") }
    }

    /// Returns once all its halves have ended.
    fn close(self) {
        let Self { halves, steps, forgotten, thread } = self;
        forgotten.store(true, Ordering::Relaxed);
        drop((halves, steps));
        thread.join().expect("a link's thread does not panic");
    }
}

impl End {
    fn serve(self) {
        if let Some((ring, first)) = self.shake_hands() {
            Pump::new(&self, ring).run(first);
        }
        self.halves.iter().for_each(|half| (half.end)(Err(lost(self.peer))));
    }

    fn is_forgotten(&self) -> bool {
        self.forgotten.load(Ordering::Relaxed)
    }
}

impl Staged {
    /// `None` if the peer is dead.
    fn with_link<T>(&self, peer: WorkerId, side: Side, action: impl FnOnce(&Link) -> T) -> Option<T> {
        let mut peers = self.peers.lock();
        let links = peers.entry(peer).or_insert_with(|| Some(HashMap::new())).as_mut()?;
        Some(action(links.entry(side).or_insert_with(|| Link::start(self.kit.clone(), peer, side))))
    }
}

impl TwoSided for Staged {
    fn post(&self, half: Half) {
        let peer = half.passage.peer;
        match self.with_link(peer, half.side, |link| link.halves.clone()) {
            Some(halves) => halves.send(half).expect("a link's thread outlives its senders"),
            None => (half.end)(Err(lost(peer))),
        }
    }
}

impl Transport for Staged {
    fn answer(&self, question: &Question) -> Result<Answer> {
        let (step, answer) = handshake::hear(question)?;
        let sent = self.with_link(question.asker, Side::Send, |link| link.steps.send(step));
        sent.map(|_| answer).ok_or_else(|| lost(question.asker))
    }

    fn forget(&self, peer: WorkerId) {
        let links = self.peers.lock().insert(peer, None);
        links.flatten().into_iter().flat_map(HashMap::into_values).for_each(Link::close);
    }
}
