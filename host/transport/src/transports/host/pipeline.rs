//! Keeps one end's device fed with chunks, and hands their slots on as its events fire.
//!
//! A transfer that has failed still takes its slots, without a copy, so the two ends stay in step.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::tensor::CopyPlan;
use rdt_core::work::Memory;
use rdt_core::{Error, Result};

use super::chunks::Chunker;
use super::end::End;
use super::ring::{Ring, SLOTS};
use super::{failed_by, lost};
use crate::devices::{Pinned, Stream};
use crate::net::reactor::unless;
use crate::transports::{Half, Side};

/// An event is polled without a pause for this long, which covers a chunk on a slow bus, and then at intervals.
const EAGER: Duration = Duration::from_millis(10);
const INTERVAL: Duration = Duration::from_millis(1);

struct OpenTransfer {
    end: Box<dyn FnOnce(Result<()>) + Send>,
    /// The first that either end has had.
    failure: Option<Error>,
}

struct Chunk {
    slots: Range<u64>,
    /// Its transfer's number on this ring.
    number: u64,
    is_last: bool,
    /// The memory whose stream has an event for it.
    pending: Option<Memory>,
}

/// What copies between one pool and the ring.
struct Copier {
    stream: Box<dyn Stream>,
    ring: Arc<dyn Pinned>,
}

pub(super) struct Pipeline {
    end: Arc<End>,
    ring: Ring,
    copiers: BTreeMap<Memory, Copier>,
    /// Those that have begun and not ended, oldest first, and how many came before them.
    transfers: VecDeque<OpenTransfer>,
    ended: u64,
    /// The rest of the newest transfer, and this end's memory in it.
    chunking: Option<(Chunker, Memory)>,
    next_slot: u64,
    /// How many slots the peer had handed over at the last look.
    seen: u64,
    /// The chunks that are this end's turn, and a sender's that are the receiver's. Both are oldest first.
    copying: VecDeque<Chunk>,
    sent: VecDeque<Chunk>,
}

impl Pipeline {
    pub fn new(end: Arc<End>, ring: Ring) -> Self {
        Self {
            end,
            ring,
            copiers: BTreeMap::new(),
            transfers: VecDeque::new(),
            ended: 0,
            chunking: None,
            next_slot: 0,
            seen: 0,
            copying: VecDeque::new(),
            sent: VecDeque::new(),
        }
    }

    /// Returns when the peer has been forgotten.
    pub async fn run(mut self, first: Half) -> Self {
        self.begin(first).await;
        let mut progressed = Instant::now();
        while !self.end.is_forgotten() {
            if self.chunking.is_none()
                && let Some(half) = self.end.halves.pop()
            {
                self.begin(half).await;
                continue;
            }
            self.seen = self.ring.handed_over(self.seen);
            if self.take_back() | self.queue_chunk() | self.hand_over() {
                progressed = Instant::now();
                tokio::task::yield_now().await;
            } else if self.copying.is_empty() {
                unless(self.end.woken(), self.ring.wait()).await;
            } else if progressed.elapsed() < EAGER {
                std::thread::yield_now();
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(INTERVAL).await;
            }
        }
        self
    }

    /// Ends every half that was begun. It may wait for the whole device.
    pub fn close(mut self) {
        // Their memory is released as soon as they end (rule 4), and how the copies went no longer matters.
        for copier in self.copiers.values_mut() {
            _ = copier.stream.drain();
        }
        for transfer in self.transfers {
            (transfer.end)(Err(lost(self.end.peer)));
        }
    }

    async fn begin(&mut self, Half { side, transfer, end }: Half) {
        let memory = if side == Side::Send { transfer.from } else { transfer.to };
        let failure = self.prepare(memory).await.err();
        self.chunking = Some((Chunker::new(side, &transfer.copy_plans, self.next_slot, self.ring.slot_bytes), memory));
        self.transfers.push_back(OpenTransfer { end, failure });
    }

    /// Sees to it that the memory has a copier.
    async fn prepare(&mut self, memory: Memory) -> Result<()> {
        if self.copiers.contains_key(&memory) {
            return Ok(());
        }
        let device = self.end.context.devices[&memory].clone();
        let slots = self.ring.slots.clone();
        let make = move || -> Result<_> { Ok(Copier { stream: device.stream()?, ring: device.pin(slots)? }) };
        let copier = match memory {
            Memory::Host => make(),
            // It may wait for the whole card, which the other rings need not.
            Memory::Cuda => tokio::task::spawn_blocking(make).await.expect("pinning does not panic"),
        };
        self.copiers.insert(memory, copier?);
        Ok(())
    }

