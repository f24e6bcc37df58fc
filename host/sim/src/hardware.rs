//! The simulated transports, and the links that they run over. `docs/simulator.md` has the sources of the figures.

use std::ops::Deref;

use rdt_core::transports::{CUDA_IPC, HOST, NCCL, NIXL, SHM, TCP, TransportSpec};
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

/// What the simulator adds to a transport's [entry in the table](TransportSpec), whose fields it shows as its own.
#[derive(Debug)]
pub struct Transport {
    spec: &'static TransportSpec,
    /// The device of a run that names it.
    pub memory: Memory,
    /// Unless the user names another.
    pub link: Link,
}

impl Deref for Transport {
    type Target = TransportSpec;

    fn deref(&self) -> &TransportSpec {
        self.spec
    }
}

/// The preferred first. A seed chooses between the first and the last, or between nodes the last two.
pub static TRANSPORTS: [Transport; 6] = [
    Transport { spec: &SHM, memory: Memory::Host, link: MEMORY },
    Transport { spec: &CUDA_IPC, memory: Memory::Cuda, link: NVLINK },
    Transport { spec: &NCCL, memory: Memory::Cuda, link: INFINIBAND },
    Transport { spec: &HOST, memory: Memory::Cuda, link: PCIE },
    Transport { spec: &NIXL, memory: Memory::Host, link: INFINIBAND },
    Transport { spec: &TCP, memory: Memory::Host, link: ETHERNET },
];
