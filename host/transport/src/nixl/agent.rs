//! One NIXL agent with the UCX backend, behind a safe type.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_int};
use std::hash::{BuildHasher, RandomState};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use rdt_core::error::Size;
use rdt_core::work::Memory;
use rdt_core::{Kind, Result, refuse};
use serde::{Deserialize, Serialize};

use super::api::{self, AgentConfig, Api, Handle};
use super::batch::STAGE;
use super::extent::{Extent, Piece};
use super::gpu;
use super::settings::Role;
use crate::device::Device;
use crate::mapping::{Mapping, memory_file};
use crate::{desk, shortage};

/// A progress thread sleeps this long unless UCX wakes it. With 0 it would spin.
const NAP_US: u64 = 100_000;
/// A request is polled without a pause for this long, and then at intervals of a part of its age.
const EAGER: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// A request on a new connection waits for the peer's thread, which may need the core that polling would take.
const CONNECTING_PAUSES: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(20)];
const HINT: &str = "NIXL_LOG_LEVEL=WARN and UCX_LOG_LEVEL=warn show why";

pub(super) type Devices = BTreeMap<Memory, Arc<dyn Device>>;

/// Memory that an agent can register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Area {
    Pool(Memory),
    /// The agent's own buffer of [`STAGE`] bytes.
    Stage,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Read,
    Write,
}

/// What another agent needs to reach one area of this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    pub agent: CString,
    metadata: Vec<u8>,
    pub extent: Extent,
}

/// Something of NIXL's, and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle) -> c_int);

impl Owned {
    fn new(
        what: &str,
        create: impl FnOnce(*mut Handle) -> c_int,
        destroy: unsafe extern "C" fn(Handle) -> c_int,
    ) -> Result<Self> {
        let mut handle = null_mut();
        check(what, create(&mut handle)).map(|()| Self(handle, destroy))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle was made once, and this is its kind's function.
        unsafe { self.1(self.0) };
    }
}

fn check(what: &str, status: c_int) -> Result<()> {
    if status != api::SUCCESS {
        refuse!(Device, "NIXL could not {what} (status {status}); {HINT}");
    }
    Ok(())
}

fn segment(memory: Memory) -> c_int {
    match memory {
        Memory::Host => api::DRAM,
        Memory::Cuda => api::VRAM,
    }
}

pub(super) struct Agent {
    /// Dropped before the memory that it has registered.
    raw: Owned,
    stage: Option<Mapping>,
    devices: Devices,
    api: &'static Api,
    name: CString,
    extents: BTreeMap<Area, Extent>,
    /// How much of each other agent's memory this one has the keys for.
    known: BTreeMap<(CString, Memory), u64>,
    /// Those that it has made a request to.
    connected: RefCell<BTreeSet<CString>>,
}

// SAFETY: UCX's workers are made for use by any one thread at a time, and the type is not `Sync`.
unsafe impl Send for Agent {}

impl Agent {
    pub fn start(role: Role, devices: &Devices) -> Result<Self> {
        super::require_descriptors(0)?;
        let api = api::load(devices.contains_key(&Memory::Cuda))?;
        // A process id alone can come again, and a forked process has its parent's random keys.
        let name = format!("rdt-{:016x}", RandomState::new().hash_one(std::process::id()));
        let name = CString::new(name).expect("it has no NUL");
        let config = AgentConfig {
            enable_prog_thread: role.has_thread(),
            enable_listen_thread: false,
            listen_port: 0,
            thread_sync: api::SYNC_NONE,
            num_workers: 1,
            pthr_delay_us: NAP_US,
            lthr_delay_us: NAP_US,
            capture_telemetry: false,
        };
        // SAFETY: every pointer is to a live local or handle, and NIXL copies the strings. The agent owns the
        // backend, so its handle can go at once.
        let raw = unsafe {
            let create = |out| (api.create_configured_agent)(name.as_ptr(), &config, out);
            let raw = Owned::new("start an agent", create, api.destroy_agent)?;
            let params = Owned::new("make a list", |out| (api.create_params)(out), api.destroy_params)?;
            for (key, value) in [(c"engine_config", &*role.engine_config()), (c"ucx_error_handling_mode", c"peer")] {
                check("fill a list", (api.params_add)(params.0, key.as_ptr(), value.as_ptr()))?;
            }
            let create = |out| (api.create_backend)(raw.0, c"UCX".as_ptr(), params.0, out);
            Owned::new("start UCX, which needs tcp or RDMA among its transports", create, api.destroy_backend)?;
            raw
        };
        let (extents, known, connected) = Default::default();
        Ok(Self { raw, stage: None, devices: devices.clone(), api, name, extents, known, connected })
    }

