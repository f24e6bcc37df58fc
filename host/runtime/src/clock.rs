//! Real time, as all the processes of a run count it.

use std::time::Duration;

use rdt_recording::Wanted;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The time since the machine started. It is the same in every process there.
pub(crate) fn monotonic() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The clock of a run's guests and of its trace, and what that trace is to hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TraceClock {
    pub wanted: Wanted,
    origin: u64,
}

impl TraceClock {
    /// For a run that began this long ago, which may be before this machine started.
    pub fn since(wanted: Wanted, elapsed: Duration) -> Self {
        Self { wanted, origin: (monotonic().as_nanos() as u64).wrapping_sub(elapsed.as_nanos() as u64) }
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(self.now())
    }

    /// In nanoseconds since the run began.
    pub fn now(self) -> u64 {
        (monotonic().as_nanos() as u64).wrapping_sub(self.origin)
    }
}
