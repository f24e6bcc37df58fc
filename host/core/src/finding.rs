//! A defect of a workload that the host has detected.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Error;

/// As a warning, it does not fail the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub message: String,
    pub actors: Vec<String>,
    pub operations: Vec<String>,
    pub bytes: Option<Range<u64>>,
}

impl Finding {
    /// One that is no actor's in particular.
    pub fn of(error: &Error) -> Self {
        Self {
            kind: error.kind().into(),
            message: error.message().into(),
            actors: Vec::new(),
            operations: Vec::new(),
            bytes: None,
        }
    }
}
