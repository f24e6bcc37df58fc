//! Measuring how long each worker has been silent. The coordinator decides what follows from that.
//!
//! Silence is counted in ticks that this process was awake for. So a pause of the whole machine, or of the
//! coordinator alone, is held against no worker.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdt_core::coordinator::{Coordinator, Timeouts};
use rdt_core::id::WorkerId;

const TICKS_TO_STALL: u32 = 10;
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// Opening a GPU can take this long, and until then a worker has no transfers to fail.
const STARTUP: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
struct Pulse {
    /// Since the last tick.
    heard: bool,
    /// Since the ping that it has not answered.
    silence: Option<Duration>,
    started: bool,
}

#[derive(Debug)]
pub(crate) struct Watch {
    tick: Duration,
    pub next_tick: Instant,
    pulses: BTreeMap<WorkerId, Pulse>,
}

impl Watch {
    pub fn new(timeouts: Timeouts) -> Self {
        let tick = (timeouts.stall.min(timeouts.fence) / TICKS_TO_STALL).clamp(SHORTEST_TICK, STARTUP);
        Self { tick, next_tick: Instant::now() + tick, pulses: BTreeMap::new() }
    }

    pub fn add(&mut self, worker: WorkerId) {
        self.pulses.insert(worker, Pulse::default());
    }

    pub fn remove(&mut self, worker: WorkerId) {
        self.pulses.remove(&worker);
    }

    pub fn remove_all(&mut self, which: impl Fn(WorkerId) -> bool) -> Vec<WorkerId> {
        self.pulses.extract_if(.., |&worker, _| which(worker)).map(|(worker, _)| worker).collect()
    }

    pub fn heard(&mut self, worker: WorkerId) {
        self.pulses.entry(worker).and_modify(|pulse| *pulse = Pulse { heard: true, silence: None, started: true });
    }

    /// The worker's silence is known not to be a slow start.
    pub fn frozen(&mut self, worker: WorkerId) {
        self.pulses.entry(worker).and_modify(|pulse| pulse.started = true);
    }

    pub fn look(&mut self, now: Instant, coordinator: &mut Coordinator) {
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + self.tick;
        for (&worker, pulse) in &mut self.pulses {
            match &mut pulse.silence {
                _ if std::mem::take(&mut pulse.heard) => {}
                Some(silence) => {
                    *silence += self.tick;
                    let excused = if pulse.started { Duration::ZERO } else { STARTUP };
                    coordinator.handle_silence(worker, silence.saturating_sub(excused));
                    // Its node looks at it with each ping, and answers for it if it is computing.
                    if pulse.started {
                        coordinator.ping(worker);
                    }
                }
                none => {
                    *none = Some(Duration::ZERO);
                    coordinator.ping(worker);
                }
            }
        }
    }
}
