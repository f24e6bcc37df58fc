//! `shm` and `cuda-ipc`, which differ only in their device: map the source's slabs once, then copy from them.

mod probe;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rdt_core::fabric::{Crossing, Reach};
use rdt_core::id::WorkerId;
use rdt_core::path::{Path, Way};
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, SLAB_GRAIN, Transfer};
use rdt_core::{Error, Kind, Result};
use serde::{Deserialize, Serialize};

use self::probe::Probe;
use crate::baseline::Trial;
use crate::desk::{self, Answer, Desk, Question};
use crate::device::{Device, Slab, Stream, Window};
use crate::transport::lost;
use crate::transport::{Kit, OneSided, Open, Registration, Transport};

pub(crate) const SHM: Registration = Registration {
    name: "shm",
    reach: Reach::Only(Memory::Host),
    crossing: Crossing::None,
    // Each receiver copies with its own cores, straight from memory.
    relayed: false,
    survey: || Ok("one copy between shared mappings".into()),
    baseline: Trial::plain_copy,
    open: Open::OneSided(|kit| Mapped::open(&kit, Memory::Host)),
};

pub(crate) const CUDA_IPC: Registration = Registration {
    name: "cuda-ipc",
    reach: Reach::Only(Memory::Cuda),
    crossing: Crossing::None,
    relayed: true,
    survey: || Ok("one copy between mapped GPU slabs".into()),
    baseline: Trial::plain_copy,
    open: Open::OneSided(|kit| Mapped::open(&kit, Memory::Cuda)),
};

#[derive(Serialize, Deserialize)]
enum Request {
    /// The slab that holds this offset.
    Slab(u64),
    /// The peer's card and the slab of its [`Probe`], unless that is the card with this UUID.
    Sample(String),
}

/// Whether a peer's memory reads right from here.
#[derive(Default)]
enum Trust {
    #[default]
    Untried,
    /// The sample stays mapped, because an unmap may wait for the whole card.
    Sound {
        _sample: Option<Arc<dyn Window>>,
    },
    Garbled(Error),
}

#[derive(Default)]
struct Link {
    window: std::sync::OnceLock<Arc<dyn Window>>,
    /// Held while slabs are fetched and attached, so that two streams do not both attach the next one.
    importing: Mutex<Trust>,
}

pub(crate) struct Mapped {
    desk: Desk,
    device: Arc<dyn Device>,
    /// `None` for a dead peer.
    links: Mutex<HashMap<WorkerId, Option<Arc<Link>>>>,
    /// Made when a link first joins this card to another.
    probe: Mutex<Option<Probe>>,
}

fn reach(copy_plans: &[CopyPlan]) -> u64 {
    copy_plans.iter().map(|copy_plan| copy_plan.reach().0).max().unwrap_or(0)
}

impl Link {
    fn covering(&self, reach: u64) -> Option<&Arc<dyn Window>> {
        self.window.get().filter(|window| window.mapped() >= reach)
    }
}

impl Mapped {
    pub fn open(kit: &Kit, memory: Memory) -> Arc<dyn OneSided> {
        let device = kit.devices[&memory].clone();
        Arc::new(Self { desk: kit.desk, device, links: Mutex::default(), probe: Mutex::default() })
    }

    fn probe(&self) -> Result<MappedMutexGuard<'_, Probe>> {
        let mut place = self.probe.lock();
        let probe = place.take().map_or_else(|| Probe::new(&*self.device, self.desk.worker), Ok)?;
        Ok(MutexGuard::map(place, |place| place.insert(probe)))
    }

    fn try_out(&self, peer: WorkerId, aborted: &AtomicBool) -> Result<Trust> {
        let Some(own) = self.device.card() else { return Ok(Trust::Sound { _sample: None }) };
        let answer = self.desk.ask(peer, &Request::Sample(own.into()), aborted)?;
        let Some(other): Option<String> = answer.read() else { return Ok(Trust::Sound { _sample: None }) };
        let sample = self.device.window(SLAB_GRAIN)?;
        sample.attach(Slab { offset: 0, len: SLAB_GRAIN, descriptor: answer.descriptor()? })?;
        if self.probe()?.reads(&sample, peer)? {
            return Ok(Trust::Sound { _sample: Some(sample) });
        }
        let worker = self.desk.worker;
        Ok(Trust::Garbled(Kind::Device.error(format!(
            "{worker} (card {own}) reads wrong bytes from {peer} (card {other}), although the driver reports peer \
             access. Use --transport host, or check the machine's IOMMU and PCIe ACS settings"
        ))))
    }

    fn import(&self, peer: WorkerId, link: &Link, reach: u64, aborted: &AtomicBool) -> Result<Arc<dyn Window>> {
        let mut trust = desk::until(aborted, || link.importing.try_lock_for(desk::GLANCE))?;
        if let Trust::Untried = *trust {
            *trust = self.try_out(peer, aborted)?;
        }
        if let Trust::Garbled(error) = &*trust {
            return Err(error.clone());
        }
        loop {
            if let Some(window) = link.covering(reach) {
                return Ok(window.clone());
            }
            let next = link.window.get().map_or(0, |window| window.mapped());
            let answer = self.desk.ask(peer, &Request::Slab(next), aborted)?;
            let [capacity, offset, len] = answer.read();
            let slab = Slab { offset, len, descriptor: answer.descriptor()? };
            tracing::debug!(%peer, self.desk.transport, offset, len, "mapping a slab");
            let window = match link.window.get() {
                Some(window) => window,
                None => self.device.window(capacity).map(|window| link.window.get_or_init(|| window))?,
            };
            window.attach(slab)?;
        }
    }
}

impl OneSided for Mapped {
    fn pull(
        &self,
        stream: &mut dyn Stream,
        &Transfer { peer, ref copy_plans, .. }: &Transfer,
        aborted: &AtomicBool,
    ) -> Result<()> {
        let Some(link) = self.links.lock().entry(peer).or_insert_with(|| Some(Arc::default())).clone() else {
            return Err(lost(peer));
        };
        let reach = reach(copy_plans);
        match link.covering(reach) {
            Some(window) => stream.copy(Some(window), copy_plans),
            None => stream.copy(Some(&self.import(peer, &link, reach, aborted)?), copy_plans),
        }
    }

    fn is_linked(&self, Transfer { peer, copy_plans, .. }: &Transfer) -> bool {
        self.links
            .lock()
            .get(peer)
            .and_then(Option::as_ref)
            .is_some_and(|link| link.covering(reach(copy_plans)).is_some())
    }
}

impl Transport for Mapped {
    fn path(&self, transfer: &Transfer) -> Option<Path> {
        Some(if transfer.to == Memory::Cuda { Way::CardToCard } else { Way::SharedMemory }.into())
    }

    /// A reader asks for each slab when it first needs it, so nobody keeps a descriptor for each.
    fn answer(&self, question: &Question) -> Result<Answer> {
        match question.read() {
            Request::Slab(offset) => {
                let Slab { offset, len, descriptor } = self.device.export(offset)?;
                Ok(Answer::new(&[self.device.capacity(), offset, len], Some(descriptor)))
            }
            Request::Sample(reader) => {
                let card = self.device.card().filter(|&own| own != reader);
                let sample = card.map(|_| self.probe()?.sample()).transpose()?;
                Ok(Answer::new(&card, sample.map(|slab| slab.descriptor)))
            }
        }
    }

    fn forget(&self, peer: WorkerId) {
        let link = self.links.lock().insert(peer, None);
        // Outside the lock, which other lanes need.
        drop(link);
    }
}
