//! The geometry of tensors: dtypes, views, the bytes that a view covers, and the order in which a copy visits them.

mod chunks;
mod claims;
mod copy_plan;
mod copy_plans;
mod dtype;
mod footprint;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod growth;
mod hull;
mod layout;
mod overlap;
#[cfg(test)]
mod tests;
mod watchers;

pub(crate) use chunks::Chunk;
pub use claims::{ClaimId, Claims};
pub use copy_plan::{Axis, CopyPlan, End};
pub use copy_plans::{CopyPlans, ListIdentity};
pub use dtype::Dtype;
pub use footprint::Footprint;
pub use layout::Layout;
pub(crate) use watchers::Watchers;
