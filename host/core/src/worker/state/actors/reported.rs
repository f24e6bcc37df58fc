//! How much an actor has reported, to hold it to its limits.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;

use crate::Result;
use crate::limits::{Limit, Limits};

#[derive(Debug, Default)]
pub struct Reported {
    /// With the bytes of each.
    results: BTreeMap<String, usize>,
    result_bytes: usize,
    metrics: BTreeSet<String>,
    log_bytes: u64,
}

/// What becomes of a line.
pub enum Printing {
    Shown,
    FirstLeftOut,
    LeftOut,
}

impl Reported {
    pub fn add_result(&mut self, key: &str, json: &str, limits: &Limits) -> Result<()> {
        let old = self.results.get(key).copied();
        let new = key.len() + json.len();
        let total = self.result_bytes - old.unwrap_or(0) + new;
        limits.check(Limit::Results, "results from one actor", self.results.len() + usize::from(old.is_none()))?;
        limits.check(Limit::ResultBytes, "bytes of results from one actor", total)?;
        self.results.insert(key.into(), new);
        self.result_bytes = total;
        Ok(())
    }

    pub fn add_metric(&mut self, metric: &str, limits: &Limits) -> Result<()> {
        if !self.metrics.contains(metric) {
            limits.check(Limit::Metrics, "metrics from one actor", self.metrics.len() + 1)?;
            self.metrics.insert(metric.into());
        }
        Ok(())
    }

    pub fn add_line(&mut self, text: &str, limit: u64) -> Printing {
        let before = self.log_bytes;
        self.log_bytes += text.len() as u64 + 1;
        if self.log_bytes <= limit {
            Printing::Shown
        } else if before <= limit {
            Printing::FirstLeftOut
        } else {
            Printing::LeftOut
        }
    }
}
