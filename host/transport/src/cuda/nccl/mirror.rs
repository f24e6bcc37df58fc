//! A board for a pair whose ends are on two hosts. Each end has a page of its own, and sends its column to the other.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::board::Column;
use crate::network::Courier;

/// How often a column goes out when only its pulse has changed.
const BEAT: Duration = Duration::from_millis(40);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    answered: u64,
    stopped: u64,
    broken: u64,
    verdicts: [(u64, Vec<u8>); 2],
    named: u64,
    id: Vec<u8>,
    fired: u64,
    finished: u64,
    posted: u64,
    urged: u64,
    waiting: u64,
}

impl Snapshot {
    /// A field that vouches for another is read before it, as it is written after it.
    fn of(mine: &Column, theirs: &Column) -> Self {
        let trimmed = |bytes: &[u8]| bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)].to_vec();
        Self {
            answered: theirs.fired.get(),
            stopped: mine.stopped.get(),
            broken: mine.broken.get(),
            verdicts: [0, 1].map(|epoch| mine.verdict(epoch)).map(|it| (it.begun.get(), trimmed(&it.cause.get()))),
            named: mine.named.get(),
            id: trimmed(&mine.id.get()),
            fired: mine.fired.get(),
            finished: mine.finished.get(),
            posted: mine.posted.get(),
            urged: mine.urged.get(),
            waiting: mine.waiting.get(),
        }
    }

    pub fn write_to(&self, column: &Column) {
        column.waiting.set(self.waiting);
        column.urged.set(self.urged);
        column.posted.set(self.posted);
        column.finished.set(self.finished);
        column.fired.set(self.fired);
        column.id.set(&self.id);
        column.named.set(self.named);
        for (epoch, (begun, cause)) in (0..).zip(&self.verdicts) {
            column.verdict(epoch).begun.set(*begun);
            column.verdict(epoch).cause.set(cause);
        }
        column.broken.set(self.broken);
        column.stopped.set(self.stopped);
        column.answered.set(self.answered);
        column.pulse.set(column.pulse.get() + 1);
    }
}

pub(super) struct Mirror {
    courier: Courier,
    sent: Mutex<(Snapshot, Instant)>,
}

impl Mirror {
    pub fn new(courier: Courier) -> Self {
        Self { courier, sent: Mutex::new((Snapshot::default(), Instant::now())) }
    }

    /// With `beat`, an unchanged column goes out too from time to time, as a sign of life.
    pub fn publish(&self, mine: &Column, theirs: &Column, beat: bool) {
        let mut sent = self.sent.lock();
        let snapshot = Snapshot::of(mine, theirs);
        if snapshot != sent.0 || beat && sent.1.elapsed() >= BEAT {
            self.courier.send(&snapshot);
            *sent = (snapshot, Instant::now());
        }
    }
}
