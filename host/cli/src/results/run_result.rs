//! What became of a run, live or simulated.

use std::sync::Arc;
use std::time::Duration;

use rdt_core::coordinator::{Ending, Tally};
use rdt_core::fabric::Fabric;
use serde_json::Value;

use crate::machine::paths::Taken;

#[derive(Debug)]
pub struct Record {
    pub workload: String,
    pub seed: u64,
    pub elapsed: Duration,
    pub ending: Ending,
    pub tally: Tally,
    pub fabric: Arc<Fabric>,
    /// What it ran on, for people.
    pub venue: String,
    /// The same, as keys of the JSON document.
    pub venue_keys: Value,
    /// The ways that the bytes took. A simulated run has none.
    pub paths: Vec<Taken>,
    /// `None` for a live run.
    pub virtual_time: Option<Duration>,
}
