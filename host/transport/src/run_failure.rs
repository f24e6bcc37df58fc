//! Ends the whole run from any thread, for a failure that one transfer cannot carry.

use parking_lot::Mutex;
use rdt_core::Error;

type Report = Box<dyn Fn(Error) + Send + Sync>;

static REPORT: Mutex<Option<Report>> = Mutex::new(None);

/// A process has one engine at a time.
pub(crate) fn on_run_failure(report: impl Fn(Error) + Send + Sync + 'static) {
    *REPORT.lock() = Some(Box::new(report));
}

/// For a worker that cannot even tell a peer that their transfer has failed. The peer would wait for ever (rule 7).
pub(crate) fn fail_run(error: Error) {
    match &*REPORT.lock() {
        Some(report) => report(error),
        None => tracing::error!("{error}"),
    }
}
