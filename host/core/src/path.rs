//! Which way the bytes between two workers go.

use alloc::string::String;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Way {
    /// From host memory to host memory, on one host.
    SharedMemory,
    /// Straight between two cards, or within one. The cards' own links decide how fast that is.
    CardToCard,
    /// To or from a card by way of host memory, on one host.
    ThroughHost,
    /// From host memory to host memory, by RDMA.
    Rdma,
    /// The network card reads and writes the GPU's memory.
    DirectRdma,
    /// By RDMA, with a copy between the GPU and host memory.
    StagedRdma,
    Sockets,
    /// A library has moved the bytes, and has not said how.
    Unknown,
}

/// One end's account of a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Path {
    pub way: Way,
    /// The network interface or RDMA port at this end.
    pub interface: Option<String>,
    /// Which of its methods a library has chosen, such as NIXL's `direct` reads.
    pub method: Option<String>,
}

impl From<Way> for Path {
    fn from(way: Way) -> Self {
        Self { way, interface: None, method: None }
    }
}
