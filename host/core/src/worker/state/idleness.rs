//! Whether the worker has to say that it is idle. The coordinator finds deadlocks from those reports.

#[derive(Debug, Default)]
pub struct Idleness {
    /// The coordinator's messages so far, apart from pings.
    seen: u64,
    /// It has said so, and nothing has come since.
    reported: bool,
    stopping: bool,
}

impl Idleness {
    pub fn note_message(&mut self) {
        self.seen += 1;
        self.reported = false;
    }

    pub fn note_peer_message(&mut self) {
        self.reported = false;
    }

    pub fn note_stop(&mut self) {
        self.stopping = true;
    }

    /// Whether the coordinator has told it to stop.
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub fn needs_report(&self) -> bool {
        !self.reported && !self.stopping
    }

    /// Gives the count of messages for the report.
    pub fn report(&mut self) -> u64 {
        self.reported = true;
        self.seen
    }
}
