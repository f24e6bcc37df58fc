//! What `shm` and `cuda-ipc` share, since they differ only in their device: map the source's slabs once, then copy from
//! them.

mod probe;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::work::{Memory, SLAB_GRAIN, Transfer};
use rdt_core::{Error, Kind, Result};
use serde::{Deserialize, Serialize};

use self::probe::Probe;
use crate::devices::{Device, Slab, Stream, Window};
use crate::net::rpc::{self, RpcEndpoint, RpcRequest, RpcResponse};
use crate::transports::{OneSided, Transport, TransportContext, lost};

#[derive(Serialize, Deserialize)]
enum Method {
    /// The slab that holds this offset.
    Slab(u64),
    /// The peer's card and the slab of its [`Probe`], unless that is the card with this UUID.
    Sample(String),
}

/// Whether a peer's memory reads right from here.
#[derive(Default)]
enum ReadCheck {
    #[default]
    NotRun,
    /// The sample stays mapped, because an unmap may wait for the whole card.
    Passed {
        _sample: Option<Arc<dyn Window>>,
    },
    Failed(Error),
}

#[derive(Default)]
struct PeerPool {
    window: std::sync::OnceLock<Arc<dyn Window>>,
    /// Held while slabs are fetched and attached, so that two streams do not both attach the next one.
    importing: Mutex<ReadCheck>,
}

pub(crate) struct Mapped {
    rpc: RpcEndpoint,
    device: Arc<dyn Device>,
    /// `None` for a dead peer.
    peers: Mutex<BTreeMap<WorkerId, Option<Arc<PeerPool>>>>,
    /// Made when this card first reads from another.
    probe: Mutex<Option<Probe>>,
}

impl PeerPool {
    fn covering(&self, reach: u64) -> Option<&Arc<dyn Window>> {
        self.window.get().filter(|window| window.mapped() >= reach)
    }
}

impl Mapped {
    pub fn open(context: &TransportContext, memory: Memory) -> Arc<dyn OneSided> {
        let device = context.devices[&memory].clone();
        Arc::new(Self { rpc: context.rpc, device, peers: Mutex::default(), probe: Mutex::default() })
    }

    fn probe(&self) -> Result<MappedMutexGuard<'_, Probe>> {
        let mut place = self.probe.lock();
        let probe = place.take().map_or_else(|| Probe::new(&*self.device, self.rpc.worker), Ok)?;
        Ok(MutexGuard::map(place, |place| place.insert(probe)))
    }

    fn check_reads(&self, peer: WorkerId, aborted: &AtomicBool) -> Result<ReadCheck> {
        let Some(own) = self.device.card() else { return Ok(ReadCheck::Passed { _sample: None }) };
        let answer = self.rpc.call(peer, &Method::Sample(own.into()), aborted)?;
        let Some(other): Option<String> = answer.read() else { return Ok(ReadCheck::Passed { _sample: None }) };
        let sample = self.device.window(SLAB_GRAIN)?;
        sample.attach(Slab { offset: 0, len: SLAB_GRAIN, descriptor: answer.descriptor()? })?;
        if self.probe()?.reads(&sample, peer)? {
            return Ok(ReadCheck::Passed { _sample: Some(sample) });
        }
        let worker = self.rpc.worker;
        Ok(ReadCheck::Failed(Kind::Device.error(format!(
            "{worker} (card {own}) reads wrong bytes from {peer} (card {other}), although the driver reports peer \
             access. Use --transport host, or check the machine's IOMMU and PCIe ACS settings"
        ))))
    }

    fn import(&self, peer: WorkerId, pool: &PeerPool, reach: u64, aborted: &AtomicBool) -> Result<Arc<dyn Window>> {
        let mut check = rpc::until(aborted, || pool.importing.try_lock_for(rpc::POLL_INTERVAL))?;
        if let ReadCheck::NotRun = *check {
            *check = self.check_reads(peer, aborted)?;
        }
        if let ReadCheck::Failed(error) = &*check {
            return Err(error.clone());
        }
        loop {
            if let Some(window) = pool.covering(reach) {
                return Ok(window.clone());
            }
            let next = pool.window.get().map_or(0, |window| window.mapped());
            let answer = self.rpc.call(peer, &Method::Slab(next), aborted)?;
            let [capacity, offset, len] = answer.read();
            let slab = Slab { offset, len, descriptor: answer.descriptor()? };
            tracing::debug!(%peer, self.rpc.transport, offset, len, "mapping a slab");
            let window = match pool.window.get() {
                Some(window) => window,
                None => self.device.window(capacity).map(|window| pool.window.get_or_init(|| window))?,
            };
            window.attach(slab)?;
        }
    }
}

impl OneSided for Mapped {
    fn pull(&self, stream: &mut dyn Stream, transfer: &Transfer, aborted: &AtomicBool) -> Result<()> {
        let window = self.window(transfer.peer, transfer.copy_plans.reach().0, aborted)?;
        stream.transfer(Some(&window), &transfer.copy_plans)
    }

    fn window(&self, peer: WorkerId, reach: u64, aborted: &AtomicBool) -> Result<Arc<dyn Window>> {
        let Some(pool) = self.peers.lock().entry(peer).or_insert_with(|| Some(Arc::default())).clone() else {
            return Err(lost(peer));
        };
        match pool.covering(reach) {
            Some(window) => Ok(window.clone()),
            None => self.import(peer, &pool, reach, aborted),
        }
    }

    fn is_linked(&self, Transfer { peer, copy_plans, .. }: &Transfer) -> bool {
        self.peers
            .lock()
            .get(peer)
            .and_then(Option::as_ref)
            .is_some_and(|pool| pool.covering(copy_plans.reach().0).is_some())
    }
}

impl Transport for Mapped {
    fn path(&self, transfer: &Transfer) -> Option<Path> {
        Some(if transfer.to == Memory::Cuda { Way::CardToCard } else { Way::SharedMemory }.into())
    }

    /// A reader asks for each slab when it first needs it, so nobody keeps a descriptor for each.
    fn respond(&self, request: &RpcRequest) -> Result<RpcResponse> {
        match request.read() {
            Method::Slab(offset) => {
                let Slab { offset, len, descriptor } = self.device.export(offset)?;
                Ok(RpcResponse::new(&[self.device.capacity(), offset, len], Some(descriptor)))
            }
            Method::Sample(reader) => {
                let card = self.device.card().filter(|&own| own != reader);
                let sample = card.map(|_| self.probe()?.sample()).transpose()?;
                Ok(RpcResponse::new(&card, sample.map(|slab| slab.descriptor)))
            }
        }
    }

    fn forget(&self, peer: WorkerId) {
        let pool = self.peers.lock().insert(peer, None);
        // Outside the lock, which other streams need.
        drop(pool);
    }
}
