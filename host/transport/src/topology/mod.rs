//! Where a machine's GPUs, network cards and cores are, and which of them each worker uses.

pub mod numa;
mod pci;
pub mod placement;
pub mod rdma;

pub(crate) use pci::nics;
pub use pci::{Nic, NicFault, Slot};
