//! One NIXL agent with its backend, behind a safe type.
//!
//! UCX takes its card from the thread's CUDA context, and threads pass agents on. So each use enters the context.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use rdt_core::Result;
use rdt_core::error::Size;
use rdt_core::work::Memory;
use serde::{Deserialize, Serialize};

use super::api::{self, AgentConfig, Api, Owned, check, segment};
use super::backend::Backend;
use super::batch::STAGE;
use super::extent::{Extent, Piece};
use super::gpu;
use super::request::{Key, Operation, Request, Requests};
use super::settings::{Devices, Role, Setup};
use crate::os::mapping::{Mapping, memory_file};
use crate::os::ulimit;

/// A progress thread sleeps this long unless UCX wakes it. With 0 it would spin.
const NAP_US: u64 = 100_000;
/// Nothing wakes LIBFABRIC's.
const LIBFABRIC_NAP_US: u64 = 1000;

/// Memory that an agent can register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) enum Area {
    Pool(Memory),
    /// The agent's own buffer of [`STAGE`] bytes.
    Stage,
}

/// What another agent needs to reach one area of this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    pub agent: CString,
    metadata: Vec<u8>,
    pub extent: Extent,
}

pub(super) struct Agent {
    requests: Requests,
    /// Dropped after its requests, and before the memory that it has registered.
    raw: Owned,
    stage: Option<Mapping>,
    devices: Devices,
    api: &'static Api,
    name: CString,
    extents: BTreeMap<Area, Extent>,
    /// How much of each other agent's areas this one has the keys for, by their addresses.
    known: BTreeMap<(CString, u64), u64>,
    /// Those that it has made a request to.
    connected: BTreeSet<CString>,
}

// SAFETY: a backend's workers are made for use by any one thread at a time, and the type is not `Sync`.
unsafe impl Send for Agent {}

fn enter(devices: &Devices) -> Result<()> {
    devices.values().try_for_each(|device| device.enter())
}

impl Agent {
    pub fn start(role: Role, setup: &Setup) -> Result<Self> {
        super::require_descriptors(0)?;
        let api = api::load(setup)?;
        enter(&setup.devices)?;
        // A process id alone can come again, and a forked process has its parent's random keys.
        let name = format!("rdt-{:016x}", RandomState::new().hash_one(std::process::id()));
        let name = CString::new(name).expect("it has no NUL");
        let (nap, needs) = match setup.backend {
            Backend::Ucx => (NAP_US, "start UCX, which needs tcp or RDMA among its transports"),
            Backend::Libfabric => (LIBFABRIC_NAP_US, "start LIBFABRIC, which needs EFA or an interface other than lo"),
        };
        let config = AgentConfig {
            enable_prog_thread: role.has_thread(),
            enable_listen_thread: false,
            listen_port: 0,
            thread_sync: api::SYNC_NONE,
            num_workers: 1,
            pthr_delay_us: nap,
            lthr_delay_us: NAP_US,
            capture_telemetry: false,
        };
        // SAFETY: every pointer is to a live local or handle, and NIXL copies the strings. The agent owns the
        // backend, so its handle can go at once.
        let raw = unsafe {
            let create = |out| (api.create_configured_agent)(name.as_ptr(), &config, out);
            let raw = Owned::new("start an agent", create, api.destroy_agent)?;
            let params = Owned::new("make a list", |out| (api.create_params)(out), api.destroy_params)?;
            for (key, value) in setup.parameters(role) {
                check("fill a list", (api.params_add)(params.handle(), key.as_ptr(), value.as_ptr()))?;
            }
            let create = |out| (api.create_backend)(raw.handle(), setup.backend.name().as_ptr(), params.handle(), out);
            Owned::new(needs, create, api.destroy_backend)?;
            raw
        };
        let requests = Requests::new(api, &raw);
        let devices = setup.devices.clone();
        Ok(Self {
            requests,
            raw,
            stage: None,
            devices,
            api,
            name,
            extents: BTreeMap::new(),
            known: BTreeMap::new(),
            connected: BTreeSet::new(),
        })
    }

    /// Readies this thread to use the agent and its requests.
    pub fn enter(&self) -> Result<()> {
        enter(&self.devices)
    }

