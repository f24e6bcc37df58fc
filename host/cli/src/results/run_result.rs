//! What became of a run, live or simulated.

use std::sync::Arc;
use std::time::Duration;

use rdt_core::coordinator::{Ending, Tally};
use rdt_core::fabric::Fabric;
use rdt_sim::BusiestLink;
use serde_json::Value;

use crate::machine::paths::UsedPath;

#[derive(Debug)]
pub struct RunResult {
    pub workload: String,
    pub seed: u64,
    pub elapsed: Duration,
    pub ending: Ending,
    pub tally: Tally,
    pub fabric: Arc<Fabric>,
    /// What it ran on, for people.
    pub backend: String,
    /// The same, as keys of the JSON document.
    pub backend_keys: Value,
    /// The ways that the bytes took. A simulated run has none.
    pub paths: Vec<UsedPath>,
    /// `None` for a live run.
    pub virtual_time: Option<Duration>,
    /// Likewise.
    pub busiest_link: Option<BusiestLink>,
    /// It ran on simulated GPUs that were given no size.
    pub has_unlimited_gpus: bool,
}
