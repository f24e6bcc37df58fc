//! Requests for memory, served in order.
//!
//! A request that does not fit waits for the frees that are under way, and for nothing else, so it cannot hang.
//! Those frees may be anywhere: behind this device's queued work, in a message, or behind a peer's transfer.
//! A *reclaim barrier* flushes them all. If one frees nothing, the pool really is full.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Worker;
use super::buffers::Buffer;
use super::handles::{Source, Tensor, Value};
use super::pool::Pool;
use super::streams::{Barrier, Next, Purpose};
use crate::error::Size;
use crate::id::{ActorId, BufferId, OpId, WorkId};
use crate::tensor::Layout;
use crate::trace::{Note, Probe};
use crate::work::{Memory, StreamId, Work};
use crate::{Error, Kind, Result, refuse};

/// What the memory is for. Each ends the request's op in its own way.
#[derive(Debug)]
pub(super) enum Need {
    Zeros,
    Manual,
    Fetch,
    /// A copy of this value, which the waiting guest keeps alive.
    Snapshot(Arc<Value>),
}

#[derive(Debug)]
struct Request {
    actor: ActorId,
    op: OpId,
    need: Need,
    /// Contiguous, at offset 0. They are allocated all together or not at all.
    layouts: Vec<(Memory, Layout)>,
    /// Why the pool could not grow for it. It may still fit in what is backed, once the frees under way have come.
    growth_refused: Option<Error>,
}

/// A request that has its addresses.
#[derive(Debug)]
pub(super) struct Placed {
    request: Request,
    tensors: Vec<Tensor>,
    /// Whether any of the memory has been used before.
    reused: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Reclaim {
    #[default]
    None,
    UnderWay,
    /// It is over, and nothing was freed.
    Fruitless,
}

#[derive(Debug, Default)]
pub(super) struct Allocator {
    queue: VecDeque<Request>,
    squeeze: Reclaim,
    /// The first request has been tried, and nothing has been freed since.
    blocked: bool,
    /// A reclaim barrier that began before the first request or the last free says nothing about now.
    stale: bool,
}

impl Allocator {
    pub fn note_free(&mut self) {
        self.blocked = false;
        self.stale = true;
    }

    pub fn note_squeezed(&mut self) {
        self.squeeze = Reclaim::Fruitless;
        self.blocked = false;
    }
}

impl Worker {
    pub(super) fn pool_mut(&mut self, memory: Memory) -> &mut Pool {
        self.pools.get_mut(&memory).expect("requests are checked against the worker's pools")
    }

    /// The kind of memory that `name` asks for, or the device's own.
    pub(super) fn memory_named(&self, name: Option<&str>) -> Result<Memory> {
        let mut kinds = self.config.pools.iter().map(|pool| pool.0);
        if self.pools.is_empty() {
            refuse!(NoDevice, "the driver has no device and cannot hold tensors; pass the work or the ref to an actor");
        }
        kinds.clone().find(|memory| name.is_none_or(|name| name == memory.name())).ok_or_else(|| {
            let known: Vec<_> = kinds.by_ref().map(Memory::name).collect();
            let (worker, name) = (self.config.id, name.unwrap_or_default());
            Kind::Invalid.error(format!("{worker} has no {name:?} memory; it has {}", known.join(" and ")))
        })
    }

    /// The bytes in use in the device's own pool, and its ceiling.
    pub fn memory_use(&self) -> (u64, u64) {
        self.config.pools.first().map_or((0, 0), |(memory, limit)| (self.pools[memory].used, *limit))
    }

    /// The bytes in use in all its pools.
    pub fn held_bytes(&self) -> u64 {
        self.pools.values().map(|pool| pool.used).sum::<u64>() - self.stranded_buffer_bytes
    }

    /// Whether these tensors can be allocated ahead of need without pressing on anything that is needed now.
    pub(super) fn has_room_to_spare<'a>(&self, tensors: impl Iterator<Item = &'a (Memory, Layout)> + Clone) -> bool {
        self.allocator.queue.is_empty()
            && self.pools.iter().all(|(&memory, pool)| {
                let room = room_in(memory, tensors.clone());
                room == 0 || room <= pool.largest_hole() && pool.used + room <= pool.limit / 2
            })
    }

