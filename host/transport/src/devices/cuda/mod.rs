//! The `cuda` device. The driver is loaded at run time, so one binary serves machines with and without a GPU.

mod baseline;
pub(crate) mod cards;
mod context;
pub(crate) mod device;
pub(crate) mod driver;
mod formulas;
mod kernels;
mod nvlink;
mod pinned;
pub(crate) mod queue;
mod resident;
mod space;
pub(crate) mod staging;
pub(crate) mod stream;
pub(crate) mod table;
#[cfg(test)]
mod tests;

pub(crate) use baseline::pinned_copy;
pub(crate) use cards::check_built_for;
pub(crate) use cards::ordinal_of;
pub use cards::{Absent, Card, cards, driver_version, usable_cards};
pub(crate) use device::Cuda;
