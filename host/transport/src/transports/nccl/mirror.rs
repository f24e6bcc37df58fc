//! A status page for a pair whose ends are on two hosts. Each end has a page of its own, and sends its status to the
//! other.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::status::SharedStatus;
use crate::net::messages::MessageSender;

/// How often a status goes out when only its heartbeat has changed.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    answered: u64,
    stopped: u64,
    broken: u64,
    verdicts: [(u64, Vec<u8>); 2],
    id_epoch: u64,
    id: Vec<u8>,
    fired: u64,
    finished: u64,
    posted: u64,
    expedited: u64,
    waiting: u64,
}

impl Snapshot {
    /// A field that vouches for another is read before it, as it is written after it.
    fn of(mine: &SharedStatus, theirs: &SharedStatus) -> Self {
        let trimmed = |bytes: &[u8]| bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)].to_vec();
        Self {
            answered: theirs.fired.get(),
            stopped: mine.stopped.get(),
            broken: mine.broken.get(),
            verdicts: [0, 1].map(|epoch| mine.verdict(epoch)).map(|it| (it.begun.get(), trimmed(&it.cause.get()))),
            id_epoch: mine.id_epoch.get(),
            id: trimmed(&mine.id.get()),
            fired: mine.fired.get(),
            finished: mine.finished.get(),
            posted: mine.posted.get(),
            expedited: mine.expedited.get(),
            waiting: mine.waiting.get(),
        }
    }

    pub fn write_to(&self, status: &SharedStatus) {
        status.waiting.set(self.waiting);
        status.expedited.set(self.expedited);
        status.posted.set(self.posted);
        status.finished.set(self.finished);
        status.fired.set(self.fired);
        status.id.set(&self.id);
        status.id_epoch.set(self.id_epoch);
        for (epoch, (begun, cause)) in (0..).zip(&self.verdicts) {
            status.verdict(epoch).begun.set(*begun);
            status.verdict(epoch).cause.set(cause);
        }
        status.broken.set(self.broken);
        status.stopped.set(self.stopped);
        status.answered.set(self.answered);
        status.heartbeat.set(status.heartbeat.get() + 1);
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