    fn failure(&mut self, number: u64) -> &mut Option<Error> {
        &mut self.transfers[(number - self.ended) as usize].failure
    }

    /// Takes over the peer's failure, if a chunk came with one.
    fn read_failure(&mut self, chunk: &Chunk) {
        if let Some(error) = self.ring.failure(&chunk.slots).map(|message| failed_by(self.end.peer, &message)) {
            self.failure(chunk.number).get_or_insert(error);
        }
    }

    /// Deals with the oldest chunk that was sent, if the receiver is done with it.
    fn take_back(&mut self) -> bool {
        let Some(chunk) = self.sent.pop_front_if(|chunk| chunk.slots.end <= self.seen) else { return false };
        self.read_failure(&chunk);
        self.retire(&chunk);
        true
    }

    /// How far the slots are this end's to use.
    fn limit(&self) -> u64 {
        match self.end.side {
            Side::Send => self.sent.front().or(self.copying.front()).map_or(u64::MAX, |held| held.slots.start + SLOTS),
            Side::Receive => self.seen,
        }
    }

    /// Gives the device the next chunk, if its slots are ready.
    fn queue_chunk(&mut self) -> bool {
        let limit = self.limit();
        let Some((chunker, memory)) = self.chunking.as_mut().filter(|(chunker, _)| chunker.next_slots().end <= limit)
        else {
            return false;
        };
        let memory = *memory;
        let slots = chunker.next_slots();
        let copy_plans = chunker.cut();
        let is_last = chunker.is_done();
        if is_last {
            self.chunking = None;
        }
        self.next_slot = slots.end;
        let mut chunk = Chunk { slots, number: self.ended + self.transfers.len() as u64 - 1, is_last, pending: None };
        if self.end.side == Side::Receive {
            self.read_failure(&chunk);
        }
        if self.failure(chunk.number).is_none() {
            match self.copy(memory, &copy_plans) {
                Ok(()) => chunk.pending = Some(memory),
                Err(error) => self.fail(chunk.number, memory, error),
            }
        }
        self.copying.push_back(chunk);
        true
    }

    fn copy(&mut self, memory: Memory, copy_plans: &[CopyPlan]) -> Result<()> {
        let Copier { stream, ring } = self.copiers.get_mut(&memory).expect("a transfer without one has failed");
        match self.end.side {
            Side::Send => stream.download(ring, copy_plans)?,
            Side::Receive => stream.upload(ring, &Vec::from_iter(copy_plans.iter().map(CopyPlan::reversed)))?,
        }
        stream.mark()
    }

    /// Hands the oldest chunk to the peer, if its copy has run.
    fn hand_over(&mut self) -> bool {
        let Some(&Chunk { number, pending, .. }) = self.copying.front() else { return false };
        if let Some((memory, copier)) = pending.and_then(|memory| Some((memory, self.copiers.get_mut(&memory)?))) {
            match copier.stream.passed() {
                Ok(true) => {}
                Ok(false) => return false,
                Err(error) => self.fail(number, memory, error),
            }
        }
        let chunk = self.copying.pop_front().expect("it was just looked at");
        let failure = self.failure(number).clone();
        self.ring.hand_over(&chunk.slots, failure.as_ref());
        match self.end.side {
            Side::Send => self.sent.push_back(chunk),
            Side::Receive => self.retire(&chunk),
        }
        true
    }

    /// Part of the failed copy may have been queued, so the stream is drained. That ends its other chunks' copies too.
    fn fail(&mut self, number: u64, memory: Memory, error: Error) {
        self.failure(number).get_or_insert(error);
        let drained = self.copiers.get_mut(&memory).map_or(Ok(()), |copier| copier.stream.drain());
        for chunk in self.copying.iter_mut().filter(|chunk| chunk.pending == Some(memory)) {
            chunk.pending = None;
            if let Err(error) = &drained {
                self.transfers[(chunk.number - self.ended) as usize].failure.get_or_insert_with(|| error.clone());
            }
        }
    }

    /// Both ends are done with a chunk.
    fn retire(&mut self, chunk: &Chunk) {
        if let Some(OpenTransfer { end, failure }) = self.transfers.pop_front_if(|_| chunk.is_last) {
            self.ended += 1;
            end(failure.map_or(Ok(()), Err));
        }
    }
}
