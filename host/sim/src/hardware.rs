//! The simulated transports, and the links that they run over. `docs/simulator.md` has the sources of the figures.

use rdt_core::fabric::{Crossing, Reach, TransportInfo};
use rdt_core::work::Memory;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub latency_ns: u64,
    /// Each way, shared by all the transfers of one worker. A byte a nanosecond is a GB/s.
    pub gb_per_s: f64,
}

impl Link {
    pub(crate) fn time_for(self, bytes: u64) -> u64 {
        (bytes as f64 / self.gb_per_s) as u64
    }
}

const MEMORY: Link = Link { latency_ns: 1_000, gb_per_s: 20.0 };
const NVLINK: Link = Link { latency_ns: 2_000, gb_per_s: 450.0 };
const PCIE: Link = Link { latency_ns: 2_000, gb_per_s: 64.0 };
const INFINIBAND: Link = Link { latency_ns: 2_000, gb_per_s: 50.0 };
const ETHERNET: Link = Link { latency_ns: 30_000, gb_per_s: 12.5 };

pub static LINKS: [(&str, Link); 5] =
    [("memory", MEMORY), ("nvlink", NVLINK), ("pcie", PCIE), ("infiniband", INFINIBAND), ("ethernet", ETHERNET)];

/// How a device runs work on its own memory.
pub(crate) fn device_link(memory: Memory) -> Link {
    match memory {
        Memory::Host => Link { latency_ns: 200, ..MEMORY },
        Memory::Cuda => Link { latency_ns: 5_000, gb_per_s: 1500.0 },
    }
}

#[derive(Debug)]
pub struct Transport {
    pub name: &'static str,
    /// The device of a run that names it.
    pub memory: Memory,
    reach: Reach,
    /// Sends and receives match in order, with no check of their sizes, and a dead peer gives no error.
    two_sided: bool,
    pub crossing: Crossing,
    /// Unless the user names another.
    pub link: Link,
}

impl Transport {
    pub(crate) fn describe(&self) -> TransportInfo {
        let Self { name, reach, crossing, two_sided, .. } = *self;
        TransportInfo { name: name.into(), reach, crossing, two_sided, relayed: reach != Reach::Only(Memory::Host) }
    }
}

const fn transport(
    name: &'static str,
    memory: Memory,
    reach: Reach,
    two_sided: bool,
    crossing: Crossing,
    link: Link,
) -> Transport {
    Transport { name, memory, reach, two_sided, crossing, link }
}

/// The preferred first. A seed chooses between the first and the last, or between nodes the last two.
pub static TRANSPORTS: [Transport; 6] = [
    transport("shm", Memory::Host, Reach::Only(Memory::Host), false, Crossing::None, MEMORY),
    transport("cuda-ipc", Memory::Cuda, Reach::Only(Memory::Cuda), false, Crossing::None, NVLINK),
    transport("nccl", Memory::Cuda, Reach::Only(Memory::Cuda), true, Crossing::Pushed, INFINIBAND),
    transport("host", Memory::Cuda, Reach::Any, true, Crossing::None, PCIE),
    transport("nixl", Memory::Host, Reach::Alike, false, Crossing::Pulled, INFINIBAND),
    transport("tcp", Memory::Host, Reach::Any, true, Crossing::Pulled, ETHERNET),
];
