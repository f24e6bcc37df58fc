//! One half's memory as a string of bytes. The two ends agree on that string, and each cuts it up in its own way.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::id::WorkerId;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::Memory;

use super::lost;
use super::wire::Header;
use crate::devices::Device;
use crate::transports::{Half, Side};

type Ending = (Box<dyn FnOnce(Result<()>) + Send>, Option<Result<()>>);

/// Whatever touches the memory holds this, and the half ends when it is dropped (rule 4). So a queue's future may be
/// dropped at any time, even while another thread stages for it.
pub(super) struct Body {
    transfer: u64,
    peer: WorkerId,
    pub bytes: u64,
    pub memory: Memory,
    pub device: Arc<dyn Device>,
    /// Each leads from the pool to the next part of the string. None is empty.
    pub gathers: Vec<CopyPlan>,
    ending: Mutex<Option<Ending>>,
}

/// Some logical bytes of one of the gathers.
pub(super) struct Span {
    pub gather: usize,
    pub range: Range<u64>,
}

impl Span {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

impl Body {
    pub fn new(Half { side, transfer, end }: Half, devices: &BTreeMap<Memory, Arc<dyn Device>>) -> Self {
        let bytes = transfer.bytes();
        let memory = if side == Side::Send { transfer.from } else { transfer.to };
        let mut gathers = Vec::<CopyPlan>::new();
        for copy_plan in transfer.copy_plans.iter().filter(|copy_plan| copy_plan.bytes() > 0) {
            let next = if side == Side::Send { copy_plan.clone() } else { copy_plan.reversed() }.source();
            match gathers.last_mut() {
                Some(last) if adjoins(last, &next) => last.run += next.run,
                _ => gathers.push(next),
            }
        }
        let device = devices[&memory].clone();
        let ending = Mutex::new(Some((end, None)));
        Self { transfer: transfer.id.0, peer: transfer.peer, bytes, memory, device, gathers, ending }
    }

    pub fn header(&self) -> Header {
        Header { transfer: self.transfer, bytes: self.bytes }
    }

    /// Decides how the half will end. One that is dropped before this has lost its peer.
    pub fn settle(&self, outcome: Result<()>) {
        if let Some((_, settled)) = &mut *self.ending.lock() {
            *settled = Some(outcome);
        }
    }

    pub fn end(self, outcome: Result<()>) {
        self.settle(outcome);
    }

    /// The string in order, `size` bytes at a time.
    pub fn batches(&self, size: u64) -> impl Iterator<Item = Vec<Span>> {
        let mut gather = 0;
        let mut at = 0;
        std::iter::from_fn(move || {
            let mut batch = Vec::new();
            let mut room = size;
            while let Some(bytes) = self.gathers.get(gather).filter(|_| room > 0).map(CopyPlan::bytes) {
                let end = bytes.min(at + room);
                batch.push(Span { gather, range: at..end });
                room -= end - at;
                (gather, at) = if end == bytes { (gather + 1, 0) } else { (gather, end) };
            }
            Some(batch).filter(|batch| !batch.is_empty())
        })
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some((end, outcome)) = self.ending.get_mut().take() {
            end(outcome.unwrap_or_else(|| Err(lost(self.peer))));
        }
    }
}

fn adjoins(first: &CopyPlan, second: &CopyPlan) -> bool {
    first.axes.is_empty() && second.axes.is_empty() && first.from.offset + first.run == second.from.offset
}