    pub(super) fn request_memory(&mut self, actor: ActorId, op: OpId, need: Need, layouts: Vec<(Memory, Layout)>) {
        self.allocator.queue.push_back(Request { actor, op, need, layouts, growth_refused: None });
    }

    /// A request is dropped when its turn comes if its fetch was abandoned, or its guest cancelled or dead.
    fn still_needs(&self, request: &Request) -> bool {
        match request.need {
            Need::Fetch => self.fetches.contains_key(&request.op),
            Need::Zeros | Need::Manual | Need::Snapshot(_) => self.is_wanted(request.op),
        }
    }

    /// Tries the first request. Returns whether anything changed.
    pub(super) fn serve_allocation(&mut self) -> bool {
        let Some(request) = self.allocator.queue.pop_front_if(|_| !self.allocator.blocked) else { return false };
        if !self.still_needs(&request) {
            self.allocator.stale = true;
            return true;
        }
        let Allocator { squeeze, stale, .. } = &self.allocator;
        let full = *squeeze == Reclaim::Fruitless && !stale;
        let mut placed = self.place(request);
        if let Err((request, memory)) = placed {
            placed = if self.evict_copies(request.op) { self.place(request) } else { Err((request, memory)) };
        }
        match placed {
            Ok(placed) => self.back(placed),
            Err((request, memory)) if full || room_in(memory, request.layouts.iter()) > self.pools[&memory].limit => {
                self.probe(Probe::PoolFull);
                let error = request.growth_refused.clone().unwrap_or_else(|| self.out_of_memory(&request, memory));
                self.refuse_request(request, error);
            }
            Err((request, _)) => {
                self.allocator.queue.push_front(request);
                self.allocator.blocked = true;
                if self.allocator.squeeze != Reclaim::UnderWay {
                    self.allocator.squeeze = Reclaim::UnderWay;
                    self.allocator.stale = false;
                    self.probe(Probe::PoolReclaimed);
                    self.after_all_work(Barrier::Reclaim);
                }
                return true;
            }
        }
        self.allocator.stale = true;
        true
    }

    /// Finds addresses, or gives the request back with the kind of memory that was short.
    fn place(&mut self, request: Request) -> Result<Placed, (Request, Memory)> {
        let mut ranges = Vec::with_capacity(request.layouts.len());
        for &(memory, ref layout) in &request.layouts {
            let pool = self.pool_mut(memory);
            let end = if request.growth_refused.is_some() { pool.backed } else { pool.limit };
            let Some(range) = pool.take(layout.bytes(), end) else {
                for (range, (memory, _)) in ranges.into_iter().zip(&request.layouts) {
                    self.pool_mut(*memory).give_back(range);
                }
                return Err((request, memory));
            };
            ranges.push(range);
        }
        let mut reused = false;
        let mut tensors = Vec::with_capacity(ranges.len());
        for (range, (memory, layout)) in ranges.into_iter().zip(&request.layouts) {
            let pool = self.pool_mut(*memory);
            reused |= range.start < pool.untouched;
            pool.untouched = pool.untouched.max(range.end);
            let id = BufferId(self.mint.next());
            tensors.push(Tensor {
                source: Source::Buffer(id),
                memory: *memory,
                layout: layout.clone().moved(range.start),
            });
            self.note(|_| Note::Allocated { owner: request.actor, memory: *memory, range: range.clone() });
            self.buffers.insert(id, Buffer::new(request.actor, *memory, range));
        }
        Ok(Placed { request, tensors, reused })
    }

    /// How far into each pool these tensors reach, where that is past its backing.
    fn unbacked(&self, tensors: &[Tensor]) -> BTreeMap<Memory, u64> {
        let mut ends = BTreeMap::new();
        for buffer in tensors.iter().filter_map(|tensor| self.buffers.get(&tensor.buffer().ok()?)) {
            if buffer.range.end > self.pools[&buffer.memory].backed {
                let end = ends.entry(buffer.memory).or_default();
                *end = buffer.range.end.max(*end);
            }
        }
        ends
    }

