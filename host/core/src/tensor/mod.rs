//! The geometry of tensors: dtypes, views, the bytes that a view covers, and the order in which a copy visits them.

mod claims;
mod dtype;
mod footprint;
#[cfg(test)]
mod growth;
mod hull;
mod layout;
mod overlap;
#[cfg(test)]
mod tests;
mod walk;
mod watchers;

pub use claims::{ClaimId, Claims};
pub use dtype::Dtype;
pub use footprint::Footprint;
pub use layout::Layout;
pub use walk::{Axis, End, Walk};
pub(crate) use watchers::Watchers;
