//! The first and the last entry of a recording, which are JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::results::document::StoredDocument;

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub release: String,
    pub simulated: bool,
    /// The workload's name first.
    pub arguments: Vec<String>,
    pub seed: u64,
    pub functions: Vec<String>,
    /// By name. One that is missing has its default.
    #[serde(default)]
    pub limits: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct End {
    #[serde(flatten)]
    pub document: StoredDocument,
    /// A [`Rerun`](crate::run::rerun::Rerun), which only the same release reads, or null.
    pub schedule: Value,
}
