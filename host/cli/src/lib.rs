//! Runs, explores and replays rdt-host workloads from `cargo test`. It needs no installed `rdt-host`.
//!
//! ```
//! use rdt_host::Runner;
//!
//! let outcome = Runner::run("ping-pong").flags(["--device", "cpu"]).args(["--rounds", "3"]).finish()?;
//! outcome.assert_passed();
//! assert!(outcome.results.contains_key("checksum"));
//! # std::io::Result::Ok(())
//! ```

mod arguments;
mod cluster;
mod commands;
mod dispatch;
mod files;
mod machine;
mod recording;
mod report;
mod results;
mod run;
mod runner;
mod terminal;
mod workload;

/// For the binary alone.
#[doc(hidden)]
pub use dispatch::main;
pub use runner::{Failure, Finding, Outcome, Replayed, Runner, Status, Step};
/// For the values in an [`Outcome`].
pub use serde_json;
