//! From the ending of a run to its status, exit code and error.

use rdt_core::Kind;
use rdt_core::coordinator::Ending;
use rdt_runtime::cluster::INTERRUPTED;

/// The kind of error for a tool that is missing or broken.
pub const TOOLCHAIN: &str = "toolchain";

#[derive(Debug)]
pub struct Verdict {
    pub status: &'static str,
    pub(super) code: u8,
    /// Its kind and message.
    pub(super) error: Option<(String, String)>,
}

impl Verdict {
    pub fn of(ending: &Ending) -> Self {
        let (status, code, kind, message) = match ending {
            Ending::Passed => return Self { status: "passed", code: 0, error: None },
            Ending::Deadlock => unreachable!("the coordinator makes a finding of it"),
            Ending::Failed(error) | Ending::Hung(error) => {
                let is = |kinds: [Kind; 2]| kinds.into_iter().any(|kind| error.is(kind));
                let is_from_host = |kind: &str| error.kind() == kind && error.origin().is_none();
                if is_from_host(INTERRUPTED) {
                    return Self::of(&Ending::Interrupted);
                }
                if is([Kind::Usage, Kind::BadInput]) {
                    // The user's mistake is the same whichever call came upon it.
                    ("error", 2, error.kind(), error.message().into())
                } else if is([Kind::Device, Kind::Io]) || is_from_host(TOOLCHAIN) {
                    ("error", 3, error.kind(), error.to_string())
                } else {
                    ("failed", 1, error.kind(), error.to_string())
                }
            }
            Ending::TimedOut(limit) => {
                ("timed-out", 1, "deadline", format!("the run did not end within --timeout {limit:?}"))
            }
            Ending::Interrupted => ("interrupted", 130, "interrupted", "the run was interrupted".into()),
        };
        Self { status, code, error: Some((kind.into(), message)) }
    }
}
