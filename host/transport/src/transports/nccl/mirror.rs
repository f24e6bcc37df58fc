//! A status page for a pair whose ends are on two hosts. Each end has a page of its own, and sends its status to the
//! other.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdt_core::transports::nccl::Status;
use serde::{Deserialize, Serialize};

use super::status::SharedStatus;
use crate::net::messages::MessageSender;

/// How often a status goes out when only its heartbeat has changed.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    status: Status,
    causes: [Vec<u8>; 2],
    id_epoch: u64,
    id: Vec<u8>,
    expedited: u64,
    waiting: u64,
}

impl Snapshot {
    /// A field that vouches for another is read before it, as it is written after it.
    fn of(mine: &SharedStatus, theirs: &SharedStatus) -> Self {
        let trimmed = |bytes: &[u8]| bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)].to_vec();
        let peer_fired = theirs.fired.get();
        Self {
            status: mine.load().answering(peer_fired),
            causes: mine.causes.each_ref().map(|cause| trimmed(&cause.get())),
            id_epoch: mine.id_epoch.get(),
            id: trimmed(&mine.id.get()),
            expedited: mine.expedited.get(),
            waiting: mine.waiting.get(),
        }
    }

    pub fn write_to(&self, shared: &SharedStatus) {
        shared.waiting.set(self.waiting);
        shared.expedited.set(self.expedited);
        shared.id.set(&self.id);
        shared.id_epoch.set(self.id_epoch);
        for (place, cause) in shared.causes.iter().zip(&self.causes) {
            place.set(cause);
        }
        shared.store(&self.status);
        shared.heartbeat.set(shared.heartbeat.get() + 1);
    }
}

pub(super) struct Mirror {
    sender: MessageSender,
    sent: Mutex<(Snapshot, Instant)>,
}

impl Mirror {
    pub fn new(sender: MessageSender) -> Self {
        Self { sender, sent: Mutex::new((Snapshot::default(), Instant::now())) }
    }

    /// With `beat`, an unchanged status goes out too from time to time, as a sign of life.
    pub fn publish(&self, mine: &SharedStatus, theirs: &SharedStatus, beat: bool) {
        let mut sent = self.sent.lock();
        let snapshot = Snapshot::of(mine, theirs);
        if snapshot != sent.0 || beat && sent.1.elapsed() >= HEARTBEAT_INTERVAL {
            self.sender.send(&snapshot);
            *sent = (snapshot, Instant::now());
        }
    }
}