    fn back(&mut self, placed: Placed) {
        let mut last: Option<WorkId> = None;
        for (memory, end) in self.unbacked(&placed.tensors) {
            if let Some(to) = self.pools[&memory].growth_for(end) {
                let work = self.submit(StreamId::Pool, Work::Grow { memory, to }, Purpose::Grow(memory, to));
                self.pool_mut(memory).growth = Some((work, to));
            }
            last = last.max(self.pools[&memory].growth.map(|growth| growth.0));
        }
        self.after(last, Next::Deliver(placed));
    }

    pub(super) fn grown(&mut self, work: WorkId, memory: Memory, to: u64, succeeded: bool) {
        let pool = self.pool_mut(memory);
        pool.growth.take_if(|growth| growth.0 == work);
        if succeeded {
            pool.backed = pool.backed.max(to);
        } else {
            self.probe(Probe::GrowthFailed);
        }
    }

    /// Hands memory to its user once the growth that it waited for has ended, with `failure` if that failed.
    pub(super) fn deliver(&mut self, placed: Placed, failure: Option<&Error>) {
        let Placed { request, tensors, reused } = placed;
        if !self.still_needs(&request) {
            return tensors.iter().for_each(|tensor| self.release_tensor(tensor));
        }
        if !self.unbacked(&tensors).is_empty() {
            tensors.iter().for_each(|tensor| self.release_tensor(tensor));
            let error = failure.cloned().unwrap_or_else(|| Kind::OutOfMemory.error("the pool could not grow"));
            let error = error.about(self.config.id);
            if !error.is(Kind::OutOfMemory) {
                return self.refuse_request(request, error);
            }
            return self.allocator.queue.push_front(Request { growth_refused: Some(error), ..request });
        }
        self.usage.peak_bytes = self.usage.peak_bytes.max(self.held_bytes());
        match request.need {
            Need::Zeros => self.deliver_zeros(request.actor, request.op, tensors, reused),
            Need::Manual => self.deliver_manual(request.op, tensors, reused),
            Need::Fetch => self.deliver_targets(request.op, tensors),
            Need::Snapshot(value) => self.deliver_snapshot(request.actor, request.op, &value, tensors),
        }
    }

    fn refuse_request(&mut self, request: Request, error: Error) {
        match request.need {
            Need::Fetch => self.end_fetch(request.op, Err(error)),
            Need::Zeros | Need::Manual | Need::Snapshot(_) => self.finish_op(request.op, Err(error)),
        }
    }

    fn out_of_memory(&self, request: &Request, memory: Memory) -> Error {
        /// Enough to find the culprit.
        const NAMED: usize = 4;
        let mut holdings = BTreeMap::<(ActorId, bool), (u64, u64)>::new();
        for buffer in self.buffers.values().filter(|buffer| buffer.memory == memory && !buffer.range.is_empty()) {
            let (bytes, count) = holdings.entry((buffer.owner, buffer.is_shared())).or_default();
            *bytes += buffer.range.end - buffer.range.start;
            *count += 1;
        }
        let mut holdings: Vec<_> = holdings.into_iter().collect();
        holdings.sort_by_key(|(_, (bytes, _))| core::cmp::Reverse(*bytes));
        let name = |actor| self.actors.get(&actor).map_or("a dead actor", |actor| &actor.address.name);
        let mut held = String::new();
        for &((owner, shared), (bytes, count)) in holdings.iter().take(NAMED) {
            let (plural, how) = (if count == 1 { "" } else { "s" }, if shared { " in live objects" } else { "" });
            held += &format!("; {} holds {} ({count} tensor{plural}){how}", name(owner), Size(bytes));
        }
        let pool = &self.pools[&memory];
        Kind::OutOfMemory.error(format!(
            "{} has no room for {} more of {memory} memory for {}: {} of {} is in use, and the largest free range is \
             {}{held}. Drop tensors or refs, or raise --memory",
            self.config.id,
            Size(room_in(memory, request.layouts.iter())),
            name(request.actor),
            Size(pool.used),
            Size(pool.limit),
            Size(pool.largest_hole()),
        ))
    }
}

fn room_in<'a>(memory: Memory, tensors: impl Iterator<Item = &'a (Memory, Layout)>) -> u64 {
    tensors.filter(|tensor| tensor.0 == memory).map(|tensor| Pool::room(tensor.1.bytes())).fold(0, u64::saturating_add)
}
