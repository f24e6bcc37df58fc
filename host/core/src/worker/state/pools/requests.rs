//! Requests for memory, served in order.
//!
//! A request that does not fit waits for the frees that are under way, and for nothing else, so it cannot hang.
//! Those frees may be anywhere: behind this device's queued work, in a message, or behind a peer's transfer.
//! A *reclaim barrier* flushes them all. If one frees nothing, the pool really is full.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use super::Pools;
use super::buffers::Buffer;
use super::ranges::Ranges;
use crate::error::Size;
use crate::id::{ActorId, BufferId, OpId, WorkId};
use crate::message::ScratchRequest;
use crate::tensor::Layout;
use crate::trace::Note;
use crate::work::Memory;
use crate::worker::context::Context;
use crate::worker::value::{Storage, Tensor, Value};
use crate::{Error, Kind};

/// An error names this many holders of memory, which is enough to find the culprit.
const HOLDERS_NAMED: usize = 4;

/// What the memory is for. Each ends the request's op in its own way.
#[derive(Debug)]
pub enum RequestKind {
    Zeros,
    /// The guest will write all of it, and is trusted not to look first.
    Blank,
    Manual,
    Fetch,
    /// A copy of this value, which the waiting guest keeps alive.
    Snapshot(Arc<Value>),
    /// No guest sees it, and it has no op.
    Scratch(Box<ScratchRequest>),
}

#[derive(Debug)]
pub struct Request {
    pub actor: ActorId,
    pub op: OpId,
    pub kind: RequestKind,
    /// Contiguous, at offset 0. They are allocated all together or not at all.
    layouts: Vec<(Memory, Layout)>,
    /// Why the pool could not grow for it. It may still fit in what is backed, once the frees under way have come.
    growth_refused: Option<Error>,
}

/// A request that has its addresses.
#[derive(Debug)]
pub struct Placed {
    pub request: Request,
    pub tensors: Vec<Tensor>,
    /// Whether any of the memory has been used before.
    pub reused: bool,
}

/// A request that does not fit, and the kind of memory that is short.
pub struct NoRoom {
    pub request: Request,
    memory: Memory,
}

#[derive(Debug, Default, PartialEq, Eq)]
enum Reclaim {
    #[default]
    None,
    UnderWay,
    Over,
}

#[derive(Debug, Default)]
pub(super) struct Requests {
    queue: VecDeque<Request>,
    /// The first has been tried, and nothing has been freed since.
    blocked: bool,
    reclaim: Reclaim,
    /// That barrier began before the first request or the last free, so it says nothing about now.
    is_stale: bool,
}

fn room_in<'a>(memory: Memory, tensors: impl Iterator<Item = &'a (Memory, Layout)>) -> u64 {
    let sizes = tensors.filter(|tensor| tensor.0 == memory).map(|tensor| Ranges::room(tensor.1.bytes()));
    sizes.fold(0, u64::saturating_add)
}

impl Pools {
    pub fn request(&mut self, actor: ActorId, op: OpId, kind: RequestKind, layouts: Vec<(Memory, Layout)>) {
        self.requests.queue.push_back(Request { actor, op, kind, layouts, growth_refused: None });
    }

