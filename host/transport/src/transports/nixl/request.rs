//! NIXL's requests, and what an agent keeps so that the next one costs less.

#![allow(unsafe_code)]

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::work::Memory;
use rdt_core::{Kind, Result};

use super::agent::Area;
use super::api::{self, Api, HINT, Handle, Owned, check};
use super::extent::{Extent, Piece};

/// A request is polled without a pause for this long, and then at intervals of a part of its age.
const EAGER: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// A request on a new connection waits for the peer's thread, which may need the core that polling would take.
const CONNECTING_PAUSES: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];
/// Once an agent has prepared requests with this many pieces in all, it drops those that it keeps for no plan.
const MOST_KEPT: usize = 16 << 10;
/// What a request counts for beyond its pieces.
const OVERHEAD: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Read,
    Write,
}

/// All that a request depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub operation: Operation,
    pub area: Area,
    pub peer: CString,
    /// The peer's memory, by its address.
    pub remote: u64,
    /// The requests of a plan are kept for as long as its [`Cuts`](super::batch::Cuts) share these.
    pub pieces: Arc<[Piece]>,
}

/// One agent's requests. It is dropped before that agent.
pub(super) struct Requests {
    api: &'static Api,
    agent: Handle,
    /// By the kinds of memory at this end and the other. NIXL copies what it needs of a list.
    lists: BTreeMap<(Memory, Memory), [Owned; 2]>,
    /// Those that have succeeded, to be posted again if their transfer repeats.
    kept: HashMap<Key, Prepared>,
    /// How many have been prepared since requests were last dropped.
    new_pieces: usize,
}

impl Requests {
    pub fn new(api: &'static Api, agent: &Owned) -> Self {
        Self { api, agent: agent.handle(), lists: BTreeMap::new(), kept: HashMap::new(), new_pieces: 0 }
    }

    /// `connects` says that the agent has made no request to this peer yet.
    ///
    /// # Safety
    /// The agent has registered `local` and connected to `remote`, and outlives the request.
    pub unsafe fn take(&mut self, key: Key, local: &Extent, remote: &Extent, connects: bool) -> Result<Request> {
        let prepared = match self.kept.remove(&key) {
            Some(prepared) => prepared,
            None => {
                self.make_room(key.pieces.len() + OVERHEAD);
                self.prepare(&key, local, remote)?
            }
        };
        Ok(Request { prepared, key, connects, is_done: false })
    }

    fn make_room(&mut self, pieces: usize) {
        self.new_pieces += pieces;
        if self.new_pieces > MOST_KEPT {
            self.kept.retain(|key, _| Arc::strong_count(&key.pieces) > 1);
            self.new_pieces = pieces;
        }
    }

    fn prepare(&mut self, key: &Key, local: &Extent, remote: &Extent) -> Result<Prepared> {
        let api = self.api;
        let agent = self.agent;
        let kinds = (local.memory, remote.memory);
        if let Entry::Vacant(place) = self.lists.entry(kinds) {
            tracing::debug!(?kinds, "making NIXL descriptor lists");
            let list = |memory| {
                // SAFETY: the pointer is to a local.
                let create = |out| unsafe { (api.create_xfer_dlist)(api::segment(memory), out) };
                Owned::new("make a list", create, api.destroy_xfer_dlist)
            };
            place.insert([list(local.memory)?, list(remote.memory)?]);
        }
        let [near, far] = self.lists[&kinds].each_ref().map(Owned::handle);
        let operation = match key.operation {
            Operation::Read => api::READ,
            Operation::Write => api::WRITE,
        };
        tracing::debug!(pieces = key.pieces.len(), "preparing a NIXL request");
        // SAFETY: the handles are live, and `cut` keeps each descriptor inside a registered stretch.
        unsafe {
            let add = |list, extent: &Extent, offset: u64, len: u64| {
                let address = (extent.address + offset) as usize;
                check("fill a list", (api.xfer_dlist_add_desc)(list, address, len as usize, extent.card))
            };
            for list in [near, far] {
                check("empty a list", (api.xfer_dlist_clear)(list))?;
            }
            for piece in key.pieces.iter() {
                piece.cut(local, remote, |cut| {
                    add(near, local, cut.local, cut.len)?;
                    add(far, remote, cut.remote, cut.len)
                })?;
            }
            let create = |out| (api.create_xfer_req)(agent, operation, near, far, key.peer.as_ptr(), out, null_mut());
            Ok(Prepared { api, agent, raw: Owned::new("prepare a transfer", create, api.destroy_xfer_req)? })
        }
    }

    /// Takes back one of this agent's requests that has succeeded.
    pub fn keep(&mut self, request: Request) {
        self.kept.insert(request.key, request.prepared);
    }

    pub fn forget_all(&mut self) {
        self.kept.clear();
        self.new_pieces = 0;
    }
}

struct Prepared {
    api: &'static Api,
    agent: Handle,
    raw: Owned,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: the agent outlives the request.
        unsafe { (self.api.release_xfer_req)(self.agent, self.raw.handle()) };
    }
}

pub(super) struct Request {
    prepared: Prepared,
    key: Key,
    connects: bool,
    is_done: bool,
}

impl Request {
    /// Starts it, or starts it again once it is done. Gives whether it is done already.
    pub fn post(&mut self) -> Result<bool> {
        let Prepared { api, agent, raw } = &self.prepared;
        // SAFETY: the agent outlives the request.
        self.is_done = outcome(unsafe { (api.post_xfer_req)(*agent, raw.handle(), null_mut()) })?;
        Ok(self.is_done)
    }

    pub fn poll(&mut self) -> Result<bool> {
        if !self.is_done {
            let Prepared { api, agent, raw } = &self.prepared;
            // SAFETY: as above.
            self.is_done = outcome(unsafe { (api.get_xfer_status)(*agent, raw.handle()) })?;
        }
        Ok(self.is_done)
    }

    /// Pauses, the longer the more time has passed since `start`. Gives whether it is done.
    pub fn wait_briefly(&mut self, start: Instant) -> Result<bool> {
        match start.elapsed() {
            age if self.connects => std::thread::sleep((age / 2).clamp(CONNECTING_PAUSES[0], CONNECTING_PAUSES[1])),
            age if age < EAGER => std::thread::yield_now(),
            age => std::thread::sleep(LONGEST_PAUSE.min(age / 64)),
        }
        self.poll()
    }
}

fn outcome(status: std::ffi::c_int) -> Result<bool> {
    match status {
        api::SUCCESS => Ok(true),
        api::IN_PROGRESS => Ok(false),
        _ => Err(Kind::Device.error(format!("a NIXL transfer failed (status {status}); {HINT}"))),
    }
}
