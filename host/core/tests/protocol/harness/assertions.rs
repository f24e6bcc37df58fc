//! What tests ask about errors and outcomes.

use rdt_core::{Error, Kind, Result};
use rdt_sim::Outcome;

/// Requires an error of this kind.
#[track_caller]
pub fn fails_with<T>(kind: Kind, result: Result<T>) {
    assert_eq!(result.err().as_ref().map(Error::kind), Some(kind.name()));
}

/// The same, with a message that has each of these parts.
#[track_caller]
pub fn says<T>(result: Result<T>, kind: Kind, parts: &[&str]) {
    let error = result.err().expect("it must fail");
    assert!(error.is(kind) && parts.iter().all(|part| error.message().contains(part)), "{error:?}");
}

/// Whether the simulator has failed this transfer, or one ahead of it on its connection.
pub fn is_failed_transfer(error: &Error) -> bool {
    error.is(Kind::Device) && ["the simulated", "it was cut off from"].iter().any(|text| error.message().contains(text))
}

/// The bytes that have moved between workers.
pub fn bytes_moved(outcome: &Outcome) -> u64 {
    outcome.tally.usage.values().flat_map(|usage| &usage.traffic).map(|traffic| traffic.bytes).sum()
}

/// The transfers between workers that have ended well.
pub fn transfers_completed(outcome: &Outcome) -> u64 {
    outcome.tally.usage.values().flat_map(|usage| &usage.traffic).map(|traffic| traffic.completed).sum()
}