    /// Registers the part of an area that is backed and not yet registered.
    pub fn cover(&mut self, area: Area) -> Result<&Extent> {
        self.enter()?;
        let (memory, address, backed) = match area {
            Area::Pool(memory) => (memory, self.devices[&memory].address(), self.devices[&memory].backed()),
            Area::Stage => (Memory::Host, self.stage()?.as_ptr().expose_provenance() as u64, STAGE),
        };
        let extent = self.extents.entry(area).or_insert(Extent { memory, address, card: 0, ends: Vec::new() });
        while extent.len() < backed {
            let api = self.api;
            let start = extent.len();
            let len = match memory {
                Memory::Host => backed - start,
                // UCX would share only the first of several slabs.
                Memory::Cuda => {
                    let slab = self.devices[&memory].export(start)?;
                    extent.card = gpu::current_card()?;
                    slab.len
                }
            };
            tracing::debug!(agent = ?self.name, ?area, start, len, "registering with NIXL");
            // SAFETY: the range is backed, and stays so until after the agent is destroyed.
            unsafe {
                let create = |out| (api.create_reg_dlist)(segment(memory), out);
                let list = Owned::new("make a list", create, api.destroy_reg_dlist)?;
                let at = (address + start) as usize;
                check(
                    "fill a list",
                    (api.reg_dlist_add_desc)(list.handle(), at, len as usize, extent.card, null(), 0),
                )?;
                let status = (api.register_mem)(self.raw.handle(), list.handle(), null_mut());
                check(&format!("register {} of {memory} memory", Size(len)), status)?;
            }
            extent.ends.push(start + len);
        }
        Ok(extent)
    }

    /// It must not be kept while a peer writes to it.
    pub fn stage(&mut self) -> Result<&mut [u8]> {
        let stage = match &mut self.stage {
            Some(stage) => stage,
            place => match memory_file("rdt-stage", STAGE).and_then(|file| Mapping::new(file, STAGE as usize, true)) {
                Ok(stage) => place.insert(stage),
                Err(error) => return Err(ulimit::failed("cannot map a buffer for NIXL", &error)),
            },
        };
        // SAFETY: the mapping lasts as long as `self`. A transfer that is cut short takes the agent with it, and a
        // peer writes only while it is being asked to.
        Ok(unsafe { std::slice::from_raw_parts_mut(stage.start(), stage.size()) })
    }

    pub fn offer(&mut self, area: Area) -> Result<Offer> {
        let extent = self.cover(area)?.clone();
        let mut data = null_mut();
        let mut len = 0;
        // SAFETY: on success, `data` is `len` bytes from `malloc` that are ours to free.
        unsafe {
            check("describe an agent", (self.api.get_local_md)(self.raw.handle(), &mut data, &mut len))?;
            let metadata = std::slice::from_raw_parts(data.cast(), len).to_vec();
            libc::free(data);
            Ok(Offer { agent: self.name.clone(), metadata, extent })
        }
    }

    pub fn knows(&self, offer: &Offer) -> bool {
        self.known.contains_key(&(offer.agent.clone(), offer.extent.address))
    }

    pub fn connections(&self) -> usize {
        self.known.len()
    }

    /// Connects to another agent, or takes in the stretches that it has added. Only LIBFABRIC waits for that agent.
    pub fn connect(&mut self, offer: &Offer) -> Result<()> {
        let known = self.known.entry((offer.agent.clone(), offer.extent.address)).or_default();
        if *known < offer.extent.len() {
            // They point at keys that NIXL may now replace.
            self.requests.forget_all();
            let metadata = &offer.metadata;
            let mut name = null_mut();
            // SAFETY: the bytes are an agent's own. On success, `name` is from `malloc` and ours to free.
            unsafe {
                let status =
                    (self.api.load_remote_md)(self.raw.handle(), metadata.as_ptr().cast(), metadata.len(), &mut name);
                check("connect to a peer", status)?;
                libc::free(name.cast());
            }
            *known = offer.extent.len();
        }
        Ok(())
    }

    /// A transfer between an area that is covered and an offer that has been connected to, ready to be posted.
    ///
    /// # Safety
    /// The request is dropped before the agent. If it is dropped before it has succeeded, the agent is too.
    pub unsafe fn request(
        &mut self,
        operation: Operation,
        area: Area,
        offer: &Offer,
        pieces: Arc<[Piece]>,
    ) -> Result<Request> {
        let key = Key { operation, area, peer: offer.agent.clone(), remote: offer.extent.address, pieces };
        let connects = !self.connected.contains(&offer.agent) && self.connected.insert(offer.agent.clone());
        // SAFETY: the caller's promise.
        unsafe { self.requests.take(key, &self.extents[&area], &offer.extent, connects) }
    }

    /// Takes back one of its requests that has succeeded.
    pub fn keep(&mut self, request: Request) {
        self.requests.keep(request);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Err(error) = self.enter() {
            tracing::warn!("a NIXL agent may not free all that it has on the card: {error}");
        }
    }
}
