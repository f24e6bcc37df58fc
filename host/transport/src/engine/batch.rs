//! Small reads of host memory that are due together. Each core takes whole ones, so none has to be cut up.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use rdt_core::Result;
use rdt_core::id::WorkId;
use rdt_core::work::{Output, Transfer, Work};

use super::executor::Executor;
use super::{Hardware, INLINE_COST};
use crate::devices::cpu::cores;

/// A shorter read is over before another core could have begun it.
const LEAST_BYTES: u64 = 32 << 10;
/// Each core that takes part should have this much to do.
const BYTES_PER_CORE: u64 = 64 << 10;
/// The worker does nothing else while a batch runs (rule 10).
const MOST_BYTES: u64 = 4 * INLINE_COST;

#[derive(Default)]
pub(super) struct Batch {
    reads: Vec<(WorkId, Transfer)>,
    bytes: u64,
}

impl Batch {
    /// Whether a read that could run on the worker's thread is worth holding back for others.
    pub fn wants(transfer: &Transfer) -> bool {
        transfer.bytes() >= LEAST_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    pub fn push(&mut self, id: WorkId, transfer: Transfer) {
        self.bytes += transfer.bytes();
        self.reads.push((id, transfer));
    }

    /// Runs all its reads, and gives their ends in order.
    pub fn run(&mut self, hardware: &Arc<Hardware>) -> impl Iterator<Item = (WorkId, Result<Output>)> {
        let count = self.reads.len() as u64;
        let results = Vec::from_iter((0..count).map(|_| OnceLock::new()));
        cores::share_among(count.min(std::mem::take(&mut self.bytes) / BYTES_PER_CORE), count, |number| {
            let read = Work::Pull(self.reads[number as usize].1.clone());
            results[number as usize].get_or_init(|| Executor::new(hardware.clone()).run(read, &AtomicBool::new(false)));
        });
        let results = results.into_iter().map(|result| result.into_inner().expect("every read has run"));
        self.reads.drain(..).map(|(id, _)| id).zip(results)
    }
}