    /// Registers the part of an area that is backed and not yet registered.
    pub fn cover(&mut self, area: Area) -> Result<&Extent> {
        let (memory, address, backed) = match area {
            Area::Pool(memory) => (memory, self.devices[&memory].address(), self.devices[&memory].backed()),
            Area::Stage => (Memory::Host, self.stage()?.as_ptr().expose_provenance() as u64, STAGE),
        };
        let extent = self.extents.entry(area).or_insert(Extent { memory, address, card: 0, ends: Vec::new() });
        while extent.len() < backed {
            let (api, start) = (self.api, extent.len());
            let len = match memory {
                Memory::Host => backed - start,
                // UCX would share only the first of several slabs. Exporting one makes the context current.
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
                check("fill a list", (api.reg_dlist_add_desc)(list.0, at, len as usize, extent.card, null(), 0))?;
                let status = (api.register_mem)(self.raw.0, list.0, null_mut());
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
                Err(error) => return Err(shortage::failed("cannot map a buffer for NIXL", &error)),
            },
        };
        // SAFETY: the mapping lasts as long as `self`. A transfer that is cut short takes the agent with it, and a
        // peer writes only while it is being asked to.
        Ok(unsafe { std::slice::from_raw_parts_mut(stage.start(), stage.size()) })
    }

    pub fn offer(&mut self, area: Area) -> Result<Offer> {
        let extent = self.cover(area)?.clone();
        let (mut data, mut len) = (null_mut(), 0);
        // SAFETY: on success, `data` is `len` bytes from `malloc` that are ours to free.
        unsafe {
            check("describe an agent", (self.api.get_local_md)(self.raw.0, &mut data, &mut len))?;
            let metadata = std::slice::from_raw_parts(data.cast(), len).to_vec();
            libc::free(data);
            Ok(Offer { agent: self.name.clone(), metadata, extent })
        }
    }

    pub fn knows(&self, offer: &Offer) -> bool {
        self.known.contains_key(&(offer.agent.clone(), offer.extent.memory))
    }

    pub fn connections(&self) -> usize {
        self.known.len()
    }

    /// Connects to another agent, or takes in the stretches that it has added. It does not wait for that agent.
    pub fn meet(&mut self, offer: &Offer) -> Result<()> {
        let known = self.known.entry((offer.agent.clone(), offer.extent.memory)).or_default();
        if *known < offer.extent.len() {
            let (metadata, mut name) = (&offer.metadata, null_mut());
            // SAFETY: the bytes are an agent's own. On success, `name` is from `malloc` and ours to free.
            unsafe {
                let status = (self.api.load_remote_md)(self.raw.0, metadata.as_ptr().cast(), metadata.len(), &mut name);
                check("connect to a peer", status)?;
                libc::free(name.cast());
            }
            *known = offer.extent.len();
        }
        Ok(())
    }

