//! The `cuda` device. The driver is loaded at run time, so one binary serves machines with and without a GPU.

mod baseline;
mod cards;
mod context;
mod device;
mod driver;
mod kernels;
pub mod nccl;
mod nvlink;
mod pinned;
mod queue;
mod space;
mod staging;
mod stream;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use baseline::pinned_copy;
pub(crate) use cards::check_built_for;
pub(crate) use cards::ordinal_of;
pub use cards::{Absent, Card, cards, driver_version, usable_cards};
pub(crate) use device::Cuda;
