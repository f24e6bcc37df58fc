//! `host`: the sender's device copies into a ring in shared host memory, while the receiver's copies out of it.
//!
//! Each direction of each pair has a ring, and a task at either end, so a frozen peer holds up only its own pair. One
//! thread runs all of a worker's sends, and another its receives.

mod chunks;
mod end;
mod handshake;
mod pipeline;
mod ring;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::work::{Memory, Transfer};
use rdt_core::{Error, Kind, Result};
use tokio::task::JoinHandle;

use self::end::End;
use self::pipeline::Pipeline;
use self::ring::Budget;
use crate::net::reactor::Reactor;
use crate::net::rpc::{RpcRequest, RpcResponse};
use crate::transports::{Half, Open, Registration, Side, Transport, TransportContext, TwoSided, lost};

pub(crate) const HOST: Registration = Registration {
    spec: &rdt_core::transports::HOST,
    survey: || Ok("two overlapped copies through pinned host memory".into()),
    baseline: |trial| match trial.memory {
        Memory::Host => trial.plain_copy(),
        Memory::Cuda => crate::devices::cuda::pinned_copy(trial),
    },
    open: Open::TwoSided(|context| HostTransport::open(context)),
};

// Each has a helper that pins rings.
static SENDS: Reactor = Reactor::new("host-send", 1);
static RECEIVES: Reactor = Reactor::new("host-recv", 1);

struct HostTransport {
    context: TransportContext,
    budget: Budget,
    /// `None` for a dead peer.
    peers: Mutex<HashMap<WorkerId, Option<HashMap<Side, RingTask>>>>,
}

/// One direction of a pair, as other threads see it.
struct RingTask {
    end: Arc<End>,
    /// It ends when the peer is forgotten, and leaves its pipeline to be closed.
    task: JoinHandle<Option<Pipeline>>,
}

/// What one end makes of the other's failure.
fn failed_by(peer: WorkerId, message: &str) -> Error {
    Kind::Device.error(format!("{peer} failed its half: {message}"))
}

fn reactor(side: Side) -> tokio::runtime::Handle {
    if side == Side::Send { SENDS.handle() } else { RECEIVES.handle() }
}

impl RingTask {
    fn start(context: TransportContext, peer: WorkerId, side: Side) -> Self {
        let end = Arc::new(End::new(context, peer, side));
        let own = end.clone();
        let task = reactor(side).spawn(async move {
            let (ring, first) = own.handshake().await?;
            Some(Pipeline::new(own, ring).run(first).await)
        });
        Self { end, task }
    }

    /// Returns once all its halves have ended. It waits for the device here, where that holds up no other ring.
    fn close(self) {
        self.end.forget();
        if let Some(pipeline) = reactor(self.end.side).block_on(self.task).expect("a link's task does not panic") {
            pipeline.close();
        }
        while let Some(half) = self.end.halves.pop() {
            (half.end)(Err(lost(self.end.peer)));
        }
    }
}

impl HostTransport {
    fn open(context: TransportContext) -> Arc<Self> {
        Arc::new(Self { context, budget: Budget::default(), peers: Mutex::default() })
    }

    /// Gives `item` to a ring's end. If the peer is dead, it gives the item back.
    fn deliver<T>(&self, peer: WorkerId, side: Side, item: T, push: impl FnOnce(&End, T)) -> Result<(), T> {
        let mut peers = self.peers.lock();
        let Some(tasks) = peers.entry(peer).or_insert_with(|| Some(HashMap::new())) else { return Err(item) };
        let task = tasks.entry(side).or_insert_with(|| RingTask::start(self.context.clone(), peer, side));
        push(&task.end, item);
        task.end.wake();
        Ok(())
    }
}

impl TwoSided for HostTransport {
    fn post(&self, half: Half) {
        let peer = half.transfer.peer;
        if let Err(half) = self.deliver(peer, half.side, half, |end, half| end.halves.push(half)) {
            (half.end)(Err(lost(peer)));
        }
    }
}

impl Transport for HostTransport {
    fn path(&self, transfer: &Transfer) -> Option<Path> {
        let is_on_host = transfer.from == Memory::Host && transfer.to == Memory::Host;
        Some(if is_on_host { Way::SharedMemory } else { Way::ThroughHost }.into())
    }

    fn respond(&self, request: &RpcRequest) -> Result<RpcResponse> {
        let (step, answer) = handshake::respond(request, &self.budget)?;
        match self.deliver(request.caller, Side::Send, step, |end, step| end.steps.push(step)) {
            Ok(()) => Ok(answer),
            Err(_) => Err(lost(request.caller)),
        }
    }

    fn forget(&self, peer: WorkerId) {
        let tasks = self.peers.lock().insert(peer, None);
        for task in tasks.flatten().unwrap_or_default().into_values() {
            task.close();
        }
    }
}