    /// Whether these tensors can be allocated ahead of need without pressing on anything that is needed now.
    pub fn has_room_to_spare<'a>(&self, tensors: impl Iterator<Item = &'a (Memory, Layout)> + Clone) -> bool {
        self.requests.queue.is_empty()
            && self.ranges.iter().all(|(&memory, pool)| {
                let room = room_in(memory, tensors.clone());
                room == 0 || room <= pool.largest_hole() && pool.used + room <= pool.limit / 2
            })
    }

    /// Memory has come back or can be had, or the first request may no longer be wanted.
    pub fn retry_requests(&mut self) {
        self.requests.blocked = false;
        self.requests.is_stale = true;
    }

    /// The first request, if it is worth a try. [`Self::end_request`] or [`Self::wait_for_room`] must follow.
    pub fn next_request(&mut self) -> Option<Request> {
        if self.requests.blocked { None } else { self.requests.queue.pop_front() }
    }

    pub fn end_request(&mut self) {
        self.requests.is_stale = true;
    }

    /// Puts a request back until something is freed. Returns whether the caller must begin a reclaim barrier.
    pub fn wait_for_room(&mut self, request: Request) -> bool {
        let requests = &mut self.requests;
        requests.queue.push_front(request);
        requests.blocked = true;
        if requests.reclaim == Reclaim::UnderWay {
            return false;
        }
        requests.reclaim = Reclaim::UnderWay;
        requests.is_stale = false;
        true
    }

    pub fn end_reclaim(&mut self) {
        self.requests.reclaim = Reclaim::Over;
        self.requests.blocked = false;
    }

    /// Whether a reclaim barrier for the first request has freed nothing.
    pub fn has_reclaimed_all(&self) -> bool {
        self.requests.reclaim == Reclaim::Over && !self.requests.is_stale
    }

    pub fn exceeds_pool(&self, NoRoom { request, memory }: &NoRoom) -> bool {
        room_in(*memory, request.layouts.iter()) > self.ranges[memory].limit
    }

    /// Finds addresses, which may not be backed yet.
    pub fn place(&mut self, request: Request, cx: &mut Context) -> Result<Placed, NoRoom> {
        let mut ranges = Vec::with_capacity(request.layouts.len());
        for &(memory, ref layout) in &request.layouts {
            let pool = self.ranges_mut(memory);
            let end = if request.growth_refused.is_some() { pool.backed } else { pool.limit };
            let Some(range) = pool.take(layout.bytes(), end) else {
                for (range, (memory, _)) in ranges.into_iter().zip(&request.layouts) {
                    self.ranges_mut(*memory).give_back(range);
                }
                return Err(NoRoom { request, memory });
            };
            ranges.push(range);
        }
        let mut reused = false;
        let mut tensors = Vec::with_capacity(ranges.len());
        for (range, &(memory, ref layout)) in ranges.into_iter().zip(&request.layouts) {
            let pool = self.ranges_mut(memory);
            reused |= range.start < pool.untouched;
            pool.untouched = pool.untouched.max(range.end);
            let layout = layout.clone().moved(range.start);
            tensors.push(self.add_buffer(request.actor, memory, range, layout, cx));
        }
        Ok(Placed { request, tensors, reused })
    }

    /// Memory that has been handed out before, if it is free and no request waits for room.
    pub fn take_exactly(&mut self, owner: ActorId, memory: Memory, layout: Layout, cx: &mut Context) -> Option<Tensor> {
        if self.requests.blocked {
            return None;
        }
        let range = self.ranges_mut(memory).take_at(layout.start(), layout.bytes())?;
        Some(self.add_buffer(owner, memory, range, layout, cx))
    }

    fn add_buffer(
        &mut self,
        owner: ActorId,
        memory: Memory,
        range: Range<u64>,
        layout: Layout,
        cx: &mut Context,
    ) -> Tensor {
        let id = BufferId(cx.new_id());
        cx.note(|| Note::Allocated { owner, memory, range: range.clone() });
        self.buffers.insert(id, Buffer::new(owner, memory, range));
        Tensor { storage: Storage::Buffer(id), memory, layout }
    }

    /// How far into each pool these tensors reach, where that is past its backing.
    pub fn unbacked(&self, tensors: &[Tensor]) -> BTreeMap<Memory, u64> {
        let mut ends = BTreeMap::new();
        for buffer in tensors.iter().filter_map(|tensor| self.buffers.get(&tensor.buffer().ok()?)) {
            if buffer.range.end > self.ranges[&buffer.memory].backed {
                let end = ends.entry(buffer.memory).or_default();
                *end = buffer.range.end.max(*end);
            }
        }
        ends
    }

    /// Gives the work that backs a pool up to `end`. If none is under way, `grow` submits it, and is told how far.
    pub fn back(&mut self, memory: Memory, end: u64, grow: impl FnOnce(u64) -> WorkId) -> Option<WorkId> {
        let pool = self.ranges_mut(memory);
        if let Some(to) = pool.growth_for(end) {
            pool.growth = Some((grow(to), to));
        }
        pool.growth.map(|(work, _)| work)
    }

    pub fn end_growth(&mut self, work: WorkId, memory: Memory, to: u64, succeeded: bool) {
        let pool = self.ranges_mut(memory);
        pool.growth.take_if(|growth| growth.0 == work);
        if succeeded {
            pool.backed = pool.backed.max(to);
        }
    }

    /// Tries a request again within what is backed.
    pub fn retry_without_growth(&mut self, request: Request, refusal: Error) {
        self.requests.queue.push_front(Request { growth_refused: Some(refusal), ..request });
    }

    /// The error of a request that will never fit. `name` gives an actor's.
    pub fn out_of_memory<'a>(&self, no_room: &NoRoom, name: impl Fn(ActorId) -> &'a str) -> Error {
        let &NoRoom { ref request, memory } = no_room;
        if let Some(refusal) = &request.growth_refused {
            return refusal.clone();
        }
        let mut holdings = BTreeMap::<(ActorId, bool), (u64, u64)>::new();
        for buffer in self.buffers.values().filter(|buffer| buffer.memory == memory && !buffer.range.is_empty()) {
            let (bytes, count) = holdings.entry((buffer.owner, !buffer.shared.is_empty())).or_default();
            *bytes += buffer.size();
            *count += 1;
        }
        let mut holdings = Vec::from_iter(holdings);
        holdings.sort_by_key(|(_, (bytes, _))| Reverse(*bytes));
        let mut held = String::new();
        for &((owner, is_shared), (bytes, count)) in holdings.iter().take(HOLDERS_NAMED) {
            let plural = if count == 1 { "" } else { "s" };
            let how = if is_shared { " in live objects" } else { "" };
            held += &format!("; {} holds {} ({count} tensor{plural}){how}", name(owner), Size(bytes));
        }
        let pool = &self.ranges[&memory];
        Kind::OutOfMemory.error(format!(
            "{} has no room for {} more of {memory} memory for {}: {} of {} is in use, and the largest free range is \
             {}{held}. Drop tensors or refs, or raise --memory",
            self.worker,
            Size(room_in(memory, request.layouts.iter())),
            name(request.actor),
            Size(pool.used),
            Size(pool.limit),
            Size(pool.largest_hole()),
        ))
    }
}
