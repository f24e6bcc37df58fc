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
mod blocked_output;
mod building;
mod cluster;
mod commands;
mod compiling;
mod console;
mod corpus;
mod document;
mod draft;
mod host_id;
mod keep;
mod launch;
mod machine;
mod outputs;
mod overlap;
mod paths;
mod program;
mod record;
mod recorder;
mod report;
mod rerun;
mod result_file;
mod runner;
mod self_test;
mod simulation;
mod subprocess;
mod summary;
mod survey;
mod values;
mod words;
mod workloads;

use program::STOPPER;
/// For the binary alone.
#[doc(hidden)]
pub use program::main;
pub use runner::{Failure, Finding, Outcome, Replayed, Runner, Status, Step};
/// For the values in an [`Outcome`].
pub use serde_json;
