//! Where each worker of a run is, as far as devices and libraries care.

use std::sync::Arc;

use rdt_core::fabric::Fabric;
use rdt_core::id::WorkerId;
use serde::{Deserialize, Serialize};

use crate::topology::Nic;

/// The surroundings of one of the fabric's device slots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    pub gpu: Option<Gpu>,
    /// The usable RDMA port that is nearest the GPU, or all of them for a CPU.
    pub nics: Vec<Nic>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub multiprocessors: u32,
    pub numa_node: Option<u32>,
    /// The worker's `CUDA_VISIBLE_DEVICES`, where its node's own leaves out cards of the job that it can reach.
    pub visible: Option<String>,
    /// Some rank on its host cannot reach another's card, as under Slurm's `--gpus-per-task`.
    pub among_hidden: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub fabric: Arc<Fabric>,
    /// One for each of the fabric's device slots.
    pub sites: Arc<Vec<Site>>,
    pub workers: u32,
}

impl Placement {
    pub fn site(&self, worker: WorkerId) -> &Site {
        &self.sites[self.fabric.device_slot(worker)]
    }

    pub fn gpu(&self, worker: WorkerId) -> Option<&Gpu> {
        self.site(worker).gpu.as_ref()
    }

    /// Those of all workers, in their order.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        (0..self.workers).filter_map(|index| self.gpu(WorkerId::new(index)))
    }

    /// How many workers come before this one on its card.
    pub(crate) fn index_on_card(&self, worker: WorkerId) -> usize {
        let Some(own) = self.gpu(worker) else { return 0 };
        let earlier = (0..worker.index().unwrap_or(0)).filter_map(|index| self.gpu(WorkerId::new(index)));
        earlier.filter(|gpu| gpu.uuid == own.uuid).count()
    }
}
