//! What actors say to the person who runs them.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;

use super::Worker;
use crate::id::ActorId;
use crate::limits::Limit;
use crate::message::ToCoordinator;
use crate::report::{Channel, Notice, Report};
use crate::{Result, refuse};

/// What an actor has reported, to bound it.
#[derive(Debug, Default)]
pub(super) struct Reported {
    /// With the bytes of each.
    results: BTreeMap<String, usize>,
    result_bytes: usize,
    metrics: BTreeSet<String>,
    log_bytes: u64,
}

impl Worker {
    /// `json` has been checked to be one JSON value.
    pub fn set_result(&mut self, actor: ActorId, key: String, json: String) -> Result<()> {
        let limits = self.config.limits;
        limits.check(Limit::NameBytes, "bytes of name", key.len())?;
        let Reported { results, result_bytes, .. } = &mut self.actor_mut(actor).reported;
        let (old, new) = (results.get(&key).copied(), key.len() + json.len());
        let total = *result_bytes - old.unwrap_or(0) + new;
        limits.check(Limit::Results, "results from one actor", results.len() + usize::from(old.is_none()))?;
        limits.check(Limit::ResultBytes, "bytes of results from one actor", total)?;
        results.insert(key.clone(), new);
        *result_bytes = total;
        self.send(ToCoordinator::Report(Report::Result { actor: self.address(actor).name.clone(), key, json }));
        Ok(())
    }

    pub fn observe(&mut self, actor: ActorId, metric: String, unit: String, amount: f64) -> Result<()> {
        self.config.limits.check(Limit::NameBytes, "bytes of name", unit.len().max(metric.len()))?;
        if !amount.is_finite() {
            refuse!(Invalid, "metric {metric:?} was given {amount}, which is not a finite number");
        }
        let metrics = &self.actor(actor).reported.metrics;
        if !metrics.contains(&metric) {
            self.config.limits.check(Limit::Metrics, "metrics from one actor", metrics.len() + 1)?;
            self.actor_mut(actor).reported.metrics.insert(metric.clone());
        }
        let actor = self.address(actor).name.clone();
        self.send(ToCoordinator::Report(Report::Observation { actor, metric, unit, amount }));
        Ok(())
    }

    /// A guest has asked for an input or output, so its name on the command line was no typing error.
    pub fn note_opened(&mut self, flag: String) {
        self.send(ToCoordinator::Report(Report::Opened(flag)));
    }

    pub fn notice(&mut self, notice: Notice) {
        self.send(ToCoordinator::Notice(notice));
    }

    /// Printing cannot fail, so past the limit a line is left out, and the first of those brings a warning.
    pub fn print(&mut self, actor: ActorId, channel: Channel, text: String) {
        let (limit, state) = (self.config.limits[Limit::LogBytes], self.actor_mut(actor));
        let (before, actor) = (state.reported.log_bytes, state.address.clone());
        state.reported.log_bytes += text.len() as u64 + 1;
        if state.reported.log_bytes <= limit {
            self.notice(Notice::Line { actor, channel, text });
        } else if before <= limit {
            let (name, flag) = (actor.name, Limit::LogBytes.name());
            let message = format!("{name} has printed more than {limit} bytes (--limit {flag}); the rest is left out");
            self.send(ToCoordinator::Report(Report::Warning { kind: "limit".into(), message }));
        }
    }

    /// Totals ride along with the end of each call, so those of a worker that is lost later still count.
    pub(super) fn send_usage(&mut self) {
        if self.usage != self.usage_sent {
            self.usage_sent.clone_from(&self.usage);
            self.send(ToCoordinator::Report(Report::Usage(self.usage.clone())));
        }
    }
}
