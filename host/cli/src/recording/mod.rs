//! Writing a run's recording, timeline and report while it goes on.

pub mod artifacts;
pub mod entries;
pub mod recorder;