    /// Prepares a transfer between an area that is covered and an offer that has been met.
    ///
    /// # Safety
    /// The request is dropped before the agent. If it is dropped before it has succeeded, the agent is too.
    pub unsafe fn request(&self, operation: Operation, area: Area, offer: &Offer, pieces: &[Piece]) -> Result<Request> {
        let (api, local, remote) = (self.api, &self.extents[&area], &offer.extent);
        let operation = match operation {
            Operation::Read => api::READ,
            Operation::Write => api::WRITE,
        };
        // SAFETY: the handles are live, and `cut` keeps each descriptor inside a registered stretch.
        unsafe {
            let list = |it: &Extent| {
                Owned::new(
                    "make a list",
                    |out| (api.create_xfer_dlist)(segment(it.memory), out),
                    api.destroy_xfer_dlist,
                )
            };
            let add = |list: &Owned, it: &Extent, offset: u64, len: u64| {
                check(
                    "fill a list",
                    (api.xfer_dlist_add_desc)(list.0, (it.address + offset) as usize, len as usize, it.card),
                )
            };
            let (near, far) = (list(local)?, list(remote)?);
            for piece in pieces {
                piece.cut(local, remote, |it| {
                    add(&near, local, it.local, it.len).and(add(&far, remote, it.remote, it.len))
                })?;
            }
            let name = offer.agent.as_ptr();
            let create = |out| (api.create_xfer_req)(self.raw.0, operation, near.0, far.0, name, out, null_mut());
            let raw = Owned::new("prepare a transfer", create, api.destroy_xfer_req)?;
            let connects = self.connected.borrow_mut().insert(offer.agent.clone());
            Ok(Request { api, agent: self.raw.0, raw, connects })
        }
    }

    /// Moves the pieces, and gives the agent back. After an error or an abort it is destroyed, which is the only
    /// thing that stops a request's bytes (rule 4).
    pub fn transfer(
        self,
        operation: Operation,
        area: Area,
        offer: &Offer,
        pieces: &[Piece],
        aborted: &AtomicBool,
    ) -> Result<Self> {
        // SAFETY: the request ends with this statement, and the agent is kept only after success.
        let moved = unsafe { self.request(operation, area, offer, pieces) }.and_then(|mut request| {
            let start = Instant::now();
            if request.post()? {
                return Ok(());
            }
            desk::until(aborted, || request.wait_briefly(start).map(|done| done.then_some(())).transpose())?
        });
        let Err(error) = moved else { return Ok(self) };
        if area == Area::Pool(Memory::Cuda) {
            // First, so that no mapping goes from under a copy; and again for any that the agent's end has begun.
            gpu::settle();
            drop(self);
            gpu::settle();
        }
        Err(error)
    }
}

pub(super) struct Request {
    api: &'static Api,
    agent: Handle,
    raw: Owned,
    connects: bool,
}

impl Request {
    /// Starts it, or starts it again once it is done. Gives whether it is done already.
    pub fn post(&mut self) -> Result<bool> {
        // SAFETY: the agent outlives the request.
        outcome(unsafe { (self.api.post_xfer_req)(self.agent, self.raw.0, null_mut()) })
    }

    /// Pauses, the longer the more time has passed since `start`. Gives whether it is done.
    pub fn wait_briefly(&mut self, start: Instant) -> Result<bool> {
        match start.elapsed() {
            age if self.connects => std::thread::sleep((age / 2).clamp(CONNECTING_PAUSES[0], CONNECTING_PAUSES[1])),
            age if age < EAGER => std::thread::yield_now(),
            age => std::thread::sleep(LONGEST_PAUSE.min(age / 64)),
        }
        self.is_done()
    }

    pub fn is_done(&mut self) -> Result<bool> {
        // SAFETY: as above.
        outcome(unsafe { (self.api.get_xfer_status)(self.agent, self.raw.0) })
    }
}

fn outcome(status: c_int) -> Result<bool> {
    match status {
        api::SUCCESS => Ok(true),
        api::IN_PROGRESS => Ok(false),
        _ => Err(Kind::Device.error(format!("a NIXL transfer failed (status {status}); {HINT}"))),
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { (self.api.release_xfer_req)(self.agent, self.raw.0) };
    }
}
